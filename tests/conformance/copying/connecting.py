"""URLs, `PG*` variables, password and service files, and TLS, all aimed at our own server."""

from .harness import Case, same, says, start
from .server import HOST

TABLE = "CREATE TABLE t (id int); INSERT INTO t VALUES (1); GRANT SELECT ON t TO PUBLIC;"
PASSWORD = "p@ss/w:rd?4tests"


def failure(case: Case, url: str, **variables: str) -> str:
    """Why a copy from the URL fails, or nothing."""
    case.write({"copy": "c", "from": url, "to": "out"} | start("t"))
    own = case.environment
    case.environment = own | variables
    process = case.start("run", "p.json")
    case.environment = own
    output, errors = process.communicate(timeout=60)
    assert (process.returncode == 0) == (not errors) and "4tests" not in output + errors, errors
    return errors


def check_settings_come_from_the_url_then_files_then_variables(case: Case) -> None:
    name, port = case.database(TABLE + f"CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'").name, str(case.server.port)
    server, encoded = f"{HOST}:{port}", "p%40ss%2Fw%3Ard%3F4tests"
    same(failure(case, f"postgres://guest:{encoded}@{server}/{name}", PGUSER="nobody", PGDATABASE="none"), "")
    same(failure(case, f"postgresql://{server}/{name}?user=guest&password={encoded}&connect_timeout=5"), "")
    same(
        failure(case, "postgres://", PGHOST=HOST, PGPORT=port, PGUSER="guest", PGPASSWORD=PASSWORD, PGDATABASE=name), ""
    )
    same(
        failure(
            case, f"postgres:///{name}?sslmode=require", PGHOST=str(case.server.folder), PGPORT=port, PGUSER="guest"
        ),
        "",
    )
    says(
        failure(case, f"postgres://guest:wrong4tests@{server}/{name}"),
        "password authentication failed",
        f"postgres://{server}/{name}",
    )
    says(failure(case, f"postgres://guest:{PASSWORD}@{server}/{name}", PGHOST=HOST, PGPORT=port), "malformed")
    says(failure(case, f"postgres://guest@{server}/{name}?sslmod=require"), "did you mean `sslmode`")
    passwords = case.folder / ".pgpass"
    escaped = PASSWORD.replace(":", "\\:")
    passwords.write_text(f"# comment\n{HOST}:{port}:other:guest:wrong\n{HOST}:*:*:guest:{escaped}\n")
    passwords.chmod(0o600)
    (case.folder / ".pg_service.conf").write_text(f"[ours]\nhost={HOST}\nport={port}\ndbname={name}\nuser=guest\n")
    same(failure(case, "postgres://?service=ours", PGHOST=HOST, PGPORT=port, PGUSER="nobody"), "")
    passwords.chmod(0o644)
    says(failure(case, f"postgres://guest@{server}/{name}"), "password")
    kept = [path for path in (case.folder / "lake").rglob("*") if path.is_file()]
    assert kept and not any(b"4tests" in path.read_bytes() for path in kept)
    assert "4tests" not in case.call("sql", "SELECT * FROM ledger.batches, ledger.processes", "--json")


def check_each_sslmode(case: Case) -> None:
    name = case.database(TABLE + "CREATE ROLE encrypted LOGIN; CREATE ROLE certified LOGIN").name
    port, folder = case.server.port, case.server.folder
    url, trusting = f"postgres://encrypted@{HOST}:{port}/{name}?", f"&sslrootcert={folder}/root.crt"
    # The certificate is for the address, and not for this name.
    misnamed = f"postgres://encrypted@elsewhere.invalid:{port}/{name}?hostaddr={HOST}&"
    for query in ["", "sslmode=allow", "sslmode=require", f"sslmode=verify-full{trusting}"]:
        same(failure(case, url + query), "")
    same(failure(case, f"{misnamed}sslmode=verify-ca{trusting}"), "")
    says(failure(case, f"{misnamed}sslmode=verify-full{trusting}"), "not valid for name")
    says(failure(case, url, PGSSLMODE="disable"), "no encryption")
    says(failure(case, url + "sslmode=verify-ca"), "needs a root certificate")
    says(failure(case, url + f"sslmode=require&sslrootcert={folder}/stranger.crt"), "UnknownIssuer")
    url = url.replace("encrypted", "certified")
    says(failure(case, url), "certificate")
    same(failure(case, url, PGSSLCERT=f"{folder}/certified.crt", PGSSLKEY=f"{folder}/certified.key"), "")
