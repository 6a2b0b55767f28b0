"""Awkward schemas. Each goes into an empty database, into one that has the tables, and through a folder."""

from .harness import Case, Database, Step, relation, same, says, start

TYPES = r"""
CREATE SCHEMA "Odd Place"; CREATE EXTENSION citext; CREATE EXTENSION hstore;
CREATE TYPE "Odd Place".mood AS ENUM ('sad', 'it''s ok');
CREATE FUNCTION is_small(int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 < 100';
CREATE DOMAIN small AS int DEFAULT 1 CONSTRAINT stays_small CHECK (is_small(VALUE));
CREATE DOMAIN code AS varchar(4);
CREATE TYPE pair AS (mood "Odd Place".mood, size small);
CREATE TYPE span AS RANGE (SUBTYPE = float8);
CREATE TABLE "Odd Place"."select" (
    "order" int PRIMARY KEY, "from" text COLLATE "C", "a ""b" "Odd Place".mood, moods "Odd Place".mood[], grid int[][],
    size small, sizes small[], code code, pair pair, span span, nick citext UNIQUE, tags hstore, rights aclitem,
    class regclass, doc json, bin jsonb, bytes bytea, exact numeric, cents numeric(12,3), ratio float8, part real,
    day date, moment timestamptz, local timestamp(3), clock time, lapse interval, price money, bits varbit, pad char(4),
    spot point, net inet, uid uuid, words tsvector, page xml, days daterange, flag bool, tiny smallint, huge bigint);
CREATE INDEX ON "Odd Place"."select" (lower("from")) WHERE flag;
"""
VALUES = r"""
INSERT INTO "Odd Place"."select" VALUES
    (1, E'tab\t "q" \\ é😀\n', 'it''s ok', '{sad,NULL}', '[0:1][1:2]={{1,2},{3,NULL}}', 7, '{1,2}', 'ab', '(sad,3)',
    '[1.5,2)', 'MiXed', 'a=>1, b=>NULL', 'admin=r/admin', 'pg_class', '{"a":  1, "a": 2}', '{"b": [1.10]}', '\x00ff',
    1e-40, -12345.067, 0.1::float8 + 0.2, '-0', '0044-03-15 BC', 'infinity', '2026-01-02 03:04:05.678', '24:00',
    '1 mon -2 days 3.000004 s', 12.34, '101', 'x', '(1,2)', '10.0.0.1/8', gen_random_uuid(), 'a:1 b:2', '<a>b</a>',
    '[2026-01-01,)', true, -32768, 9223372036854775807);
INSERT INTO "Odd Place"."select" ("order", "from", moods, exact, cents, ratio, day, moment, size)
    VALUES (2, '', '{}', 'NaN', 0.001, 'NaN', '-infinity', '1969-12-31 23:59:59.999999Z', NULL);
"""


def arrives(case: Case, tables: str, rows: str, step: Step, expected: dict[str, str]) -> tuple[Database, Database]:
    """`expected` is the condition that each table's selected rows meet. Returns the source, and the new target."""
    source, empty, prepared, last = (
        case.database(tables + ";" + rows),
        case.database(),
        case.database(tables),
        case.database(tables),
    )
    wanted = {t: sorted(source.values(f"SELECT (t.*)::text FROM {t} t WHERE {where}")) for t, where in expected.items()}
    case.copy(source, "between", step)
    case.copy("between", last, start("*"))
    for target in [empty, prepared]:
        case.copy(source, target, step)
    for target in [empty, prepared, last]:
        same(target.contents(), wanted)
    same(empty.dump("--schema-only"), source.dump("--schema-only"))
    for place in [prepared.url, "between"]:
        for fill, fate in [("insert", "discarded"), ("merge", "unchanged")]:
            counts = case.copy(source, place, step | {"fill": fill})["rows"]
            same((counts["inserted"], counts["updated"], counts[fate] > 0), (0, 0, True))
    case.copy(source, prepared, step | {"fill": "replace"})
    same(prepared.contents(), wanted)
    return source, empty


def check_every_type_and_keyword_names(case: Case) -> None:
    arrives(case, TYPES, VALUES, start("select", '"order" > 0'), {'"Odd Place"."select"': "true"})


def check_two_self_references(case: Case) -> None:
    tables = "CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff, mentor int REFERENCES staff)"
    rows = "INSERT INTO staff VALUES (5, 4, 6), (4, 3, 2), (3, 1, NULL), (1, 1, NULL), (2, 1, 7), (6, 1, 5), (7, 1, NULL), (8, 1, 2)"
    arrives(case, tables, rows, start("staff", "id = 4"), {"staff": "id < 8"})


def check_overlapping_cycles_that_are_neither_nullable_nor_deferrable(case: Case) -> None:
    tables = """
        CREATE TABLE a (id int PRIMARY KEY, b int NOT NULL);
        CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a, c int NOT NULL);
        CREATE TABLE c (id int PRIMARY KEY, a int REFERENCES a DEFERRABLE, b int NOT NULL REFERENCES b);
        ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b; ALTER TABLE b ADD FOREIGN KEY (c) REFERENCES c"""
    rows = """WITH a AS (INSERT INTO a VALUES (1, 1), (2, 2), (3, 3)), b AS (INSERT INTO b VALUES (1, 1, 2), (2, 2, 2), (3, 3, 3))
        INSERT INTO c VALUES (2, NULL, 2), (3, 3, 3)"""
    source, _ = arrives(case, tables, rows, start("a", "id = 1"), dict.fromkeys("abc", "id < 3"))
    case.run({"delete": "d", "in": source.url} | start("a", "id = 3"), "--yes")
    same([source.ids(table) for table in "abc"], [[1, 2], [1, 2], [2]])


def check_composite_keys_in_another_order_and_unique_keys(case: Case) -> None:
    tables = """
        CREATE TABLE shelf (id int PRIMARY KEY, aisle int, bay int, label varchar(5) UNIQUE, UNIQUE (aisle, bay));
        CREATE TABLE box (id int PRIMARY KEY, x bigint, y smallint, FOREIGN KEY (x, y) REFERENCES shelf (bay, aisle));
        CREATE TABLE tag (id int PRIMARY KEY, box int REFERENCES box, label text REFERENCES shelf (label))"""
    rows = """INSERT INTO shelf VALUES (1, 1, 2, 'a'), (2, 2, 1, 'b'), (3, 3, 3, 'c');
        INSERT INTO box VALUES (1, 2, 1), (2, 1, 2), (3, 2, NULL); INSERT INTO tag VALUES (1, 1, 'c'), (2, 2, 'b')"""
    arrives(case, tables, rows, start("shelf", "id = 1"), {"shelf": "id <> 2", "box": "id = 1", "tag": "id = 1"})


def check_a_polymorphic_reference(case: Case) -> None:
    tables = """CREATE TABLE post (id int PRIMARY KEY); CREATE TABLE photo (id int PRIMARY KEY);
        CREATE TABLE remark (id int PRIMARY KEY, kind text, subject int)"""
    rows = """INSERT INTO post VALUES (1), (2); INSERT INTO photo VALUES (1), (2);
        INSERT INTO remark VALUES (1, 'post', 1), (2, 'photo', 2), (3, 'post', 2)"""
    rules = [relation("remark.subject", f"{kind}.id", when=f"kind = '{kind}'") for kind in ["post", "photo"]]
    step = start("remark", "id < 3") | {"relations": rules}
    arrives(case, tables, rows, step, {"post": "id = 1", "photo": "id = 2", "remark": "id < 3"})


def check_a_table_with_no_key_and_a_json_column(case: Case) -> None:
    tables = (
        "CREATE TABLE owner (id int PRIMARY KEY); CREATE TABLE event (owner int REFERENCES owner, doc json, n numeric)"
    )
    rows = """INSERT INTO owner VALUES (1), (2);
        INSERT INTO event VALUES (1, '{"a": 1}', 1), (1, '{"a": 1}', 1), (1, '{"a":1}', 1), (1, NULL, NULL), (2, '{}', 2)"""
    source, _ = arrives(case, tables, rows, start("owner", "id = 1"), {"owner": "id = 1", "event": "owner = 1"})
    same(case.run({"delete": "d", "in": source.url} | start("owner", "id = 1"), "--yes")["rows"]["deleted"], 5)
    same(source.values("SELECT owner FROM event"), [2])


def check_identity_and_generated_columns(case: Case) -> None:
    tables = """CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY (START 10 INCREMENT 5) PRIMARY KEY, n serial,
        down bigint GENERATED BY DEFAULT AS IDENTITY (INCREMENT -1), v int, twice int GENERATED ALWAYS AS (v * 2) STORED)"""
    _, target = arrives(case, tables, "INSERT INTO t (v) VALUES (1), (2), (3)", start("t", "v < 3"), {"t": "v < 3"})
    same(target.rows("INSERT INTO t (v) VALUES (9) RETURNING *"), [(20, 3, -3, 9, 18)])


def check_partitions_within_partitions(case: Case) -> None:
    tables = """
        CREATE TABLE sale (id int GENERATED BY DEFAULT AS IDENTITY, region text, PRIMARY KEY (id, region)) PARTITION BY LIST (region);
        CREATE TABLE sale_n PARTITION OF sale FOR VALUES IN ('n') PARTITION BY HASH (id);
        CREATE TABLE sale_n0 PARTITION OF sale_n FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE sale_n1 PARTITION OF sale_n FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE sale_rest PARTITION OF sale (region DEFAULT 's') DEFAULT;
        CREATE INDEX ON sale (region); ALTER TABLE sale ADD CHECK (id > 0);
        CREATE TABLE refund (id int PRIMARY KEY, sale int, region text, FOREIGN KEY (sale, region) REFERENCES sale)"""
    rows = """INSERT INTO sale SELECT i, r FROM generate_series(1, 9) i, unnest('{n,s}'::text[]) r;
        INSERT INTO refund VALUES (1, 1, 'n'), (2, 3, 'n'), (3, 1, 's'), (4, 9, 's')"""
    arrives(case, tables, rows, start("sale", "id < 4"), {"sale": "id < 4", "refund": "id < 4"})


def check_many_rows_are_joined_with_an_index_without_one_and_by_a_scan(case: Case) -> None:
    source = case.database("""
        CREATE TABLE kind (code text PRIMARY KEY);
        CREATE TABLE owner (id int PRIMARY KEY, kind text REFERENCES kind);
        CREATE TABLE indexed (id int, owner bigint); CREATE TABLE plain (id int, owner int);
        INSERT INTO kind SELECT 'k' || generate_series(0, 99);
        INSERT INTO owner SELECT i, 'k' || i % 100 FROM generate_series(1, 24000) i;
        INSERT INTO indexed SELECT i, nullif(i % 24001, 0) FROM generate_series(1, 120000) i;
        INSERT INTO plain TABLE indexed; CREATE INDEX ON indexed (owner);
        ALTER TABLE indexed ADD FOREIGN KEY (owner) REFERENCES owner;
        ALTER TABLE plain ADD FOREIGN KEY (owner) REFERENCES owner""")
    case.copy(source, target := case.database(), start("owner", "id % 2 = 0"))
    children = source.values("SELECT id FROM plain WHERE owner % 2 = 0 ORDER BY id")
    same((target.ids("indexed"), target.ids("plain"), len(target.rows("TABLE kind"))), (children, children, 50))


def check_a_table_with_no_columns(case: Case) -> None:
    source, target = (
        case.database("CREATE TABLE t (); INSERT INTO t SELECT FROM generate_series(1, 3)"),
        case.database(),
    )
    fills = ["insert", "insert", "merge", "append", "replace"]
    same(
        [case.copy(source, target, start("*") | {"fill": fill})["rows"]["inserted"] for fill in fills], [3, 0, 0, 3, 3]
    )
    same(case.run({"delete": "d", "in": target.url, **start("t")}, "--yes")["tables"]["t"]["deleted"], 3)
    says(case.copy(source, "out", start("*"), status=1)["error"], "`t` has no column to copy")


def check_what_is_no_table_is_named_as_such(case: Case) -> None:
    source = case.database("""
        CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
        CREATE SCHEMA s; CREATE VIEW s.seen AS SELECT * FROM t""")
    for name, words in [("one", "`one` is a partition of `t`"), ("seen", "`s.seen` is a view")]:
        says(str(case.copy(source, "out", start(name), status=2)), words)


def check_a_deep_chain(case: Case) -> None:
    source = case.database("""
        CREATE TABLE node (id int PRIMARY KEY, parent int) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF node FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF node FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO node SELECT n, CASE WHEN n > 2 THEN n - 2 END FROM generate_series(1, 4000) n;
        ALTER TABLE node ADD FOREIGN KEY (parent) REFERENCES node;
        CREATE TABLE note (id int PRIMARY KEY REFERENCES node); INSERT INTO note SELECT id FROM node""")
    case.copy(source, "all", start("*"))
    for place in [source.url, "all"]:
        step = start("node", "id = 1001") | {"fill": "replace"}
        case.copy(place, "out", step)
        same(case.parquet("out/node", "id"), list(range(1, 4000, 2)))
        same(case.parquet("out/note", "id"), list(range(1001, 4000, 2)))
        same(len(case.why("note:1201")[1].splitlines()), 102)
        dropped = case.copy(place, "out", step | {"reduce": {"node": "id <> 801"}}, "--dry-run", status=1)
        same(dropped["tables"]["node"]["dropped"], 1599)


def check_a_whole_table_is_read_in_the_order_of_its_places(case: Case) -> None:
    # The index has the keys in another order, and alone could answer.
    source = case.database("""
        CREATE TABLE t (id int PRIMARY KEY, filler char(500));
        INSERT INTO t SELECT n * 7919 % 2000, '' FROM generate_series(1, 2000) n;
        CREATE TABLE u (id int PRIMARY KEY, t int REFERENCES t); INSERT INTO u SELECT id, id FROM t""")
    source.execute("VACUUM ANALYZE")
    case.copy(source, "out", start("*") | {"modify": {"t.id": {"expression": "id + length(filler) + 5000"}}})
    same({ours - theirs for theirs, ours in case.parquet("out/u", "id", "t")}, {5000})
