"""The pairwise precision, recall and F1 of `resolve: {}` on labelled records, through the command line.

accuracy.py --binary target/release/sluicebox [--only NAME,...] [--seed N]

The public sets are read from $SLUICEBOX_SHARED/data. The exit status is 1 if a set misses its floor.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from generate.labelled import RECIPES, labelled

DATA = Path(os.environ.get("SLUICEBOX_SHARED", "../shared")).resolve() / "data"
LEAST_F1 = {"historical-figures": 0.95, "fake-1000": 0.97, "people": 0.98, "products": 0.98, "citations": 0.98}
# A false merge costs more than a missed one, most of all among relatives.
LEAST_PRECISION = {"senzing": 0.8, "patients": 0.99, "pupils": 0.98, "employees": 0.98, "albums": 0.95}
# Where there are no duplicates, the share of the records that may be merged all the same.
MOST_MERGED = 0.0002


def splink(file: str, *derived: str) -> pl.DataFrame:
    path = DATA / "splink" / file
    records = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, infer_schema=False)
    fields = pl.exclude("cluster", "unique_id", *derived)
    return records.select(pl.col("cluster").alias("truth"), pl.lit("people").alias("source"), fields)


def senzing() -> pl.DataFrame:
    def read(name: str) -> pl.DataFrame:
        return pl.read_csv(DATA / "senzing" / f"{name}.csv", infer_schema=False)

    records = pl.concat([read(name) for name in ("customers", "reference", "watchlist")], how="diagonal")
    key = read("actual_truthset_key").drop("TEST_GROUP")
    records = records.join(key, on=["DATA_SOURCE", "RECORD_ID"], maintain_order="left")
    return records.rename({"CLUSTER_ID": "truth", "DATA_SOURCE": "source"}).drop("RECORD_ID")


def labelled_sets(seed: int) -> dict[str, Callable[[], pl.DataFrame]]:
    """Each has the columns `truth` and `source`, and then its fields."""
    figures = partial(splink, "historical_figures_with_errors_50k.parquet")
    return {
        "historical-figures": partial(figures, "full_name", "first_and_surname"),
        "historical-figures-all-columns": figures,
        "fake-1000": partial(splink, "fake_1000.csv"),
        "senzing": senzing,
        **{name: partial(labelled, recipe, seed) for name, recipe in RECIPES.items()},
    }


def measure(binary: Path, records: pl.DataFrame, seed: int, folder: Path) -> tuple[Any, Any]:
    """The evaluation, and the resolve's batch. The hub sees shuffled rows, meaningless names, and only text."""

    def sluicebox(*arguments: str) -> Any:
        command = [str(binary), *arguments, "--lake", "lake", "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"sluicebox {' '.join(arguments)} failed: {done.stderr}")
        return json.loads(done.stdout)

    fields = {name: f"field_{number}" for number, name in enumerate(records.drop("truth", "source").columns)}
    records = records.rename(fields).sample(fraction=1, shuffle=True, seed=seed).with_row_index("id")
    sources = sorted(records["source"].unique())
    for source in sources:
        records.filter(source=source).drop("truth", "source").write_csv(folder / f"{source}.csv")
    records.select("id", "truth").write_csv(folder / "truth.csv")
    model = {
        "entity": "thing",
        "attributes": [{"name": name, "type": "long_text"} for name in ("id", *fields.values())],
        "hub": {"id": "id", "sources": {source: {"multiple_links": True} for source in sources}, "resolve": {}},
    }
    loads = [{"load": "thing.json", "source": source, "from": f"{source}.csv"} for source in sources]
    (folder / "thing.json").write_text(json.dumps(model))
    (folder / "run.json").write_text(json.dumps({"pipeline": "accuracy", "steps": [*loads, {"resolve": "thing.json"}]}))
    batch = sluicebox("run", "run.json")["batches"][-1]
    return sluicebox("golden", "evaluate", "thing", "--truth", "truth.csv"), batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--binary", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    sets, missed = labelled_sets(arguments.seed), []
    if unknown := set(arguments.only or []) - set(sets):
        parser.error(f"there is no set {', '.join(sorted(unknown))}: choose from {', '.join(sets)}")

    print("| Set | Records | True pairs | Found pairs | Precision | Recall | F1 | To review | Seconds |")
    print("|---" * 9 + "|")
    for name in arguments.only or sets:
        with tempfile.TemporaryDirectory() as folder:
            result, batch = measure(arguments.binary, sets[name](), arguments.seed, Path(folder))
        counts = [f"{result[key]:,}" for key in ("records", "true_pairs", "found_pairs")]
        shares = [f"{result[key]:.3f}" if result["true_pairs"] else "" for key in ("precision", "recall", "f1")]
        cells = [name, *counts, *shares, f"{batch['resolve']['review']:,}", f"{batch['seconds']:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)
        merges_too_many = not result["true_pairs"] and batch["resolve"]["merged"] > MOST_MERGED * result["records"]
        is_imprecise = name in LEAST_PRECISION and result["precision"] < LEAST_PRECISION[name]
        if merges_too_many or is_imprecise or result["f1"] < LEAST_F1.get(name, 0):
            missed.append(name)
    if missed:
        sys.exit(f"below the floor: {', '.join(missed)}")


if __name__ == "__main__":
    main()
