"""On random schemas with cycles, a selection equals a search of every path, from PostgreSQL and from Parquet."""

import json
import random
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow
import pyarrow.parquet

from .harness import Case, Step, relation, same

SEEDS = range(60)
COLUMNS = ["id", "r0", "r1", "r2", "v"]
Row = tuple[str, int]


@dataclass(frozen=True)
class Rule:
    base: str
    ours: str
    referenced: str
    theirs: str
    traversal: int = -1
    # The value of `v` that the base row, and the referenced row, must not have.
    when: int | None = None
    where: int | None = None

    def ends(self) -> set[tuple[str, str]]:
        return {(self.base, self.ours), (self.referenced, self.theirs)}


class World:
    def __init__(self, seed: int) -> None:
        draw = random.Random(seed)
        sizes = {f"t{number}": draw.randint(3, 12) for number in range(draw.randint(1, 5))}
        names = list(sizes)
        links = [Rule(draw.choice(names), "id", table, column) for table in names for column in COLUMNS[1:4]]
        self.keys = [link for link in links if draw.random() < 0.4]
        self.rows: dict[Row, dict[str, int | None]] = {
            (table, id): {"id": id, "v": draw.randrange(4)}
            | {
                k.theirs: draw.randrange(sizes[k.base]) if draw.random() < 0.6 else None
                for k in links
                if k.referenced == table
            }
            for table in names
            for id in range(sizes[table])
        }
        self.relations = []
        for link in draw.choices(links, k=draw.randint(0, 5)):
            ends = [(link.base, link.ours), (link.referenced, link.theirs)]
            draw.shuffle(ends)
            when, where = (draw.choice([None, None, 0, 1]) for _ in range(2))
            self.relations.append(Rule(*ends[0], *ends[1], draw.choice([-1, 0, 1, 1, 2, 3]), when, where))
        self.names, self.first = names, draw.choice([rule.base for rule in self.relations] or names)
        self.reduced = {table: draw.randrange(4) for table in names if draw.random() < 0.2}
        self.follows = draw.choice(["both", "both", "parents", "none"])

    def step(self) -> Step:
        def unless(value: int | None) -> str | None:
            return None if value is None else f"v <> {value}"

        return {
            "start": {"table": self.first, "where": "id < 2"},
            "foreign_keys": self.follows,
            "reduce": {table: unless(value) for table, value in self.reduced.items()},
            "relations": [
                relation(
                    f"{r.base}.{r.ours}",
                    f"{r.referenced}.{r.theirs}",
                    traversal=r.traversal,
                    when=unless(r.when),
                    where=unless(r.where),
                )
                for r in self.relations
            ],
        }

    def is_allowed(self, row: Row) -> bool:
        return self.rows[row]["v"] != self.reduced.get(row[0])

    def parents(self, row: Row) -> list[Row]:
        values = [(key.base, self.rows[row][key.theirs]) for key in self.keys if key.referenced == row[0]]
        return [(table, id) for table, id in values if id is not None and self.follows != "none"]

    def ancestry(self, rows: set[Row]) -> set[Row]:
        more = rows.union(*map(self.parents, rows))
        return rows if more == rows else self.ancestry(more)

    def next_rows(self, rule: Rule, row: Row) -> Iterator[Row]:
        values = self.rows[row]
        if row[0] == rule.base and values["v"] != rule.when and values[rule.ours] is not None:
            for other, theirs in self.rows.items():
                if (
                    other[0] == rule.referenced
                    and theirs[rule.theirs] == values[rule.ours]
                    and theirs["v"] != rule.where
                ):
                    yield other

    def expected(self) -> set[Row]:
        """Walks every path, knowing nothing but where it is and how often it has used each rule."""
        down = [
            key for key in self.keys if self.follows == "both" and all(key.ends() != r.ends() for r in self.relations)
        ]
        rules, states = self.relations + down, set()

        waiting = [((self.first, id), (0,) * len(rules)) for id in range(2)]
        while waiting:
            row, uses = state = waiting.pop()
            if state not in states and self.is_allowed(row):
                states.add(state)
                for at, rule in enumerate(rules):
                    if uses[at] != rule.traversal:
                        after = (*uses[:at], uses[at] + (rule.traversal >= 0), *uses[at + 1 :])
                        waiting.extend((other, after) for other in self.next_rows(rule, row))
        return self.ancestry({row for row, _ in states if all(map(self.is_allowed, self.ancestry({row})))})

    def table(self, name: str) -> list[dict[str, int | None]]:
        return [values for (table, _), values in self.rows.items() if table == name]

    def sql(self) -> str:
        statements = []
        for name in self.names:
            rows = ", ".join(str(tuple(row[c] for c in COLUMNS)).replace("None", "NULL") for row in self.table(name))
            statements += [
                f"CREATE TABLE {name} (id int PRIMARY KEY, r0 int, r1 int, r2 bigint, v int)",
                f"INSERT INTO {name} VALUES {rows}",
            ]
        return ";".join(
            statements
            + [f"ALTER TABLE {k.referenced} ADD FOREIGN KEY ({k.theirs}) REFERENCES {k.base}" for k in self.keys]
        )


def check_selection_equals_a_search_of_every_path(case: Case) -> None:
    source, target, sizes = case.database(), case.database(), set()
    schema = pyarrow.schema([(column, pyarrow.int64() if column == "r2" else pyarrow.int32()) for column in COLUMNS])
    for seed in SEEDS:
        world, folder = World(seed), case.folder / "in"
        for database in [source, target]:
            database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        source.execute(world.sql())
        for old in [folder, case.folder / "out"]:
            shutil.rmtree(old, ignore_errors=True)
        folder.mkdir()
        keys = {}
        for name in world.names:
            rows = pyarrow.Table.from_pylist(world.table(name), schema)
            pyarrow.parquet.write_table(rows, folder / f"{name}.parquet", row_group_size=4)
            parents = [{"table": k.base, "keys": {k.theirs: "id"}} for k in world.keys if k.referenced == name]
            keys[name] = {"key": ["id"], "parents": parents}
        (folder / "_keys.json").write_text(json.dumps({"tables": keys}))

        tables = case.copy(source, target, world.step())["tables"]
        from_database = {(table, id) for table in tables for id in target.ids(table)}
        tables = case.copy("in", "out", world.step())["tables"]
        from_parquet = {(table, id) for table in tables for id in case.parquet(f"out/{table}", "id")}
        same((seed, from_database, from_parquet), (seed, world.expected(), world.expected()))
        same((seed, world.ancestry(from_database)), (seed, from_database))
        row = random.Random(seed).choice(sorted(world.rows))
        is_selected, reasons = case.why(f"{row[0]}:{row[1]}")
        assert is_selected == (row in from_parquet) and reasons, (seed, row)
        assert not is_selected or "is a start row (where: id < 2)" in reasons.splitlines()[0], (seed, reasons)
        sizes.add(len(from_database))
    assert len(sizes) > 10, "the worlds are too much alike"
