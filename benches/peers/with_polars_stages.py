"""Calendars, partitions and derived tables in Polars, which has no keyed hash to mask with."""

from pathlib import Path

import polars as pl

from .with_polars import c, trimmed

SCHEMA = {
    "id": pl.Int64(),
    "day": pl.Date(),
    "shop": pl.String(),
    "channel": pl.String(),
    "quantity": pl.Int64(),
    "amount": pl.Decimal(12, 2),
    "email": pl.String(),
    "card": pl.String(),
}


def sales(data: Path) -> pl.LazyFrame:
    texts = [name for name, kind in SCHEMA.items() if kind == pl.String]
    return pl.scan_csv(data / "sales.csv", schema=SCHEMA).with_columns(trimmed(c(name)).alias(name) for name in texts)


def write(out: Path, **tables: pl.LazyFrame) -> None:
    sinks = [
        table.sink_parquet(out / area / "sales/0.parquet", compression="snappy", mkdir=True, lazy=True)
        for area, table in tables.items()
    ]
    pl.collect_all(sinks)


def bi(data: Path, out: Path) -> None:
    rows = sales(data)
    shown = rows.select(c.id.alias("sale"), c.day.dt.strftime("%d/%m/%Y"), c.shop.str.to_uppercase(), c.amount)
    write(out, data=rows, bi=shown)


def eda(data: Path, out: Path) -> None:
    rows = sales(data).collect().lazy()

    def described(dimension: str, metric: str) -> pl.LazyFrame:
        m = c(metric).cast(pl.Float64)
        groups = rows.group_by(date=c.day, value=c(dimension)).agg(
            count=m.count().cast(pl.Int64),
            nulls=m.null_count().cast(pl.Int64),
            sum=pl.when(m.count() > 0).then(m.sum()),
            mean=m.mean(),
            deviation=m.std(),
            minimum=m.min(),
            q1=m.quantile(0.25, "linear"),
            median=m.median(),
            q3=m.quantile(0.75, "linear"),
            maximum=m.max(),
        )
        return groups.with_columns(dimension=pl.lit(dimension), metric=pl.lit(metric))

    write(out, data=rows, eda=pl.concat(described(d, m) for d in ("shop", "channel") for m in ("quantity", "amount")))


def iqm(data: Path, out: Path) -> None:
    def totals(rows: pl.LazyFrame, name: str) -> pl.LazyFrame:
        sums = [
            rows.select(attribute=pl.lit(each), code=pl.lit(None, pl.String), total=c(each).sum().cast(pl.Float64))
            for each in ("quantity", "amount")
        ]
        codes = rows.drop_nulls("shop").group_by(attribute=pl.lit("shop"), code=c.shop)
        return pl.concat([*sums, codes.agg(total=pl.len().cast(pl.Float64))]).rename({"total": name})

    rows = sales(data).collect().lazy()
    write(out, data=rows)
    written = totals(pl.scan_parquet(out / "data/sales"), "written")
    write(out, iqm=totals(rows, "before_nesting").join(written, ["attribute", "code"], nulls_equal=True))


def calendar_table(data: Path, out: Path) -> None:
    days = pl.scan_csv(data / "days.csv", try_parse_dates=True).rename({"period": "calendar_period"})
    write(out, data=sales(data).join(days, "day"))


def partitioned(data: Path, out: Path, **levels: pl.Expr) -> None:
    target = pl.PartitionBy(out / "data/sales", key=levels, include_key=False)
    sales(data).with_columns(calendar_iso_week=c.day.dt.week()).sink_parquet(target, compression="snappy", mkdir=True)


def partition_month(data: Path, out: Path) -> None:
    partitioned(data, out, year=c.day.dt.year(), month=c.day.dt.month())


def partition_day(data: Path, out: Path) -> None:
    day = c.day.dt
    partitioned(data, out, partition_year=day.year(), partition_month=day.month(), partition_day=day.day())
