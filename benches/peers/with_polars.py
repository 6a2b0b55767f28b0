"""The loads in Polars."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import iterparse

import polars as pl

from .schemas import EMAIL, FLIGHT_PARENTS, ORDER_COLUMNS, ORDER_TYPES, STATUSES, attribute_types

c = pl.col
TYPES = {
    "character": pl.String(),
    "long_text": pl.String(),
    "integer": pl.Int64(),
    "numeric": pl.Float64(),
    "decimal(12,2)": pl.Decimal(12, 2),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "time": pl.Time(),
    "timestamp": pl.Datetime("us", "UTC"),
}


def trimmed(text: pl.Expr) -> pl.Expr:
    text = text.str.strip_chars()
    return pl.when(text != "").then(text)


def xml_records(file: Path) -> Iterator[dict[str, str | None]]:
    """Polars reads no XML, so its users put Python's own parser in front of it."""
    for _, element in iterparse(file):
        if element.tag == "record":
            yield {field.tag: field.text for field in element}
            element.clear()


def scan(files: list[Path], schema: dict[str, pl.DataType]) -> pl.LazyFrame:
    loose = {name: pl.Float64() if isinstance(kind, pl.Decimal) else kind for name, kind in schema.items()}
    match files[0].suffixes[0]:
        case ".parquet":
            return pl.scan_parquet(files)
        case ".jsonl":
            rows = pl.scan_ndjson(files, schema=loose)
        case ".json":
            rows = pl.read_json(files[0], schema=loose).lazy()
        case ".xlsx":
            rows = pl.read_excel(files[0]).lazy()
        case ".xml":
            texts = pl.LazyFrame(xml_records(files[0]), schema=dict.fromkeys(schema, pl.String))
            rows = texts.with_columns(
                c(name) == "true" if kind == pl.Boolean else c(name).str.to_date()
                for name, kind in schema.items()
                if kind in (pl.Boolean, pl.Date)
            )
        case _:
            return pl.scan_csv(files, schema=schema)
    return rows.select(c(name).cast(kind) for name, kind in schema.items())


def table(data: Path, out: Path) -> None:
    schema = {name: TYPES[kind] for name, kind in attribute_types(data / "model.json").items()}
    rows = scan(sorted((data / "input").iterdir()), schema)
    rows = rows.with_columns(trimmed(c(name)) for name, kind in schema.items() if kind == pl.String)
    rows.sink_parquet(out / "table.parquet", compression="snappy", maintain_order=False)


def flights(data: Path, out: Path) -> None:
    parents = {}
    for name in ("airlines", "airports", "planes"):
        parents[name] = pl.read_csv(data / f"{name}.csv", null_values="NA", infer_schema_length=None)
        parents[name].write_parquet(out / f"{name}.parquet", compression="snappy")
    rows = pl.scan_csv(data / "flights.csv", null_values="NA", schema_overrides={"time_hour": TYPES["timestamp"]})
    for prefix, (name, child_key, key, attributes) in FLIGHT_PARENTS.items():
        parent = parents[name].lazy().select(key, *(c(each).alias(f"{prefix}_{each}") for each in attributes))
        rows = rows.join(parent, left_on=child_key, right_on=key, how="left")
    rows.sink_parquet(out / "flights.parquet", compression="snappy", maintain_order=False)


def orders(data: Path, out: Path) -> None:
    customers = pl.read_csv(data / "customers.csv")
    customers.write_parquet(out / "customers.parquet", compression="snappy")

    def typed(name: str) -> pl.Expr:
        raw = c(f"raw_{name}")
        if name == "as_of_date":
            return raw.str.to_date("%Y-%m-%d", strict=False)
        if name in ORDER_TYPES:
            return raw.cast(
                {"BIGINT": pl.Int64, "DOUBLE": pl.Float64}.get(ORDER_TYPES[name], pl.Decimal(10, 2)), strict=False
            )
        text = trimmed(raw)
        return text.str.to_uppercase() if name == "status" else text

    verdict = (
        pl.when(pl.any_horizontal(c(n).is_null() & c(f"raw_{n}").is_not_null() for n in ORDER_TYPES))
        .then(pl.lit("BAD_TYPE"))
        .when(~(c("status") != "TEST").fill_null(False))
        .then(pl.lit("filtered"))
        .when(pl.any_horizontal(c("order_id", "customer_id", "as_of_date", "unit_price").is_null()))
        .then(pl.lit("REQUIRED"))
        .when((c("sku").str.len_chars() > 10) | ~c("email").str.contains(EMAIL))
        .then(pl.lit("BAD_FORMAT"))
        .when(~c("status").is_in(STATUSES) | (c("quantity") <= 0))
        .then(pl.lit("RULE"))
        .when(c("customers_segment").is_null())
        .then(pl.lit("ORPHAN"))
    )
    judged = (
        pl.scan_csv(data / "orders.csv", infer_schema=False)
        .rename({n: f"raw_{n}" for n in ORDER_COLUMNS})
        .with_columns(typed(n).alias(n) for n in ORDER_COLUMNS)
        .join(
            customers.lazy().select("customer_id", customers_segment="segment", customers_country="country"),
            on="customer_id",
            how="left",
        )
        .with_columns(verdict=verdict)
    )
    accepted, quarantined = pl.collect_all(
        [
            judged.filter(c("verdict").is_null()).select(*ORDER_COLUMNS, "customers_segment", "customers_country"),
            judged.filter(c("verdict") != "filtered").select(
                "verdict", *(c(f"raw_{n}").alias(n) for n in ORDER_COLUMNS)
            ),
        ],
        engine="streaming",
    )
    day = c("as_of_date").dt
    accepted.lazy().with_columns(
        c("channel").fill_null("NOT AVAILABLE"),
        c("weight_kg").fill_null(accepted["weight_kg"].mean()),
        amount=(c("quantity") * c("unit_price")).cast(pl.Decimal(14, 2)),
        calendar_year=day.year(),
        calendar_quarter=day.quarter(),
        calendar_month=day.month(),
        calendar_day_of_week=day.weekday(),
    ).sink_parquet(out / "orders.parquet", compression="snappy", maintain_order=False)
    quarantined.write_parquet(out / "quarantine.parquet", compression="snappy")
