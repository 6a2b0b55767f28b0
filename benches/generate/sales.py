"""One table of sales, with a model for each stage that masks rows, arranges them or derives another table."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from .values import digits, pick, spoil, vocabulary

FIRST_DAY, DAYS = 20_089, 365
TYPES = {
    "id": "integer",
    "day": "date",
    "shop": "character",
    "channel": "character",
    "quantity": "integer",
    "amount": "decimal(12,2)",
    "email": "character",
    "card": "character",
}
# What each stage adds to the attributes that it names, and under "" to the model.
STAGES: dict[str, dict[str, dict[str, Any]]] = {
    "mask_hash": {"email": {"mask": "hash"}, "card": {"mask": "partial"}},
    "mask_fake": {"email": {"mask": "fake_email"}},
    "mask_format": {"card": {"mask": "preserve_format"}},
    "bi": {
        "id": {"bi": "sale"},
        "day": {"bi": {"format": "dd/MM/yyyy"}},
        "shop": {"bi": {"transform": "upper(shop)"}},
        "amount": {"bi": True},
    },
    "eda": {
        "day": {"eda": "iterate_by"},
        "shop": {"eda": "dimension"},
        "channel": {"eda": "dimension"},
        "quantity": {"eda": "metric"},
        "amount": {"eda": "metric"},
    },
    "iqm": {"shop": {"iqm": True}, "quantity": {"iqm": True}, "amount": {"iqm": True}},
    "calendar_table": {"": {"calendar": {"key": "day", "table": "days"}}},
    "partition_month": {"": {"calendar": {"key": "day", "attributes": ["iso_week"], "partition": "month"}}},
    "partition_day": {"": {"calendar": {"key": "day", "attributes": ["iso_week"], "partition": "day"}}},
}


def write_model(path: Path, entity: str, types: dict[str, str], extra: dict[str, dict[str, Any]]) -> None:
    attributes = [{"name": name, "type": kind, **extra.get(name, {})} for name, kind in types.items()]
    path.write_text(json.dumps({"entity": entity, "attributes": attributes, **extra.get("", {})}, indent=1))


def sales(out: Path, rows: int, rng: np.random.Generator) -> None:
    """The days come in no order, which is the hard case for partitions and for daily statistics."""
    names = vocabulary(rng, 5000, 2, 3).str.to_lowercase()
    table = pl.DataFrame(
        {
            "id": np.arange(rows),
            "day": pl.Series(FIRST_DAY + rng.integers(0, DAYS, rows), dtype=pl.Int32).cast(pl.Date),
            "shop": spoil(rng, pick(rng, vocabulary(rng, 40, 2, 5), rows, skew=1), 0.01, None),
            "channel": pick(rng, ["web", "store", "phone"], rows),
            "quantity": rng.integers(1, 30, rows),
            "amount": spoil(rng, digits(rng.lognormal(8, 1.5, rows).astype("int64")), 0.02, None),
            "email": pick(rng, names, rows) + "." + digits(rng.integers(0, 10_000, rows)) + "@mail.test",
            "card": digits(rng.integers(0, 10**16, rows), 16),
        }
    ).with_columns((pl.col("amount").cast(pl.Float64) / 100).cast(pl.Decimal(12, 2)))
    table.write_csv(out / "sales.csv")
    table.write_parquet(out / "expected.parquet", compression="lz4")
    days = pl.Series("day", FIRST_DAY + np.arange(DAYS), dtype=pl.Int32).cast(pl.Date)
    pl.DataFrame({"day": days, "period": "P" + digits(np.arange(DAYS) // 28 + 1)}).write_csv(out / "days.csv")
    write_model(out / "days.json", "days", {"day": "date", "period": "character"}, {})
    for stage, extra in STAGES.items():
        write_model(out / f"{stage}.json", "sales", TYPES, extra)
        steps = [{"load": f"{stage}.json", "from": "sales.csv"}]
        steps += [{"load": "days.json", "from": "days.csv"}] if stage == "calendar_table" else []
        (out / f"{stage}.pipeline.json").write_text(json.dumps({"pipeline": stage, "steps": steps}))
