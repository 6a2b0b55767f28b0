#!/usr/bin/env python3
"""Load generated CSV of every type and shape, and check that DuckDB, Polars, pyarrow and Spark read the source values.

The statistics of every column chunk are checked against its values, and the files must between them use every
encoding and codec that the writer has. Needs duckdb, numpy, polars, pyarrow and pyspark.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

MODEL_TYPES = {
    pa.int64(): "integer",
    pa.float64(): "numeric",
    pa.bool_(): "boolean",
    pa.string(): "long_text",
    pa.date32(): "date",
    pa.time64("us"): "time",
    pa.timestamp("us", "UTC"): "timestamp",
} | {pa.decimal128(digits, 2): f"decimal({digits},2)" for digits in (9, 18, 30)}
FEATURES = {
    "PLAIN",
    "RLE_DICTIONARY",
    "DELTA_BINARY_PACKED",
    "DELTA_LENGTH_BYTE_ARRAY",
    "UNCOMPRESSED",
    "SNAPPY",
    "ZSTD",
}
INT64 = np.iinfo(np.int64)


def spreads(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    """Numbers that favour one encoding or another. Each type makes its values from them."""
    ascending = np.arange(rows)
    return {
        "constant": np.full(rows, 7),
        "ascending": ascending,
        "runs": ascending // 37 % 100 * 1_000_003,
        "few": rng.integers(-3, 3, rows),
        "many": rng.choice(rng.integers(INT64.min, INT64.max, 3000), rows),
        "random": rng.integers(INT64.min, INT64.max, rows),
        "extremes": rng.choice([INT64.min, INT64.max, 0, -1], rows),
        "changing": np.where(ascending % 30_000 < 9000, ascending % 3, rng.integers(0, 1 << 40, rows)),
    }


def decimals(numbers: np.ndarray, digits: int) -> pa.Array:
    units = (int(number) * 1_000_000_007 % (2 * 10**digits - 1) - 10**digits + 1 for number in numbers)
    return pa.array([Decimal(f"{unit}e-2") for unit in units], pa.decimal128(digits, 2))


def texts(numbers: np.ndarray, spell: Callable[[int], str]) -> pa.Array:
    return pa.array([spell(number) for number in numbers.tolist()], pa.string())


def typed(numbers: np.ndarray) -> dict[str, pa.Array]:
    return {
        "integer": pa.array(numbers),
        "double": pa.array(np.where(numbers == -1, -0.0, numbers / 7)),
        "boolean": pa.array(numbers % 2 == 0),
        "date": pa.array((numbers % 100_000 - 20_000).astype(np.int32), pa.date32()),
        "time": pa.array(numbers % 86_400_000_000, pa.time64("us")),
        "timestamp": pa.array(numbers % (5 * 10**15) - 10**15, pa.timestamp("us", "UTC")),
        **{f"decimal{digits}": decimals(numbers, digits) for digits in (9, 18, 30)},
        "code": texts(numbers, lambda n: f"{n % 16**12:x}"),
        "sentence": texts(numbers, lambda n: f'Заказ {n}, "注文"\n{"🚚語é" * (n % 12)}.'),
    }


def with_nulls(rng: np.random.Generator, values: pa.Array) -> pa.Array:
    rows = np.arange(len(values))
    patterns = [rows < 0, rows % 20_000 < 12_000, *(rng.random(len(rows)) < share for share in (0.002, 0.5, 0.999))]
    return pc.if_else(patterns[rng.integers(len(patterns))], pa.scalar(None, values.type), values)


def sources(rng: np.random.Generator) -> Iterator[tuple[str, dict[str, pa.Array]]]:
    for entity, rows in (("every_kind", 60_000), ("one_row", 1)):
        columns: dict[str, pa.Array] = {}
        for spread, numbers in spreads(rng, rows).items():
            columns |= {f"{kind}_{spread}": with_nulls(rng, values) for kind, values in typed(numbers).items()}
        yield entity, columns
    yield "only_nulls", {f"{kind}_null": pa.nulls(5000, each.type) for kind, each in typed(np.arange(1)).items()}
    yield "long_texts", {"body": texts(np.arange(40), lambda n: rng.bytes(20_000 * (n + 1)).hex())}
    # Enough rows for several row groups, in which dictionaries fill up and are given up midway.
    row = np.arange(2_400_000)
    outgrown = np.where(row % 600_000 < 40_000, row % 5, rng.integers(0, 1 << 40, len(row)))
    yield (
        "many_rows",
        {
            "number": pa.array(outgrown),
            "double": pa.array(outgrown / 3),
            "text": pa.array(outgrown).cast(pa.string()),
            "drawn": pa.array(rng.choice(outgrown[-50_000:], len(row))).cast(pa.string()),
        },
    )


def load(binary: str, entity: str, source: pa.Table, scratch: Path) -> Path:
    model, delivery = scratch / f"{entity}.json", scratch / f"{entity}.csv"
    attributes = [{"name": field.name, "type": MODEL_TYPES[field.type]} for field in source.schema]
    model.write_text(json.dumps({"entity": entity, "attributes": attributes}))
    pl.DataFrame(source).write_csv(delivery, datetime_format="%Y-%m-%dT%H:%M:%S%.6fZ", time_format="%H:%M:%S%.6f")
    subprocess.run([binary, "load", model, delivery, "--lake", scratch / "lake"], check=True, stdout=subprocess.DEVNULL)
    return scratch / "lake" / "data" / entity


def read_with_spark(folder: Path) -> pa.Table:
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings: dict[str, Any] = {
        "spark.master": "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.timeType.enabled": "true",
    }
    return SparkSession.builder.config(map=settings).getOrCreate().read.parquet(str(folder)).toArrow()


READERS: dict[str, Callable[[Path], pa.Table]] = {
    "duckdb": lambda folder: duckdb.execute(f"FROM '{folder}/*.parquet'").to_arrow_table(),
    "polars": lambda folder: pl.read_parquet(folder / "*.parquet").to_arrow(),
    "pyarrow": pq.read_table,
    "spark": read_with_spark,
}


def family(kind: pa.DataType) -> str:
    """A type, less what readers are free to choose: the layout of text, and the unit and zone name of an instant."""
    if pa.types.is_timestamp(kind):
        return "instant" if kind.tz else "local time"
    return str(kind).removeprefix("large_").removesuffix("_view").partition("[")[0]


def value_faults(found: pa.Table, source: pa.Table) -> Iterator[str]:
    found = found.sort_by("id")
    for name, expected in zip(source.column_names, source.columns, strict=True):
        if family(found[name].type) != family(expected.type):
            yield f"{name} is read as {found[name].type}, not {expected.type}"
            continue
        pair = [column.combine_chunks() for column in (found[name].cast(expected.type), expected)]
        # By their bits, so that the two zeros differ.
        ours, theirs = (column.view(pa.int64()) if column.type == pa.float64() else column for column in pair)
        if not ours.equals(theirs):
            yield f"{name} differs from the source"


def statistics_faults(folder: Path, features: set[str]) -> Iterator[str]:
    """Adds the encodings and codecs that it meets to `features`."""
    for file in map(pq.ParquetFile, folder.glob("*.parquet")):
        for group in range(file.num_row_groups):
            for index, column in enumerate(file.read_row_group(group).columns):
                chunk = file.metadata.row_group(group).column(index)
                features.update([*chunk.encodings, chunk.compression])
                stated, (least, greatest) = chunk.statistics, (each.as_py() for each in pc.min_max(column).values())
                if least is None:
                    bounds_hold = not stated.has_min_max
                elif isinstance(least, str):
                    # A long text is cut to a bound, which still shares its start.
                    starts = least.startswith(stated.min) and greatest[:15] == stated.max[:15]
                    bounds_hold = starts and least[:15] == stated.min[:15] and greatest <= stated.max
                else:
                    bounds_hold = (stated.min, stated.max) == (least, greatest)
                if not bounds_hold or stated.null_count != column.null_count:
                    yield f"{chunk.path_in_schema} has wrong statistics in row group {group}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--readers", nargs="+", choices=READERS, default=list(READERS))
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    faults: list[str] = []
    features: set[str] = set()
    with tempfile.TemporaryDirectory() as scratch:
        for entity, columns in sources(np.random.default_rng(args.seed)):
            source = pa.table(columns)
            source = source.add_column(0, "id", pa.array(np.arange(len(source))))
            folder = load(args.binary, entity, source, Path(scratch))
            faults += [f"{entity}: {fault}" for fault in statistics_faults(folder, features)]
            for reader in args.readers:
                faults += [f"{entity} in {reader}: {fault}" for fault in value_faults(READERS[reader](folder), source)]
            print(f"{entity}: {source.num_rows:,} rows of {source.num_columns} columns")
    faults += [f"no file uses {feature}" for feature in sorted(FEATURES - features)]
    print("\n".join(faults) or f"The values are the same in {', '.join(args.readers)}, and the statistics hold.")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
