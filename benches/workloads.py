"""The workloads and their targets. Each runs its contenders, checks their answers, and returns its measures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import ballista
import merges
import stages
from answers import Fingerprint, People, files, fingerprint, orders_fingerprint, repeated, require_same
from generate import changes, formats, oversize, sales, tables
from generate.orders import orders as generate_orders
from generate.people import people as generate_people
from generate.staff import staff as generate_staff
from inputs import Generator, Input, generated, nycflights, peer_orders_fingerprint
from race import HERE, Contender, Failure, Figures, peer, race
from report import Measure, Result

OURS = "sluicebox"
LOAD_PEERS = ("polars", "duckdb")
ORDER_ROWS, PEOPLE_ROWS = 5_000_000, 1_000_000
MEMORY_LIMIT_MB, LEAST_MEMORY_LIMIT_MB = 512, 64
FEWEST_ROWS = 1000


@dataclass(frozen=True)
class Bench:
    binary: Path
    peers: list[str]
    runs: int
    scale: float
    work: Path
    shared: Path | None
    # An empty folder for this workload's output.
    out: Path

    def input(self, generator: Generator, rows: int) -> Input:
        return generated(self.work, generator, max(round(rows * self.scale), FEWEST_ROWS))

    def sluicebox(self, pipeline: str, data: Input, *options: str, lake: str = OURS) -> Contender:
        command = [
            str(self.binary),
            "run",
            str(HERE / "pipelines" / f"{pipeline}.yaml"),
            "--var",
            f"data={data.folder}",
        ]
        return Contender([*command, "--lake", str(self.out / lake), *options], self.out / lake)

    def against_peers(self, job: str, data: Input, engines: tuple[str, ...]) -> dict[str, Figures]:
        peers = {name: peer(name, job, data.folder, self.out / name) for name in engines if name in self.peers}
        return race({**peers, OURS: self.sluicebox(job, data)}, self.runs)


def speedup(figures: dict[str, Figures], at_least: float | None) -> list[Measure]:
    """Against the fastest peer, if any ran."""
    peers = sorted((each.seconds, name) for name, each in figures.items() if name != OURS)
    return [
        Measure(f"speed against {name}", time / figures[OURS].seconds, at_least=at_least) for time, name in peers[:1]
    ]


def file_size(figures: dict[str, Figures], at_most: float | None) -> list[Measure]:
    """Against the peer with the smallest files, if any ran."""
    peers = sorted((each.output_mb, name) for name, each in figures.items() if name != OURS)
    return [
        Measure(f"size against {name}", figures[OURS].output_mb / size, at_most=at_most) for size, name in peers[:1]
    ]


def lake_orders_fingerprint(lake: Path) -> Fingerprint:
    return orders_fingerprint(lake / "data/orders", lake / "quarantine/orders")


def check_table(bench: Bench, figures: dict[str, Figures], data: Input, entity: str, peer_file: str) -> None:
    for name in figures:
        table = f"data/{entity}" if name == OURS else peer_file
        require_same(name, fingerprint(files(bench.out / name / table)), data.expected)


def orders(bench: Bench) -> Result:
    data = bench.input(generate_orders, ORDER_ROWS)
    figures = bench.against_peers("orders", data, LOAD_PEERS)
    for name in figures:
        read = lake_orders_fingerprint if name == OURS else peer_orders_fingerprint
        require_same(name, read(bench.out / name), data.expected)
    memory = Measure("peak memory", figures[OURS].peak_mb, " MB", at_most=512)
    return Result(figures, [*speedup(figures, 2), memory, *file_size(figures, 1.25)])


def cluster(bench: Bench) -> Result:
    """The processes are started beforehand, as a cluster's are. Only the driver's processor time and memory show."""
    data = bench.input(generate_orders, ORDER_ROWS)
    try:
        with ballista.scheduler(bench.binary) as one, ballista.scheduler(bench.binary) as two:
            for each in (one, two, two):
                each.executor()
            masters = {"local": "local[2]", "one-executor": one.address, "two-executors": two.address}
            runs = {name: bench.sluicebox("orders", data, "--master", at, lake=name) for name, at in masters.items()}
            figures = race(runs, bench.runs)
    except Failure as failure:
        if "no cluster support" in str(failure):
            return Result(skipped="the binary was built without `--features cluster`")
        raise
    for name in figures:
        require_same(name, lake_orders_fingerprint(bench.out / name), data.expected)
    seconds = figures["two-executors"].seconds
    measures = [
        Measure("time against local[2]", seconds / figures["local"].seconds, at_most=1.5),
        Measure("time against one executor", seconds / figures["one-executor"].seconds, at_most=0.65),
    ]
    if "spark" in bench.peers:
        # Once, because it takes a minute.
        figures |= race({"spark": peer("spark", "orders", data.folder, bench.out / "spark")}, 1)
        require_same(
            "spark", orders_fingerprint(bench.out / "spark/orders", bench.out / "spark/quarantine"), data.expected
        )
        measures.append(Measure("speed against spark", figures["spark"].seconds / seconds, at_least=10))
    return Result(figures, measures)


def table(
    generator: Generator, rows: int, bench: Bench, engines: tuple[str, ...] = LOAD_PEERS, at_least: float = 1.5
) -> Result:
    data = bench.input(generator, rows)
    figures = bench.against_peers("table", data, engines)
    check_table(bench, figures, data, "records", "table.parquet")
    return Result(figures, speedup(figures, at_least) + file_size(figures, None))


def flights(bench: Bench) -> Result:
    source = bench.shared and bench.shared / "data" / "nycflights13"
    if not source or not source.is_dir():
        return Result(skipped="needs data/nycflights13 under --shared")
    data = nycflights(bench.work, source)
    figures = bench.against_peers("flights", data, LOAD_PEERS)
    check_table(bench, figures, data, "flights", "flights.parquet")
    return Result(figures, speedup(figures, None) + file_size(figures, None))


def one_row(bench: Bench) -> Result:
    data = generated(bench.work, tables.plain, 1)
    figures = bench.against_peers("table", data, ())
    check_table(bench, figures, data, "records", "table.parquet")
    return Result(figures, [Measure("time", figures[OURS].seconds * 1000, " ms", at_most=100)])


def keyed(bench: Bench) -> Result:
    data = bench.input(generate_orders, ORDER_ROWS)
    model = bench.out / "orders.yaml"
    model.write_text((HERE / "meta-models/orders.yaml").read_text() + "key: [order_id]\n")
    options = {"keyless": [], "keyed": ["--var", f"model={model}"]}
    figures = race({name: bench.sluicebox("orders", data, *options[name], lake=name) for name in options}, bench.runs)
    for name in figures:
        require_same(name, lake_orders_fingerprint(bench.out / name), data.expected)
    ratio = figures["keyed"].seconds / figures["keyless"].seconds
    return Result(figures, [Measure("time against keyless", ratio, at_most=1.25)])


def merge(generator: Generator, rows: int, bench: Bench) -> Result:
    figures = merges.merge(bench.input(generator, rows), bench.binary, bench.peers, bench.out, bench.runs)
    measures = [
        Measure(f"speed against {name}", figures[name].seconds / figures[OURS].seconds, at_least=target)
        for name, target in (("deltalake", 2), ("duckdb", 1))
        if name in figures
    ]
    return Result(figures, measures)


def rollback(bench: Bench) -> Result:
    sizes = {"small": FEWEST_ROWS, "large": ORDER_ROWS}
    inputs = {name: bench.input(changes.one_percent, rows) for name, rows in sizes.items()}
    figures = merges.roll_back(inputs, bench.binary, bench.out, bench.runs)
    ratio = figures["large"].seconds / figures["small"].seconds
    return Result(figures, [Measure("time against the small append", ratio, at_most=1.5)])


def people(job: str, faster: float, most_mb: int | None, least_f1: float | None, bench: Bench) -> Result:
    data = bench.input(generate_people, PEOPLE_ROWS)
    figures, loaded = bench.against_peers(job, data, ("splink",)), People(data.folder)
    measures = [
        *speedup(figures, faster),
        Measure("peak memory", figures[OURS].peak_mb, " MB", at_most=most_mb),
        Measure("pairwise F1 of linked records", loaded.check_hub(OURS, bench.out / OURS), "", at_least=least_f1),
    ]
    if "splink" in figures:
        clusters = f"SELECT id, cluster_id FROM {files(bench.out / 'splink')}"
        measures.append(Measure("pairwise F1 of splink", loaded.check_clusters("splink", clusters), ""))
    return Result(figures, measures)


def staff(bench: Bench) -> Result:
    data = bench.input(generate_staff, PEOPLE_ROWS)
    figures = race({name: bench.sluicebox(name, data, lake=name) for name in ("people", "staff")}, bench.runs)
    People(data.folder).check_hub("staff", bench.out / "staff")
    People(data.folder).check_staff(bench.out / "staff")
    ratio = figures["staff"].seconds / figures["people"].seconds
    return Result(figures, [Measure("time against the people", ratio, at_most=2)])


def delta(bench: Bench) -> Result:
    data = bench.input(generate_people, PEOPLE_ROWS)
    build, update = bench.sluicebox("people", data), replace(bench.sluicebox("delta", data), continues=True)
    figures = race({"build": build, "delta": update}, bench.runs)
    People(data.folder, ("crm", "billing", "delta")).check_hub(OURS, update.out)
    ratio = figures["delta"].seconds / figures["build"].seconds
    return Result(figures, [Measure("time against the build", ratio, at_most=0.5)])


def load_scaling(bench: Bench) -> Result:
    data, contenders = bench.input(generate_orders, ORDER_ROWS), {}
    copies = {"once": 1, "tenfold": 10}
    for name, count in copies.items():
        folder = bench.out / f"{name}-input"
        folder.mkdir()
        for copy in range(count):
            (folder / f"{copy}.csv").symlink_to(data.folder / "orders.csv")
        contenders[name] = bench.sluicebox("orders-copies", data, "--var", f"copies={folder}", lake=name)
    figures = race(contenders, bench.runs)
    for name, count in copies.items():
        require_same(name, lake_orders_fingerprint(bench.out / name), repeated(data.expected, count))
    once, tenfold = figures["once"], figures["tenfold"]
    time = Measure("time for ten times the rows", tenfold.seconds / once.seconds, at_most=12)
    return Result(
        figures, [time, Measure("memory for ten times the rows", tenfold.peak_mb / once.peak_mb, at_most=1.5)]
    )


def hub_scaling(bench: Bench) -> Result:
    inputs = {
        "tenth": bench.input(generate_people, PEOPLE_ROWS // 10),
        "whole": bench.input(generate_people, PEOPLE_ROWS),
    }
    figures = race({name: bench.sluicebox("people", data, lake=name) for name, data in inputs.items()}, bench.runs)
    pairs = {}
    for name, data in inputs.items():
        People(data.folder).check_hub(name, bench.out / name)
        pairs[name] = People(data.folder).candidate_pairs()
    growth, time = pairs["whole"] / pairs["tenth"], figures["whole"].seconds / figures["tenth"].seconds
    measures = [
        Measure("candidate pairs for ten times the rows", growth),
        Measure("time for them", time, at_most=growth),
    ]
    return Result(figures, measures)


def under_limit(bench: Bench, pipeline: str, data: Input, compared: list[str]) -> Result:
    """Runs with and without a memory limit, which shrinks with the input. The `compared` tables must not differ."""
    limit = max(round(MEMORY_LIMIT_MB * bench.scale), LEAST_MEMORY_LIMIT_MB)
    options = {"unlimited": [], "limited": ["--memory", f"{limit}M"]}
    figures = race({name: bench.sluicebox(pipeline, data, *options[name], lake=name) for name in options}, bench.runs)
    for name in compared:
        free, bound = (
            fingerprint(files(bench.out / lake / name), ("_row", "_cause", "_golden_id")) for lake in options
        )
        require_same(f"the limited run's {name}", bound, free)
    measures = [
        Measure(f"peak memory with --memory {limit}M", figures["limited"].peak_mb, " MB"),
        Measure("peak memory without", figures["unlimited"].peak_mb, " MB"),
        Measure("time with the limit", figures["limited"].seconds / figures["unlimited"].seconds),
    ]
    return Result(figures, measures)


def load_under_limit(generator: Generator, rows: int, entity: str, bench: Bench) -> Result:
    data = bench.input(generator, rows)
    result = under_limit(bench, entity, data, [f"data/{entity}", f"quarantine/{entity}"])
    require_same(OURS, fingerprint(files(bench.out / "limited/data" / entity)), data.expected)
    return result


def hub_under_limit(bench: Bench) -> Result:
    data = bench.input(generate_people, PEOPLE_ROWS)
    result = under_limit(bench, "people", data, ["golden/person", "links/person", "quarantine/person"])
    People(data.folder).check_hub(OURS, bench.out / "limited")
    return result


def stage(name: str, rows: int, bench: Bench) -> Result:
    figures = stages.run(name, bench.input(sales.sales, rows), bench.binary, bench.peers, bench.out, bench.runs)
    return Result(figures, speedup(figures, 1))


WORKLOADS: dict[str, Callable[[Bench], Result]] = {
    "orders": orders,
    "wide": partial(table, tables.wide, 200_000),
    "narrow": partial(table, tables.narrow, 15_000_000),
    "long-text": partial(table, tables.long_text, 150_000),
    "quoted": partial(table, tables.quoted, 2_500_000),
    "scripts": partial(table, tables.scripts, 2_000_000),
    "timestamps": partial(table, tables.timestamps, 3_000_000),
    "gzip": partial(table, tables.gzipped, 2_500_000),
    "parquet": partial(table, tables.parquet, 5_000_000),
    "json-lines": partial(table, formats.json_lines, 2_000_000),
    "json-lines-small": partial(table, formats.json_lines, 1000),
    "json-lines-gzip": partial(table, formats.json_lines_gzipped, 1_000_000, at_least=1),
    "json-array": partial(table, formats.json_array, 1_000_000),
    "json-array-small": partial(table, formats.json_array, 1000),
    "xlsx": partial(table, formats.workbook, 200_000, engines=("polars",), at_least=1),
    "xlsx-small": partial(table, formats.workbook, 1000, engines=("polars",), at_least=1),
    "xml": partial(table, formats.xml, 500_000, engines=("polars",)),
    "xml-small": partial(table, formats.xml, 1000, engines=("polars",)),
    "small-files": partial(table, tables.small_files, 2_000_000),
    **{name.replace("_", "-"): partial(stage, name, 3_000_000) for name in sales.STAGES},
    **{name.replace("_", "-") + "-small": partial(stage, name, 1000) for name in sales.STAGES},
    "keyed": keyed,
    "merge-1": partial(merge, changes.one_percent, ORDER_ROWS),
    "merge-50": partial(merge, changes.half, ORDER_ROWS),
    "merge-small": partial(merge, changes.half, 1000),
    "rollback": rollback,
    "staff": staff,
    "people": partial(people, "people", 5, 1536, None),
    "people-learned": partial(people, "people-learned", 2, None, 0.9988),
    "delta": delta,
    "load-scaling": load_scaling,
    "hub-scaling": hub_scaling,
    "memory-parent": partial(load_under_limit, oversize.large_parent, 6_000_000, "visits"),
    "memory-keys": partial(load_under_limit, oversize.large_key_set, 20_000_000, "tickets"),
    "memory-hub": hub_under_limit,
    "cluster": cluster,
    "one-row": one_row,
    "flights": flights,
}
