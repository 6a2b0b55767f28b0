"""The workloads as a user would write them in other engines: `python -m peers ENGINE JOB DATA OUT`.

Each writes Snappy Parquet under OUT. They do less than Sluicebox: no ledger, no atomic commit, no syncing, no row
numbers, and for people only cluster ids, with no survivorship or quarantine. A faster way to write any of them is a
better baseline.
"""
