#!/usr/bin/env python3
"""Time `sluicebox sql` beside DuckDB and Polars, which read the same Parquet files.

    queries.py --binary target/release/sluicebox --lake LAKE [NAME...]

The lake is that of the `orders` workload. Each answer goes to a CSV file. Sluicebox's time is its whole process's,
and a peer's leaves out Python's start and its imports.
"""

import argparse
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars

from race import Failure

QUERIES = {
    "lookup": "SELECT order_id, email FROM orders WHERE order_id = 12345678",
    "few-groups": "SELECT status, channel, count(*) AS n, sum(amount) AS total FROM orders GROUP BY status, channel",
    "many-groups": "SELECT customer_id, count(*) AS n, sum(quantity) AS units FROM orders GROUP BY customer_id",
    "join": """SELECT c.country, sum(o.amount) AS total FROM orders o
        JOIN customers c ON o.customer_id = c.customer_id GROUP BY c.country""",
    "window": """SELECT order_id FROM (SELECT order_id,
        row_number() OVER (PARTITION BY customer_id ORDER BY as_of_date DESC, order_id) AS place FROM orders) AS ranked
        WHERE place = 1""",
    "top": "SELECT order_id, email, amount FROM orders ORDER BY amount DESC, order_id LIMIT 100",
    "sort": "SELECT order_id, sku FROM orders ORDER BY sku, order_id",
    "distinct": "SELECT count(DISTINCT email) AS n FROM orders",
    "text": "SELECT upper(ship_city) AS city, count(*) AS n FROM orders WHERE note LIKE '%gate%' GROUP BY 1",
    "export": "SELECT * FROM orders",
}
TABLES = ["orders", "customers"]


def programs(binary: Path, lake: Path, out: Path) -> dict[str, Callable[[str], object]]:
    files = {table: str(lake / "data" / table / "*.parquet") for table in TABLES}

    def with_sluicebox(query: str) -> None:
        subprocess.run([binary, "sql", "--lake", lake, "--output", out, query], check=True)

    def with_duckdb(query: str) -> None:
        with duckdb.connect() as session:
            for table, pattern in files.items():
                session.execute(f"CREATE VIEW {table} AS FROM '{pattern}'")
            session.execute(f"COPY ({query}) TO '{out}'")

    def with_polars(query: str) -> None:
        frames = {table: polars.scan_parquet(pattern) for table, pattern in files.items()}
        polars.SQLContext(frames).execute(query, eager=False).sink_csv(out)

    return {"sluicebox": with_sluicebox, "duckdb": with_duckdb, "polars": with_polars}


def clocks() -> tuple[float, float]:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--lake", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(QUERIES)}")
    arguments = parser.parse_args()
    print("| Seconds (processor seconds) | Sluicebox | DuckDB | Polars |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        out = Path(work) / "answer.csv"
        for name in arguments.names or QUERIES:
            cells, counts = [], set()
            for answer in programs(arguments.binary, arguments.lake, out).values():
                times = []
                for _ in range(arguments.runs):
                    out.unlink(missing_ok=True)
                    before = clocks()
                    answer(QUERIES[name])
                    times.append([end - start for start, end in zip(before, clocks(), strict=True)])
                counts.add(polars.scan_csv(out).select(polars.len()).collect().item())
                cells.append("{:.2f} ({:.2f})".format(*map(statistics.median, zip(*times, strict=True))))
            if len(counts) > 1:
                raise Failure(f"the answers to `{name}` have different numbers of rows: {counts}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
