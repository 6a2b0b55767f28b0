"""Changing rows that are already in a lake: merges, and rollbacks."""

from dataclasses import replace
from pathlib import Path

from answers import files, fingerprint, require_same
from inputs import Input
from race import Contender, Figures, measure, peer, race

OURS = "sluicebox"
# Where each engine leaves the merged rows.
TABLES = {"deltalake": ".", "duckdb": "table.parquet", OURS: "data/records"}


def sluicebox(binary: Path, lake: Path, *arguments: str | Path) -> Contender:
    return Contender([str(binary), *map(str, arguments), "--lake", str(lake)], lake)


def after(setups: dict[str, Contender], timed: dict[str, Contender], runs: int) -> dict[str, Figures]:
    """Each timed contender works on what its own setup has just left."""
    contenders: dict[str, Contender] = {}
    for name, contender in timed.items():
        contenders |= {f"{name}, setting up": setups[name], name: replace(contender, continues=True)}
    return {name: figures for name, figures in race(contenders, runs).items() if name in timed}


def merge(data: Input, binary: Path, peers: list[str], out: Path, runs: int) -> dict[str, Figures]:
    def contenders(job: str, file: str) -> dict[str, Contender]:
        ours = sluicebox(binary, out / OURS, "load", data.folder / "keyed.json", data.folder / file)
        return {name: peer(name, job, data.folder, out / name) for name in TABLES if name in peers} | {OURS: ours}

    figures = after(contenders("base", "base.parquet"), contenders("merge", "changes.parquet"), runs)
    if "deltalake" in figures:
        measure(replace(peer("deltalake", "drop_old_files", data.folder, out / "deltalake"), continues=True))
    for name in figures:
        require_same(name, fingerprint(files(out / name / TABLES[name])), data.expected)
    return figures


def roll_back(inputs: dict[str, Input], binary: Path, out: Path, runs: int) -> dict[str, Figures]:
    loads = {
        name: sluicebox(binary, out / name, "load", data.folder / "model.json", data.folder / "base.parquet")
        for name, data in inputs.items()
    }
    figures = after(loads, {name: sluicebox(binary, out / name, "batch", "rollback", "1") for name in inputs}, runs)
    for name in inputs:
        left = fingerprint(files(out / name / TABLES[OURS]))["row count"]
        require_same(name, {"row count": left}, {"row count": "0"})
    return figures
