"""The loads in DuckDB."""

from pathlib import Path

import duckdb

from .schemas import EMAIL, FLIGHT_PARENTS, ORDER_COLUMNS, ORDER_TYPES, STATUSES, attribute_types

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


def trimmed(column: str) -> str:
    return f"nullif(trim({column}), '')"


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


def orders_sql() -> tuple[str, str, str]:
    """The judged rows, the accepted rows and the quarantined rows."""
    text = {c: trimmed(c) for c in ORDER_COLUMNS}
    typed = {c: f"try_cast({c} AS {ORDER_TYPES[c]})" if c in ORDER_TYPES else text[c] for c in ORDER_COLUMNS}
    typed["status"] = f"upper({text['status']})"
    unreadable = " OR ".join(f"({c} IS NULL AND raw_{c} IS NOT NULL)" for c in ORDER_TYPES)
    judged = f"""
        WITH typed AS (SELECT {", ".join(f"{typed[c]} AS {c}, raw.{c} AS raw_{c}" for c in ORDER_COLUMNS)} FROM raw),
        checked AS (
            SELECT t.*, segment, country, CASE
                WHEN {unreadable} THEN 'BAD_TYPE'
                WHEN NOT coalesce(status <> 'TEST', false) THEN 'filtered'
                WHEN order_id IS NULL OR customer_id IS NULL OR as_of_date IS NULL OR unit_price IS NULL THEN 'REQUIRED'
                WHEN length(sku) > 10 OR NOT regexp_matches(email, '{EMAIL}') THEN 'BAD_FORMAT'
                WHEN status NOT IN {tuple(STATUSES)} OR quantity <= 0 THEN 'RULE'
                WHEN parent_id IS NULL THEN 'ORPHAN' END AS verdict
            FROM typed t LEFT JOIN (SELECT customer_id AS parent_id, segment, country FROM customers) c
                ON parent_id = customer_id)
        SELECT {", ".join(ORDER_COLUMNS)}, segment, country, verdict,
            {", ".join(f"CASE WHEN verdict IS NOT NULL THEN raw_{c} END AS raw_{c}" for c in ORDER_COLUMNS)}
        FROM checked WHERE verdict IS DISTINCT FROM 'filtered'"""
    accepted = """
        SELECT order_id, customer_id, as_of_date, status, coalesce(channel, 'NOT AVAILABLE') AS channel, sku,
            quantity, unit_price,
            coalesce(weight_kg, (SELECT avg(weight_kg) FROM judged WHERE verdict IS NULL)) AS weight_kg,
            ship_city, email, note, cast(quantity * unit_price AS DECIMAL(14,2)) AS amount,
            segment AS customers_segment, country AS customers_country,
            year(as_of_date) AS calendar_year, quarter(as_of_date) AS calendar_quarter,
            month(as_of_date) AS calendar_month, isodow(as_of_date) AS calendar_day_of_week
        FROM judged WHERE verdict IS NULL"""
    quarantined = (
        f"SELECT verdict, {', '.join(f'raw_{c} AS {c}' for c in ORDER_COLUMNS)} FROM judged WHERE verdict IS NOT NULL"
    )
    return judged, accepted, quarantined


def orders(data: Path, out: Path) -> None:
    judged, accepted, quarantined = orders_sql()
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
