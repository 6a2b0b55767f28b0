"""A merge in Delta Lake."""

from pathlib import Path

import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake


def base(data: Path, out: Path) -> None:
    write_deltalake(out, pq.read_table(data / "base.parquet"))


def merge(data: Path, out: Path) -> None:
    changes = pq.read_table(data / "changes.parquet")
    merger = DeltaTable(out).merge(changes, "old.id = new.id", source_alias="new", target_alias="old")
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


def drop_old_files(_: Path, out: Path) -> None:
    """Leaves only the current rows in the folder, so that they can be checked."""
    DeltaTable(out).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
