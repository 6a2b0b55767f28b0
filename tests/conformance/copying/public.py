"""Subsets of pagila and Chinook arrive in an empty database whole, valid and unchanged."""

import os
from pathlib import Path

from .harness import Case, Database, same, start

CONSTRAINTS = """SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid), convalidated FROM pg_constraint
    WHERE conrelid <> 0 AND connamespace = 'public'::regnamespace"""
INDEXES = "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'public'"


def loaded(case: Case, *scripts: str) -> Database:
    database = case.database()
    for script in scripts:
        text = (Path(os.environ["SLUICEBOX_SHARED"]) / "data" / script).read_text(encoding="utf-8-sig")
        # Chinook's scripts begin by making a database of their own.
        lines = [
            line for line in text.splitlines() if not line.startswith(("DROP DATABASE", "CREATE DATABASE", "\\c "))
        ]
        text = "\n".join(lines).replace("OWNER TO postgres", "OWNER TO admin")
        database.program("psql", "--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", text=text)
    return database


def is_a_faithful_part(target: Database, source: Database) -> None:
    whole, relations = source.contents(), target.values("SELECT tablename FROM pg_tables")
    for table, rows in target.contents().items():
        assert rows and set(rows) <= set(whole[table]), table
    for query in [CONSTRAINTS, INDEXES]:
        same(sorted(target.rows(query)), sorted(row for row in source.rows(query) if row[0].strip('"') in relations))


def check_pagila_with_the_payments_of_july(case: Case) -> None:
    source, target = loaded(case, "pagila/pagila-schema.sql", "pagila/pagila-data.sql"), case.database()
    case.copy(source, target, start("customer", "customer_id <= 20"))
    is_a_faithful_part(target, source)
    # July's partition has no foreign key of its own.
    for table in ["payment", "payment_p2022_07", "rental"]:
        query = f"SELECT count(*) FROM {table} WHERE customer_id <= 20"
        assert target.values(query) == source.values(query) != [0], table
    same(target.values("SELECT count(*) FROM payment LEFT JOIN rental r USING (rental_id) WHERE r IS NULL"), [0])
    same(target.values("SELECT nextval('rental_rental_id_seq') - max(rental_id) FROM rental"), [1])
    prepared = loaded(case, "pagila/pagila-schema.sql")
    for fill in ["insert", "replace", "merge"]:
        case.copy(source, prepared, start("customer", "customer_id <= 20") | {"fill": fill})
        same({table: rows for table, rows in prepared.contents().items() if rows}, target.contents())
    case.copy(source, everything := case.database(), start("*"))
    same(everything.contents(), source.contents())


def check_both_chinook_scripts(case: Case) -> None:
    for script in ["Chinook_PostgreSql.sql", "Chinook_PostgreSql_AutoIncrementPKs.sql"]:
        source, target = loaded(case, f"chinook/{script}"), case.database()
        case.copy(source, target, start("customer", "country = 'Germany'"))
        is_a_faithful_part(target, source)
        query = """SELECT count(*), sum(unit_price) FROM invoice_line JOIN invoice USING (invoice_id)
            JOIN customer USING (customer_id) WHERE country = 'Germany'"""
        same((target.rows(query), len(target.contents())), (source.rows(query), 9))
