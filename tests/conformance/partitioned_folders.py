#!/usr/bin/env python3
"""Load and merge into partitioned tables, and check that DuckDB, Polars, pyarrow and Spark read their folders rightly.

Each reader must find exactly the current rows, and give each the year, month and day of its own date.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from random import Random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset

from parquet_readers import read_with_spark

LEVELS = ["year", "month", "day"]
READERS: dict[str, Callable[[Path], pa.Table]] = {
    "duckdb": lambda folder: duckdb.execute(f"FROM '{folder}/**/*.parquet'").to_arrow_table(),
    "polars": lambda folder: pl.read_parquet(folder).to_arrow(),
    "pyarrow": lambda folder: pyarrow.dataset.dataset(folder, partitioning="hive").to_table(),
    "spark": read_with_spark,
}


def build(binary: str, span: str, scratch: Path) -> dict[int, date | None]:
    """Loads two deliveries, of which the second moves rows to other dates. Returns each row's date."""
    random, rows = Random(1), dict[int, date | None]()
    model = scratch / f"{span}.json"
    attributes = [{"name": "id", "type": "integer"}, {"name": "sold", "type": "date"}]
    calendar = {"key": "sold", "partition": span}
    model.write_text(json.dumps({"entity": span, "key": ["id"], "calendar": calendar, "attributes": attributes}))
    for number, ids in enumerate([range(300), range(200, 350)]):
        delivered = {i: date(2025, 12, 20) + timedelta(random.randrange(50)) if i % 17 else None for i in ids}
        delivery = scratch / f"{span}-{number}.csv"
        delivery.write_text("id,sold\n" + "".join(f"{i},{day or ''}\n" for i, day in delivered.items()))
        command = [binary, "load", str(model), str(delivery), "--lake", str(scratch / "lake")]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rows |= delivered
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    binary, failures = parser.parse_args().binary, 0
    with tempfile.TemporaryDirectory() as scratch:
        for depth, span in enumerate(LEVELS, 1):
            rows, levels = build(binary, span, Path(scratch)), LEVELS[:depth]
            expected = [
                {"id": i, "sold": day} | {level: day and getattr(day, level) for level in levels}
                for i, day in sorted(rows.items())
            ]
            for name, read in READERS.items():
                table = read(Path(scratch) / "lake" / "data" / span)
                is_right = table.select(["id", "sold", *levels]).sort_by("id").to_pylist() == expected
                print(f"by {span}, {name}: {'right' if is_right else 'WRONG'}")
                failures += not is_right
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
