"""People as two systems entered them, a day's changes, and the truth about who is who."""

from pathlib import Path

import numpy as np
import polars as pl

from .values import dates, digits, pick, spoil, vocabulary


def mistype(rng: np.random.Generator, column: pl.Series, share: float) -> pl.Series:
    """Drop, replace or swap one character in a share of the values."""
    values = column.to_list()
    for i in np.flatnonzero(rng.random(len(values)) < share):
        word = values[i]
        if word and len(word) > 3:
            at = rng.integers(1, len(word) - 1)
            middle = (word[at + 1], "aeiou"[at % 5] + word[at + 1], word[at + 1] + word[at])[rng.integers(3)]
            values[i] = word[:at] + middle + word[at + 2 :]
    return pl.Series(values, dtype=pl.String)


def people(out: Path, rows: int, rng: np.random.Generator) -> None:
    """Two systems of `rows` people each, 70% of them in both; 1% entered twice in billing."""
    total = int(rows * 1.31) + 1
    first = pick(rng, vocabulary(rng, 3000, 2, 3), total, 1)
    last = pick(rng, vocabulary(rng, 30000, 2, 4), total, 0.8)
    streets = vocabulary(rng, 8000, 2, 3)
    everyone = pl.DataFrame(
        {
            "person": np.arange(total),
            "first_name": first,
            "last_name": last,
            "birth_date": dates(rng.integers(-10_000, 13_000, total)),
            "email": (first + "." + last).str.to_lowercase() + digits(np.arange(total)) + "@example.com",
            "phone": "555" + digits(rng.integers(0, 10**7, total), 7),
            "street": digits(rng.integers(1, 999, total)) + " " + pick(rng, streets, total, 0.5) + " Road",
            "postcode": digits(rng.integers(0, 40_000, total), 5),
        }
    )

    def as_entered(who: np.ndarray, ids: pl.Series, noise: float) -> pl.DataFrame:
        table = everyone[who]
        return table.with_columns(
            id=ids,
            first_name=mistype(rng, table["first_name"], noise),
            last_name=mistype(rng, table["last_name"], noise),
            birth_date=spoil(rng, table["birth_date"], noise / 2, None),
            email=spoil(rng, table["email"], 0.3, None),
            phone=spoil(rng, table["phone"], 0.2, None),
            street=mistype(rng, table["street"], noise),
        ).select("id", pl.exclude("id"))

    in_crm = rng.permutation(rows)
    in_billing = np.arange(int(rows * 0.3), int(rows * 1.29))
    in_billing = rng.permutation(np.concatenate([in_billing, rng.choice(in_billing, rows - len(in_billing))]))
    changed = np.concatenate([rng.choice(rows, rows // 200, replace=False), np.arange(rows, rows + rows // 200)])
    tables = {
        "crm": as_entered(in_crm, "C" + digits(in_crm), 0.02),
        "billing": as_entered(in_billing, "B" + digits(np.arange(rows)), 0.1),
        "delta": as_entered(changed, "C" + digits(changed), 0.1),
    }
    for name, table in tables.items():
        table.drop("person").write_csv(out / f"{name}.csv")
    pl.concat(tables.values()).select("id", "person").unique(maintain_order=True).write_csv(out / "truth.csv")
