"""The loads in DuckDB."""

from pathlib import Path

import duckdb

from .schemas import FLIGHT_PARENTS, attribute_types
from .sql import orders_sql, trimmed

TYPES = {
    "character": "VARCHAR",
    "long_text": "VARCHAR",
    "integer": "BIGINT",
    "numeric": "DOUBLE",
    "timestamp": "TIMESTAMPTZ",
}
DIALECT = """header = true, delim = ',', quote = '"', escape = '"' """


def execute(script: str) -> None:
    duckdb.connect().execute(f"SET preserve_insertion_order = false; SET TimeZone = 'UTC'; {script}")


def table(data: Path, out: Path) -> None:
    types = {name: TYPES.get(kind, kind) for name, kind in attribute_types(data / "model.json").items()}
    if any((data / "input").glob("*.parquet")):
        source = f"read_parquet('{data}/input/*')"
    elif any((data / "input").glob("*.json*")):
        layout = "array" if any((data / "input").glob("*.json")) else "newline_delimited"
        source = f"read_json('{data}/input/*', columns = {types}, format = '{layout}')"
    else:
        source = f"read_csv('{data}/input/*', columns = {types}, auto_detect = false, {DIALECT})"
    columns = ", ".join(f"{trimmed(name)} AS {name}" if kind == "VARCHAR" else name for name, kind in types.items())
    execute(f"COPY (SELECT {columns} FROM {source}) TO '{out}/table.parquet' (COMPRESSION snappy)")


def flights(data: Path, out: Path) -> None:
    def source(name: str) -> str:
        return f"read_csv('{data}/{name}.csv', nullstr = 'NA', {DIALECT})"

    script = "".join(
        f"CREATE TABLE {name} AS FROM {source(name)}; COPY {name} TO '{out}/{name}.parquet';"
        for name in ("airlines", "airports", "planes")
    )
    nested, joins = "", ""
    for prefix, (name, child_key, key, attributes) in FLIGHT_PARENTS.items():
        nested += "".join(f", {prefix}.{each} AS {prefix}_{each}" for each in attributes)
        joins += f" LEFT JOIN {name} {prefix} ON f.{child_key} = {prefix}.{key}"
    query = f"SELECT f.*{nested} FROM {source('flights')} f {joins}"
    execute(f"{script} COPY ({query}) TO '{out}/flights.parquet' (COMPRESSION snappy)")


def orders(data: Path, out: Path) -> None:
    judged, accepted, quarantined = orders_sql(matches="regexp_matches", weekday="isodow(as_of_date)")
    execute(f"""
        CREATE TABLE customers AS FROM read_csv('{data}/customers.csv');
        COPY customers TO '{out}/customers.parquet';
        CREATE VIEW raw AS FROM read_csv('{data}/orders.csv', all_varchar = true, {DIALECT});
        CREATE TABLE judged AS {judged};
        COPY ({accepted}) TO '{out}/orders.parquet' (COMPRESSION snappy);
        COPY ({quarantined}) TO '{out}/quarantine.parquet' (COMPRESSION snappy)""")


def base(data: Path, out: Path) -> None:
    execute(f"COPY (FROM '{data}/base.parquet') TO '{out}/base.parquet'")


def merge(data: Path, out: Path) -> None:
    changes = f"'{data}/changes.parquet'"
    kept = f"FROM '{out}/base.parquet' ANTI JOIN {changes} USING (id)"
    execute(f"COPY ({kept} UNION ALL FROM {changes}) TO '{out}/table.parquet'")
