#!/usr/bin/env python3
"""Copy, delete and load against a real PostgreSQL server.

    copies.py --binary target/debug/sluicebox --postgres /usr/lib/postgresql/15/bin [WORD...]

It starts its own server on loopback, and stops it. Without PostgreSQL it fails. With words, it runs only the checks
whose names hold one. Needs psycopg, pyarrow and `openssl`, and pagila and Chinook in `$SLUICEBOX_SHARED/data`.
"""

import argparse
import inspect
import sys
import tempfile
import time
import traceback
from pathlib import Path

from copying import (
    applying,
    connecting,
    examples,
    extracts,
    faults,
    keys,
    masking,
    public,
    random_schemas,
    rehearsals,
    shapes,
)
from copying.harness import Case
from copying.server import running

MODULES = [examples, shapes, keys, applying, masking, public, random_schemas, faults, rehearsals, connecting, extracts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--postgres", type=Path, required=True, help="the folder of initdb, pg_ctl and psql")
    parser.add_argument("words", nargs="*")
    arguments = parser.parse_args()
    checks = [
        (f"{module.__name__.rpartition('.')[2]}.{name}", check)
        for module in MODULES
        for name, check in vars(module).items()
        if name.startswith("check_") and inspect.isfunction(check)
    ]
    checks = [(name, check) for name, check in checks if any(word in name for word in arguments.words or [""])]
    if not checks:
        sys.exit("no check has such a name")
    failed = []
    with running(arguments.postgres) as server:
        for name, check in checks:
            started = time.monotonic()
            with (
                tempfile.TemporaryDirectory() as folder,
                Case(arguments.binary.resolve(), server, Path(folder)) as case,
            ):
                try:
                    check(case)
                except Exception:  # noqa: BLE001 - the other checks still run
                    traceback.print_exc()
                    failed.append(name)
            print(
                f"{'FAILED' if name in failed else 'ok'} {name} ({time.monotonic() - started:.1f} s)", file=sys.stderr
            )
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
