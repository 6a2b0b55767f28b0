"""A failure or a kill leaves the target as it was, and nothing is ever applied twice."""

import signal
import time
from pathlib import Path

from .harness import Case, Database, copying, same, says, start

PARENT = "CREATE TABLE parent (id serial PRIMARY KEY, v text);"
SOURCE = (
    PARENT
    + """
CREATE TYPE kind AS ENUM ('a');
CREATE TABLE child (id int PRIMARY KEY, parent_id int REFERENCES parent, kind kind);
INSERT INTO parent SELECT i, md5(i::text) FROM generate_series(1, 12000) i;
INSERT INTO child SELECT i, i, 'a' FROM generate_series(1, 12000) i"""
)
# An insert waits here for a lock that the check holds.
GATE = """CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;"""


def until(database: Database, query: str) -> None:
    deadline = time.monotonic() + 60
    while not database.rows(query):
        assert time.monotonic() < deadline, query
        time.sleep(0.01)


def until_alone(database: Database) -> None:
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'sluicebox'"
    until(database, f"SELECT 1 WHERE NOT EXISTS ({others})")


def files(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_a_late_failure_undoes_rows_tables_and_sequences(case: Case) -> None:
    source, target = case.database(SOURCE), case.database(PARENT + "INSERT INTO parent (v) VALUES ('mine')")
    before, unchanged = target.dump(), source.dump()
    for fill in ["merge", "replace", "append"]:
        step = start("parent") | {"fill": fill, "modify": {"child.id": {"expression": "least(id, 11999)"}}}
        batch = case.copy(source, target, step, status=1)
        says(batch["error"], "`child`", "duplicated")
        same((batch["rows"]["inserted"], target.dump()), (0, before))
    same(source.dump(), unchanged)


def check_a_signal_stops_a_copy_that_waits(case: Case) -> None:
    trigger = "CREATE TRIGGER gate AFTER INSERT ON parent EXECUTE FUNCTION gate()"
    source, target = case.database(SOURCE), case.database(PARENT + GATE + trigger)
    before = target.dump()
    case.write(copying(source, target, start("parent") | {"fill": "append"}))
    for number in [signal.SIGTERM, signal.SIGKILL]:
        target.execute("SELECT pg_advisory_lock(1)")
        process = case.start("run", "p.json")
        until(target, "SELECT 1 FROM pg_locks WHERE NOT granted")
        process.send_signal(number)
        process.communicate(timeout=20)
        target.execute("SELECT pg_advisory_unlock(1)")
        until_alone(target)
        same(target.dump(), before)


def check_a_kill_at_any_moment_leaves_all_or_nothing(case: Case) -> None:
    source, target = case.database(SOURCE), case.database()
    for place in [target.url, "out"]:
        step = start("parent") | {"fill": "append"}
        runs, took = 1, case.copy(source, place, step)["seconds"]

        def count(table: str, place: str = place) -> int:
            return len(case.parquet(f"out/{table}", "id") if place == "out" else target.ids(table)) // 12000

        for moment in range(1, 9):
            before = files(case.folder / "out") if place == "out" else target.dump()
            process = case.start("run", "p.json")
            time.sleep(took * moment / 7)
            process.kill()
            process.communicate()
            until_alone(target)
            if count("parent") == runs:
                same(files(case.folder / "out") if place == "out" else target.dump(), before)
            else:
                same((count("parent"), count("child")), (runs + 1, runs + 1))
                # The next run records a commit that the ledger missed, and otherwise is a new one.
                runs += 1 if case.copy(source, place, step)["notes"] else 2
                same(count("parent"), runs)


def check_a_kill_between_the_two_commits_does_not_apply_twice(case: Case) -> None:
    # The server holds each commit back for a standby that does not exist, after it has become certain.
    source, target, step = case.database(SOURCE), case.database(), start("parent", "id < 4") | {"fill": "append"}
    case.admin.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    try:
        case.admin.execute("SELECT pg_reload_conf()")
        until(
            case.admin,
            "SELECT 1 WHERE current_setting('synchronous_standby_names') <> '' AND pg_sleep(0.2) IS NOT NULL",
        )
        case.write(copying(source, target, step))
        process = case.start("run", "p.json")
        until(case.admin, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        process.kill()
        process.communicate()
    finally:
        case.admin.execute("ALTER SYSTEM RESET synchronous_standby_names")
        case.admin.execute("SELECT pg_reload_conf()")
    batch = case.copy(source, target, step)
    says(batch["notes"][0], "batch 1 had committed")
    same((batch["tables"]["child"]["inserted"], len(target.ids("child"))), (3, 3))
    same((case.copy(source, target, step)["notes"], len(target.ids("child"))), ([], 6))


def check_the_source_is_one_snapshot_and_is_never_written(case: Case) -> None:
    source, target = case.database(SOURCE), case.database()
    source.execute("""CREATE ROLE reader LOGIN PASSWORD 'reads only'; GRANT SELECT ON parent, child TO reader;
        CREATE FUNCTION passed() RETURNS bool LANGUAGE sql AS 'SELECT true FROM pg_advisory_xact_lock(1)';""")
    source.execute(f"REVOKE TEMPORARY ON DATABASE {source.name} FROM PUBLIC; SELECT pg_advisory_lock(1)")
    before = source.contents()
    case.write(
        copying(source.url.replace("admin", "reader:reads%20only"), target, start("parent", "(SELECT passed())"))
    )
    process = case.start("run", "p.json")
    until(source, "SELECT 1 FROM pg_locks WHERE NOT granted")
    source.execute("DELETE FROM child WHERE id % 2 = 0; UPDATE parent SET v = 'later'; SELECT pg_advisory_unlock(1)")
    _, errors = process.communicate(timeout=60)
    same((errors, target.contents()), ("", before))
    says(case.copy(source, "out", start("parent", "nextval('parent_id_seq') > 0"), status=1)["error"], "read-only")
