"""Single tables of many shapes.

Each generator writes the deliveries to `input/`, their model to `model.json`, and to `expected.parquet` the rows that a
load must give.
"""

import gzip
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from .values import digits, pick, spoil, vocabulary

MODEL_TYPES = {
    pl.String: "character",
    pl.Int64: "integer",
    pl.Float64: "numeric",
    pl.Decimal: "decimal(12,2)",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Time: "time",
    pl.Datetime: "timestamp",
}
SCRIPTS = {
    "cyrillic": "ан бе ва го ди ев жу зо ил ка ло ми но ов пе ро са ту фе ха",
    "greek": "αλ βε γα δη εν ζω θε ικ κα λο μα νι ος πα ρο στ τη φι χρ ων",
    "chinese": "王 李 张 刘 陈 杨 黄 赵 周 吴 明 华 伟 芳 秀 英 国 文 海 山",
    "arabic": "عب ال مح مد حس ين سل يم نو رة خا لد فا طم كر زي ها شم بد قي",
    "devanagari": "रा म सी ता कु मा र दे वी अ नि ल प्र का श सु जा य गो पा",
}
SMALL_FILES = 1000
JANUARY_2024 = 1_704_067_200


def describe(out: Path, table: pl.DataFrame, long_text: str | None = None) -> Path:
    """Write the model and the expected rows, and return the folder for the deliveries."""
    attributes = [
        {"name": name, "type": "long_text" if name == long_text else MODEL_TYPES[type(kind)]}
        for name, kind in table.schema.items()
    ]
    (out / "model.json").write_text(json.dumps({"entity": "records", "attributes": attributes}, indent=1))
    table.write_parquet(out / "expected.parquet", compression="lz4")
    (out / "input").mkdir()
    return out / "input"


def padded(rng: np.random.Generator, table: pl.DataFrame) -> pl.DataFrame:
    """Some texts with white space around them, so that every engine has to trim."""
    return table.with_columns(
        spoil(rng, text, 0.02, " " + text + " ").alias(text.name) for text in table.select(pl.col(pl.String))
    )


def money(rng: np.random.Generator, rows: int) -> pl.Series:
    return (pl.Series(rng.lognormal(8, 1.5, rows)).round() / 100).cast(pl.Decimal(12, 2))


def days(rng: np.random.Generator, rows: int) -> pl.Series:
    return pl.Series(rng.integers(0, 20_000, rows, dtype=np.int32)).cast(pl.Date)


def phrases(rng: np.random.Generator, words: pl.Series, rows: int, shortest: int, longest: int) -> pl.Series:
    drawn = pick(rng, words, rows * longest, 1).reshape((rows, longest)).arr.to_list()
    lengths = pl.Series(rng.integers(shortest, longest + 1, rows))
    return pl.select(pl.lit(drawn).list.head(pl.lit(lengths)).list.join(" ")).to_series()


def accounts(rng: np.random.Generator, rows: int) -> pl.DataFrame:
    """An everyday table, with columns of few, many and all distinct values."""
    first, last = pick(rng, vocabulary(rng, 3000, 2, 3), rows, 1), pick(rng, vocabulary(rng, 30000, 2, 4), rows, 0.8)
    return pl.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "reference": "AC" + digits(rng.integers(0, 10**14, rows), 14),
            "name": first + " " + last,
            "city": spoil(rng, pick(rng, vocabulary(rng, 2000, 2, 4), rows, 1), 0.05, None),
            "tier": pick(rng, ["free", "standard", "premium", "enterprise"], rows),
            "opened": days(rng, rows),
            "balance": money(rng, rows),
            "score": rng.random(rows),
            "visits": rng.poisson(12, rows),
            "active": rng.random(rows) < 0.8,
        }
    )


def wide(out: Path, rows: int, rng: np.random.Generator) -> None:
    words = vocabulary(rng, 5000, 2, 4)
    kinds: dict[str, Callable[[], pl.Series]] = {
        "count": lambda: pl.Series(rng.integers(0, 10 ** rng.integers(1, 8), rows)),
        "measure": lambda: pl.Series(rng.normal(100, 30, rows)).round(3),
        "amount": lambda: money(rng, rows),
        "day": lambda: days(rng, rows),
        "label": lambda: spoil(rng, pick(rng, words[: int(5000 ** rng.uniform(0.1, 1))], rows, 1), 0.1, None),
    }
    table = pl.DataFrame({f"{name}_{index}": make() for index in range(40) for name, make in kinds.items()})
    padded(rng, table).write_csv(describe(out, table) / "records.csv")


def narrow(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = pl.DataFrame(
        {
            "id": np.arange(rows),
            "sensor": rng.integers(0, 5000, rows),
            "reading": rng.normal(20, 8, rows).round(2),
        }
    )
    table.write_csv(describe(out, table) / "records.csv")


def long_text(out: Path, rows: int, rng: np.random.Generator) -> None:
    words = vocabulary(rng, 20000, 1, 4).str.to_lowercase()
    prose = spoil(rng, spoil(rng, spoil(rng, words, 0.1, words + ","), 0.005, '"' + words + '"'), 0.01, words + ".\nSo")
    table = pl.DataFrame(
        {
            "id": np.arange(rows),
            "title": phrases(rng, words, rows, 2, 8),
            "body": phrases(rng, prose, rows, 50, 400),
        }
    )
    padded(rng, table).write_csv(describe(out, table, long_text="body") / "records.csv")


def quoted(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = accounts(rng, rows)
    padded(rng, table).write_csv(describe(out, table) / "records.csv", quote_style="always")


def scripts(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = pl.DataFrame({"id": np.arange(rows)})
    for index, (script, syllables) in enumerate(SCRIPTS.items()):
        words = vocabulary(rng, 4000, 2, 4, syllables.split())
        table = table.with_columns(phrases(rng, words, rows, 1, 1 + index % 3).alias(script))
    padded(rng, table).write_csv(describe(out, table) / "records.csv")


def timestamps(out: Path, rows: int, rng: np.random.Generator) -> None:
    def instants(microseconds: np.ndarray) -> pl.Series:
        return pl.Series(microseconds + JANUARY_2024 * 10**6).cast(pl.Datetime("us", "UTC"))

    table = pl.DataFrame(
        {
            "id": np.arange(rows),
            "logged_at": instants(rng.integers(1, 10**7, rows).cumsum()),
            "created_at": instants(rng.integers(0, 10**8, rows) * 10**6),
            "local_at": instants(rng.integers(0, 10**11, rows) * 10**3),
            "due_on": days(rng, rows),
            "opens_at": pl.Series(rng.integers(0, 86_400, rows) * 10**9).cast(pl.Time),
        }
    )
    table.with_columns(
        pl.col("logged_at").dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ"),
        pl.col("created_at").dt.to_string("%Y-%m-%d %H:%M:%S"),
        pl.col("local_at").dt.convert_time_zone("Europe/Berlin").dt.to_string("%Y-%m-%dT%H:%M:%S%.3f%:z"),
        pl.col("opens_at").dt.to_string("%H:%M:%S"),
    ).write_csv(describe(out, table) / "records.csv")


def gzipped(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = accounts(rng, rows)
    with gzip.GzipFile(describe(out, table) / "records.csv.gz", "wb", compresslevel=6, mtime=0) as file:
        file.write(padded(rng, table).write_csv().encode())


def parquet(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = accounts(rng, rows)
    padded(rng, table).write_parquet(describe(out, table) / "records.parquet", compression="snappy")


def small_files(out: Path, rows: int, rng: np.random.Generator) -> None:
    rows_per_file = max(rows // SMALL_FILES, 1)
    table = accounts(rng, rows_per_file * SMALL_FILES)
    folder = describe(out, table)
    for index, part in enumerate(padded(rng, table).iter_slices(rows_per_file)):
        part.write_csv(folder / f"records_{index:04}.csv")


def plain(out: Path, rows: int, rng: np.random.Generator) -> None:
    table = accounts(rng, rows)
    table.write_csv(describe(out, table) / "records.csv")
