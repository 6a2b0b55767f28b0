#!/usr/bin/env python3
"""Load random histories with the real binary and with the one-at-a-time reference, and compare the results.

    hub_reference.py --binary target/release/sluicebox [--histories 60] [--seed 0]

The reference is $SLUICEBOX_SHARED/reference/hub.py (by default in ../shared). Needs duckdb, pyyaml and rapidfuzz.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

SOURCES = ["crm", "billing", "web"]
VALUES = {
    "first": ["Martha", "marhta", "MARTHA", "Marta", "Bobby", "Bob", "Zoë", "ZOË", "Zoe", "Jo", "Dwayne", "Duane"],
    "last": ["Strauß", "STRAUSS", "Straus", "Dixon", "Dickson", "O'Neil, Jr", 'O"Neil', "Ng", "Иванов", "иванова"],
    "born": ["1980-01-02", "1980-01-03", "1975-12-31", "2001-06-15", "1980-02-01", "1999-09-09"],
    "email": [f"{name}@example.com" for name in "aAbcdefghijklmno"],
    "postcode": ["06503", "6503", "n1 9gu", "N1 9GU", "75001"],
}
FIELDS = list(VALUES)
CAUSES = {
    "PARSE_FAILURE",
    "FIELD_FORMAT_ERROR",
    "REQUIRED_FIELD",
    "AMBIGUOUS_MATCH",
    "POSSIBLE_DUPLICATE",
    "MULTIPLE_MATCHES",
    "RECORD_ALREADY_ENDDATED",
}

Json = dict[str, Any]
Row = dict[str, str]


@dataclass
class History:
    model: Json
    deliveries: list[tuple[str, list[Row]]]


def model_of(rules: list[list[Json]], sources: Json, rankings: Json, required: list[str]) -> Json:
    attributes = [
        {"name": name, "type": "date" if name == "born" else "character", "required": name in required}
        for name in ["id", *FIELDS]
    ]
    match = [{"name": f"rule{number}", "all": parts} for number, parts in enumerate(rules)]
    hub = {"id": "id", "sources": sources, "rankings": rankings, "match": match}
    return {"entity": "person", "attributes": attributes, "hub": hub}


def random_rule(rng: random.Random) -> list[Json]:
    fields = rng.sample(FIELDS, rng.randint(1, 3))
    exact = rng.randint(1, len(fields))
    methods, scores = ["jaro_winkler", "levenshtein"], [0.5, 0.75, 0.8, 0.88, 1.0]
    fuzzy = [{"fuzzy": name, "method": rng.choice(methods), "at_least": rng.choice(scores)} for name in fields[exact:]]
    return [*({"exact": name} for name in fields[:exact]), *fuzzy]


def random_delivery(rng: random.Random, variety: int) -> list[Row]:
    columns = [name for name in FIELDS if rng.random() < 0.85] or FIELDS
    ids, has_operations = rng.choice([10, 60, 400]), rng.random() < 0.7

    def value(name: str) -> str:
        if name == "born" and rng.random() < 0.04:
            return rng.choice(["1980-02-30", "soon"])
        return rng.choices([rng.choice(VALUES[name][:variety]), "", "  "], [17, 2, 1])[0] + rng.choice(["", "", " "])

    def row() -> Row:
        operation = rng.choices(["", "upsert", "CREATE", "Delete", "merge"], [10, 2, 4, 3, 0.4])[0]
        identifier = f"e{rng.randrange(ids)}" if rng.random() < 0.99 else ""
        fields = {name: value(name) for name in columns}
        # A line of nothing but separators is a blank row, and not an entity.
        identifier = identifier if any(text.strip() for text in fields.values()) else identifier or "e0"
        return {"id": identifier, **fields, **({"_op": operation} if has_operations else {})}

    return [row() for _ in range(rng.randint(1, 300))]


def random_history(rng: random.Random) -> History:
    sources = {
        name: {"multiple_links": rng.random() < 0.4, "on_delete": rng.choice(["unlink", "unlink", "end_date"])}
        for name in SOURCES
    }
    rankings = {name: rng.sample(SOURCES, rng.randint(1, 3)) for name in FIELDS if rng.random() < 0.5}
    rules = [random_rule(rng) for _ in range(rng.choice([0, 1, 2, 2, 3, 3]))]
    model = model_of(rules, sources, rankings, rng.sample(FIELDS, rng.randint(0, 1)))
    variety = rng.randint(2, 16)
    return History(model, [(rng.choice(SOURCES), random_delivery(rng, variety)) for _ in range(rng.randint(2, 6))])


def hot_block_history(rng: random.Random) -> History:
    """One postcode grows past a thousand records, and deletes take it back and forth across that limit."""

    def row(number: int, operation: str = "") -> Row:
        last = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=9))
        return {"id": f"e{number}", "last": last, "postcode": "06503", "_op": operation}

    def churn(first: int, count: int) -> list[Row]:
        numbers = range(first, first + count)
        return [row(rng.randrange(first), "DELETE") if rng.random() < 0.5 else row(number) for number in numbers]

    rule: list[Json] = [{"exact": "postcode"}, {"fuzzy": "last", "method": "jaro_winkler", "at_least": 0.9}]
    model = model_of([rule], {name: {} for name in SOURCES}, {}, [])
    growth = [row(number) for number in range(1020)]
    return History(model, [("crm", growth), ("crm", churn(1020, 40)), ("web", growth[:30]), ("crm", churn(1060, 200))])


def write_deliveries(history: History, folder: Path) -> list[tuple[str, Path]]:
    files = []
    for number, (source, rows) in enumerate(history.deliveries):
        path = folder / f"{number}-{source}.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        files.append((source, path))
    return files


def run(command: list[str | Path]) -> Json:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    result: Json = json.loads(done.stdout)
    return result


def load(binary: Path, folder: Path, files: list[tuple[str, Path]], rng: random.Random) -> Json:
    """Runs one batch for each file, and reads the published tables in the reference's form."""
    steps = [
        {"load": "person.json", "name": path.stem, "source": source, "from": path.name, "max_quarantined": "100%"}
        for source, path in files
    ]
    pipeline, lake = folder / "pipeline.json", folder / "lake"
    pipeline.write_text(json.dumps({"pipeline": "history", "steps": steps}))
    summary = run([binary, "run", pipeline, "--lake", lake, "--json", "--master", f"local[{rng.randint(1, 4)}]"])
    for rows in (batch["rows"] for batch in summary["batches"]):
        if rows["read"] != rows["filtered"] + rows["quarantined"] + rows["accepted"]:
            sys.exit(f"the counts do not add up: {rows}")

    def table(area: str, columns: str) -> list[list[Any]]:
        query = f"SELECT {columns} FROM '{lake}/{area}/person/*.parquet'"
        return [list(row) for row in duckdb.execute(query).fetchall()]

    golden = table("golden", ", ".join(f'"{name}"::VARCHAR' for name in ["_golden_id", *FIELDS]))
    return {
        "links": table("links", "_source, id, _golden_id"),
        "golden": {number: dict(zip(FIELDS, values, strict=True)) for number, *values in golden},
        "quarantine": table("quarantine", "_source, nullif(id, ''), _cause"),
    }


def facts(result: Json) -> Counter[str]:
    golden = [[number, values] for number, values in result["golden"].items()]
    tables = {"link": result["links"], "golden": golden, "quarantine": result["quarantine"]}
    return Counter(f"{name} {json.dumps(row, sort_keys=True)}" for name, rows in tables.items() for row in rows)


def check(binary: Path, reference: Path, history: History, rng: random.Random, name: str) -> set[str]:
    """Exits unless both agree. Returns the causes that are left in quarantine."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = folder / "person.json"
        model.write_text(json.dumps(history.model))
        files = write_deliveries(history, folder)
        expected = run([sys.executable, reference, model, *(f"{source}={path}" for source, path in files)])
        ours, theirs = facts(load(binary, folder, files, rng)), facts(expected)
    if ours != theirs:
        lines = [f"only ours: {fact}" for fact in sorted(ours - theirs)[:10]]
        lines += [f"only the reference's: {fact}" for fact in sorted(theirs - ours)[:10]]
        sys.exit("\n".join([f"{name} differs, with {json.dumps(history.model['hub'])}", *lines]))
    return {cause for _, _, cause in expected["quarantine"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--histories", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    shared = Path(os.environ.get("SLUICEBOX_SHARED", Path(__file__).resolve().parents[3] / "shared"))
    reference = shared / "reference/hub.py"
    if not reference.is_file():
        sys.exit(f"{reference} does not exist: set SLUICEBOX_SHARED to the folder that holds reference/hub.py")

    rng = random.Random(args.seed)
    causes = check(args.binary.resolve(), reference, hot_block_history(rng), rng, "the hot block")
    for seed in range(args.seed, args.seed + args.histories):
        rng = random.Random(seed)
        causes |= check(args.binary.resolve(), reference, random_history(rng), rng, f"the history of seed {seed}")
    if causes != CAUSES:
        sys.exit(f"too few histories to be convincing: {sorted(CAUSES - causes)} never arose")
    print(f"{args.histories + 1} histories agree with the reference")


if __name__ == "__main__":
    main()
