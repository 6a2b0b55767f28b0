"""The classic ways in which a subset goes wrong, and their cures."""

from .harness import Case, Step, findings, relation, same, says, selected, start

SHOP = """
CREATE TABLE customer (id int PRIMARY KEY, name text);
CREATE TABLE "order" (id int PRIMARY KEY, customer_id int NOT NULL REFERENCES customer, status text);
CREATE TABLE history (id int PRIMARY KEY, order_id int NOT NULL REFERENCES "order", changed_at date);
CREATE TABLE audit_log (id int, customer_id int REFERENCES customer);
CREATE TABLE island (id int);
INSERT INTO customer VALUES (1, 'Ann'), (2, 'Bob');
INSERT INTO "order" VALUES (1, 1, 'OPEN'), (2, 1, 'CLOSED'), (3, 1, 'CANCELED'), (4, 2, 'OPEN');
INSERT INTO history SELECT o * 10 + y, o, make_date(2020 + y, 6, 1) FROM generate_series(1, 4) o, generate_series(1, 6) y;
"""
STAFF = """
CREATE TABLE department (id int PRIMARY KEY, name text, headcount int);
CREATE TABLE employee (id int PRIMARY KEY, department_id int NOT NULL REFERENCES department);
INSERT INTO department VALUES (1, 'Sales', 5);
INSERT INTO employee SELECT i, 1 FROM generate_series(1, 5) i;
"""
COUNTING = """
CREATE FUNCTION recount() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE department SET headcount = headcount + CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END
    WHERE id = coalesce(NEW.department_id, OLD.department_id);
    IF NOT FOUND THEN RAISE 'no department to count in'; END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER counting AFTER INSERT OR DELETE ON employee FOR EACH ROW EXECUTE FUNCTION recount();
"""


def order(first: str, then: str) -> Step:
    return {"apply": [{"base": first, "referenced": then}]}


def check_closed_orders_are_missing_until_the_condition_is_relaxed(case: Case) -> None:
    source, target = case.database(SHOP), case.database()
    step = start("customer", "id = 1") | {"exclude": ["audit_%"]}
    strict = step | {"relations": [relation("customer.id", "order.customer_id", where="status = 'OPEN'")]}
    batch = case.copy(source, target, strict, "--dry-run")
    says(findings(batch, "cut"), "`where` of `customer -> order` cuts 2", "status = 'OPEN'")
    same(
        (batch["tables"]["order"], batch["unreached"]),
        ({"selected": 1, "inserted": 1, "updated": 0, "discarded": 0}, ["island"]),
    )
    same((target.contents(), (case.folder / "lake").exists()), ({}, False))
    same(case.why("order:2")[0], False)
    says(case.why("history:21")[1], "order(id = 2) fails `where: status = 'OPEN'`")
    says(case.why("order:4")[1], "customer(id = 2) is not a start row (where: id = 1)")
    is_selected, path = case.why("history:11")
    same(
        (is_selected, [line.split(" is ")[0] for line in path.splitlines()]),
        (True, ["customer(id = 1)", "order(id = 1)", "history(id = 11)"]),
    )
    says(
        case.call("explain", "p.json", "--graph"),
        "flowchart LR",
        "t0 -->|\"id = customer_id, where: status = 'OPEN'\"| t1",
    )
    case.copy(source, target, strict)
    same(target.ids('"order"'), [1])
    batch = case.copy(source, target, step)
    same((target.ids('"order"'), sorted(target.contents())), ([1, 2, 3], ['"order"', "customer", "history"]))
    says(findings(batch, "volume"), "`order` is the first table where the volume jumps: 3 rows, and 1")


def check_too_much_history_is_cut_by_a_condition_or_a_reduction(case: Case) -> None:
    source = case.database(SHOP)
    case.copy(source, "all", start("*"))
    latest = "SELECT max(id) AS id FROM history GROUP BY order_id"
    recent = "changed_at > DATE '2026-01-01'"
    cures: list[Step] = [
        {"reduce": {"history": recent}},
        {"reduce": {"history": {"query": latest}}},
        {"relations": [relation("order.id", "history.order_id", where=recent)]},
        {"relations": [relation("order.id", "history.order_id", on=f"referenced.{recent}")]},
    ]
    for place in [source.url, "all"]:
        same(selected(case.copy(place, "out", start("order", "id < 3"), "--dry-run"))["history"], 12)
        for cure in cures:
            case.copy(place, "out", start("order", "id < 3") | cure | {"fill": "replace"})
            same(case.parquet("out/history", "id"), [16, 26])


def check_a_reduced_parent_takes_its_children_and_their_parents(case: Case) -> None:
    step = start("history", "id IN (11, 41)") | {"reduce": {"order": "id <> 4"}}
    batch = case.copy(case.database(SHOP), target := case.database(), step)
    same([target.ids(table) for table in ["history", '"order"', "customer"]], [[11], [1], [1]])
    same((batch["tables"]["history"]["dropped"], batch["tables"]["order"]["reduced"]), (1, 1))
    says(case.why("history:41")[1], "is dropped, since it needs order(id = 4)", "`reduce` removes order(id = 4)")
    says(case.why("customer:1")[1], "customer(id = 1) is needed as a parent")
    says(case.why("order:2")[1], "customer(id = 1) is selected only as a parent")


def check_the_person_cycle_at_each_traversal(case: Case) -> None:
    source = case.database("""
        CREATE TABLE person (id int PRIMARY KEY);
        CREATE TABLE person_relation (id int PRIMARY KEY, person_id int REFERENCES person, other_id int REFERENCES person);
        INSERT INTO person SELECT generate_series(1, 7);
        INSERT INTO person_relation VALUES (1, 1, 2), (2, 2, 3), (3, 3, 4), (4, 4, 5), (5, 5, 1), (6, 6, 1)""")
    for traversal, people, relations in [(0, 1, 0), (1, 2, 1), (2, 3, 2), (-1, 5, 5)]:
        ends = [("person.id", "person_relation.person_id"), ("person_relation.other_id", "person.id")]
        step = start("person", "id = 1") | {"relations": [relation(*pair, traversal=traversal) for pair in ends]}
        for foreign_keys in ["both", "none"]:
            batch = case.copy(source, "out", step | {"foreign_keys": foreign_keys}, "--dry-run")
            same((selected(batch)["person"], selected(batch).get("person_relation", 0)), (people, relations))
            same("unlimited traversal" in findings(batch, "cycle"), traversal == -1)
        case.copy(source, target := case.database(), step)
        same(target.ids("person"), list(range(1, people + 1)))
        if traversal == 1:
            says(case.why("person_relation:2")[1], "every path to person(id = 2) has used up `traversal: 1`")


def check_an_address_propagates_along_apply_rules(case: Case) -> None:
    source = case.database("""
        CREATE TABLE department (name text PRIMARY KEY, street text, town text, postcode text);
        CREATE TABLE employee (id int PRIMARY KEY, street text, town text, postcode text, department_name text);
        INSERT INTO department VALUES ('Sales', 'High St', 'Leeds', 'LS1');
        INSERT INTO employee VALUES (1, 'High St', 'Leeds', 'LS1', 'Sales'), (2, 'Low Rd', 'York', 'YO1', 'Sales')""")
    step = start("department") | {
        "relations": [relation("department.name", "employee.department_name")],
        "modify": {
            "department.street": {"mask": "fake_address"},
            "department.town": {"mask": "preserve_format"},
            "department.postcode": {"expression": "concat('P', _row, '-', length(name))"},
        },
        "keep": ["*.name", "*.department_name", "employee.postcode"],
        "apply": [relation(f"department.{part}", f"employee.{part}") for part in ["street", "town", "postcode"]],
    }
    case.copy(source, target := case.database(), step)
    [work] = target.rows("SELECT street, town, postcode FROM department")
    near, far = target.rows("SELECT street, town, postcode FROM employee ORDER BY id")
    same((near, work[2], far[2]), (work, "P1-5", "YO1"))
    same({"High St", "Leeds", "Low Rd", "York"} & {*work, *far}, set())


def check_a_trigger_leaves_5_employees_in_the_wrong_order_and_15_in_the_right(case: Case) -> None:
    source = case.database(STAFF + "INSERT INTO employee SELECT i, 1 FROM generate_series(6, 15) i")
    for rules, headcount in [(order("employee", "department"), 5), (order("department", "employee"), 15), ({}, 15)]:
        target, step = case.database(STAFF + COUNTING), start("department") | {"fill": "merge"} | rules
        batch, before = case.copy(source, target, step, "--dry-run"), target.contents()
        same("`counting` on `employee` writes to `department`" in findings(batch, "trigger"), headcount == 5)
        same(("looks reversed" in findings(batch, "reversed"), len(before["employee"])), (headcount == 5, 5))
        case.copy(source, target, step)
        same(target.rows("SELECT headcount, (SELECT count(*) FROM employee) FROM department"), [(headcount, 15)])


def check_apply_rules_order_tables_that_have_no_foreign_key(case: Case) -> None:
    tables = STAFF.replace(" REFERENCES department", "").replace("'Sales', 5", "'Sales', 0")
    target = case.database(tables + "TRUNCATE department, employee;" + COUNTING)
    step = start("department") | {"relations": [relation("department.id", "employee.department_id")]}
    source = case.database(tables)
    says(case.copy(source, target, step | order("employee", "department"), status=1)["error"], "no department")
    case.copy(source, target, step | order("department", "employee"))
    same(target.values("SELECT headcount FROM department"), [5])
    delete = {"delete": "d", "in": target.url} | step
    says(case.run(delete | order("department", "employee"), "--yes", status=1)["error"], "no department")
    same(case.run(delete | order("employee", "department"), "--yes")["rows"]["deleted"], 6)


def check_reversed_rules_and_partial_keys_are_found(case: Case) -> None:
    source = case.database(
        SHOP
        + """
        CREATE TABLE shelf (aisle int, bay int, PRIMARY KEY (aisle, bay));
        CREATE TABLE box (id int PRIMARY KEY, aisle int, bay int, FOREIGN KEY (aisle, bay) REFERENCES shelf)"""
    )
    step = start("customer") | {"relations": [relation("order.customer_id", "customer.id")]}
    says(findings(case.copy(source, "out", step, "--dry-run"), "reversed"), "order(customer_id) -> customer(id)")
    step = start("shelf") | {"relations": [relation("shelf.aisle", "box.aisle")]}
    says(findings(case.copy(source, "out", step, "--dry-run"), "partial_key"), "shelf(aisle, bay)")
    same(case.copy(source, "out", start("customer"), "--dry-run")["findings"], [])


def check_lookups_and_conditions_on_base_rows(case: Case) -> None:
    source = case.database("""
        CREATE TABLE person (id int PRIMARY KEY, first text, last text, status text);
        CREATE TABLE badge (id int PRIMARY KEY, name text);
        INSERT INTO person VALUES (1, 'Ann', 'Lee', 'ACTIVE'), (2, 'Bob', 'Ray', 'GONE'), (3, 'Cy', NULL, 'ACTIVE');
        INSERT INTO badge VALUES (1, 'ANN LEE'), (2, 'BOB RAY'), (3, NULL), (4, 'ANN LOW')""")
    case.copy(source, "all", start("*"))
    rule = relation("person.first", "badge.name", lookup={"first": "upper(first || ' ' || last)"})
    by_on = {"base": "person", "referenced": "badge", "on": "substring(badge.name, 1, 3) = upper(person.first)"}
    for place in [source.url, "all"]:
        for own, badges in [(rule, [1]), (by_on, [1, 4])]:
            step = start("person") | {"relations": [own | {"when": "person.status = 'ACTIVE'"}], "fill": "replace"}
            same(case.copy(place, "out", step)["rules"][1]["cut_by_when"], 1)
            same(case.parquet("out/badge", "id"), badges)
            says(case.why("badge:2")[1], "person(id = 2) fails `when:")
        mistake = case.copy(place, "out", start("person", "statsu = 1"), status=2)["error"]
        says(mistake, "p.json:", "statsu")


def check_samples_depend_only_on_seed_and_keys(case: Case) -> None:
    source = case.database("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 1000)")
    case.copy(source, "all", start("t"))
    source.execute("UPDATE t SET id = id WHERE id % 3 = 0")

    def sample(place: str, **size: object) -> list[int]:
        case.copy(place, "out", {"start": {"table": "t", "where": "id > 500", **size}, "fill": "replace"})
        return case.parquet("out/t", "id")

    tenth = sample(source.url, percent=10, seed=1)
    same((len(tenth), min(tenth) > 500, sample("all", rows=50, seed=1)), (50, True, tenth))
    assert sample(source.url, rows=50, seed=2) != tenth
    same(sample(source.url, query="SELECT * FROM t ORDER BY id DESC LIMIT 2;"), [999, 1000])
