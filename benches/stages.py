"""Runs and checks the workloads of masks, calendars, partitions and derived tables."""

import os
from pathlib import Path

from answers import Fingerprint, fingerprint, query, require_same
from inputs import Input
from race import Contender, Failure, Figures, peer, race

OURS = "sluicebox"
MASKED = {"mask_hash": "email", "mask_fake": "email", "mask_format": "card"}
STATISTICS = ("sum", "mean", "deviation", "minimum", "q1", "median", "q3", "maximum")


def table(out: Path, area: str) -> str:
    return f"read_parquet('{out}/{area}/sales/**/*.parquet', hive_partitioning = {area == 'data'})"


def answer(stage: str, out: Path) -> Fingerprint:
    """What every engine must agree on. Masked values differ, but not in how many there are."""
    rows = table(out, "data")
    if masked := MASKED.get(stage):
        distinct = query(f"SELECT count(DISTINCT {masked}) FROM {rows}")[0][0]
        return fingerprint(f"(SELECT * EXCLUDE {masked} FROM {rows})") | {"different masks": str(distinct)}
    derived = {
        "bi": f"FROM {table(out, 'bi')}",
        "eda": f"SELECT * EXCLUDE ({', '.join(STATISTICS)}) FROM {table(out, 'eda')}",
        "iqm": f"""
            SELECT attribute, code, before_nesting, written FROM {table(out, "iqm")} t
            WHERE coalesce(to_json(t) ->> 'measure', '') NOT IN ('rows', 'nulls')""",
    }
    more = fingerprint(f"({derived[stage]})") if stage in derived else {}
    return fingerprint(rows) | {f"{stage} {part}": value for part, value in more.items()}


def check_statistics(ours: Path, theirs: Path) -> None:
    """The last digits of a sum of doubles depend on its order."""
    differs = " OR ".join(
        f"(a.{name} IS NULL) <> (b.{name} IS NULL) OR abs(a.{name} - b.{name}) > 1e-9 * greatest(1, abs(b.{name}))"
        for name in STATISTICS
    )
    same = " AND ".join(f"a.{key} IS NOT DISTINCT FROM b.{key}" for key in ("date", "dimension", "value", "metric"))
    joined = f"{table(ours, 'eda')} a JOIN {table(theirs, 'eda')} b ON {same}"
    if count := query(f"SELECT count(*) FROM {joined} WHERE {differs}")[0][0]:
        raise Failure(f"{count} groups have other statistics in {ours} than in {theirs}")


def run(stage: str, data: Input, binary: Path, peers: list[str], out: Path, runs: int) -> dict[str, Figures]:
    os.environ["SLUICEBOX_MASK_KEY"] = "a key"
    engines = [name for name in (("duckdb",) if stage in MASKED else ("duckdb", "polars")) if name in peers]
    contenders = {name: peer(f"{name}_stages", stage, data.folder, out / name) for name in engines}
    command = [str(binary), "run", str(data.folder / f"{stage}.pipeline.json"), "--lake", str(out / OURS)]
    figures = race({**contenders, OURS: Contender(command, out / OURS)}, runs)

    ours = answer(stage, out / OURS)
    changed = ("column email", "column card", "rows") if stage in MASKED else ("rows",)
    loaded = {part: value for part, value in data.expected.items() if part not in changed}
    require_same(OURS, {part: ours.get(part, "") for part in loaded}, loaded)
    for name in engines:
        require_same(f"{OURS}, beside {name},", ours, answer(stage, out / name))
        if stage == "eda":
            check_statistics(out / OURS, out / name)
    return figures
