"""A PostgreSQL server of our own, on loopback, with TLS, for as long as the checks run."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
ACCESS = """\
local all all trust
host all admin 127.0.0.1/32 trust
hostssl all certified 127.0.0.1/32 cert
hostssl all encrypted 127.0.0.1/32 trust
host all certified,encrypted 127.0.0.1/32 reject
host all all 127.0.0.1/32 scram-sha-256
"""


@dataclass(frozen=True)
class Server:
    programs: Path
    # Holds its socket, and the certificates and keys `root`, `stranger`, `server` and `certified`.
    folder: Path
    port: int


def certify(folder: Path, name: str, subject: str, *options: str) -> None:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", "-days", "2", *key, "-out", f"{name}.crt", "-subj", f"/CN={subject}"]
    subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)


@contextmanager
def running(programs: Path) -> Iterator[Server]:
    if not (programs / "initdb").exists():
        sys.exit(f"PostgreSQL is not in {programs}")
    # The server refuses to run as root.
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, socket.create_server((HOST, 0)) as free:
        folder, port = Path(scratch), free.getsockname()[1]
        free.close()
        signed = ["-CA", "root.crt", "-CAkey", "root.key", "-addext", "basicConstraints=CA:FALSE"]
        certify(folder, "root", "root")
        certify(folder, "stranger", "stranger")
        certify(folder, "server", "server", *signed, "-addext", f"subjectAltName=IP:{HOST}")
        certify(folder, "certified", "certified", *signed)
        (folder / "access").write_text(ACCESS)
        if user:
            for path in [folder, *folder.iterdir()]:
                shutil.chown(path, user)

        def call(program: str, *arguments: str) -> None:
            command = [str(programs / program), "-D", str(folder / "data"), *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        settings = {
            "listen_addresses": HOST,
            "port": port,
            "unix_socket_directories": folder,
            "hba_file": folder / "access",
            "ssl": "on",
            "ssl_cert_file": folder / "server.crt",
            "ssl_key_file": folder / "server.key",
            "ssl_ca_file": folder / "root.crt",
            "fsync": "off",
        }
        options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        call("initdb", "--username=admin", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        call("pg_ctl", "--wait", "--log", str(folder / "log"), "--options", options, "start")
        try:
            yield Server(programs, folder, port)
        finally:
            call("pg_ctl", "--wait", "--mode=immediate", "stop")
