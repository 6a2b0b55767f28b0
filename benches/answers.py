"""Checks what a contender wrote, with DuckDB as the outside reader."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from race import Failure

# Engines may choose among these types for the same values.
SAME_AS = {"TINYINT": "BIGINT", "SMALLINT": "BIGINT", "INTEGER": "BIGINT", "TIME_NS": "TIME"}
# The rules miss a few pairs by design: Splink reaches 0.998 with them.
LEAST_F1 = 0.99
# One record in 200 is a second entry in the same system, which a hub holds for a steward instead of linking it.
MOST_QUARANTINED = 0.01

Fingerprint = dict[str, str]


def query(sql: str) -> list[tuple[Any, ...]]:
    try:
        with duckdb.connect() as db:
            return db.execute(f"SET enable_progress_bar = false; {sql}").fetchall()
    except duckdb.Error as error:
        raise Failure(f"the output cannot be read: {error}") from error


def files(path: Path) -> str:
    return f"read_parquet('{path}')" if path.suffix == ".parquet" else f"read_parquet('{path}/*.parquet')"


def fingerprint(table: str, also: tuple[str, ...] = ()) -> Fingerprint:
    """Equal for tables with the same rows, in any order. Columns that start with `_` count only if in `also`."""
    described = query(f"DESCRIBE FROM {table}")
    types = {name: SAME_AS.get(kind, kind) for name, kind, *_ in described if name[0] != "_" or name in also}
    values = {name: f'"{name}"::{types[name]}' for name in sorted(types)}
    sums = ", ".join(f"sum(hash({value}))" for value in [", ".join(values.values()), *values.values()])
    rows, whole, *columns = query(f"SELECT count(*), {sums} FROM {table}")[0]
    by_column = {f"column {name}": f"{types[name]} {digest}" for name, digest in zip(values, columns, strict=True)}
    return {"row count": str(rows), **by_column, "rows": str(whole)}


def orders_fingerprint(accepted: Path, quarantined: Path) -> Fingerprint:
    # The last digits of a mean depend on the order of its sum.
    rounded = f"(SELECT * REPLACE (round(weight_kg, 6) AS weight_kg) FROM {files(accepted)})"
    rejected = fingerprint(f"(SELECT order_id FROM {files(quarantined)})")
    return fingerprint(rounded) | {f"quarantine {part}": value for part, value in rejected.items()}


def repeated(once: Fingerprint, times: int) -> Fingerprint:
    """The fingerprint of a table that has each row `times` over. Every part ends in a count or a sum."""
    parts = {part: value.rpartition(" ") for part, value in once.items()}
    return {part: f"{label}{space}{int(total) * times}" for part, (label, space, total) in parts.items()}


def require_same(who: str, found: Fingerprint, expected: Fingerprint) -> None:
    differing = [part for part in expected | found if found.get(part) != expected.get(part)]
    if differing:
        details = "".join(f"\n  {part}: {found.get(part)}, not {expected.get(part)}" for part in differing[:8])
        raise Failure(f"{who} gave a wrong answer:{details}")


@dataclass(frozen=True)
class People:
    """The deliveries of people that were loaded from `data`."""

    data: Path
    deliveries: tuple[str, ...] = ("crm", "billing")

    @property
    def records(self) -> str:
        return f"read_csv({[f'{self.data}/{name}.csv' for name in self.deliveries]}, all_varchar = true)"

    def candidate_pairs(self) -> int:
        """The pairs of records that agree on the exact part of a match rule."""
        blocks = " UNION ALL ".join(
            f"SELECT count({key}) AS n FROM {self.records} GROUP BY {key}"
            for key in ("email", "birth_date", "postcode")
        )
        return int(query(f"SELECT sum(n * (n - 1) // 2) FROM ({blocks})")[0][0])

    def check_clusters(self, who: str, clusters: str) -> float:
        """The pairwise F1 among the records in `clusters`, a query for (id, cluster), which must be nearly all."""
        pairs = "SELECT coalesce(sum(n * (n - 1) // 2), 0) FROM (SELECT count(*) AS n FROM judged GROUP BY {})"
        both, found, real, left_out = query(f"""
            WITH truth AS (FROM '{self.data}/truth.csv' WHERE id IN (SELECT id FROM {self.records})),
            judged AS (SELECT person, cluster FROM truth JOIN ({clusters}) c(id, cluster) USING (id))
            SELECT ({pairs.format("person, cluster")}), ({pairs.format("cluster")}), ({pairs.format("person")}),
                1 - (SELECT count(*) FROM judged) / (SELECT count(*) FROM truth)""")[0]
        if not 0 <= left_out <= MOST_QUARANTINED:
            raise Failure(f"{who} gave a cluster to {1 - left_out:.1%} of the records")
        f1 = 2 * both / (found + real)
        if f1 < LEAST_F1:
            raise Failure(f"{who} matched with a pairwise F1 of {f1:.4f}, below {LEAST_F1}")
        return f1

    def check_staff(self, lake: Path) -> None:
        """Every link has the contacts that it was sent, and the golden id of its employer."""
        sent = f"read_csv('{self.data}/*-staff.csv', all_varchar = true)"
        links, companies = files(lake / "links" / "person"), files(lake / "links" / "company")
        wrong = query(f"""
            SELECT count(*) FROM {links} link JOIN {sent} sent USING (id)
            LEFT JOIN {companies} company ON company._golden_id = link.employer
            WHERE company.id IS DISTINCT FROM sent.employer
                OR to_json(link.contacts)::VARCHAR IS DISTINCT FROM sent.contacts""")[0][0]
        if wrong:
            raise Failure(f"{wrong} links have other contacts, or another employer, than they were sent")

    def check_hub(self, who: str, lake: Path) -> float:
        """Every record is linked with its latest values or quarantined, and golden records are those with links."""
        links, golden, quarantine = (files(lake / area / "person") for area in ("links", "golden", "quarantine"))
        latest = f"read_csv('{self.data}/{self.deliveries[-1]}.csv', all_varchar = true)"
        values = "id, first_name, last_name, birth_date::VARCHAR, email, phone, street, postcode"
        faults = {
            "records are neither linked nor quarantined": f"""
                SELECT id FROM {self.records} EXCEPT SELECT id FROM {links} EXCEPT SELECT id FROM {quarantine}""",
            "links lack the values last delivered": f"""
                SELECT {values} FROM {latest} ANTI JOIN {quarantine} USING (id) EXCEPT SELECT {values} FROM {links}""",
            "links lead to no golden record": f"SELECT _golden_id FROM {links} EXCEPT SELECT _golden_id FROM {golden}",
            "golden records are repeated, or have a name that none of their links holds": f"""
                SELECT _golden_id, last_name FROM {golden}
                EXCEPT ALL SELECT DISTINCT _golden_id, last_name FROM {links}""",
        }
        for fault, rows in faults.items():
            if count := query(f"SELECT count(*) FROM ({rows})")[0][0]:
                raise Failure(f"{who} gave a wrong answer: {count} {fault}")
        return self.check_clusters(who, f"SELECT id, _golden_id FROM {links}")
