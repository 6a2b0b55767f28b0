#!/usr/bin/env python3
"""Keep a lake, and read sources, on a real S3-compatible server.

    object_store.py --binary target/debug/sluicebox --weed PATH

It starts SeaweedFS on loopback with its telemetry off, and a small proxy that counts requests or misbehaves. Every
call has the endpoint and static credentials, so nothing else is ever contacted. Needs boto3 and pyarrow.
"""

import argparse
import http.client
import io
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.exceptions
import pyarrow.parquet

HOST = "127.0.0.1"
KEY_ID, SECRET = "TESTKEYID4SLUICEBOX", "test/secret+of4Sluicebox"
BUCKET = "warehouse"
MODEL = "{entity: t, key: [id], attributes: [{name: id, type: integer}, {name: v, type: character}]}"
# A load of one row into a lake that exists, including the publishing of it.
MOST_REQUESTS = 40


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [listening.getsockname()[1] for listening in sockets]
    for listening in sockets:
        listening.close()
    return ports


@contextmanager
def seaweed(weed: Path, folder: Path) -> Iterator[tuple[int, Any]]:
    """The port of a server with one empty bucket, and a client of it."""
    folder.mkdir()
    identity = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ["s3", "master", "volume", "filer"] for kind in ["", ".grpc"]]
    ports = free_ports(len(names))
    options = [f"-{name}={port}" for name, port in zip(names, ports)]
    options += [f"-ip={HOST}", f"-ip.bind={HOST}", f"-s3.ip.bind={HOST}", "-master.telemetry=false"]
    options += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", f"-dir={folder}"]
    options += ["-master.volumeSizeLimitMB=256", "-volume.max=20", "-volume.minFreeSpace=100MiB"]
    options += [f"-{part}.localSocket={folder}/{part}.sock" for part in ["s3", "filer"]]
    with open(folder / "log", "w") as log:
        server = subprocess.Popen([weed, "server", *options], cwd=folder, stdout=log, stderr=log)
    try:
        client = boto3.client(
            "s3",
            endpoint_url=f"http://{HOST}:{ports[0]}",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=botocore.config.Config(proxies={}, retries={"max_attempts": 2}, defaults_mode="legacy"),
        )
        deadline = time.monotonic() + 120
        while True:
            try:
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket=BUCKET)
                # Buckets can be made before there is a volume to hold their bytes.
                client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(1 << 20))
                client.delete_object(Bucket=BUCKET, Key="ready")
                break
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
        yield ports[0], client
    finally:
        server.kill()
        server.wait()


class Proxy(ThreadingHTTPServer):
    """Passes requests on to the server, and notes them."""

    request_queue_size = 128

    def __init__(self, port: int) -> None:
        super().__init__((HOST, 0), Relay)
        self.target, self.ignores_conditions = port, False
        self.requests: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that is killed hangs up.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        if self.server.ignores_conditions and self.headers["If-None-Match"]:
            # As a store would answer that overwrites whatever is there.
            status, headers, content = 200, [("ETag", '"0"'), ("Content-Length", "0")], b""
        else:
            connection = http.client.HTTPConnection(HOST, self.server.target)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            status, content = response.status, response.read()
            length = response.getheader("Content-Length", str(len(content)))
            framing = ("content-length", "transfer-encoding")
            headers = [pair for pair in response.getheaders() if pair[0].lower() not in framing]
            headers.append(("Content-Length", length))
            connection.close()
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_: Any) -> None:
        pass


class Trial:
    def __init__(self, binary: Path, folder: Path, port: int, client: Any) -> None:
        self.binary, self.folder, self.client, self.port = binary, folder, client, port
        self.proxy = Proxy(port)
        self.said = ""
        (folder / "m.yaml").write_text(MODEL)

    def start(self, lake: str, *arguments: str, direct: bool = False, **settings: str) -> subprocess.Popen[str]:
        environment = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.port if direct else self.proxy.server_port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        command = [str(self.binary), *arguments, "--lake", lake if "/" in lake else f"s3://{BUCKET}/{lake}"]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.folder, env=environment | settings, stdout=pipe, stderr=pipe, text=True
        )

    def call(self, lake: str, *arguments: str, status: int = 0, **settings: Any) -> Any:
        self.proxy.requests.clear()
        process = self.start(lake, *arguments, "--json", **settings)
        output, errors = process.communicate()
        self.said += output + errors
        assert process.returncode == status, f"{arguments}: {output}{errors}"
        return json.loads(output)

    def put(self, key: str, text: str) -> None:
        self.client.put_object(Bucket=BUCKET, Key=key, Body=text.encode())

    def keys(self, prefix: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))

    def get(self, key: str) -> bytes:
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def published(self, folder: str, column: str) -> list[Any]:
        keys = self.keys(f"{folder}/")
        assert f"{folder}/_SUCCESS" in keys
        tables = [pyarrow.parquet.read_table(io.BytesIO(self.get(key))) for key in keys if key.endswith(".parquet")]
        return sorted(value for table in tables for value in table[column].to_pylist())

    def write(self, name: str, rows: str) -> str:
        (self.folder / name).write_text(f"id,v\n{rows}\n")
        return name

    def the_sample_equals_a_local_lake(self) -> None:
        self.call("retail", "init", ".")
        rehearsed = self.call("retail", "run", "pipelines/retail.yaml", "--dry-run")
        assert not self.keys("retail/")
        remote, local = (self.call(lake, "run", "pipelines/retail.yaml") for lake in ["retail", "./local"])
        for other in [local, rehearsed]:
            assert [batch["rows"] for batch in remote["batches"]] == [batch["rows"] for batch in other["batches"]]
        for table in ["orders", "quarantine.orders", "golden.customer", "links.customer"]:
            answers = [self.call(lake, "sql", f"SELECT * FROM {table}") for lake in ["retail", "./local"]]
            assert answers[0] and sorted(map(str, answers[0])) == sorted(map(str, answers[1])), table
        self.call("retail", "run", "pipelines/retail.yaml", "--reload", "--dry-run")
        assert all(request.startswith(("GET", "HEAD")) for request in self.proxy.requests)
        self.call("retail", "verify", "--dry-run")

    def sources_are_read_once_and_archived(self) -> None:
        for key, row in [("t 1.csv", "1,a"), ("t#2%.csv", "2,b"), ("_tmp/t.csv", "3,no"), ("t.txt", "4,no")]:
            self.put(f"in/{key}", f"id,v\n{row}\n")
        step = f"load: m.yaml, from: 's3://{BUCKET}/in/*.csv'"
        (self.folder / "p.yaml").write_text(f"{{pipeline: p, steps: [{{{step}}}]}}")
        for downloads in [2, 0]:
            self.call("sourced", "run", "p.yaml")
            assert sum(request.startswith(f"GET /{BUCKET}/in/") for request in self.proxy.requests) == downloads
        self.put("in/t 1.csv", "id,v\n1,c\n")
        self.put("done/t 1.csv", "older")
        (self.folder / "p.yaml").write_text(f"{{pipeline: p, steps: [{{{step}, archive: 's3://{BUCKET}/done'}}]}}")
        self.call("sourced", "run", "p.yaml")
        assert self.published("sourced/data/t", "v") == ["b", "c"]
        assert self.keys("done/") == ["done/t 1.2.csv", "done/t 1.csv", "done/t#2%.csv"]
        assert self.keys("in/") == ["in/_tmp/t.csv", "in/t.txt"]
        assert self.call("./folder", "load", "m.yaml", f"s3://{BUCKET}/in")["batches"][0]["rows"]["read"] == 1

    def a_small_load_makes_few_requests(self) -> None:
        for row in range(3):
            self.call("small", "load", "m.yaml", self.write(f"{row}.csv", f"{row},a"))
        print(f"  a one-row load made {len(self.proxy.requests)} requests", file=sys.stderr)
        assert len(self.proxy.requests) <= MOST_REQUESTS, "\n".join(self.proxy.requests)

    def a_large_file_goes_in_parts(self) -> None:
        chance, count = random.Random(0), 30_000
        self.put("large.csv", "id,v\n" + "".join(f"{row},{chance.randbytes(600).hex()}\n" for row in range(count)))
        self.call("large", "load", "m.yaml", f"s3://{BUCKET}/large.csv", "--master", "local")
        assert any("partNumber=2" in request for request in self.proxy.requests)
        self.call("large", "load", "m.yaml", self.write("one.csv", "7,changed"))
        assert len(self.proxy.requests) < 100, "\n".join(self.proxy.requests)
        assert self.published("large/data/t", "id") == list(range(count))
        self.call("large", "verify", "--dry-run", direct=True)

    def racing_writers_lose_nothing(self) -> None:
        files = [self.write(f"{row}.csv", f"{row},a") for row in range(6)]
        writers = [self.start("raced", "load", "m.yaml", file, direct=True) for file in files]
        outputs = [writer.communicate() for writer in writers]
        assert all(writer.returncode == 0 for writer in writers), outputs
        assert self.published("raced/data/t", "id") == list(range(6))
        self.call("raced", "verify", "--dry-run")

    def a_killed_run_is_made_good(self) -> None:
        chance = random.Random(0)
        for row in range(12):
            load = ["load", "m.yaml", self.write(f"{row}.csv", f"{row},a\n-1,{row}")]
            self.proxy.requests.clear()
            writer, moment = self.start("killed", *load), chance.randrange(4, MOST_REQUESTS - 10)
            while len(self.proxy.requests) < moment and writer.poll() is None:
                time.sleep(0.001)
            writer.kill()
            writer.communicate()
            self.call("killed", *load)
            assert self.published("killed/data/t", "id") == list(range(-1, row + 1))
        batches = self.call("killed", "batch", "list")
        assert sum(batch["status"] == "succeeded" for batch in batches) == 12
        self.call("killed", "verify", "--dry-run")

    def a_copy_commits_whole_or_not_at_all(self) -> None:
        self.call("./copier", "init", "shop")
        self.call("./copier", "run", "shop/pipelines/retail.yaml")

        def copying(step: str) -> list[str]:
            (self.folder / "copy.yaml").write_text(f"{{pipeline: p, steps: [{{copy: c, {step}}}]}}")
            return ["run", "copy.yaml"]

        def counts() -> dict[str, int]:
            """As another program finds them."""
            found = dict[str, int]()
            for key in self.keys("subset/"):
                if not (table := key.split("/")[1]).startswith("_"):
                    rows = pyarrow.parquet.read_metadata(io.BytesIO(self.get(key))).num_rows
                    found[table] = found.get(table, 0) + rows
            return found

        def selected(report: Any) -> dict[str, int]:
            return {name: table["selected"] for name, table in report["batches"][0]["tables"].items()}

        there = f"s3://{BUCKET}/subset"
        read, states = f"from: '{there}', to: back, fill: replace, start: {{table: '*'}}", list[dict[str, int]]()
        steps = [f"from: lake, to: '{there}', fill: replace, start: {{table: regions, rows: {n}}}" for n in [1, 2]]
        self.call("./copier", *copying(steps[0]), "--dry-run")
        assert not self.keys("subset/")
        for step in steps:
            states.append(selected(self.call("./copier", *copying(step))))
            assert counts() == states[-1] and not self.keys("subset/_store/")
        requests, refusals = len(self.proxy.requests), 0
        for turn, moment in enumerate(range(requests // 3, requests, 3)):
            self.proxy.requests.clear()
            writer = self.start("./copier", *copying(steps[turn % 2]))
            while len(self.proxy.requests) < moment and writer.poll() is None:
                time.sleep(0.001)
            writer.kill()
            writer.communicate()
            time.sleep(0.1)
            if self.keys("subset/_commit.json"):
                assert "died meanwhile" in json.dumps(self.call("./reader", *copying(read), status=1))
                refusals += 1
            else:
                assert selected(self.call("./reader", *copying(read))) in states
            self.call("./copier", *copying(steps[turn % 2]))
            assert counts() == states[turn % 2]
        assert refusals, "no kill fell within a commit"
        merged = self.call("./copier", *copying(f"from: lake, to: '{there}', fill: merge, start: {{table: regions}}"))
        assert counts() == selected(merged) and not self.keys("subset/_store/")
        self.call("./copier", *copying(f"from: lake, to: 's3://{BUCKET}/retail', start: {{table: regions}}"), status=2)

    def verify_mends_a_folder(self) -> None:
        self.call("mended", "load", "m.yaml", self.write("a.csv", "1,a"))
        self.put(self.keys("mended/data/t/0")[0], "damaged")
        self.put("mended/data/t/mine.txt", "keep me")
        assert len(self.call("mended", "verify")["repaired"]) == 2
        assert self.published("mended/data/t", "v") == ["a"]
        assert [key.rsplit("/", 1)[1] for key in self.keys("mended/_store/publishing/")] == ["mine.txt"]

    def a_store_without_conditional_puts_is_refused(self) -> None:
        self.proxy.ignores_conditions = True
        report = self.call("careless", "load", "m.yaml", self.write("a.csv", "1,a"), status=1)
        self.proxy.ignores_conditions = False
        assert "conditional puts" in json.dumps(report)
        assert not any("/log/" in request for request in self.proxy.requests if request.startswith("PUT"))

    def no_credential_is_kept_or_shown(self) -> None:
        login, wrong = f"s3://{KEY_ID}:{SECRET}@{BUCKET}", "wrong-secret-of4Sluicebox"
        self.put("private/t.csv", "id,v\n1,a\n")
        steps = f"[{{load: m.yaml, from: ['{login}/private/t.csv', '${{more}}']}}]"
        (self.folder / "p.yaml").write_text(f"{{pipeline: p, steps: {steps}}}")
        run = ["run", "p.yaml", "--var", f"more={login}/private/*.csv"]
        # The URLs' own credentials win.
        self.call(f"{login}/secret", *run, AWS_SECRET_ACCESS_KEY=wrong)
        self.said += "".join(self.start(f"{login}/secret", *run, "--reload").communicate())
        self.call("secret", "run", "p.yaml", "--var", f"more={login}/missing.csv", status=1)
        self.call("secret", "run", "p.yaml", status=2)
        self.call("secret", "load", "m.yaml", f"{login}/private/t.csv", "--reload")
        self.call("secret", "load", "m.yaml", f"s3://{KEY_ID}:{wrong}@{BUCKET}/private/t.csv", status=1)
        self.call("secret", "batch", "list", status=1, AWS_SECRET_ACCESS_KEY=wrong)
        self.call("secret", "load", "m.yaml", "a.csv", f"--conf=spark.hadoop.fs.s3a.secret.key={wrong}", status=1)
        for table in ["sources", "deliveries", "processes", "batches"]:
            assert self.call("secret", "sql", f"SELECT * FROM ledger.{table}")
        stored = b"".join(key.encode() + self.get(key) for key in self.keys("secret/")).decode("latin-1")
        for secret in [KEY_ID, "of4Sluicebox"]:
            assert secret not in stored, "a credential is in the lake"
            assert secret not in self.said, [line for line in self.said.splitlines() if secret in line]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--weed", type=Path, required=True, help="SeaweedFS's program")
    arguments = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with (
        tempfile.TemporaryDirectory() as scratch,
        seaweed(arguments.weed.resolve(), Path(scratch) / "server") as server,
    ):
        trial = Trial(arguments.binary.resolve(), Path(scratch), *server)
        for check in [
            trial.the_sample_equals_a_local_lake,
            trial.sources_are_read_once_and_archived,
            trial.a_small_load_makes_few_requests,
            trial.a_large_file_goes_in_parts,
            trial.racing_writers_lose_nothing,
            trial.a_killed_run_is_made_good,
            trial.a_copy_commits_whole_or_not_at_all,
            trial.verify_mends_a_folder,
            trial.a_store_without_conditional_puts_is_refused,
            trial.no_credential_is_kept_or_shown,
        ]:
            print(check.__name__.replace("_", " "), file=sys.stderr)
            check()


if __name__ == "__main__":
    main()
