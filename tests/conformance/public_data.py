"""Load public data sets, and compare the lake with what DuckDB and the sets' own answers say.

public_data.py --binary target/debug/sluicebox
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import duckdb

DATA = Path(os.environ.get("SLUICEBOX_SHARED", "../shared")).resolve() / "data"
FLIGHT_NUMBERS = [
    *("year", "month", "day", "hour", "minute", "flight", "air_time", "distance"),
    *("dep_time", "sched_dep_time", "dep_delay", "arr_time", "sched_arr_time", "arr_delay"),
]


def model(entity: str, types: dict[str, str], **more: Any) -> str:
    attributes = [{"name": name, "type": kind} for name, kind in types.items()]
    return json.dumps({"entity": entity, "attributes": attributes, **more})


def sluicebox(binary: Path, folder: Path, *arguments: str) -> Any:
    command: list[str | Path] = [binary, *arguments, "--lake", "lake", "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"sluicebox {' '.join(arguments)} failed: {done.stderr}")
    return json.loads(done.stdout)


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"{what}: found {found}, expected {expected}")
    print(f"ok  {what}")


def csv_spectrum(binary: Path, folder: Path) -> None:
    files = sorted((DATA / "csv-spectrum/csvs").glob("*.csv"))
    expect("csv-spectrum has its files", len(files) > 10, True)
    for file in files:
        rows = json.loads((DATA / f"csv-spectrum/json/{file.stem}.json").read_text())
        entity = f"spectrum_{file.stem}"
        (folder / "model.json").write_text(model(entity, dict.fromkeys(rows[0], "character")))
        sluicebox(binary, folder, "load", "model.json", str(file))
        columns = ", ".join(f'"{name}"' for name in rows[0])
        found = duckdb.execute(
            f"SELECT {columns} FROM '{folder}/lake/data/{entity}/*.parquet' ORDER BY _row"
        ).fetchall()
        expect(f"csv-spectrum {file.name}", found, [tuple(value or None for value in row.values()) for row in rows])


def write_flight_models(folder: Path, orphans: str) -> None:
    text, integer = "character", "integer"
    parents = [
        {"entity": "airlines", "keys": {"carrier": "carrier"}, "as": "airline"},
        {"entity": "airports", "keys": {"origin": "faa"}, "as": "origin"},
        {"entity": "airports", "keys": {"dest": "faa"}, "as": "dest", "orphans": orphans},
        {"entity": "planes", "keys": {"tailnum": "tailnum"}, "as": "plane", "orphans": orphans},
    ]
    codes = dict.fromkeys(["carrier", "tailnum", "origin", "dest"], text)
    models = {
        "flights": model(
            "flights",
            dict.fromkeys(FLIGHT_NUMBERS, integer) | codes | {"time_hour": "timestamp"},
            input={"nulls": ["NA"]},
            parents=parents,
        ),
        "airlines": model("airlines", {"carrier": text, "name": text}, key=["carrier"]),
        "airports": model("airports", {"faa": text, "name": text, "lat": "numeric", "alt": integer}, key=["faa"]),
        "planes": model("planes", {"tailnum": text, "year": integer, "seats": integer}, key=["tailnum"]),
    }
    steps = []
    for entity, content in models.items():
        (folder / f"{entity}.json").write_text(content)
        name = "flights.csv.zip" if entity == "flights" else f"{entity}.csv"
        steps.append({"load": f"{entity}.json", "from": str(DATA / "nycflights13" / name), "max_quarantined": "20%"})
    (folder / "pipeline.json").write_text(json.dumps({"pipeline": "flights", "steps": steps}))


def flights(binary: Path, folder: Path) -> None:
    source = DATA / "nycflights13"
    zipfile.ZipFile(source / "flights.csv.zip").extractall(folder)
    db = duckdb.connect()
    db.execute(f"""
        CREATE TABLE joined AS
        SELECT f.*, l.name AS airline_name, o.name AS origin_name, o.alt AS origin_alt, d.name AS dest_name,
            d.lat AS dest_lat, p.year AS plane_year, p.seats AS plane_seats,
            d.faa IS NULL AS no_dest, f.tailnum IS NOT NULL AND p.tailnum IS NULL AS no_plane
        FROM read_csv('{folder}/flights.csv', nullstr = 'NA') f
        LEFT JOIN '{source}/airlines.csv' l USING (carrier)
        LEFT JOIN '{source}/airports.csv' o ON o.faa = f.origin
        LEFT JOIN '{source}/airports.csv' d ON d.faa = f.dest
        LEFT JOIN read_csv('{source}/planes.csv', nullstr = 'NA') p USING (tailnum)""")
    summed = [*FLIGHT_NUMBERS, "origin_alt", "plane_year", "plane_seats", "epoch_us(time_hour)"]
    named = "carrier, tailnum, origin, dest, airline_name, origin_name, dest_name, dest_lat, flight"
    totals = ", ".join(["count(*)", *(f"count({c}), sum({c})" for c in summed), f"sum(hash({named}))"])

    for orphans, kept in [("quarantine", "NOT (no_dest OR no_plane)"), ("keep", "true")]:
        work = folder / orphans
        work.mkdir()
        write_flight_models(work, orphans)
        rows = sluicebox(binary, work, "run", "pipeline.json")["batches"][-1]["rows"]
        expect("flights read", rows["read"], 336_776)
        expect("flights add up", rows["quarantined"] + rows["accepted"], rows["read"])
        expect(
            f"flights' counts and sums with orphans: {orphans}",
            db.sql(f"SELECT {totals} FROM '{work}/lake/data/flights/*.parquet'").fetchall(),
            db.sql(f"SELECT {totals} FROM joined WHERE {kept}").fetchall(),
        )

    reasons = "count(*), count_if(_reason LIKE '%not in planes%'), count_if(_reason LIKE '%not in airports%')"
    found = db.sql(f"SELECT {reasons} FROM '{folder}/quarantine/lake/quarantine/flights/*.parquet'").fetchall()
    orphaned = db.sql("SELECT count(*), count_if(no_plane), count_if(no_dest) FROM joined WHERE no_dest OR no_plane")
    expect("orphans, by missing parent", found, orphaned.fetchall())
    expect("unknown planes and destinations", found[0][1:], (50_094, 7_602))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, type=lambda text: Path(text).resolve())
    binary = parser.parse_args().binary
    for check in (csv_spectrum, flights):
        with tempfile.TemporaryDirectory() as folder:
            check(binary, Path(folder))


if __name__ == "__main__":
    main()
