"""The people in Splink: by the match rules of `meta-models/person.yaml`, and by weights that it learns."""

from pathlib import Path
from typing import Any

import splink.comparison_library as compare
from splink import DuckDBAPI, Linker, SettingsCreator, block_on
from splink.blocking_rule_library import CustomRule


def similar(column: str, at_least: float) -> str:
    return f"jaro_winkler_similarity(upper(l.{column}), upper(r.{column})) >= {at_least}"


def linker_of(db: DuckDBAPI, data: Path, blocks: list[Any], comparisons: list[Any]) -> Linker:
    db.duckdb_con.execute(
        f"CREATE TABLE people AS FROM read_csv(['{data}/crm.csv', '{data}/billing.csv'], all_varchar = true)"
    )
    settings = SettingsCreator(
        link_type="dedupe_only",
        unique_id_column_name="id",
        retain_matching_columns=False,
        comparisons=comparisons,
        blocking_rules_to_generate_predictions=blocks,
    )
    return Linker(db.register("people"), log_level="ERROR", settings=settings)


def write(db: DuckDBAPI, clusters: Any, out: Path) -> None:
    db.duckdb_con.execute(f"COPY {clusters.physical_name} TO '{out}/clusters.parquet' (COMPRESSION snappy)")


def people(data: Path, out: Path) -> None:
    rules = [
        "l.email = r.email",
        f"l.birth_date = r.birth_date AND {similar('first_name', 0.88)} AND {similar('last_name', 0.88)}",
        f"l.postcode = r.postcode AND {similar('last_name', 0.88)} AND {similar('street', 0.92)}",
    ]
    db = DuckDBAPI()
    linker = linker_of(db, data, [CustomRule(rule) for rule in rules], [])
    write(db, linker.clustering.cluster_pairwise_predictions_at_threshold(linker.inference.deterministic_link()), out)


def people_learned(data: Path, out: Path) -> None:
    names = ("first_name", "last_name")
    blocks = [block_on("email"), block_on("phone")]
    blocks += [block_on(column, name) for column in ("birth_date", "postcode") for name in names]
    comparisons: list[Any] = [compare.NameComparison(name) for name in names]
    comparisons += [compare.ExactMatch(column) for column in ("birth_date", "email", "phone", "postcode")]
    db = DuckDBAPI()
    linker = linker_of(db, data, blocks, [*comparisons, compare.LevenshteinAtThresholds("street")])
    linker.training.estimate_probability_two_random_records_match([block_on("email")], recall=0.5)
    linker.training.estimate_u_using_random_sampling(max_pairs=5e6, seed=1)
    for block in (block_on("email"), block_on("postcode", "birth_date")):
        linker.training.estimate_parameters_using_expectation_maximisation(block)
    write(db, linker.clustering.cluster_pairwise_predictions_at_threshold(linker.inference.predict(0.5), 0.5), out)
