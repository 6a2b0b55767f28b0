#!/usr/bin/env python3
"""Run Sluicebox and its peers in turn, check every answer, and print the figures against their targets.

Markdown goes to stdout, with JSON as the last line. The exit status is 1 if a command failed or an answer was wrong;
a missed target only shows in the table.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

from race import Failure
from report import Result, markdown
from workloads import LOAD_PEERS, WORKLOADS, Bench

PEERS = (*LOAD_PEERS, "deltalake", "splink", "spark")


def names_from(known: Iterable[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
        return text.split(",")

    return names


def path(text: str) -> Path:
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--binary", type=path, required=True, help="a release build of sluicebox")
    add("--only", type=names_from(WORKLOADS), default=list(WORKLOADS), metavar="NAME,...", help=", ".join(WORKLOADS))
    add(
        "--peers",
        type=names_from((*PEERS, "none")),
        default=PEERS,
        metavar="NAME,...",
        help=f"{', '.join(PEERS)} or none",
    )
    add("--runs", type=int, default=3, help="the figures are medians of this many runs (default: 3)")
    add(
        "--scale", type=float, default=1.0, help="multiplies the rows and the memory limit; the targets are meant for 1"
    )
    add(
        "--work",
        type=path,
        default=Path(tempfile.gettempdir()) / "bench",
        help="keeps the inputs (default: %(default)s)",
    )
    add("--shared", type=path, help="a folder that holds data/nycflights13")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    return arguments


def main() -> int:
    args = parse_arguments()
    args.work.mkdir(parents=True, exist_ok=True)
    results: dict[str, Result] = {}
    for name in args.only:
        print(name, file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=args.work) as out:
            bench = Bench(args.binary, args.peers, args.runs, args.scale, args.work, args.shared, Path(out))
            try:
                results[name] = WORKLOADS[name](bench)
            except Failure as failure:
                print(failure, file=sys.stderr)
                results[name] = Result(error=str(failure))

    print(markdown(results), end="\n\n")
    workloads = {
        name: asdict(result) | {"measures": [asdict(each) | {"met": each.met} for each in result.measures]}
        for name, result in results.items()
    }
    print(json.dumps({"scale": args.scale, "runs": args.runs, "workloads": workloads}))
    return int(any(result.error for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
