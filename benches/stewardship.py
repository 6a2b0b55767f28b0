#!/usr/bin/env python3
"""Time each thing that a steward does, on the hub of the `people` workload.

    stewardship.py --binary target/release/sluicebox [--people DIR] [--rows 1000000] [--runs 5] [--work DIR]

Each run takes other records, from all over the hub. An action should take under a second, and a look under half of one.
"""

import argparse
import csv
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from generate.people import people

ACTION_SECONDS, LOOK_SECONDS = 1.0, 0.5
LOOKS = ("quarantine show", "golden show", "golden why")
BENCHES = Path(__file__).resolve().parent


class Hub:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def call(self, *arguments: object) -> Any:
        command = [str(self.binary), *map(str, arguments), "--lake", "lake", "--json"]
        return json.loads(subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE).stdout)

    def timed(self, command: str, *arguments: object) -> Any:
        started = time.perf_counter()
        answer = self.call(*command.split(), "person", *arguments)
        self.seconds[command].append(time.perf_counter() - started)
        return answer

    def send(self, source: str, row: dict[str, str]) -> Any:
        path = self.folder / f"{time.time_ns()}.csv"
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([row.keys(), row.values()])
        return self.call("load", "person", path, "--source", source)["batches"][0]["rows"]


def work(hub: Hub, entries: list[int], near: int, far: int, name: str) -> None:
    """One of each action, each checked. `near` and `far` are golden ids."""
    candidate = hub.timed("quarantine show", entries[0])[0]["candidates"][0]["record"]["golden_id"]
    assert hub.timed("golden why", entries[0], candidate)["matched_by"]
    assert hub.timed("quarantine match", entries[0], "--to", candidate)["rows"]["linked"] == 1
    assert hub.timed("quarantine resubmit", entries[1], "--set", "phone=1")["rows"]["read"] == 1
    assert hub.timed("quarantine create", entries[2])["rows"]["created"] == 1
    assert hub.timed("quarantine reject", entries[3])["entries"] == 1

    link = hub.timed("golden show", far)[0]["links"][0]
    assert hub.timed("golden edit", near, "--set", "phone=2")["count"] == 1
    assert hub.timed("golden merge", near, far)["golden_ids"] == [near]
    assert hub.timed("golden unlink", f"{link['source']}:{link['id']}")["count"] == 1

    assert hub.send("web", {"id": name, "last_name": name, "email": name})["quarantined"] == 1
    assert hub.timed("quarantine approve", "--where", "_source = 'web'")["rows"]["created"] == 1
    assert hub.send("web", {"id": name, "_op": "DELETE"})["deleted"] == 1
    assert hub.timed("golden restore", f"web:{name}")["count"] == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--people", type=Path, help="holds crm.csv and billing.csv; the default is to generate them")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "bench")
    arguments = parser.parse_args()
    hub = Hub(arguments.binary.resolve(), arguments.work.resolve() / "stewardship")
    shutil.rmtree(hub.folder, ignore_errors=True)
    hub.folder.mkdir(parents=True)
    if arguments.people is None:
        people(hub.folder, arguments.rows, np.random.default_rng(1))
    model = (BENCHES / "meta-models/person.yaml").read_text()
    (hub.folder / "person.yaml").write_text(model.replace("crm: {}", "crm: {}\n    web: {approval: {create: true}}"))
    for source in ("crm", "billing"):
        hub.call(
            "load", "person.yaml", (arguments.people or hub.folder).resolve() / f"{source}.csv", "--source", source
        )

    records = hub.call("sql", "SELECT count(*) AS n FROM golden.person")[0]["n"]
    doubtful = hub.call("quarantine", "list", "person", "--where", "_cause = 'POSSIBLE_DUPLICATE'")
    entries = [entry["_quarantine_id"] for entry in doubtful[:: len(doubtful) // (4 * arguments.runs)]]
    for run in range(arguments.runs):
        near = 1 + records // 2 * run // arguments.runs
        work(hub, entries[4 * run :], near, near + records // 2, f"new{run}")

    print(f"| On {records:,} records | Median, ms | Slowest, ms | Target |\n|---|---|---|---|")
    for command, seconds in hub.seconds.items():
        target = LOOK_SECONDS if command in LOOKS else ACTION_SECONDS
        verdict = "met" if max(seconds) < target else "missed"
        print(
            f"| `{command}` | {statistics.median(seconds) * 1e3:.0f} | {max(seconds) * 1e3:.0f} | {target} s: {verdict} |"
        )
    shutil.rmtree(hub.folder)


if __name__ == "__main__":
    main()
