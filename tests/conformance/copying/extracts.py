"""A database as the source of a `load` step."""

import json
from typing import Any

from .harness import Case, Database, Step, same, says

TABLE = """CREATE TABLE t (id int, price numeric(6,2), day date, updated_at timestamptz);
INSERT INTO t SELECT i, i * 1.5, '2026-01-01', '2026-01-01 10:00:00.000001Z' FROM generate_series(1, 3) i;"""
TYPES = {"id": "integer", "price": "decimal(6,2)", "day": "date", "updated_at": "timestamp"}


def loading(case: Case, source: Database, key: list[str], **more: str) -> Step:
    attributes = [{"name": name, "type": kind} for name, kind in TYPES.items()]
    (case.folder / "m.json").write_text(json.dumps({"entity": "t", "key": key, "attributes": attributes}))
    return {"load": "m.json", "from": {"database": source.url, "query": "SELECT * FROM t -- all", **more}}


def outcome(batch: Any) -> tuple[str, int]:
    return batch["status"], batch["rows"]["read"]


def check_a_cursor_takes_each_row_once(case: Case) -> None:
    source = case.database(TABLE)
    step = loading(case, source, [], cursor="updated_at")
    same(
        [outcome(case.run(step, *options)) for options in [["--dry-run"], [], []]],
        [("succeeded", 3)] * 2 + [("skipped", 0)],
    )
    # A twin of a loaded row and a row with no cursor arrive late.
    source.execute("INSERT INTO t SELECT * FROM t WHERE id = 1; INSERT INTO t (id) VALUES (4)")
    same([outcome(case.run(step)) for _ in range(2)], [("succeeded", 2), ("skipped", 0)])
    source.execute("INSERT INTO t VALUES (5, 1, NULL, '2026-02-01Z'), (6, 'NaN', NULL, '2026-02-01Z')")
    batch = case.run(step)
    same((outcome(batch), batch["rows"]["quarantined"]), (("succeeded", 2), 1))
    same(case.parquet("lake/data/t", "id"), [1, 1, 2, 3, 4, 5])
    case.call("batch", "rollback", str(batch["batch_id"]))
    says(case.run(step)["notes"][0], "stays out")
    same(outcome(case.run(step, "--reload")), ("succeeded", 7))
    same(case.parquet("lake/data/t", "id"), [1, 1, 2, 3, 4, 5])
    says(case.run(step | {"fill": "replace"}, status=2)["error"], "only the latest changes")
    says(case.run(loading(case, source, [], cursor="updated"), status=2)["error"], "did you mean `updated_at`")


def check_an_infinite_time_is_quarantined_and_holds_no_cursor(case: Case) -> None:
    source = case.database(TABLE + "INSERT INTO t (id, updated_at) VALUES (4, 'infinity')")
    step = loading(case, source, [], cursor="updated_at")
    same(case.run(step)["rows"]["quarantined"], 1)
    source.execute("INSERT INTO t (id, updated_at) VALUES (5, '2026-03-01Z')")
    same((outcome(case.run(step)), case.parquet("lake/data/t", "id")), (("succeeded", 1), [1, 2, 3, 5]))


def check_changes_merge_by_key(case: Case) -> None:
    source = case.database(TABLE)
    step = loading(case, source, ["id"], cursor="updated_at")
    case.environment["PGOPTIONS"] = "-c TimeZone=Asia/Kolkata"
    case.run(step)
    source.execute("UPDATE t SET price = 9.99, updated_at = '2026-03-01Z' WHERE id = 2")
    batch = case.run(step)
    same((outcome(batch), batch["rows"]["updated"]), (("succeeded", 1), 1))
    same(case.parquet("lake/data/t", *TYPES), source.rows("SELECT * FROM t ORDER BY id"))


def check_without_a_cursor_an_unchanged_extract_is_skipped(case: Case) -> None:
    source = case.database(TABLE)
    step: Step = loading(case, source, ["id"]) | {"fill": "replace"}
    same([outcome(case.run(step)) for _ in range(2)], [("succeeded", 3), ("skipped", 0)])
    source.execute("DELETE FROM t WHERE id = 1")
    same((outcome(case.run(step)), case.parquet("lake/data/t", "id")), (("succeeded", 2), [2, 3]))
    step["from"]["query"] = "SELECT * FROM missing"
    says(case.run(step, status=1)["error"], 'relation "missing" does not exist')


def check_a_model_is_inferred_from_a_query(case: Case) -> None:
    source = case.database(TABLE)
    model = json.loads(case.call("model", "infer", source.url, "--query", "SELECT * FROM t", "--entity", "t", "--json"))
    same({each["name"]: each["type"] for each in model["attributes"]}, TYPES | {"price": "decimal(18,2)"})
