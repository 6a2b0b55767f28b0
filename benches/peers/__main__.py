"""Runs one job, importing no engine but the one that is timed."""

import sys
from importlib import import_module
from pathlib import Path

engine, job, data, out = sys.argv[1:]
Path(out).mkdir(parents=True, exist_ok=True)
getattr(import_module(f"peers.with_{engine}"), job.replace("-", "_"))(Path(data), Path(out))
