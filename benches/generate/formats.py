"""One everyday table, in each input format other than CSV and Parquet."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl

from .tables import accounts, describe, padded


def with_plain_numbers(table: pl.DataFrame) -> pl.DataFrame:
    """Amounts as JSON numbers or as number cells, which is how programs write them."""
    return table.with_columns(pl.col(pl.Decimal).cast(pl.Float64))


def json_lines(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = accounts(rng, rows)
    with_plain_numbers(padded(rng, table)).write_ndjson(describe(out, table) / "records.jsonl")


def json_lines_gzipped(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = accounts(rng, rows)
    with gzip.GzipFile(describe(out, table) / "records.jsonl.gz", "wb", compresslevel=6, mtime=0) as file:
        file.write(with_plain_numbers(padded(rng, table)).write_ndjson().encode())


def json_array(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = accounts(rng, rows)
    with_plain_numbers(padded(rng, table)).write_json(describe(out, table) / "records.json")


def workbook(out: Path, rows: int, rng: np.random.Generator) -> None:
    # A cell keeps 15 digits.
    table = accounts(rng, rows).with_columns(pl.col("score").round(9))
    with_plain_numbers(padded(rng, table)).write_excel(describe(out, table) / "records.xlsx")


def xml(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = accounts(rng, rows)
    fields = [f"<{name}>" + pl.col(name).cast(pl.String) + f"</{name}>" for name in table.columns]
    records = padded(rng, table).select("<record>" + pl.concat_str(fields, ignore_nulls=True) + "</record>\n")
    (describe(out, table) / "records.xml").write_text(f"<records>\n{''.join(records.to_series())}</records>\n")
