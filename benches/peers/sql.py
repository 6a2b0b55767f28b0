"""The SQL that DuckDB and Spark share."""

from .schemas import EMAIL, ORDER_COLUMNS, ORDER_TYPES, STATUSES


def trimmed(column: str) -> str:
    return f"nullif(trim({column}), '')"


def orders_sql(matches: str, weekday: str) -> tuple[str, str, str]:
    """The judged rows, the accepted rows and the quarantined rows, given the two things that the dialects spell apart."""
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
                WHEN length(sku) > 10 OR NOT {matches}(email, '{EMAIL}') THEN 'BAD_FORMAT'
                WHEN status NOT IN {tuple(STATUSES)} OR quantity <= 0 THEN 'RULE'
                WHEN parent_id IS NULL THEN 'ORPHAN' END AS verdict
            FROM typed t LEFT JOIN (SELECT customer_id AS parent_id, segment, country FROM customers) c
                ON parent_id = customer_id)
        SELECT {", ".join(ORDER_COLUMNS)}, segment, country, verdict,
            {", ".join(f"CASE WHEN verdict IS NOT NULL THEN raw_{c} END AS raw_{c}" for c in ORDER_COLUMNS)}
        FROM checked WHERE verdict IS DISTINCT FROM 'filtered'"""
    accepted = f"""
        SELECT order_id, customer_id, as_of_date, status, coalesce(channel, 'NOT AVAILABLE') AS channel, sku,
            quantity, unit_price,
            coalesce(weight_kg, (SELECT avg(weight_kg) FROM judged WHERE verdict IS NULL)) AS weight_kg,
            ship_city, email, note, cast(quantity * unit_price AS DECIMAL(14,2)) AS amount,
            segment AS customers_segment, country AS customers_country,
            year(as_of_date) AS calendar_year, quarter(as_of_date) AS calendar_quarter,
            month(as_of_date) AS calendar_month, {weekday} AS calendar_day_of_week
        FROM judged WHERE verdict IS NULL"""
    quarantined = (
        f"SELECT verdict, {', '.join(f'raw_{c} AS {c}' for c in ORDER_COLUMNS)} FROM judged WHERE verdict IS NOT NULL"
    )
    return judged, accepted, quarantined
