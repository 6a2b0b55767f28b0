"""Keys that are not what they seem: in one partition, spelled in two ways, repeated, or unenforced."""

from .harness import Case, Database, Step, same, says, start


def check_a_foreign_key_of_single_partitions_holds_only_for_those(case: Case) -> None:
    source = case.database("""
        CREATE TABLE c (id int, r text) PARTITION BY LIST (r);
        CREATE TABLE ca PARTITION OF c (PRIMARY KEY (id)) FOR VALUES IN ('a');
        CREATE TABLE cb PARTITION OF c (PRIMARY KEY (id)) FOR VALUES IN ('b');
        CREATE TABLE low (id int PRIMARY KEY, c int REFERENCES ca);
        CREATE TABLE post (id int PRIMARY KEY); CREATE TABLE photo (id int PRIMARY KEY);
        CREATE TABLE remark (id int, kind text, subject int) PARTITION BY LIST (kind);
        CREATE TABLE on_post PARTITION OF remark (FOREIGN KEY (subject) REFERENCES post) FOR VALUES IN ('post');
        CREATE TABLE on_photo PARTITION OF remark (FOREIGN KEY (subject) REFERENCES photo) FOR VALUES IN ('photo');
        INSERT INTO c VALUES (1, 'a'), (1, 'b'); INSERT INTO low VALUES (1, 1);
        INSERT INTO post VALUES (1); INSERT INTO photo VALUES (1);
        INSERT INTO remark VALUES (1, 'post', 1), (2, 'photo', 1)""")
    case.copy(source, target := case.database(), start("low"))
    same(target.rows("TABLE c"), [(1, "a")])
    for step in [start("c", "r = 'b'"), start("post")]:
        case.run({"delete": "d", "in": source.url} | step, "--yes")
    same((source.rows("TABLE c"), source.ids("low"), source.ids("remark")), ([(1, "a")], [1], [2]))


def check_a_key_that_is_spelled_in_two_ways_still_leads_to_its_parent(case: Case) -> None:
    for kind, parent, child, new in [
        ("citext", "Ann@x.com", "ann@X.com", "'new'"),
        ("numeric", "1.0", "1.00", "id + 6"),
    ]:
        source = case.database(f"""
            CREATE EXTENSION citext; CREATE TABLE p (id {kind} PRIMARY KEY);
            CREATE TABLE c (id {kind} PRIMARY KEY REFERENCES p); CREATE TABLE g (n int PRIMARY KEY, id {kind} REFERENCES c);
            INSERT INTO p VALUES ('{parent}'); INSERT INTO c VALUES ('{child}'); INSERT INTO g VALUES (1, '{parent}')""")
        masked: Step = {"modify": {"p.id": {"mask": "preserve_format"}}}
        case.copy(source, case.database(), start("p") | masked)
        for step in [{}, masked]:
            case.copy(source, kind, start("p") | step | {"fill": "replace"})
            same(len({key for table in "pcg" for key in case.parquet(f"{kind}/{table}", "id")}), 1)
        case.copy(source, source, start("p") | {"fill": "append", "modify": {"p.id": {"generate": new}}})
        same(source.values("SELECT id::text FROM g ORDER BY n"), [parent, "new" if kind == "citext" else "7"])


def check_an_identifier_that_repeats_pairs_no_rows_crosswise(case: Case) -> None:
    source = case.database("""CREATE TABLE t (code int UNIQUE, v text);
        INSERT INTO t VALUES (NULL, 'a'), (NULL, 'b'), (1, 'c')""")
    places: list[Database | str] = [case.database(), "out"]
    step = start("t") | {"fill": "merge"}
    for place in places:
        case.copy(source, place, step)
    source.execute("UPDATE t SET v = 'd' WHERE code = 1")
    for place in places:
        rows = case.copy(source, place, step)["rows"]
        same((rows["inserted"], rows["updated"], rows["unchanged"]), (0, 1, 2))
    source.execute("UPDATE t SET v = 'e' WHERE v = 'a'")
    for place in places:
        says(case.copy(source, place, step, status=1)["error"], "not clear which to update")
    same(case.parquet("out/t", "v"), ["a", "b", "d"])


def check_a_folder_refuses_what_a_database_would(case: Case) -> None:
    source = case.database("""
        CREATE TABLE p (id int PRIMARY KEY, code text UNIQUE); CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p);
        INSERT INTO p VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO c VALUES (1, 1), (2, 2), (3, 3)""")
    case.copy(source, "out", start("p", "id = 1"))
    mistakes: list[tuple[Step, str]] = [
        ({"fill": "append"}, "unique key (code) twice"),
        ({"modify": {"p.id": {"expression": "7"}}}, "unique key (id) twice"),
        ({"fill": "update", "fill_for": {"c": "insert"}}, "whose parents `p` lacks"),
        ({"modify": {"c.p": {"expression": "9"}}}, "whose parents `p` lacks"),
    ]
    for step, words in mistakes:
        says(case.copy(source, "out", start("p") | step, status=1)["error"], words)
    same((case.parquet("out/p", "id"), case.parquet("out/c", "id")), ([1], [1]))
