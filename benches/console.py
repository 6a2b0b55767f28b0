#!/usr/bin/env python3
"""Time the console's pages on a hub of over a million golden records, with over 100,000 quarantine entries.

    console.py --binary target/release/sluicebox [--people DIR] [--runs 5] [--work DIR]

The lake is kept in the work folder for the next time. Each figure is that of a whole request, to the page's last byte.
The exit status is 1 if a page fails or lacks what it should show; a missed target only shows in the table.
"""

import argparse
import csv
import http.client
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np

from generate.people import people

TARGET_MS = 500
PEOPLE = 1_000_000
REPEATED = 100_000
MODEL = Path(__file__).resolve().parent / "meta-models" / "person.yaml"


def call(binary: Path, lake: Path, *arguments: str | Path) -> Any:
    return json.loads(subprocess.check_output([binary, *arguments, "--lake", lake, "--json"]))


def build(binary: Path, folder: Path, inputs: Path | None) -> None:
    """Both systems; the first people again under new ids, as possible duplicates; a day's changes; a resolve; staging."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if inputs is None:
        people(inputs := folder, PEOPLE, np.random.default_rng(1))
    with (inputs / "crm.csv").open() as crm:
        (folder / "again.csv").write_text(next(crm) + "".join("X" + line for line in islice(crm, REPEATED)))
    files = [inputs / "crm.csv", inputs / "billing.csv", folder / "again.csv", inputs / "delta.csv"]
    for file in files:
        call(binary, folder / "lake", "load", MODEL, file, "--source", "billing" if file.stem == "billing" else "crm")
    (folder / "learned.yaml").write_text(MODEL.read_text() + "  resolve: {}\n")
    call(binary, folder / "lake", "golden", "resolve", folder / "learned.yaml")
    call(binary, folder / "lake", "load", "person", inputs / "billing.csv", "--source", "billing", "--stage", "trial")
    (folder / "built").touch()


def pages(binary: Path, folder: Path) -> dict[str, tuple[str, str]]:
    """By name, each page's path and some text that it must hold."""
    with (folder / "again.csv").open() as again:
        someone = next(row for row in islice(csv.DictReader(again), REPEATED // 2, None) if row["email"])
    query = f"SELECT _quarantine_id AS id, _candidates FROM quarantine.person WHERE id = '{someone['id']}'"
    [entry] = call(binary, folder / "lake", "sql", query)
    golden, email, name = entry["_candidates"][0], someone["email"], someone["last_name"]
    return {
        "Overview": ("/", "billing"),
        "Entity": ("/entities/person", "Cluster sizes"),
        "Batches": ("/batches", "person_billing"),
        "Batch": ("/batches/2", "Match results"),
        "Rollback preview": ("/batches/4/rollback", "Tables that change"),
        "Lineage of a record": (f"/lineage?table=person&where=_golden_id%3D{golden}", "crm.csv"),
        "Lineage of a batch": ("/lineage?table=links.person&where=_batch_id%3D2", "billing.csv"),
        "Quarantine": ("/quarantine/person", "1 to 50 of"),
        "Quarantine, page 2,000": ("/quarantine/person?cause=POSSIBLE_DUPLICATE&page=2000", "99,951 to 100,000"),
        "Quarantine, searched": ("/quarantine/person?" + urlencode({"q": email}), str(entry["id"])),
        "Entry": (f"/quarantine/person/{entry['id']}", f"Golden record {golden}"),
        "Golden records": ("/golden/person", "1 to 50 of"),
        "Golden records, page 20,000": ("/golden/person?page=20000", "999,951 to 1,000,000"),
        "Golden search, an email": ("/golden/person?" + urlencode({"q": email}), f"Record {golden}<"),
        "Golden search, a name": ("/golden/person?" + urlencode({"q": f"{someone['first_name']} {name}"}), name),
        "Golden search, a date": (f"/golden/person?q={someone['birth_date']}", "Record "),
        "Golden search, a letter": ("/golden/person?q=q", "1 to 50 of"),
        "Golden search, a source's id": (f"/golden/person?q={someone['id'][1:]}", f"Record {golden}<"),
        "Golden record": (f"/golden/person/{golden}", email),
        "Two records": (f"/golden/person/{golden}/compare?with=1", "Match rules"),
        "Review": ("/review/person", "likely"),
        "Staging": ("/staging", "trial"),
        "Staging area": ("/staging/person/trial?result=UNCHANGED", "1 to 50 of"),
        "Models": ("/models", "person"),
        "Model editor": ("/models/person", "records of delta.csv"),
        "SQL": ("/sql?" + urlencode({"query": "SELECT * FROM golden.person"}), "The first 500 rows"),
        "Report": ("/report", "Cluster sizes"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--people", type=Path, help="the `people` workload's input, if it has been generated")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "bench")
    arguments = parser.parse_args()
    binary, folder, failures = arguments.binary.resolve(), arguments.work.resolve() / "console", 0
    if not (folder / "built").exists():
        build(binary, folder, arguments.people)

    console = subprocess.Popen([binary, "serve", "--lake", folder / "lake", "--json"], stdout=subprocess.PIPE)
    try:
        assert console.stdout
        told = json.loads(console.stdout.readline())
        print("| Page | Median, ms | Slowest, ms | Target |\n|---|---|---|---|")
        for name, (path, wanted) in pages(binary, folder).items():
            times = []
            for _ in range(arguments.runs):
                started, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", told["port"])
                connection.request("GET", path, headers={"Authorization": f"Bearer {told['token']}"})
                response = connection.getresponse()
                page = response.read().decode()
                times.append((time.perf_counter() - started) * 1000)
            is_right = response.status == 200 and wanted in page
            failures += not is_right
            verdict = "wrong page" if not is_right else "met" if max(times) <= TARGET_MS else "missed"
            print(f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} | {TARGET_MS} ms: {verdict} |")
    finally:
        console.terminate()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
