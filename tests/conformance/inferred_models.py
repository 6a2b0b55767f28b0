#!/usr/bin/env python3
"""Infer a model for each public CSV file, load the file with it, and compare every value with Python's own reading.

Each inferred model, and each model and pipeline of the project, must also meet the schema that `model schema` prints.
Needs jsonschema, pyarrow and pyyaml, and the data under `$SLUICEBOX_SHARED/data`.
"""

import argparse
import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import jsonschema
import pyarrow.parquet as pq
import yaml

PROJECT = Path(__file__).resolve().parents[2]
NULLS = {"", "NA", "N/A", "NULL", "\\N"}
STRPTIME = {"d/M/yyyy": "%d/%m/%Y", "M/d/yyyy": "%m/%d/%Y", "d.M.yyyy": "%d.%m.%Y"}


def sluicebox(binary: str, *arguments: object) -> str:
    done = subprocess.run([binary, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{arguments}: {done.stderr}")
    return done.stdout


def source_rows(path: Path) -> list[list[str]]:
    data = path.read_bytes()
    if path.suffix == ".zip":
        data = zipfile.ZipFile(path).read(path.stem)
    return [row for row in csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")) if any(row)]


def is_unchanged(text: str, value: Any, attribute: dict[str, Any]) -> bool:
    """Text must be the same to the character, and an integer must print as it was written."""
    match value:
        case None:
            return text == "" if attribute["type"] in ("character", "long_text") else text.strip() in NULLS
        case str():
            return value == text
        case bool():
            return str(value).lower() == text.strip().lower()
        case int():
            return str(value) == text.strip()
        case float() | Decimal():
            return Decimal(str(value)) == Decimal(text)
        case datetime():
            written = datetime.fromisoformat(text)
            return value == (written if written.tzinfo else written.replace(tzinfo=UTC))
        case date() if "format" in attribute:
            return value == datetime.strptime(text, STRPTIME[attribute["format"][0]]).replace(tzinfo=UTC).date()
        case date() | time():
            return value.isoformat() == text
    return False


def check(binary: str, path: Path, schema: dict[str, Any], scratch: Path) -> int:
    """Returns how many values were compared."""
    model_file, lake = scratch / "model.yaml", scratch / "lake"
    model_file.write_text(sluicebox(binary, "model", "infer", path))
    model = yaml.safe_load(model_file.read_text())
    jsonschema.validate(model, schema)
    batch = json.loads(sluicebox(binary, "load", model_file, path, "--lake", lake, "--json"))["batches"][0]
    header, *rows = source_rows(path)
    if batch["rows"]["accepted"] != len(rows) or batch["rows"]["quarantined"] or batch["extra_columns"]:
        sys.exit(f"{path} has {len(rows)} records: {batch}")
    table = pq.read_table(lake / "data" / model["entity"]).sort_by("_row")
    for attribute, texts in zip(model["attributes"], zip(*rows, strict=True), strict=True):
        for text, value in set(zip(texts, table[attribute["name"]].to_pylist(), strict=True)):
            if not is_unchanged(text, value, attribute):
                sys.exit(f"{path}: {text!r} became {value!r} under {attribute}")
    return len(rows) * len(header)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    binary = parser.parse_args().binary
    schema = json.loads(sluicebox(binary, "model", "schema"))
    jsonschema.Draft7Validator.check_schema(schema)
    for sample in [*PROJECT.glob("meta-models/*.yaml"), *PROJECT.glob("pipelines/*.yaml")]:
        written = json.loads(json.dumps(yaml.safe_load(sample.read_text()), default=str))
        jsonschema.validate(written, schema)
        if jsonschema.Draft7Validator(schema).is_valid(written | {"misspelt": 1}):
            sys.exit(f"the schema lets {sample} have an unknown key")

    data = Path(os.environ["SLUICEBOX_SHARED"]) / "data"
    files = sorted([*data.rglob("*.csv"), *data.rglob("*.csv.zip")])
    if not files:
        sys.exit(f"there is no CSV file under {data}")
    values = 0
    for path in files:
        with tempfile.TemporaryDirectory() as scratch:
            values += check(binary, path, schema, Path(scratch))
    print(f"{len(files)} files load with their inferred models, and all {values:,} values are unchanged")


if __name__ == "__main__":
    main()
