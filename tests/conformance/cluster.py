#!/usr/bin/env python3
"""Run loads and queries on a scheduler and two executors, hold them to a local run, and kill each process in turn.

    cluster.py --binary target/debug/sluicebox --weed PATH [CHECK...]

The binary must have the `cluster` feature. Everything listens on loopback. The last check runs part of the integration
tests on the cluster, through cargo.
"""

import argparse
import gzip
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from object_store import BUCKET, HOST, KEY_ID, SECRET, seaweed

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "benches"))

from ballista import Cluster, Member, scheduler
from generate.orders import orders
from generate.people import people

ORDERS, PEOPLE = 120_000, 15_000
AREAS = ["data", "quarantine", "golden", "links", "bi", "eda", "iqm"]
KEY = "a key for the tests of the cluster"
# So little that a batch of the stock model outgrows a task, and is shuffled in several slices.
SMALL_MEMORY = "4M"

STOCK = """
entity: stock
key: [id]
calendar: {key: day, partition: month}
parents: [{entity: shops, keys: {shop: shop}, orphans: impute}]
attributes:
  - {name: id, type: integer}
  - {name: shop, type: character, eda: dimension, iqm: true}
  - {name: day, type: date, eda: iterate_by, bi: {name: Day, format: d MMM yyyy}}
  - {name: units, type: integer, impute: median, eda: metric, validate: units >= 0, bi: true}
  - {name: price, type: "decimal(8,2)", impute: mean, eda: metric, iqm: true}
  - {name: owner, type: character, mask: hash}
  - {name: note, type: character, optional: true}
"""
SHOPS = "{entity: shops, attributes: [{name: shop, type: character}, {name: size, type: integer, impute: mode}]}"
STOCK_PIPELINE = """
pipeline: stock
steps:
  - {load: shops.yaml, from: shops.csv}
  - {load: stock.yaml, from: "in/*", batch: per_file}
  - {aggregate: totals, query: "SELECT shop, day, sum(units * price) AS worth FROM stock GROUP BY 1, 2 ORDER BY 1, 2"}
  - {check: no_debts, query: SELECT * FROM totals WHERE worth < 0}
"""
QUERIES = Path(__file__).with_name("cluster_queries.sql").read_text().split(";")[:-1]
# Integration tests whose commands are run again with `--master`. Those about memory count one process's files.
SUITE = ["fill::", "formats::", "outputs::", "reading::", "stages::", "collections::", "--skip", "memory"]


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)


def tables(lake: Path) -> dict[str, Any]:
    """The count and a digest of each published table's rows, lineage and all."""
    digest = "SELECT count(*), sum(hash(t)) FROM read_parquet(?, hive_partitioning = false) t"
    with duckdb.connect() as db:
        return {
            f"{area}/{table.name}": db.execute(digest, [f"{table}/**/*.parquet"]).fetchone()
            for area in AREAS
            for table in (lake / area).glob("*")
        }


def stored(lake: Path, batch: int) -> list[Path]:
    return list((lake / "_store" / "files" / str(batch)).glob("*"))


def writers(files: Iterator[Path] | list[Path]) -> set[str]:
    """A file's name ends with the mark of the process that wrote it."""
    return {file.stem.rsplit("-")[-1] for file in files}


def is_idle(executor: Member) -> bool:
    """Whether it has ended, or used next to no processor time in half a second."""

    def ticks() -> int:
        return sum(map(int, Path(f"/proc/{executor.process.pid}/stat").read_text().split()[13:15]))

    if executor.process.poll() is not None:
        return True
    before = ticks()
    time.sleep(0.5)
    return ticks() - before <= 1


def marks(*executors: Member) -> set[str]:
    return {executor.greeting["executor"] for executor in executors}


class Trial:
    def __init__(self, binary: Path, weed: Path, folder: Path) -> None:
        self.binary, self.weed, self.folder = binary, weed, folder
        self.environment = {"SLUICEBOX_MASK_KEY": KEY}
        self.call("unused", "init", ".")
        for generator, rows in [(orders, ORDERS), (people, PEOPLE)]:
            (folder / generator.__name__).mkdir()
            generator(folder / generator.__name__, rows, np.random.default_rng(1))
        self.write_stock()
        self.references: dict[str, Any] = {}

    def start(self, lake: str, *arguments: str) -> subprocess.Popen[str]:
        command, pipe = [str(self.binary), *arguments, "--lake", lake, "--json"], subprocess.PIPE
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=pipe, stderr=pipe, text=True)

    def call(self, lake: str, *arguments: str, status: int = 0, saying: str = "") -> Any:
        return self.finish(self.start(lake, *arguments), status, saying)

    def finish(self, process: subprocess.Popen[str], status: int = 0, saying: str = "") -> Any:
        output, errors = process.communicate(timeout=180)
        assert process.returncode == status and saying in errors, f"{process.args!r}: {output}{errors}"
        return json.loads(output)

    @staticmethod
    def run_of(name: str, data: str = "") -> list[str]:
        if name in ("orders", "people"):
            return ["run", str(ROOT / "benches" / "pipelines" / f"{name}.yaml"), "--var", f"data={data}/{name}"]
        return ["run", "pipelines/retail.yaml" if name == "retail" else f"{name}.yaml"]

    def run_orders(self, cluster: Cluster) -> list[str]:
        return [*self.run_of("orders", str(self.folder)), "--master", cluster.address]

    def reference(self, name: str) -> tuple[list[Any], dict[str, Any]]:
        """The counts and the tables of a local run."""
        if name not in self.references:
            report = self.call(f"local-{name}", *self.run_of(name, str(self.folder)))
            found = tables(self.folder / f"local-{name}")
            assert any(count for count, _ in found.values())
            self.references[name] = [batch.get("rows") for batch in report["batches"]], found
        return self.references[name]

    def require_local_result(self, name: str, report: Any, lake: Path) -> None:
        counts, expected = self.reference(name)
        assert [batch.get("rows") for batch in report["batches"]] == counts, name
        assert (found := tables(lake)) == expected, f"{name}: {found} {expected}"

    @contextmanager
    def two_executors(self, *options: str) -> Iterator[tuple[Cluster, list[Member]]]:
        with scheduler(self.binary) as cluster:
            yield cluster, [cluster.executor(*options, **self.environment) for _ in range(2)]

    def a_folder_equals_a_local_lake(self) -> None:
        with self.two_executors() as (cluster, executors):
            for name in ["retail", "orders", "people"]:
                report = self.call(f"on-{name}", *self.run_of(name, str(self.folder)), "--master", cluster.address)
                self.require_local_result(name, report, self.folder / f"on-{name}")
                self.call(f"on-{name}", "verify", "--dry-run")
            # Both executors wrote the orders, and the driver wrote none.
            assert writers(stored(self.folder / "on-orders", 2)) == marks(*executors)

    def a_hub_is_judged_where_that_is_faster(self) -> None:
        """The rule is heavy, so it depends only on whether the executors have more cores than the driver's one."""
        heavy = {"name": "code", "type": "character", "mask": "hash", "validate": "sha2(repeat(code, 3000), 512) > '1'"}
        hub = {"id": "id", "sources": {"list": {}}, "no_rule": "create"}
        model = {"entity": "heavy", "attributes": [{"name": "id", "type": "character"}, heavy], "hub": hub}
        (self.folder / "heavy.json").write_text(json.dumps(model))
        rows = (f"{id},c{id},{'x' * 5000}\n" for id in range(1000))
        (self.folder / "heavy.csv").write_text("id,code,unread\n" + "".join(rows))
        load = ["load", "heavy.json", "heavy.csv", "--source", "list"]
        self.call("local-heavy", *load)
        for cores, is_sent in [(1, False), (4, True)]:
            with scheduler(self.binary) as cluster:
                executor = cluster.executor("--cores", str(cores), **self.environment)
                all_cores = os.sched_getaffinity(0)
                os.sched_setaffinity(0, [min(all_cores)])
                driver = self.start(f"heavy-{cores}", *load, "--master", cluster.address)
                os.sched_setaffinity(0, all_cores)
                self.finish(driver)
                assert tables(self.folder / f"heavy-{cores}") == tables(self.folder / "local-heavy")
                assert any(task["work"] == "Judging" for task in executor.tasks()) == is_sent, cores

    def an_object_store_equals_a_local_lake(self) -> None:
        with seaweed(self.weed, self.folder / "server") as (port, client):
            for file in [*(self.folder / "orders").glob("*.csv"), *(self.folder / "people").glob("*.csv")]:
                client.upload_file(str(file), BUCKET, f"in/{file.parent.name}/{file.name}")
            settings = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
            self.environment |= settings | {"AWS_ENDPOINT_URL": f"http://{HOST}:{port}"}
            with self.two_executors() as (cluster, executors):
                for name in ["retail", "orders", "people"]:
                    run = [*self.run_of(name, f"s3://{BUCKET}/in"), "--master", cluster.address]
                    report, copy = self.call(f"s3://{BUCKET}/{name}", *run), self.folder / "s3"
                    for entry in client.list_objects_v2(Bucket=BUCKET, Prefix=f"{name}/")["Contents"]:
                        (copy / entry["Key"]).parent.mkdir(parents=True, exist_ok=True)
                        client.download_file(BUCKET, entry["Key"], str(copy / entry["Key"]))
                    self.require_local_result(name, report, copy / name)
                assert writers(stored(copy / "orders", 2)) == marks(*executors)
                answer = self.call(f"s3://{BUCKET}/orders", "sql", QUERIES[0], "--master", cluster.address)
                assert sorted(map(str, answer)) == sorted(map(str, self.call("local-orders", "sql", QUERIES[0])))
            with scheduler(self.binary) as cluster:
                # The driver's credentials do not reach an executor whose own are wrong.
                cluster.executor(**self.environment | {"AWS_SECRET_ACCESS_KEY": "not the secret"})
                self.call(f"s3://{BUCKET}/denied", *self.run_orders(cluster), status=1, saying="403")
            self.environment = {"SLUICEBOX_MASK_KEY": KEY}

    def write_stock(self) -> None:
        """Three deliveries that overlap, repeat keys and lack values."""

        def rows(ids: range, turn: int, with_note: bool) -> str:
            def row(id: int) -> str:
                units = "" if id % 19 == 0 else -1 if (id + turn) % 97 == 0 else (id * 7 + turn * (id % 3)) % 50
                price = "" if id % 23 == 0 else f"{id % 900}.25"
                fields = [id, f"s{id % 11}", f"2026-{id % 3 + 1:02}-{id % 28 + 1:02}", units, price, f"o{id % 500}"]
                return ",".join(map(str, fields + [f"note {id} of a kind that takes room"] * with_note))

            header = "id,shop,day,units,price,owner" + ",note" * with_note
            return "\n".join([header, *map(row, [*ids, *ids[::701]]), ""])

        files = {"stock.yaml": STOCK, "shops.yaml": SHOPS, "stock-pipeline.yaml": STOCK_PIPELINE}
        files["shops.csv"] = "shop,size\n" + "".join(f"s{shop},{shop % 4}\n" for shop in range(10))
        (self.folder / "in").mkdir()
        files |= {"in/1.csv": rows(range(50_000), 0, True), "in/3.csv": rows(range(0, 80_000, 90), 2, False)}
        for name, text in files.items():
            (self.folder / name).write_text(text)
        (self.folder / "in/2.csv.gz").write_bytes(gzip.compress(rows(range(30_000, 70_000), 1, True).encode()))

    def keys_merges_and_outputs_are_shuffled(self) -> None:
        with self.two_executors("--memory", SMALL_MEMORY) as (cluster, executors):
            master, lake = ["--master", cluster.address], self.folder / "on-stock"
            self.require_local_result(
                "stock-pipeline", self.call("on-stock", "run", "stock-pipeline.yaml", *master), lake
            )
            for table in ["data/stock", "data/totals", "bi/stock"]:
                assert writers((lake / table).rglob("*.parquet")) <= marks(*executors), table
            done = {task["work"] for executor in executors for task in executor.tasks()}
            assert done >= {"FindingLosers", "Meeting", "Matching", "Describing", "Ranking", "Aggregating"}, done
            self.call("on-stock", "batch", "rollback", "3", "--cascade", *master)
            self.call("local-stock-pipeline", "batch", "rollback", "3", "--cascade")
            assert tables(lake) == tables(self.folder / "local-stock-pipeline")

    def queries_equal_local_ones(self) -> None:
        self.reference("orders")
        with self.two_executors() as (cluster, _):
            for query in QUERIES:
                calls = [
                    self.start("local-orders", "sql", query, *more) for more in ([], ["--master", cluster.address])
                ]
                local, remote = (list(map(str, self.finish(call))) for call in calls)
                is_ordered = "LIMIT" in query
                assert local == remote if is_ordered else sorted(local) == sorted(remote), (
                    f"{query}: {local[:9]} {remote[:9]}"
                )
            faulty = ["sql", "SELECT cast(sku AS int) FROM orders", "--master", cluster.address]
            self.call("local-orders", *faulty, status=1, saying="not a valid int")

    def await_files(self, lake: str, executors: list[Member]) -> None:
        """Until each of them has begun to write the orders."""
        until(lambda: marks(*executors) <= writers(stored(self.folder / lake, 2)), "the executors' first files")

    def a_killed_executor_loses_and_repeats_nothing(self) -> None:
        with self.two_executors() as (cluster, (victim, survivor)):
            lake, driver = self.folder / "no-executor", self.start("no-executor", *self.run_orders(cluster))
            self.await_files("no-executor", [victim])
            victim.kill()
            self.require_local_result("orders", self.finish(driver), lake)
            assert writers(stored(lake, 2)) == marks(survivor)

    def an_executor_killed_in_a_shuffle_loses_nothing(self) -> None:
        with self.two_executors("--memory", SMALL_MEMORY) as (cluster, (victim, _)):
            driver = self.start("no-shuffle", "run", "stock-pipeline.yaml", "--master", cluster.address)
            until(lambda: any(task["work"] == "Meeting" for task in victim.tasks()), "a merge's first slice")
            victim.kill()
            self.require_local_result("stock-pipeline", self.finish(driver), self.folder / "no-shuffle")

    def a_killed_scheduler_fails_the_batch(self) -> None:
        with self.two_executors() as (cluster, executors):
            driver = self.start("no-scheduler", *self.run_orders(cluster))
            self.await_files("no-scheduler", executors)
            cluster.scheduler.kill()
            assert self.finish(driver, 1, "was lost")["batches"][1]["status"] == "failed"
            self.require_clean("no-scheduler", "failed", executors)
            assert all(executor.process.wait(120) == 1 for executor in executors)

    def a_killed_driver_leaves_nothing(self) -> None:
        with self.two_executors() as (cluster, executors):
            for lake, kill in [("no-driver", signal.SIGKILL), ("interrupted", signal.SIGINT)]:
                driver = self.start(lake, *self.run_orders(cluster))
                self.await_files(lake, executors)
                driver.send_signal(kill)
                driver.communicate()
                self.require_clean(lake, "interrupted", executors)
            # The cluster is as good as before, and the next run takes the work up.
            self.call("no-driver", *self.run_orders(cluster))
            count = "SELECT count(*) AS rows, count(DISTINCT order_id) AS ids FROM orders"
            self.reference("orders")
            assert self.call("no-driver", "sql", count) == self.call("local-orders", "sql", count)

    def require_clean(self, lake: str, status: str, executors: list[Member]) -> None:
        """Nothing is left of the orders' batch after a vacuum, even by tasks that outlive it."""
        self.call(lake, "vacuum")
        until(lambda: all(map(is_idle, executors)), "the tasks to end")
        assert not stored(self.folder / lake, 2)
        assert [
            batch["status"] for batch in self.call(lake, "sql", "SELECT status FROM ledger.batches ORDER BY batch_id")
        ] == ["succeeded", status]
        assert not list((self.folder / lake).glob("*/orders/*.parquet"))
        self.call(lake, "verify", "--dry-run")

    def what_is_amiss_is_refused(self) -> None:
        run = ["run", "pipelines/retail.yaml", "--master"]
        with socket.socket() as closed, socket.create_server((HOST, 0)) as silent:
            closed.bind((HOST, 0))
            for place in [closed, silent]:
                started = time.monotonic()
                self.call("amiss", *run, f"df://{HOST}:{place.getsockname()[1]}", status=1, saying="cannot reach")
                assert time.monotonic() - started < 15
        with scheduler(self.binary) as cluster:
            self.call("amiss", *run, cluster.address, status=1, saying="has no executor")
            assert not (self.folder / "amiss").exists()

            other = self.folder / "other-version"
            other.write_bytes(re.sub(rb"(?<=sluicebox/)\d(?=\.\d+\.\d)", b"9", self.binary.read_bytes()))
            other.chmod(0o755)
            for arguments in (["cluster", "executor", "--scheduler"], [*run[:2], "--lake", "amiss", "--master"]):
                command = [str(other), *arguments, cluster.address]
                done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False, timeout=60)
                assert done.returncode == 2 and "one version" in done.stderr, done.stderr

            (self.folder / "secret.yaml").write_text(
                "{entity: s, attributes: [{name: v, type: character, mask: hash}]}"
            )
            (self.folder / "secret.csv").write_text("v\nvalue\n")
            for environment, words in [({}, "has no $SLUICEBOX_MASK_KEY"), ({"SLUICEBOX_MASK_KEY": "x"}, "is not the")]:
                executor = cluster.executor(**environment)
                self.call(
                    "amiss", "load", "secret.yaml", "secret.csv", "--master", cluster.address, status=1, saying=words
                )
                executor.process.terminate()
                assert executor.process.wait(60) == 0

    def the_integration_tests_pass_on_a_cluster(self) -> None:
        with scheduler(self.binary) as cluster:
            executors = [cluster.executor("--memory", "1M") for _ in range(2)]
            command = ["cargo", "test", "--locked", "--features", "cluster", "--test", "integration", "--", *SUITE]
            subprocess.run(command, cwd=ROOT, env=os.environ | {"SLUICEBOX_TEST_MASTER": cluster.address}, check=True)
            assert all(executor.tasks() for executor in executors)


CHECKS = [
    Trial.a_folder_equals_a_local_lake,
    Trial.a_hub_is_judged_where_that_is_faster,
    Trial.an_object_store_equals_a_local_lake,
    Trial.keys_merges_and_outputs_are_shuffled,
    Trial.queries_equal_local_ones,
    Trial.a_killed_executor_loses_and_repeats_nothing,
    Trial.an_executor_killed_in_a_shuffle_loses_nothing,
    Trial.a_killed_scheduler_fails_the_batch,
    Trial.a_killed_driver_leaves_nothing,
    Trial.what_is_amiss_is_refused,
    Trial.the_integration_tests_pass_on_a_cluster,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--weed", type=Path, required=True, help="SeaweedFS's program")
    parser.add_argument("checks", nargs="*", choices=[[], *(check.__name__ for check in CHECKS)], metavar="CHECK")
    arguments = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(arguments.binary.resolve(), arguments.weed.resolve(), Path(scratch))
        for check in CHECKS:
            if not arguments.checks or check.__name__ in arguments.checks:
                started = time.monotonic()
                check(trial)
                print(f"{check.__name__.replace('_', ' ')}: {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
