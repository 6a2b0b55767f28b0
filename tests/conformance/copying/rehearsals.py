"""A dry run of several steps counts what the real run does, and leaves nothing behind."""

import json
from typing import Any

from .harness import Case, Step, copying, same, start

TABLES = """
CREATE TABLE customer (id int PRIMARY KEY, name text);
CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customer);
"""
ROWS = """
INSERT INTO customer SELECT n, 'c' || n FROM generate_series(1, 10) n;
INSERT INTO orders SELECT n, n % 10 + 1 FROM generate_series(1, 30000) n;
"""


def outcomes(case: Case, *options: str, status: int = 0) -> list[Any]:
    report = json.loads(case.call("run", "p.json", "--json", "--yes", *options, status=status))
    return [(batch["step"], batch["status"], batch["rows"], batch.get("tables")) for batch in report["batches"]]


def named(steps: list[Step]) -> list[Step]:
    return [step | {"name": f"s{at}", "after": [f"s{at - 1}"] if at else []} for at, step in enumerate(steps)]


def check_each_step_sees_the_earlier_ones(case: Case) -> None:
    source, target, other = case.database(TABLES + ROWS), case.database(), case.database()
    (case.folder / "m.yaml").write_text("{entity: names, attributes: [{name: id, type: integer}]}")
    steps = [
        copying(source, target, start("customer", "id <= 6")),
        {"delete": "d", "in": target.url, **start("customer", "id <= 2")},
        copying(source, target, start("customer", "id <= 7") | {"fill": "merge"}),
        copying(target, target, start("customer", "id <= 4") | {"fill": "append"}),
        copying(target, "out", start("*")),
        {"delete": "d", "in": "out", **start("customer", "id = 3")},
        copying("out", other, start("*")),
        copying(source, other, start("customer", "id <= 3") | {"fill": "replace"}),
        {"load": "m.yaml", "from": {"database": other.url, "query": "SELECT id FROM customer"}},
    ]
    case.write(*named(steps))
    rehearsed = outcomes(case, "--dry-run")
    same((target.contents(), other.contents(), (case.folder / "out").exists()), ({}, {}, False))
    same(rehearsed, outcomes(case))
    same((rehearsed[2][3]["customer"]["inserted"], rehearsed[-1][2]["read"]), (3, 3))


def check_a_failed_step_undoes_only_itself(case: Case) -> None:
    source, target = case.database(TABLES + ROWS), case.database(TABLES + "ALTER TABLE orders ADD CHECK (id <> 2)")
    (case.folder / "m.yaml").write_text("{entity: names, attributes: [{name: id, type: integer}]}")
    case.write(
        copying(source, target, start("customer", "id = 1")),
        copying(source, target, start("customer", "id = 3")) | {"name": "refused"},
        {"load": "m.yaml", "after": ["c"], "from": {"database": target.url, "query": "SELECT id FROM customer"}},
    )
    rehearsed = outcomes(case, "--dry-run", status=1)
    same([(status, rows["read"]) for _, status, rows, _ in rehearsed][1:], [("failed", 3001), ("succeeded", 1)])
    same(rehearsed, outcomes(case, status=1))
