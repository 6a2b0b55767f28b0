"""A scheduler and its executors, as processes on loopback."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from race import Failure


@dataclass(frozen=True)
class Member:
    process: subprocess.Popen[str]
    # What it printed once it was ready.
    greeting: dict[str, Any]
    log: Path

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def tasks(self) -> list[dict[str, Any]]:
        whole_lines = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if line.startswith('{"event":"task"')]


class Cluster:
    def __init__(self, binary: Path, folder: Path, stack: ExitStack) -> None:
        self.binary, self.folder, self.stack = binary, folder, stack
        # A scheduler needs no credentials and no key.
        self.scheduler = self.start(["scheduler", "--port", "0"], {})
        self.address: str = self.scheduler.greeting["address"]

    def start(self, arguments: list[str], environment: Mapping[str, str]) -> Member:
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            command = [str(self.binary), "cluster", *arguments, "--json"]
            process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        assert process.stdout
        if not (line := process.stdout.readline()).startswith('{"event"'):
            process.wait()
            raise Failure(Path(log.name).read_text())
        return Member(process, json.loads(line), Path(log.name))

    def executor(self, *options: str, **environment: str) -> Member:
        """Adds one, with one core unless the options say otherwise. It has only the given environment."""
        cores = [] if "--cores" in options else ["--cores", "1"]
        arguments = ["executor", "--scheduler", self.address, *cores, "--scratch", str(self.folder)]
        return self.start([*arguments, *options], environment)


@contextmanager
def scheduler(binary: Path) -> Iterator[Cluster]:
    """A cluster with no executor yet. All its processes end with the block."""
    with tempfile.TemporaryDirectory(prefix="cluster-") as folder, ExitStack() as stack:
        yield Cluster(binary, Path(folder), stack)
