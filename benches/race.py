"""Times whole processes, in turn, so that all of them meet the same machine."""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
from dataclasses import astuple, dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


class Failure(Exception):
    """A command failed, or its answer is wrong."""


@dataclass(frozen=True)
class Contender:
    command: list[str]
    out: Path
    # Whether it works on what the contender before it left in `out`.
    continues: bool = False


@dataclass(frozen=True)
class Figures:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output_mb: float


def peer(engine: str, job: str, data: Path, out: Path) -> Contender:
    return Contender([sys.executable, "-m", "peers", engine, job, str(data), str(out)], out)


def measure(contender: Contender) -> Figures:
    if not contender.continues:
        shutil.rmtree(contender.out, ignore_errors=True)
    # Otherwise one contender's sync would wait for the pages that another left dirty.
    os.sync()
    launcher = [sys.executable, "-I", "-S", str(HERE / "launch.py")]
    done = subprocess.run(launcher + contender.command, cwd=HERE, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failure(f"`{shlex.join(contender.command)}` failed:\n{done.stderr[-2000:]}")
    # A lake publishes its files as hard links, which take no more room.
    files = {file.stat().st_ino: file.stat().st_size for file in contender.out.rglob("*") if file.is_file()}
    return Figures(**json.loads(done.stdout), output_mb=sum(files.values()) / 2**20)


def race(contenders: dict[str, Contender], runs: int) -> dict[str, Figures]:
    """The median figures of each contender. The output of the last run is left in place."""
    for name, contender in contenders.items():
        print(f"  {name}: {shlex.join(contender.command)}", file=sys.stderr)
    rounds = [{name: measure(contender) for name, contender in contenders.items()} for _ in range(runs)]
    return {
        name: Figures(*map(statistics.median, zip(*(astuple(each[name]) for each in rounds), strict=True)))
        for name in contenders
    }
