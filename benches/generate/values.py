"""Columns of made-up words, numbers and dates."""

import numpy as np
import polars as pl

SYLLABLE_TEXT = """an ber cal dor el fin gar hol is jan kel lo mar nor os pet quin ros sal tor
    ul ven wil xa yor zel ba ce di fo gu ha je ki lu me ni po ra se ti vo"""
SYLLABLES = SYLLABLE_TEXT.split()


def vocabulary(
    rng: np.random.Generator, size: int, shortest: int, longest: int, syllables: list[str] = SYLLABLES
) -> pl.Series:
    words: dict[str, None] = {}
    while len(words) < size:
        picks = rng.integers(0, len(syllables), rng.integers(shortest, longest + 1))
        words["".join(syllables[i] for i in picks).capitalize()] = None
    return pl.Series(list(words))


def pick(rng: np.random.Generator, words: pl.Series | list[str], rows: int, skew: float = 0) -> pl.Series:
    """Draw `rows` words; with skew, by a Zipf-Mandelbrot law, as real names are."""
    weights = (np.arange(len(words)) + 10.0) ** -skew
    return pl.Series(words).gather(rng.choice(len(words), rows, p=weights / weights.sum()))


def spoil(rng: np.random.Generator, column: pl.Series, share: float, value: pl.Series | str | None) -> pl.Series:
    """Put `value` in place of a share of the column."""
    other = value if isinstance(value, pl.Series) else pl.Series([value], dtype=pl.String)
    hit = pl.Series(rng.random(len(column)) < share)
    return pl.select(pl.when(hit).then(other).otherwise(column)).to_series()


def digits(numbers: np.ndarray, width: int = 0) -> pl.Series:
    return pl.Series(numbers).cast(pl.String).str.zfill(width)


def fixed_point(units: np.ndarray, places: int) -> pl.Series:
    return digits(units // 10**places) + "." + digits(units % 10**places, places)


def dates(days: np.ndarray) -> pl.Series:
    return pl.Series(days.astype("int32")).cast(pl.Date).cast(pl.String)
