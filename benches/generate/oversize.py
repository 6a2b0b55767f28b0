"""A parent and a key set too large for a small memory limit. `expected.parquet` holds the right answer."""

from pathlib import Path

import numpy as np
import polars as pl

from .values import digits, pick, vocabulary


def scattered_ids(prefix: str, numbers: np.ndarray) -> pl.Series:
    """Distinct for distinct numbers, and in no order: the factor shares no divisor with the modulus."""
    return prefix + digits(numbers * 61_803_398_877 % 10**12, 12)


def large_parent(out: Path, rows: int, rng: np.random.Generator) -> None:
    words = vocabulary(rng, 30000, 2, 4)
    members = pl.DataFrame(
        {
            "member_id": scattered_ids("M-", np.arange(rows)),
            "name": pick(rng, words, rows, 1) + " " + pick(rng, words, rows, 0.8),
            "street": digits(rng.integers(1, 999, rows)) + " " + pick(rng, words, rows, 0.5) + " Road",
            "city": pick(rng, words[:2000], rows, 1),
        }
    )
    # One visit in a hundred names no member.
    visitors = rng.integers(0, rows + rows // 100, rows // 2)
    visits = pl.DataFrame({"visit_id": np.arange(len(visitors)), "member_id": scattered_ids("M-", visitors)})
    members.write_csv(out / "members.csv")
    visits.write_csv(out / "visits.csv")
    nested = members.select("member_id", pl.exclude("member_id").name.prefix("members_"))
    visits.join(nested, on="member_id").write_parquet(out / "expected.parquet", compression="lz4")


def large_key_set(out: Path, rows: int, rng: np.random.Generator) -> None:
    # One ticket in a thousand comes twice, anywhere in the file.
    numbers = rng.permutation(np.concatenate([np.arange(rows), rng.integers(0, rows, rows // 1000)]))
    tickets = pl.DataFrame({"ticket_id": scattered_ids("TKT-", numbers), "gate": numbers % 40})
    tickets.write_csv(out / "tickets.csv")
    tickets.unique().write_parquet(out / "expected.parquet", compression="lz4")
