#!/usr/bin/env python3
"""Time a one-row load into a new lake, and into one that has had many batches.

    ageing.py --binary target/release/sluicebox [--batches 10000] [--runs 32] [--work DIR]

The old lake is made by one `per_file` step, is never compacted, and is kept in the work folder for the next time. The
two loads take turns, so that both meet the same machine. The default runs span two checkpoints.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

TARGET = 2.0
COLUMNS = "attributes: [{name: id, type: integer}, {name: name, type: character}]"
MODELS = {"append": f"{{entity: t, {COLUMNS}}}", "merge": f"{{entity: t, key: [id], {COLUMNS}}}"}


def run(binary: Path, folder: Path, *arguments: str) -> float:
    """The seconds that a command takes. Each of its batches must insert one row."""
    started = time.perf_counter()
    output = subprocess.run([binary, *arguments, "--json"], cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    seconds = time.perf_counter() - started
    assert all(batch["rows"]["inserted"] == 1 for batch in json.loads(output)["batches"])
    return seconds


def deliver(path: Path, row: int) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"id,name\n{row},row {row}\n")
    return str(path)


def age(binary: Path, folder: Path, model: str, batches: int) -> None:
    if (folder / "aged").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    for row in range(batches):
        deliver(folder / "in" / f"{row}.csv", row)
    (folder / "m.yaml").write_text(model)
    (folder / "p.yaml").write_text("{pipeline: p, steps: [{load: m.yaml, from: in, batch: per_file}]}")
    run(binary, folder, "run", "p.yaml", "--lake", "old")
    (folder / "aged").touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--batches", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=32)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "bench")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    print(f"| Fill | First load, ms | After {arguments.batches:,} batches, ms | Slowest, ms | Ratio | Target |")
    print("|---|---|---|---|---|---|")
    for fill, model in MODELS.items():
        folder = arguments.work.resolve() / f"ageing-{fill}-{arguments.batches}"
        age(binary, folder, model, arguments.batches)
        times: dict[str, list[float]] = {"new": [], "old": []}
        for _ in range(arguments.runs):
            row = time.time_ns()
            file = deliver(folder / "more" / f"{row}.csv", row)
            shutil.rmtree(folder / "new", ignore_errors=True)
            for lake, seconds in times.items():
                seconds.append(run(binary, folder, "load", "m.yaml", file, "--lake", lake) * 1000)
        new, old = (statistics.median(seconds) for seconds in times.values())
        verdict = "met" if old <= TARGET * new else "missed"
        print(
            f"| `{fill}` | {new:.1f} | {old:.1f} | {max(times['old']):.1f} | {old / new:.2f} | {TARGET}x: {verdict} |"
        )


if __name__ == "__main__":
    main()
