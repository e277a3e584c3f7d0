"""Moves a store to a PostgreSQL server that requires TLS and a password. Usage: postgres_tls.py BINARY"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "benches"))
from postgres import SERVER_USER, run_checked, start_postgres

PASSWORD = "hunter2"


def create_certificate(directory, name):
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    run_checked(
        *["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"],
        *("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"),
        *("-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out", certificate),
    )
    key.chmod(0o600)
    if SERVER_USER:
        shutil.chown(key, SERVER_USER.pw_uid)
    return certificate


binary = Path(sys.argv[1]).resolve()
with start_postgres() as server, tempfile.TemporaryDirectory() as temporary:
    workspace = Path(temporary) / "workspace"

    def run_command(*arguments):
        result = subprocess.run([binary, "--dir", workspace, *arguments], check=False, capture_output=True, text=True)
        assert PASSWORD not in result.stdout + result.stderr, result
        return result

    trusted, other = create_certificate(server.data_directory, "server"), create_certificate(Path(temporary), "other")
    server.run_sql(f"CREATE ROLE gateway LOGIN PASSWORD '{PASSWORD}'")
    server.run_sql("CREATE DATABASE gateway OWNER gateway")
    server.run_sql("ALTER SYSTEM SET ssl = on")
    (server.data_directory / "pg_hba.conf").write_text("hostssl gateway gateway 127.0.0.1/32 scram-sha-256\n")
    server.run_pg_ctl("stop")
    server.start()
    assert run_command("init").returncode == 0

    for password, host, query, expected in [
        (PASSWORD, "127.0.0.1", "sslmode=disable", "no encryption"),
        (PASSWORD, "127.0.0.1", "sslmode=require", "certificate"),
        (PASSWORD, "127.0.0.1", f"sslrootcert={other}", "certificate"),
        (PASSWORD, "localhost", f"sslrootcert={trusted}", "not valid for name"),
        (PASSWORD * 2, "127.0.0.1", f"sslrootcert={trusted}", "password authentication failed"),
        (PASSWORD, "127.0.0.1", f"sslmode=verify-full&sslrootcert={trusted}", "Moved the store"),
    ]:
        url = f"postgres://gateway:{password}@{host}:{server.port}/gateway?{query}"
        result = run_command("store", "migrate", "--to", url)
        assert expected in result.stderr and (result.returncode == 0) == ("Moved" in expected), (query, result.stderr)
    for arguments in (["check"], ["token", "create", "analyst-17"], ["audit", "verify"]):
        assert (result := run_command(*arguments)).returncode == 0, result
print("ok: only a verified certificate and the right password connect")
