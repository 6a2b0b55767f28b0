"""Load Senzing's three truth-set sources into one hub from one pipeline, and have `golden why` explain its decisions.

senzing.py --binary target/debug/sluicebox
"""

import argparse
import csv
import json
import tempfile
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from public_data import DATA, expect, sluicebox

SOURCE = DATA / "senzing"
# The sources have different columns, and each spells its dates in its own ways.
DATE_FORMATS = {
    "customers": ["M/d/yyyy", "M/d/yy", "d/M/yyyy", "d-MMM-yy", "MMM d yyyy", "yyyy-MM-dd"],
    "watchlist": ["M/d/yyyy", "M/d/yy"],
    "reference": ["yyyy-MM-dd"],
}
COLUMNS = {
    "id": "RECORD_ID",
    "last_name": "PRIMARY_NAME_LAST",
    "first_name": "PRIMARY_NAME_FIRST",
    "organisation": "PRIMARY_NAME_ORG",
    "ssn": "SSN_NUMBER",
    "licence": "DRIVERS_LICENSE_NUMBER",
    "passport": "PASSPORT_NUMBER",
    "email": "EMAIL_ADDRESS",
    "street": "ADDR_LINE1",
    "postcode": "ADDR_POSTAL_CODE",
}
LAST_NAME = {"fuzzy": "last_name"}
MODEL = {
    "entity": "party",
    "attributes": [
        *({"name": name, "type": "character", "column": column} for name, column in COLUMNS.items()),
        {
            "name": "born",
            "type": "date",
            "column": "DATE_OF_BIRTH",
            # A year of two digits is read as one of this century.
            "transform": "IF(born > DATE '2025-01-01', add_months(born, -1200), born)",
        },
        {
            "name": "phone",
            "type": "character",
            "column": "PHONE_NUMBER",
            "transform": "right(regexp_replace(phone, '[^0-9]', ''), 7)",
        },
    ],
    "hub": {
        "id": "id",
        "no_rule": "create",
        "sources": {
            source: {"multiple_links": True, "attributes": {"born": {"format": formats}}}
            for source, formats in DATE_FORMATS.items()
        },
        "match": [
            {"name": "document", "any": [{"exact": "ssn"}, {"exact": "licence"}, {"exact": "passport"}]},
            {"name": "born", "all": [{"exact": "born"}, LAST_NAME, {"fuzzy": "first_name", "at_least": 0.8}]},
            # A family shares these, so the first names must be closer.
            {
                "name": "contact",
                "all": [
                    {"any": [{"exact": "email"}, {"exact": "phone"}]},
                    LAST_NAME,
                    {"fuzzy": "first_name", "at_least": 0.92},
                ],
            },
            {"name": "organisation", "all": [{"exact": "postcode"}, {"fuzzy": "organisation"}]},
        ],
    },
}


def rows_of(name: str) -> list[dict[str, str]]:
    with (SOURCE / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def pairs(clusters: dict[str, Any]) -> set[tuple[str, str]]:
    return {(a, b) for a, b in combinations(sorted(clusters), 2) if clusters[a] == clusters[b]}


def parts(why: Any, rule: str) -> dict[str, Any]:
    return {part["field"]: part for outcome in why["rules"] if outcome["rule"] == rule for part in outcome["parts"]}


def check(binary: Path, folder: Path) -> None:
    run = partial(sluicebox, binary, folder)
    steps = [{"load": "party.json", "source": source, "from": str(SOURCE / f"{source}.csv")} for source in DATE_FORMATS]
    (folder / "party.json").write_text(json.dumps(MODEL))
    (folder / "pipeline.json").write_text(json.dumps({"pipeline": "senzing", "steps": steps}))
    batches = run("run", "pipeline.json")["batches"]
    expect("every record is read", [b["rows"]["read"] for b in batches], [len(rows_of(s)) for s in DATE_FORMATS])
    causes = {cause for batch in batches for cause in batch["causes"]}
    expect("only doubtful matches are quarantined", causes - {"MULTIPLE_MATCHES"}, set())
    born = run("sql", "SELECT DISTINCT born FROM links.party WHERE id IN ('1009', '1010', '1011', '1012')")
    expect("three spellings of a date are one date", born, [{"born": "1970-03-01"}])

    match = run("golden", "why", "party", "customers:1016", "customers:1015")
    expect("Marie and Mary Kusha match by their birth date", match["matched_by"], "born")
    expect("and share a record", match["golden_ids"][0], match["golden_ids"][1])
    miss = run("golden", "why", "party", "customers:1011", "customers:1009")
    born, last_name = (parts(miss, "born")[field] for field in ("born", "last_name"))
    expect("Ed Knight matches by no rule", miss["matched_by"], None)
    expect("although the birth dates are equal", (born["holds"], born["a"]), (True, "1970-03-01"))
    expect("because Knight is not like Kusha", (last_name["holds"], round(last_name["score"], 4)), (False, 0.5778))

    for entry in run("quarantine", "show", "party", "--all"):
        candidates = [str(candidate["record"]["golden_id"]) for candidate in entry["candidates"]]
        if len(candidates) > 1:
            run("golden", "merge", "party", *candidates)
        run("quarantine", "match", "party", str(entry["quarantine_id"]), "--to", candidates[0])
    links = run("sql", "SELECT concat(upper(_source), id) AS record, _golden_id FROM links.party")
    found = {link["record"]: link["_golden_id"] for link in links}
    truth = {row["DATA_SOURCE"] + row["RECORD_ID"]: row["CLUSTER_ID"] for row in rows_of("actual_truthset_key")}
    expect("once a steward has worked the quarantine, every record is linked", set(found), set(truth))
    right = len(pairs(found) & pairs(truth))
    precision, recall = right / len(pairs(found)), right / len(pairs(truth))
    print(f"    pairwise precision {precision:.2f}, recall {recall:.2f}")
    expect("most of what these four rules link is right by the truth key", precision > 0.75 and recall > 0.3, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, type=lambda text: Path(text).resolve())
    with tempfile.TemporaryDirectory() as folder:
        check(parser.parse_args().binary, Path(folder))


if __name__ == "__main__":
    main()
