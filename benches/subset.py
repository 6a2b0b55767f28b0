#!/usr/bin/env python3
"""Time a subset of the shop database into an empty one, beside db-condenser and a script of piped COPY commands.

    subset.py --binary target/release/sluicebox --server postgres://postgres@127.0.0.1:5544 --shop shop.sql

The server must be a scratch one that asks for no password: databases named `bench_*` are made and dropped there, and
the source is kept for the next time. `psql`, `pg_dump` and db-condenser's `subset` must be on the PATH.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import tempfile
from dataclasses import astuple
from pathlib import Path
from urllib.parse import urlsplit

from race import Contender, Failure, Figures, measure

TARGET = "bench_subset"
CUSTOMERS = "SELECT id FROM customer WHERE country = 'DE'"
ORDERS = f"SELECT id FROM orders WHERE customer_id IN ({CUSTOMERS})"
SELECTED = {
    "customer": "country = 'DE'",
    "orders": f"customer_id IN ({CUSTOMERS})",
    "line": f"order_id IN ({ORDERS})",
    "product": f"id IN (SELECT product_id FROM line WHERE order_id IN ({ORDERS}))",
}
CONSTRAINTS = "SELECT count(*) FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND convalidated"


def psql(url: str, sql: str) -> str:
    command = ["psql", "-XqAt", "--set=ON_ERROR_STOP=1", url]
    return subprocess.run(command, input=sql, text=True, check=True, stdout=subprocess.PIPE).stdout


def make_shop(server: str, script: Path, scale: int) -> str:
    name = f"bench_shop_{scale}"
    if not psql(f"{server}/postgres", f"SELECT 1 FROM pg_database WHERE datname = '{name}'"):
        psql(f"{server}/postgres", "DROP DATABASE IF EXISTS bench_draft; CREATE DATABASE bench_draft")
        # The numbers of rows are the script's only numbers of six digits or more.
        psql(f"{server}/bench_draft", re.sub(r"\d{6,}", lambda rows: str(int(rows[0]) * scale), script.read_text()))
        psql(f"{server}/postgres", f"ALTER DATABASE bench_draft RENAME TO {name}")
    return name


def digest(url: str, conditions: dict[str, str]) -> str:
    sums = [
        f"SELECT count(*), sum(hashtext(t::text)) FROM {table} t WHERE {where};" for table, where in conditions.items()
    ]
    return psql(url, "".join(sums) + CONSTRAINTS)


def commands(binary: Path, server: str, shop: str, work: Path) -> dict[str, list[str]]:
    source, target, parts = f"{server}/{shop}", f"{server}/{TARGET}", urlsplit(server)
    step = {
        "copy": "germany",
        "from": source,
        "to": target,
        "start": {"table": "customer", "where": SELECTED["customer"]},
    }
    (work / "pipeline.json").write_text(json.dumps({"pipeline": "shop", "steps": [step]}))

    login = {"user_name": parts.username, "password": "unused", "host": parts.hostname, "port": parts.port}
    condenser = {
        "db_type": "postgres",
        "initial_targets": [{"table": "public.customer", "where": SELECTED["customer"]}],
        "source_db_connection_info": login | {"db_name": shop},
        "destination_db_connection_info": login | {"db_name": TARGET},
    }
    (work / "condenser.json").write_text(json.dumps(condenser))

    def section(name: str) -> str:
        return f"pg_dump --section={name} {source} | psql -Xq {target}"

    def pipe(table: str, where: str) -> str:
        rows = shlex.quote(f"COPY (SELECT * FROM {table} WHERE {where}) TO STDOUT (FORMAT binary)")
        return f"psql -Xq {source} -c {rows} | psql -Xq {target} -c 'COPY {table} FROM STDIN (FORMAT binary)'"

    script = [section("pre-data"), *(pipe(*each) for each in SELECTED.items()), section("post-data")]
    return {
        "sluicebox": [str(binary), "run", str(work / "pipeline.json"), "--lake", str(work / "lake")],
        "db-condenser": ["env", "-C", str(work), "subset", "--yes", "--config", "condenser.json"],
        "pipes": ["sh", "-ec", "\n".join(script)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--server", required=True, help="a URL with a user and a port, and no database")
    parser.add_argument("--shop", type=Path, required=True, help="the script that makes the source")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the rows")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", default="db-condenser,pipes", help="or `none`")
    arguments = parser.parse_args()
    server, shop = arguments.server, make_shop(arguments.server, arguments.shop, arguments.scale)
    expected = digest(f"{server}/{shop}", SELECTED)
    figures: dict[str, list[Figures]] = {
        name: [] for name in ["sluicebox", *arguments.peers.split(",")] if name != "none"
    }
    with tempfile.TemporaryDirectory() as work:
        contenders = commands(arguments.binary.resolve(), server, shop, Path(work))
        for name in list(figures) * arguments.runs:
            psql(f"{server}/postgres", f"DROP DATABASE IF EXISTS {TARGET}; CREATE DATABASE {TARGET}; CHECKPOINT")
            figures[name].append(measure(Contender(contenders[name], Path(work) / "lake")))
            if digest(f"{server}/{TARGET}", dict.fromkeys(SELECTED, "true")) != expected:
                raise Failure(f"{name} left other rows or constraints than the subset has")
    psql(f"{server}/postgres", f"DROP DATABASE {TARGET}")
    medians = {
        name: Figures(*map(statistics.median, zip(*map(astuple, runs), strict=True))) for name, runs in figures.items()
    }
    print("| Program | Seconds | Times Sluicebox's | Peak MB, without the server |\n|---|---|---|---|")
    for name, own in medians.items():
        print(f"| {name} | {own.seconds:.2f} | {own.seconds / medians['sluicebox'].seconds:.2f} | {own.peak_mb:.0f} |")


if __name__ == "__main__":
    main()
