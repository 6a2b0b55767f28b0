"""A scratch folder, some databases, and the binary run on them as a user would."""

import itertools
import json
import os
import subprocess
from pathlib import Path
from typing import Any, Self

import psycopg
import pyarrow.parquet

from .server import HOST, Server

Step = dict[str, Any]
NUMBERS = itertools.count()
TABLES = """SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema)'"""


def same(found: object, expected: object) -> None:
    assert found == expected, f"found {str(found)[:1500]}, expected {str(expected)[:1500]}"


def says(text: str, *words: str) -> None:
    assert all(word in text for word in words), f"not all of {words} in: {text}"


class Database:
    def __init__(self, server: Server, name: str) -> None:
        self.server, self.name = server, name
        self.url = f"postgres://admin@{HOST}:{server.port}/{name}"
        self.connection = psycopg.connect(self.url, autocommit=True, sslmode="disable")

    def execute(self, sql: str) -> None:
        self.connection.execute(sql.encode())

    def rows(self, query: str) -> list[Any]:
        return self.connection.execute(query.encode()).fetchall()

    def values(self, query: str) -> list[Any]:
        return [row[0] for row in self.rows(query)]

    def ids(self, table: str) -> list[Any]:
        return self.values(f"SELECT id FROM {table} ORDER BY 1")

    def contents(self) -> dict[str, list[str]]:
        """Every row of every table, as text."""
        return {table: sorted(self.values(f"SELECT (t.*)::text FROM {table} t")) for table in self.values(TABLES)}

    def program(self, name: str, *arguments: str, text: str | None = None) -> str:
        command = [str(self.server.programs / name), "--dbname", self.url, *arguments]
        return subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.PIPE).stdout

    def dump(self, *options: str) -> list[str]:
        """All that it holds, sequences included."""
        lines = self.program("pg_dump", *options).splitlines()
        return [line for line in lines if line and not line.startswith(("--", "\\restrict", "\\unrestrict"))]


class Case:
    def __init__(self, binary: Path, server: Server, folder: Path) -> None:
        self.binary, self.server, self.folder = binary, server, folder
        self.admin, self.databases = Database(server, "postgres"), list[Database]()
        # Nothing of the user's own may say where to connect.
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        self.environment |= {"HOME": str(folder), "SLUICEBOX_LAKE": "lake", "SLUICEBOX_MASK_KEY": "a key for tests"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for database in self.databases:
            database.connection.close()
            self.admin.execute(f"DROP DATABASE {database.name} WITH (FORCE)")
        self.admin.connection.close()

    def database(self, sql: str = "") -> Database:
        name = f"db{next(NUMBERS)}"
        self.admin.execute(f"CREATE DATABASE {name}")
        self.databases.append(Database(self.server, name))
        self.databases[-1].execute(sql)
        return self.databases[-1]

    def write(self, *steps: Step) -> None:
        (self.folder / "p.json").write_text(json.dumps({"pipeline": "p", "steps": steps}, indent=1))

    def start(self, *arguments: str) -> "subprocess.Popen[str]":
        command, pipe = [str(self.binary), *arguments], subprocess.PIPE
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, stdout=pipe, stderr=pipe)

    def call(self, *arguments: str, status: int = 0) -> str:
        process = self.start(*arguments)
        output, errors = process.communicate(timeout=300)
        assert process.returncode == status and "internal error" not in errors, f"{process.returncode}: {errors}"
        return output

    def run(self, step: Step, *options: str, status: int = 0) -> Any:
        """The step's batch, or the whole report if it has none."""
        self.write(step)
        report = json.loads(self.call("run", "p.json", "--json", *options, status=status))
        return report["batches"][0] if "batches" in report else report

    def copy(self, source: Database | str, target: Database | str, step: Step, *options: str, status: int = 0) -> Any:
        return self.run(copying(source, target, step), *options, status=status)

    def why(self, row: str) -> tuple[bool, str]:
        """About the step that ran last."""
        [answer] = json.loads(self.call("explain", "p.json", "--why", row, "--json"))["steps"]
        return answer["selected"], "\n".join(answer["reasons"])

    def parquet(self, table: str, *columns: str) -> list[Any]:
        rows = pyarrow.parquet.read_table(self.folder / table, columns=list(columns)).to_pylist()
        return sorted((tuple(row.values()) if len(columns) > 1 else row[columns[0]] for row in rows), key=nulls_last)


def nulls_last(row: Any) -> Any:
    return [(value is None, value) for value in (row if isinstance(row, tuple) else [row])]


def copying(source: Database | str, target: Database | str, step: Step) -> Step:
    places = [place if isinstance(place, str) else place.url for place in [source, target]]
    return {"copy": "c", "from": places[0], "to": places[1], **step}


def start(table: str, where: str | None = None) -> Step:
    return {"start": {"table": table, "where": where}}


def relation(base: str, referenced: str, **rest: Any) -> Step:
    """Both ends are written `table.column`."""
    (base, ours), (referenced, theirs) = base.split("."), referenced.split(".")
    return {"base": base, "referenced": referenced, "columns": {ours: theirs}, **rest}


def findings(batch: Any, kind: str) -> str:
    return "\n".join(finding["message"] for finding in batch["findings"] if finding["kind"] == kind)


def selected(batch: Any) -> dict[str, int]:
    return {name: table["selected"] for name, table in batch["tables"].items()}
