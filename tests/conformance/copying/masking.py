"""Masks in a copy: nothing leaks, keys still join, and unique values stay unique."""

from .harness import Case, Step, same, says, start

PEOPLE = """
CREATE TABLE team (code varchar(8) PRIMARY KEY, motto text, notes jsonb, seen inet);
CREATE TABLE person (id int PRIMARY KEY, uid uuid UNIQUE, first text UNIQUE, phone varchar(15) UNIQUE,
    email varchar(30) UNIQUE, town varchar(5), born date, pay numeric(8,2), team varchar(8) REFERENCES team);
CREATE TABLE login (person_id bigint REFERENCES person, uid uuid REFERENCES person (uid));
INSERT INTO team VALUES ('SECRET1', 'secret motto', '{"a": "secret"}');
INSERT INTO person SELECT i, md5(i::text)::uuid, 'secret' || i, '555-' || i, 'secret' || i || '@a.de', 'Leeds', '1990-01-01',
    i * 1.25, 'SECRET1' FROM generate_series(1, 2000) i;
INSERT INTO login SELECT id, uid FROM person"""
MASKS = {
    "person.id": "hash",
    "person.uid": "hash",
    "person.first": "fake_first_name",
    "person.phone": "fake_phone",
    "person.email": "fake_email",
    "person.town": "fake_city",
    "person.born": "fake_date",
    "person.pay": "preserve_format",
    "team.code": "hash",
    "team.motto": "redact",
    "team.notes": "nullify",
    "team.seen": "nullify",
}


def masked(masks: dict[str, str]) -> Step:
    return start("person") | {"modify": {column: {"mask": mask} for column, mask in masks.items()}}


def check_masks_fit_their_columns_and_follow_keys(case: Case) -> None:
    source, target = case.database(PEOPLE), case.database()
    case.copy(source, target, masked(MASKS))
    case.copy(source, "out", masked(MASKS))
    assert "secret" not in str(target.contents()).lower()
    same(target.values("SELECT count(*) FROM login l JOIN person p ON (p.id, p.uid) = (l.person_id, l.uid)"), [2000])
    same(case.parquet("out/person", "id", "email", "pay"), target.rows("SELECT id, email, pay FROM person ORDER BY id"))
    assert not set(source.values("SELECT uid FROM login")) & set(target.values("SELECT uid FROM login"))
    same(case.copy(source, target, masked(MASKS) | {"fill": "merge"})["tables"]["person"]["unchanged"], 2000)


def check_a_leak_or_a_mistake_is_refused(case: Case) -> None:
    source, target = case.database(PEOPLE), case.database()
    own = {column: mask for column, mask in MASKS.items() if column.startswith("person")}
    for step, words in [
        (masked(own), ["`person.team`", "`team.motto`", "`team.notes`", "`team.seen`", "in the clear"]),
        (masked(own) | {"keep": ["team.*", "person.tema"]}, ["no column matches `person.tema`", "`team`"]),
        (masked(own | {"person.team": "hash"}) | {"keep": "team.*"}, ["`team.code`, which it refers to, is not"]),
        (masked(MASKS | {"person.born": "fake_name"}), ["cannot give values for `person.born`"]),
        (masked(MASKS) | {"exclude": "nothing_%"}, ["no table matches `nothing_%`"]),
    ]:
        says(case.copy(source, target, step, status=2)["error"], *words)
    failing = masked(MASKS)
    failing["modify"]["person.pay"] = {"expression": "cast(first AS int)"}
    failing["keep"] = "person.pay"
    assert "secret" not in case.copy(source, target, failing, status=1)["error"]
    case.environment["SLUICEBOX_MASK_KEY"] = ""
    says(case.copy(source, target, masked(MASKS), status=2)["error"], "SLUICEBOX_MASK_KEY")
    same(target.contents(), {})


def check_a_million_masked_emails_stay_unique(case: Case) -> None:
    source = case.database("""CREATE TABLE person (id int, email text);
        INSERT INTO person SELECT i, 'user' || i || '@mail.de' FROM generate_series(1, 1000000) i;
        ALTER TABLE person ADD UNIQUE (email)""")
    case.copy(source, target := case.database(), masked({"person.email": "fake_email"}))
    same(target.values("SELECT count(*) FROM person WHERE email LIKE '%@example.com'"), [1_000_000])
    same(target.values("SELECT count(*) FROM pg_constraint WHERE conrelid = 'person'::regclass AND contype = 'u'"), [1])


def check_a_key_goes_round_a_cycle_and_a_generated_column_does_not_leak(case: Case) -> None:
    source = case.database("""
        CREATE TABLE a (id int PRIMARY KEY, pay int, yearly int GENERATED ALWAYS AS (pay * 12) STORED);
        CREATE TABLE b (id int PRIMARY KEY REFERENCES a);
        INSERT INTO a VALUES (1, 100); INSERT INTO b VALUES (1); ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES b""")
    for table in "ab":
        case.copy(source, target := case.database(), start("a") | {"modify": {f"{table}.id": {"expression": "id + 5"}}})
        same((target.ids("a"), target.ids("b")), ([6], [6]))
    step: Step = start("a") | {"modify": {"a.pay": {"mask": "hash"}}}
    says(case.copy(source, "out", step | {"keep": "a.*"}, status=2)["error"], "`a.yearly` may be computed")
    case.copy(source, "out", step | {"keep": "a.yearly"})


def check_no_side_way_lets_a_clear_value_out(case: Case) -> None:
    source = case.database("""
        CREATE TABLE t (email text, other text, room text, EXCLUDE (room WITH =),
            tag text, loud text GENERATED ALWAYS AS (upper(tag)) STORED UNIQUE);
        INSERT INTO t VALUES ('secret@a', 'x', 'r1', 'a'), ('secret@b', 'y', 'r2', 'b')""")
    step: Step = start("t") | {"modify": {"t.*": {"mask": "redact"}}}
    case.copy(source, target := case.database(), step | {"keep": "t.other"})
    same(target.rows("SELECT email, other FROM t ORDER BY 2"), [("REDACTED", "x"), ("REDACTED", "y")])
    error = case.copy(source, target, step | start("t", "email::int = 1"), status=1)["error"]
    assert "invalid input syntax" in error and "secret" not in error, error
    step["modify"]["t.other"] = {"expression": "email"}
    says(case.copy(source, target, step, status=2)["error"], "`t.other` is computed from the clear values of `t.email`")
