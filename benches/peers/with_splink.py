"""The match rules of `meta-models/person.yaml` in Splink."""

from pathlib import Path

from splink import DuckDBAPI, Linker, SettingsCreator
from splink.blocking_rule_library import CustomRule


def similar(column: str, at_least: float) -> str:
    return f"jaro_winkler_similarity(upper(l.{column}), upper(r.{column})) >= {at_least}"


def people(data: Path, out: Path) -> None:
    db = DuckDBAPI()
    db.duckdb_con.execute(
        f"CREATE TABLE people AS FROM read_csv(['{data}/crm.csv', '{data}/billing.csv'], all_varchar = true)"
    )
    rules = [
        "l.email = r.email",
        f"l.birth_date = r.birth_date AND {similar('first_name', 0.88)} AND {similar('last_name', 0.88)}",
        f"l.postcode = r.postcode AND {similar('last_name', 0.88)} AND {similar('street', 0.92)}",
    ]
    settings = SettingsCreator(
        link_type="dedupe_only",
        unique_id_column_name="id",
        retain_matching_columns=False,
        blocking_rules_to_generate_predictions=[CustomRule(rule) for rule in rules],
    )
    linker = Linker(db.register("people"), log_level="ERROR", settings=settings)
    clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(linker.inference.deterministic_link())
    db.duckdb_con.execute(f"COPY {clusters.physical_name} TO '{out}/clusters.parquet' (COMPRESSION snappy)")
