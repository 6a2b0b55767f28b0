"""Makes each input once, with the fingerprint of its right answer, and keeps both for later runs."""

import fcntl
import hashlib
import inspect
import json
import shutil
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from answers import Fingerprint, files, fingerprint, orders_fingerprint
from generate import values
from generate.orders import orders
from race import measure, peer

Generator = Callable[[Path, int, np.random.Generator], None]
SEED = 1


@dataclass(frozen=True)
class Input:
    folder: Path
    # Empty where no single answer is right.
    expected: Fingerprint


def cached(folder: Path, make: Callable[[], Fingerprint], *sources: ModuleType) -> Input:
    """Calls `make` again when the `sources` of the input, or the way of taking fingerprints, have changed."""
    parts: list[Any] = [*sources, fingerprint, orders_fingerprint]
    texts = map(inspect.getsource, parts)
    recipe = hashlib.sha256("".join([*texts, *map(version, ("duckdb", "numpy", "polars"))]).encode()).hexdigest()
    stamp = folder / "answer.json"
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Two runs may share a work folder.
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or json.loads(stamp.read_text())["recipe"] != recipe:
            print(f"  generating {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            stamp.write_text(json.dumps({"recipe": recipe, "expected": make()}, indent=1))
    # The first contender should not be the one to fetch it from disk.
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as stream:
            while stream.read(1 << 24):
                pass
    return Input(folder, json.loads(stamp.read_text())["expected"])


def answer_of_duckdb(job: str, folder: Path, read: Callable[[Path], Fingerprint]) -> Fingerprint:
    out = folder / "reference"
    measure(peer("duckdb", job, folder, out))
    answer = read(out)
    shutil.rmtree(out)
    return answer


def peer_orders_fingerprint(out: Path) -> Fingerprint:
    return orders_fingerprint(out / "orders.parquet", out / "quarantine.parquet")


def generated(work: Path, generator: Generator, rows: int) -> Input:
    folder = work / "inputs" / f"{generator.__name__}-{rows}"

    def make() -> Fingerprint:
        generator(folder, rows, np.random.default_rng(SEED))
        if generator is orders:
            return answer_of_duckdb("orders", folder, peer_orders_fingerprint)
        expected = folder / "expected.parquet"
        answer = fingerprint(files(expected)) if expected.exists() else {}
        expected.unlink(missing_ok=True)
        return answer

    return cached(folder, make, values, sys.modules[generator.__module__])


def nycflights(work: Path, source: Path) -> Input:
    """The flights are unzipped first, because neither peer reads a zip file."""
    folder = work / "inputs" / "nycflights13"

    def make() -> Fingerprint:
        for name in ("airlines", "airports", "planes"):
            shutil.copyfile(source / f"{name}.csv", folder / f"{name}.csv")
        with zipfile.ZipFile(source / "flights.csv.zip") as archive:
            archive.extract("flights.csv", folder)
        return answer_of_duckdb("flights", folder, lambda out: fingerprint(files(out / "flights.parquet")))

    return cached(folder, make)
