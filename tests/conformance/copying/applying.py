"""Fill modes, generated keys, deletes, and what is refused, in a database, a folder and the lake alike."""

import datetime
import decimal
import json

import pyarrow
import pyarrow.parquet

from .harness import Case, Database, Step, findings, same, says, start

TABLES = """CREATE TABLE customer (id serial PRIMARY KEY, name text, code text UNIQUE, referrer int REFERENCES customer);
CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customer ON DELETE CASCADE);
CREATE TABLE line (order_id int REFERENCES orders, position int, PRIMARY KEY (order_id, position));"""
SOURCE = (
    TABLES
    + """INSERT INTO customer (id, name, referrer) VALUES (1, 'same', NULL), (2, 'new name', 1), (3, 'added', 2);
INSERT INTO orders VALUES (7, 3); INSERT INTO line VALUES (7, 1), (7, 2)"""
)
TARGET = (
    TABLES
    + "INSERT INTO customer (id, name, referrer) VALUES (1, 'same', NULL), (2, 'old name', 1), (9, 'other', NULL);"
)


def customers(case: Case, place: Database | str) -> list[tuple[int, str]]:
    if isinstance(place, Database):
        return place.rows("SELECT id, name FROM customer ORDER BY id")
    return case.parquet("lake/data/customer" if place == "lake" else f"{place}/customer", "id", "name")


def check_the_six_fill_modes(case: Case) -> None:
    source, before = case.database(SOURCE), case.database(TARGET)
    one, old, new, added, other = (1, "same"), (2, "old name"), (2, "new name"), (3, "added"), (9, "other")
    expected = {
        "replace": ([one, new, added], (3, 0, 0)),
        "insert": ([one, old, added, other], (1, 0, 2)),
        "update": ([one, new, other], (0, 1, 1)),
        "merge": ([one, new, added, other], (1, 1, 0)),
        "append": ([one, old, other, (10, "same"), (11, "new name"), (12, "added")], (3, 0, 0)),
        "none": ([one, old, other], (0, 0, 3)),
    }
    places: list[Database | str] = [case.database(), "folder", "lake"]
    for place in places:
        for fill, (rows, counts) in expected.items():
            case.copy(before, place, start("*") | {"fill": "replace"})
            if isinstance(place, Database):
                place.execute("ALTER SEQUENCE customer_id_seq RESTART")
            table = case.copy(source, place, start("customer") | {"fill": fill})["tables"]["customer"]
            same(
                (fill, customers(case, place), (table["inserted"], table["updated"], table["discarded"])),
                (fill, rows, counts),
            )
    case.call("verify")


def check_new_keys_reach_children_and_self_references(case: Case) -> None:
    source = case.database(SOURCE)
    case.copy(source, source, start("customer") | {"fill": "append"})
    same(source.rows("SELECT id, referrer FROM customer WHERE id > 3 ORDER BY id"), [(4, None), (5, 4), (6, 5)])
    same(
        source.rows("SELECT id, customer_id, position FROM orders JOIN line ON order_id = id WHERE id > 7 ORDER BY 3"),
        [(8, 6, 1), (8, 6, 2)],
    )
    step = start("orders", "id = 7") | {"fill": "append", "fill_for": {"customer": "insert"}}
    case.copy(source, source, step | {"modify": {"orders.id": {"generate": "id * 100 + _row"}}})
    same(
        source.rows("SELECT customer_id, count(*) FROM orders JOIN line ON order_id = id WHERE id = 701 GROUP BY 1"),
        [(3, 2)],
    )
    same(source.values("SELECT nextval('customer_id_seq')"), [7])


def check_omitted_columns_are_left_to_the_target(case: Case) -> None:
    source, target = (
        case.database(SOURCE),
        case.database(TARGET + "ALTER TABLE customer ALTER name SET DEFAULT 'x', DROP code"),
    )
    step: Step = start("customer") | {"fill": "merge", "modify": {"customer.name": "omit"}}
    says(case.copy(source, target, step, status=1)["error"], "the target's `customer` has no column `code`")
    step["modify"]["customer.code"] = "omit"
    case.copy(source, target, step)
    same(customers(case, target), [(1, "same"), (2, "old name"), (3, "x"), (9, "other")])


def check_other_types_are_converted_and_never_cut(case: Case) -> None:
    source = case.database(
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'abc'), (2, 'abcdef')"
    )
    target = case.database("CREATE TABLE t (v varchar(3), id bigint PRIMARY KEY)")
    says(case.copy(source, target, start("t"), status=1)["error"], "`t`: value too long")
    case.copy(source, target, start("t", "id = 1"))
    same(target.rows("SELECT id, v FROM t"), [(1, "abc")])


def check_rows_outside_the_selection_are_never_changed(case: Case) -> None:
    outside = """CREATE TABLE card (code text REFERENCES customer (code) ON UPDATE CASCADE ON DELETE CASCADE);
        UPDATE customer SET code = 'k' WHERE id = 1; INSERT INTO card VALUES ('k')"""
    source, target = case.database(SOURCE), case.database(TARGET + outside)
    before = target.dump()
    for fill in ["replace", "merge"]:
        says(case.copy(source, target, start("customer") | {"fill": fill}, status=1)["error"], "`card`")
    says(case.copy(source, target, start("customer", "false") | {"fill": "replace"}, status=1)["error"], "allow_empty")
    delete = {"delete": "d", "in": target.url, "exclude": "card"} | start("customer")
    says(case.run(delete, "--yes", status=1)["error"], "`card` refers to them")
    by_socket = f"postgresql:///{target.name}?host={case.server.folder}&port={case.server.port}&user=admin"
    says(case.copy(by_socket, target, start("customer") | {"fill": "replace"}, status=2)["error"], "the same database")
    same(target.dump(), before)


def check_a_delete_reports_until_it_is_confirmed(case: Case) -> None:
    source = case.database(SOURCE)
    places: list[Database | str] = ["folder", "lake"]
    for place in places:
        case.copy(source, place, start("*"))
    for place in [*places, source]:
        step = {"delete": "d", "in": place if isinstance(place, str) else place.url} | start("customer", "id = 2")
        same(case.run(step)["tables"]["customer"]["selected"], 2)
        case.run(step, "--yes", "--dry-run")
        same(len(customers(case, place)), 3)
        batch = case.run(step, "--yes")
        same((batch["rows"]["deleted"], len(customers(case, place))), (5, 1))


def check_keys_that_cannot_hold_are_reported(case: Case) -> None:
    source = case.database(SOURCE)
    batch = case.copy(source, case.database(), start("orders") | {"exclude": "customer"})
    says(findings(batch, "target"), "from `orders` to `customer` is left out")
    batch = case.copy(source, case.database(), start("customer", "id = 3") | {"foreign_keys": "none"})
    says(findings(batch, "target"), "from `customer` to `customer` is NOT VALID")
    shown = json.loads(case.call("batch", "show", str(batch["batch_id"]), "--json"))
    same((shown["copy"]["tables"], shown["copy"]["rules"]), (batch["tables"], batch["rules"]))


def check_tables_go_through_the_lake_with_their_keys(case: Case) -> None:
    source, target = case.database(SOURCE), case.database()
    case.copy(source, "lake", start("customer", "name <> '${WHO}'"), "--var", "WHO=a private name")
    case.copy("lake", target, start("line"))
    same((target.contents(), len(target.rows("SELECT FROM pg_constraint WHERE contype = 'f'"))), (source.contents(), 3))
    log = b"".join(path.read_bytes() for path in (case.folder / "lake/_store/log").iterdir())
    assert b"${WHO}" in log and b"a private name" not in log


def check_parquet_from_other_tools(case: Case) -> None:
    columns = {
        "id": pyarrow.array([1, 2], pyarrow.uint32()),
        "label": pyarrow.array(["a", None]).dictionary_encode(),
        "long": pyarrow.array(["é", ""], pyarrow.large_string()),
        "at": pyarrow.array(
            [datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC), None], pyarrow.timestamp("ns", "Europe/Berlin")
        ),
        "clock": pyarrow.array([datetime.time(1, 2, 3), None]),
        "price": pyarrow.array([decimal.Decimal("-0.00105"), None], pyarrow.decimal128(20, 5)),
        "tags": pyarrow.array([['x "y"', None], []]),
        "point": pyarrow.array([{"x": 1, "name": "n"}, None]),
        "year": pyarrow.array([2025, 2026]),
    }
    table, target = pyarrow.table(columns), case.database()
    pyarrow.parquet.write_to_dataset(table, case.folder / "in/t", partition_cols=["year"])
    for _ in range(2):
        case.copy("in", "out", start("t", "year > 2000"))
        case.copy("in", target, start("t", "true"))
    rows = sorted(pyarrow.parquet.read_table(case.folder / "out/t").to_pylist(), key=lambda row: row["id"])
    same(rows, table.to_pylist())
    same(target.rows("SELECT * FROM t ORDER BY id"), [tuple(row.values()) for row in rows])
    pyarrow.parquet.write_table(table, case.folder / "in/single.parquet")
    case.run({"delete": "d", "in": "in"} | start("single", "id = 1"), "--yes")
    same(case.parquet("in/single.parquet", "id"), [2])


def check_numbers_and_times_at_their_limits(case: Case) -> None:
    source = case.database("""CREATE TABLE t (id int PRIMARY KEY, n numeric, at timestamptz);
        INSERT INTO t VALUES (1, 100, NULL), (2, 12345678901234567.89, '294276-12-31 23:59:59Z')""")
    case.copy(source, target := case.database(), start("t") | {"modify": {"t.n": {"expression": "n * 1.1"}}})
    same(target.values("SELECT n::text FROM t ORDER BY id"), ["110", "13580246791358024.679"])
    says(case.copy(source, "out", start("t"), status=1)["error"], "`at` has a time after the year")
    case.copy(source, "out", start("t") | {"modify": {"t.at": "omit"}})
    same(case.copy("out", "large", start("t", "n > 100"))["rows"]["inserted"], 1)
