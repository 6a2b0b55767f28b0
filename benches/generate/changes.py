"""A keyed table in `base.parquet`, and in `changes.parquet` rows to merge into it, in no order.

Of the changes, eight in ten update a row, one sends a row again as it is, and one is new. They are spread evenly over
the keys, so that no engine can leave a file alone.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl

from .tables import accounts, describe, money
from .values import spoil


def write(out: Path, rows: int, share: float, rng: np.random.Generator) -> None:
    count = max(round(rows * share), 10)
    everyone = accounts(rng, rows + count // 10)
    base, new = everyone.head(rows), everyone.tail(count // 10)
    sent = base[rng.choice(rows, count - len(new), replace=False)]
    resent, updated = sent.head(count // 10), sent.tail(-(count // 10))
    updated = updated.with_columns(
        balance=money(rng, len(updated)),
        tier=spoil(rng, updated["tier"], 0.2, "premium"),
        visits=updated["visits"] + rng.integers(0, 2, len(updated)),
    )
    changes = pl.concat([resent, updated, new])
    describe(out, pl.concat([base.join(changes, on="id", how="anti"), changes])).rmdir()
    model = json.loads((out / "model.json").read_text())
    (out / "keyed.json").write_text(json.dumps(model | {"key": ["id"]}))
    base.write_parquet(out / "base.parquet", compression="snappy")
    changes[rng.permutation(len(changes))].write_parquet(out / "changes.parquet", compression="snappy")


def one_percent(out: Path, rows: int, rng: np.random.Generator) -> None:
    write(out, rows, 0.01, rng)


def half(out: Path, rows: int, rng: np.random.Generator) -> None:
    write(out, rows, 0.5, rng)
