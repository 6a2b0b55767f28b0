"""The people again, each with a collection of contacts and a reference to an employer."""

from pathlib import Path

import numpy as np
import polars as pl

from .people import people
from .values import digits


def staff(out: Path, rows: int, rng: np.random.Generator) -> None:
    """The files of `people`, and beside each its copy with two more columns. Half of the people have two contacts."""
    people(out, rows, rng)
    companies = max(rows // 20, 1)
    numbers = digits(np.arange(companies))
    pl.DataFrame({"id": "E" + numbers, "name": "Company " + numbers}).write_csv(out / "companies.csv")

    def contact(kind: str) -> pl.Series:
        return f'{{"kind":"{kind}","number":"555' + digits(rng.integers(0, 10**7, rows), 7) + '"}'

    for source in ("crm", "billing"):
        second = ("," + contact("work")).zip_with(pl.Series(rng.random(rows) < 0.5), pl.Series([""] * rows))
        pl.read_csv(out / f"{source}.csv", infer_schema=False).with_columns(
            employer="E" + digits(rng.integers(0, companies, rows)),
            contacts="[" + contact("home") + second + "]",
        ).write_csv(out / f"{source}-staff.csv")
