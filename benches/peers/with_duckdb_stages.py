"""Masks, calendars, partitions and derived tables in DuckDB. Each job writes `data/sales`, as a lake does."""

from pathlib import Path

from .sql import trimmed
from .with_duckdb import DIALECT, execute

COLUMNS = {
    "id": "BIGINT",
    "day": "DATE",
    "shop": "VARCHAR",
    "channel": "VARCHAR",
    "quantity": "BIGINT",
    "amount": "DECIMAL(12,2)",
    "email": "VARCHAR",
    "card": "VARCHAR",
}


def run(data: Path, out: Path, rows: str = "FROM sales", partition_by: str = "", **derived: str) -> None:
    """Writes `rows`, and each derived table. One that is derived has the sales in memory, and not from the file."""
    columns = ", ".join(f"{trimmed(name)} AS {name}" if kind == "VARCHAR" else name for name, kind in COLUMNS.items())
    source = f"read_csv('{data}/sales.csv', columns = {COLUMNS}, auto_detect = false, {DIALECT})"
    script = f"CREATE {'TABLE' if derived else 'VIEW'} sales AS SELECT {columns} FROM {source};"
    for area, query in {"data": rows, **derived}.items():
        folder = out / area / "sales"
        folder.mkdir(parents=True)
        target = f"'{folder}' (PARTITION_BY ({partition_by}), " if partition_by else f"'{folder}/0.parquet' ("
        script += f"COPY ({query.replace('$out', str(out))}) TO {target}FORMAT parquet, COMPRESSION snappy);"
    execute(script)


def keyed_hash(column: str) -> str:
    return f"left(sha256('a key' || {column}), 32)"


def mask_hash(data: Path, out: Path) -> None:
    partial = "repeat('*', length(card) - 4) || right(card, 4)"
    run(data, out, f"SELECT * REPLACE ({keyed_hash('email')} AS email, {partial} AS card) FROM sales")


def mask_fake(data: Path, out: Path) -> None:
    """DuckDB has no fakes. This is less work: no names are looked up."""
    run(data, out, f"SELECT * REPLACE (left({keyed_hash('email')}, 24) || '@example.com' AS email) FROM sales")


def mask_format(data: Path, out: Path) -> None:
    """DuckDB has no FF1. The nearest is the digits of a keyed hash, which may collide."""
    number = "('0x' || left(sha256('a key' || card), 15))::BIGINT % 10_000_000_000_000_000"
    run(data, out, f"SELECT * REPLACE (lpad(({number})::VARCHAR, 16, '0') AS card) FROM sales")


def bi(data: Path, out: Path) -> None:
    run(data, out, bi="SELECT id AS sale, strftime(day, '%d/%m/%Y') AS day, upper(shop) AS shop, amount FROM sales")


def eda(data: Path, out: Path) -> None:
    def described(dimension: str, metric: str) -> str:
        return f"""
            SELECT day AS date, '{dimension}' AS dimension, {dimension} AS value, '{metric}' AS metric,
                count(m) AS count, count(*) - count(m) AS nulls, sum(m) AS sum, avg(m) AS mean, stddev(m) AS deviation,
                min(m) AS minimum, quantile_cont(m, [0.25, 0.5, 0.75]) AS q, max(m) AS maximum
            FROM (SELECT *, {metric}::DOUBLE AS m FROM sales) GROUP BY ALL"""

    parts = " UNION ALL ".join(described(d, m) for d in ("shop", "channel") for m in ("quantity", "amount"))
    run(data, out, eda=f"SELECT * EXCLUDE q, q[1] AS q1, q[2] AS median, q[3] AS q3 FROM ({parts})")


def iqm(data: Path, out: Path) -> None:
    def totals(table: str) -> str:
        sums = [f"SELECT '{name}', NULL, sum({name})::DOUBLE FROM {table}" for name in ("quantity", "amount")]
        return " UNION ALL ".join([*sums, f"SELECT 'shop', shop, count(*) FROM {table} WHERE shop NOTNULL GROUP BY 2"])

    query = f"""
        SELECT a.*, written FROM ({totals("sales")}) a(attribute, code, before_nesting)
        JOIN ({totals("'$out/data/sales/0.parquet'")}) b(attribute, code, written)
            ON a.attribute = b.attribute AND a.code IS NOT DISTINCT FROM b.code"""
    run(data, out, iqm=query)


def calendar_table(data: Path, out: Path) -> None:
    run(data, out, f"SELECT sales.*, period AS calendar_period FROM sales JOIN '{data}/days.csv' USING (day)")


PARTED = "SELECT *, week(day) AS calendar_iso_week"


def partition_month(data: Path, out: Path) -> None:
    run(data, out, f"{PARTED}, year(day) AS year, month(day) AS month FROM sales", "year, month")


def partition_day(data: Path, out: Path) -> None:
    rows = f"{PARTED}, year(day) AS partition_year, month(day) AS partition_month, day(day) AS partition_day FROM sales"
    run(data, out, rows, "partition_year, partition_month, partition_day")
