"""Runs a command with a temporary PostgreSQL server on loopback.

Usage: python3 benches/postgres.py [--no-fsync] -- COMMAND...

COMMAND gets a superuser's URL in COUNTERSIGN_TEST_POSTGRES, and the directory of the server's
programs in PG_BIN. The server and its data are removed when it exits. The programs come from
$PG_BIN, else from Debian's installed package, else they are installed under target/.
"""

import argparse
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

INSTALL_DIRECTORY = Path(__file__).resolve().parent.parent / "target/outside"
SUPERUSER = "postgres"
# PostgreSQL refuses to run as root.
SERVER_USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def find_free_port() -> int:
    """Return a loopback TCP port that is not in use."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def exit_on_termination() -> None:
    """Make SIGTERM and SIGHUP raise SystemExit, so that context managers clean up."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda number, _: sys.exit(128 + number))


def run_checked(*command: str | Path, unprivileged: bool = False) -> str:
    """Run `command` and return its stdout. Raises with its output unless its exit code is 0."""
    user = SERVER_USER if unprivileged else None
    result = subprocess.run(
        command,
        check=False,
        cwd="/" if user else None,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        user=user.pw_uid if user else None,
        group=user.pw_gid if user else None,
        extra_groups=[] if user else None,
    )
    if result.returncode != 0:
        command_line, output = " ".join(map(str, command)), result.stdout + result.stderr
        raise RuntimeError(f"`{command_line}` exited with code {result.returncode}:\n{output}")
    return result.stdout


def unpack_debian_package(name: str, prefix: Path) -> None:
    """Unpack the package `name` and its missing dependencies in `prefix`, without installing."""
    with tempfile.TemporaryDirectory() as temporary:
        cache = Path(temporary)
        for subdirectory in ("lists/partial", "archives/partial"):
            (cache / subdirectory).mkdir(parents=True)
        settings = [f"Dir::State::Lists={cache}/lists", f"Dir::Cache={cache}", "Debug::NoLocking=1"]
        apt_get = ["apt-get", "--yes", *(f"--option={setting}" for setting in settings)]
        run_checked(*apt_get, "update")
        run_checked(
            *apt_get, "install", "--download-only", "--reinstall", "--no-install-recommends", name
        )
        prefix.mkdir(parents=True, exist_ok=True)
        for archive in cache.glob("archives/*.deb"):
            run_checked("dpkg-deb", "--extract", archive, prefix)


def find_debian_binaries(root: Path) -> Path | None:
    """Return the program directory of the newest Debian PostgreSQL server under `root`."""
    directories = [file.parent for file in root.glob("usr/lib/postgresql/*/bin/initdb")]
    return max(directories, key=lambda path: float(path.parent.name), default=None)


def install_binaries(prefix: Path) -> Path:
    """Install PostgreSQL in `prefix` unless it is there, and return its program directory."""
    if shutil.which("micromamba"):
        if not (prefix / "bin/initdb").exists():
            options = ["--yes", "--override-channels", "--channel", "conda-forge"]
            run_checked("micromamba", "create", *options, "--prefix", prefix, "postgresql")
        return prefix / "bin"
    if not find_debian_binaries(prefix):
        unpack_debian_package("postgresql", prefix)
    if not (binaries := find_debian_binaries(prefix)):
        raise RuntimeError("Debian's package `postgresql` gave no initdb; set PG_BIN")
    libraries = [*prefix.glob("usr/lib/*-linux-*"), *prefix.glob("lib/*-linux-*")]
    inherited = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    os.environ["LD_LIBRARY_PATH"] = ":".join(str(path) for path in libraries + inherited if path)
    return binaries


def find_binaries(temporary_directory: Path) -> Path:
    """Return PostgreSQL's program directory.

    If the server's user cannot read target/, an installation goes in `temporary_directory`.
    """
    if configured := os.environ.get("PG_BIN"):
        return Path(configured).resolve(strict=True)
    if installed := find_debian_binaries(Path("/")):
        return installed
    INSTALL_DIRECTORY.mkdir(parents=True, exist_ok=True)
    try:
        run_checked("test", "-x", INSTALL_DIRECTORY, unprivileged=True)
    except RuntimeError:
        return install_binaries(temporary_directory / "postgresql")
    return install_binaries(INSTALL_DIRECTORY / "postgresql")


class Postgres:
    """One server's data directory and port. Any loopback client is trusted."""

    def __init__(self, binaries: Path, data_directory: Path) -> None:
        self.binaries, self.data_directory, self.port = binaries, data_directory, find_free_port()

    def build_url(self, database: str = "postgres", port: int | None = None) -> str:
        """Return a superuser's URL for `database`, through `port` if a proxy listens there."""
        return f"postgres://{SUPERUSER}@127.0.0.1:{port or self.port}/{database}"

    def run(self, program: str, *arguments: str | Path) -> str:
        """Run one of PostgreSQL's programs as the server's user, and return its stdout."""
        return run_checked(self.binaries / program, *arguments, unprivileged=True)

    def run_sql(self, sql: str, database: str = "postgres") -> str:
        """Run `sql`, and return its rows: one a line, with `|` between columns."""
        return self.run("psql", "-XqAt", "-d", self.build_url(database), "-c", sql).strip()

    def run_pg_ctl(self, *arguments: str | Path) -> None:
        """Run `pg_ctl` on the data directory, and wait for the action to complete."""
        self.run("pg_ctl", "--pgdata", self.data_directory, "--wait", *arguments)

    @property
    def log_path(self) -> Path:
        """The server's log file."""
        return self.data_directory.with_suffix(".log")

    def start(self) -> None:
        """Start the server, and wait until it accepts connections."""
        try:
            self.run_pg_ctl("start", "--log", self.log_path, "--options", f"-p {self.port}")
        except RuntimeError as error:
            raise RuntimeError(f"{error}{self.log_path.read_text()[-2000:]}") from None

    def stop(self, mode: str = "immediate") -> None:
        """Stop the server with the shutdown `mode`, if it is running."""
        if (self.data_directory / "postmaster.pid").exists():
            self.run_pg_ctl("stop", "--mode", mode)

    def read_pid(self) -> int:
        """Return the process id of the running postmaster."""
        return int((self.data_directory / "postmaster.pid").read_text().split()[0])


@contextmanager
def start_postgres(settings: Mapping[str, str] | None = None) -> Iterator[Postgres]:
    """Run a new server under $TMPDIR, with `settings` added to its configuration."""
    with tempfile.TemporaryDirectory(prefix="countersign-postgres-") as temporary:
        directory = Path(temporary)
        if SERVER_USER:
            os.chown(directory, SERVER_USER.pw_uid, SERVER_USER.pw_gid)
        server = Postgres(find_binaries(directory), directory / "data")
        options = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        server.run("initdb", *options, f"--username={SUPERUSER}", server.data_directory)
        defaults = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": "300",
        }
        with (server.data_directory / "postgresql.conf").open("a") as config:
            for name, value in {**defaults, **(settings or {})}.items():
                config.write(f"{name} = '{value}'\n")
        try:
            server.start()
            yield server
        finally:
            server.stop()


def main() -> int:
    """Run the command line's COMMAND with a server, and return its exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-fsync", action="store_true", help="turn off the server's fsync")
    parser.add_argument("command", nargs="+", metavar="COMMAND")
    options = parser.parse_args()
    exit_on_termination()
    with start_postgres({"fsync": "off"} if options.no_fsync else {}) as server:
        exports = {"COUNTERSIGN_TEST_POSTGRES": server.build_url(), "PG_BIN": str(server.binaries)}
        with subprocess.Popen(options.command, env=os.environ | exports) as child:
            try:
                exit_code = child.wait()
            finally:
                child.terminate()
    return exit_code if exit_code >= 0 else 128 - exit_code


if __name__ == "__main__":
    sys.exit(main())
