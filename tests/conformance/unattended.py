#!/usr/bin/env python3
"""Break a nightly run in every way that a machine can, and check that the next run makes it good.

    unattended.py --binary target/debug/sluicebox [--only kills,errors,full,deaths,races] [--kills 200] [--stride 1]

After each fault, every batch must be wholly in or wholly out. The next run must succeed and leave exactly what an
undisturbed run leaves, and `verify` must find nothing. Needs a C compiler and pyarrow. `--only tmpfs` fills a real
file system of growing size, and must be run under `unshare --map-root-user --mount`.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.parquet

COLUMNS = "attributes: [{name: id, type: integer}, {name: v, type: character, required: true}]"
FILES = {
    "events.yaml": f"{{entity: events, {COLUMNS}}}",
    "states.yaml": f"{{entity: states, key: [id], {COLUMNS}}}",
    "people.yaml": f"{{entity: people, {COLUMNS}, hub: {{id: id, sources: {{crm: {{}}}}, "
    "match: [{name: same, all: [{exact: v}]}]}}",
    "nightly.yaml": """
pipeline: nightly
steps:
  - {load: events.yaml, from: events/*.csv, archive: archive}
  - {load: states.yaml, from: states/*.csv}
  - {load: people.yaml, from: states/*.csv, source: crm}
  - {aggregate: totals, query: "SELECT max(id) AS id, max(v) AS v FROM events"}
""",
}
# The tables that each step's batch writes together.
STEPS = [
    ["data.events", "quarantine.events"],
    ["data.states", "quarantine.states"],
    ["links.people", "quarantine.people"],
    ["data.totals"],
]
TABLES = [table for tables in STEPS for table in tables]
ROWS = 40

Contents = dict[str, list[str]]


class Night:
    """A project whose lake holds one night's files, with a second night's waiting."""

    def __init__(self, binary: Path, scratch: Path) -> None:
        self.binary, self.scratch, self.folder = binary, scratch, scratch / "project"
        self.folder.mkdir()
        for name, text in FILES.items():
            (self.folder / name).write_text(text)
        self.deliver(1)
        self.succeed("run", "nightly.yaml")
        self.before = self.contents()
        self.deliver(2)
        subprocess.run(["cp", "-a", self.folder, scratch / "start"], check=True)
        started = time.monotonic()
        self.succeed("run", "nightly.yaml")
        self.seconds = time.monotonic() - started
        self.after = self.contents()
        assert all(self.before[table] != self.after[table] for table in TABLES)
        self.committed: Counter[int] = Counter()

    def deliver(self, night: int) -> None:
        rows = [f"{night * ROWS // 2 + row},night {night} row {row}" for row in range(ROWS)] + [f"{900 + night},"]
        for folder in ["events", "states"]:
            (self.folder / folder).mkdir(exist_ok=True)
            (self.folder / folder / f"{night}.csv").write_text("\n".join(["id,v", *rows, ""]))

    def reset(self) -> None:
        for entry in self.folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        subprocess.run(["cp", "-a", f"{self.scratch}/start/.", self.folder], check=True)

    def start(self, *arguments: str, **environment: str) -> subprocess.Popen[str]:
        command = [str(self.binary), *arguments, "--json", "--lake", str(self.folder / "lake")]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.folder, env=os.environ | environment, stdout=pipe, stderr=pipe, text=True
        )

    def succeed(self, *arguments: str) -> Any:
        process = self.start(*arguments)
        output, errors = process.communicate()
        assert process.returncode == 0, f"{arguments}: {output}{errors}"
        return json.loads(output)

    def contents(self) -> Contents:
        query = " UNION ALL ".join(
            f"SELECT '{table}' AS t, CAST(id AS STRING) AS id, v FROM {table}" for table in TABLES
        )
        rows = self.succeed("sql", query)
        return {table: sorted(f"{row['id']} {row['v']}" for row in rows if row["t"] == table) for table in TABLES}

    def published(self) -> Contents:
        def read(table: str) -> list[str]:
            rows = pyarrow.parquet.read_table(self.folder / "lake" / table.replace(".", "/")).to_pylist()
            return sorted(f"{row['id']} {row['v']}" for row in rows)

        return {table: read(table) for table in TABLES}

    def check(self, process: subprocess.Popen[str], mend: Callable[[], object] = lambda: None) -> None:
        """Checks the lake that a disturbed run leaves, and what the next run makes of it."""
        _, errors = process.communicate()
        assert process.returncode in (0, 1, -9) and "internal error" not in errors, errors
        mend()
        # Even before any command has put things in order, an outside reader sees each table old or new.
        for table, rows in self.published().items():
            assert rows in (self.before[table], self.after[table]), f"the folder of {table} is a mixture"
        now = self.contents()
        assert self.published() == now, "a later command did not finish publishing"
        done = [all(now[table] == self.after[table] for table in tables) for tables in STEPS]
        for is_done, tables in zip(done, STEPS):
            assert is_done or all(now[table] == self.before[table] for table in tables), f"half a batch in {tables}"
        assert all(done) or process.returncode != 0, "the run claimed work that it did not commit"
        self.committed[sum(done)] += 1

        statuses = [batch["status"] for batch in self.succeed("run", "nightly.yaml")["batches"]]
        assert statuses[:3] == ["skipped" if is_done else "succeeded" for is_done in done[:3]], statuses
        assert self.published() == self.after
        assert not list((self.folder / "events").iterdir()), "a loaded file was not archived"
        assert sorted(os.listdir(self.folder / "archive")) == ["1.csv", "2.csv"], "the archive is wrong"
        self.succeed("verify", "--dry-run")


def kills(night: Night, count: int, seed: int) -> int:
    chance, killed = random.Random(seed), 0
    while killed < count:
        night.reset()
        started, process = time.monotonic(), night.start("run", "nightly.yaml")
        try:
            process.wait(chance.uniform(0, night.seconds * 1.2))
            night.seconds = time.monotonic() - started
        except subprocess.TimeoutExpired:
            process.kill()
        if process.wait() == -9:
            killed += 1
            night.check(process)
            night.seconds *= 1.02
        else:
            process.communicate()
    return killed


def each_call(night: Night, kind: str, stride: int) -> int:
    """Strikes each of the run's calls on the project's folder in turn."""
    library, log = night.scratch / "faults.so", night.scratch / "struck"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("faults.c"), "-ldl"], check=True)
    for count, call in enumerate(itertools.count(1, stride)):
        night.reset()
        log.unlink(missing_ok=True)
        fault = {"FAULT_UNDER": f"{night.folder}/", "FAULT_AT": str(call), "FAULT_KIND": kind, "FAULT_LOG": str(log)}
        try:
            night.check(night.start("run", "nightly.yaml", LD_PRELOAD=str(library), **fault))
        except AssertionError as error:
            raise AssertionError(f"{kind} at call {call}: {log.read_text().splitlines()[0]}: {error}") from error
        if not log.exists():
            assert call > 50, "the faults were not injected"
            return count
    return 0


def tmpfs(night: Night) -> int:
    """Gives the run one more page of a real file system each time, until it has enough."""

    def mount(*options: str) -> None:
        subprocess.run(["mount", "-t", "tmpfs", *options, "tmpfs", night.folder], check=True)

    mount()
    try:
        for pages in itertools.count():
            night.reset()
            mount("-o", f"remount,size={shutil.disk_usage(night.folder).used + pages * 4096}")
            process = night.start("run", "nightly.yaml")
            night.check(process, lambda: mount("-o", "remount,size=64m"))
            if process.returncode == 0:
                return pages
        return 0
    finally:
        subprocess.run(["umount", night.folder], check=True)


def races(night: Night, rounds: int) -> int:
    for _ in range(rounds):
        night.reset()
        runs = [night.start("run", "nightly.yaml") for _ in range(4)]
        reports = [json.loads(run.communicate()[0]) for run in runs]
        assert all(run.returncode == 0 for run in runs), reports
        loaded = Counter(b["step"] for report in reports for b in report["batches"] if b["status"] == "succeeded")
        assert list(loaded.values()) == [1] * len(STEPS), loaded
        night.check(night.start("run", "nightly.yaml"))
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--only", default="kills,errors,full,deaths,races")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--races", type=int, default=20)
    parser.add_argument("--stride", type=int, default=1, help="strike only every Nth call")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        night = Night(arguments.binary.resolve(), Path(scratch).resolve())
        trials: dict[str, Callable[[], int]] = {
            "kills": lambda: kills(night, arguments.kills, arguments.seed),
            "errors": lambda: each_call(night, "error", arguments.stride),
            "full": lambda: each_call(night, "full", arguments.stride),
            "deaths": lambda: each_call(night, "kill", arguments.stride),
            "tmpfs": lambda: tmpfs(night),
            "races": lambda: races(night, arguments.races),
        }
        for name in arguments.only.split(","):
            night.committed.clear()
            count = trials[name]()
            print(
                f"{name}: {count} trials; steps that had committed: {sorted(night.committed.items())}", file=sys.stderr
            )


if __name__ == "__main__":
    main()
