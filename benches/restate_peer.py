"""Installs Restate under target/, and runs it with `peer_restate.mjs` on loopback."""

import http.client
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster import wait_until
from postgres import INSTALL_DIRECTORY, find_free_port, run_checked
from serving import Flow, encode_http_request

PACKAGES = ("@restatedev/restate-server@1.8.1", "@restatedev/restate-sdk@1.18.4")
PREFIX = INSTALL_DIRECTORY / "restate"
JSON_HEADERS = {"Content-Type": "application/json"}
# None of these settings changes durability: the log is still synced before each reply.
TUNING = {
    "RESTATE_DEFAULT_NUM_PARTITIONS": "1",
    "RESTATE_BIFROST__DEFAULT_PROVIDER": "local",
    "RESTATE_BIFROST__LOCAL__ROCKSDB_DISABLE_STATISTICS": "true",
    "RESTATE_WORKER__STORAGE__ROCKSDB_DISABLE_STATISTICS": "true",
    "RESTATE_WORKER__MAX_COMMAND_BATCH_SIZE": "256",
    "RESTATE_ROCKSDB_PERF_LEVEL": "disable",
    "RESTATE_DEFAULT_JOURNAL_RETENTION": "0s",
    "RESTATE_DISABLE_PROMETHEUS": "true",
    "RESTATE_LOG_FILTER": "error",
}


@dataclass(frozen=True)
class Restate:
    """The ingress port, and the process ids of the server and of the Node.js service."""

    port: int
    server_pid: int
    service_pid: int


def install_restate() -> None:
    """Install the server and the SDK from npm."""
    PREFIX.mkdir(parents=True, exist_ok=True)
    options = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
    run_checked("npm", "install", "--prefix", PREFIX, *options, *PACKAGES)


def create_restate_flow(text: str, ticket: str, is_acknowledged: bool) -> Flow:
    """Return the flow of one comment. Its first request has a random key, as a proposal has."""
    headers = JSON_HEADERS | {"Idempotency-Key": os.urandom(12).hex()}
    route, body = f"POST /ticket/{ticket}", json.dumps({"text": text}).encode()
    handler = "propose" if is_acknowledged else "comment"
    requests = [encode_http_request(f"{route}/{handler}", headers, body)]
    if is_acknowledged:
        for handler in ("open", "acknowledge"):
            requests.append(encode_http_request(f"{route}/{handler}", JSON_HEADERS, b"{}"))

    def generate_requests() -> Flow:
        # `yield from` would pass each response to the list's iterator, which has no `send`.
        while requests:
            yield requests.pop(0)

    return generate_requests()


def try_post(port: int, path: str, body: object) -> bool:
    """Return whether a POST of `body` to `path` on loopback succeeds."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("POST", path, json.dumps(body), JSON_HEADERS)
            return connection.getresponse().status < 300
    except OSError:
        return False


@contextmanager
def start_restate(directory: Path, system_port: int) -> Iterator[Restate]:
    """Run Restate with its data in `directory`, against the ticket system at `system_port`."""
    server_binary = next(PREFIX.glob("node_modules/@restatedev/*-server-*/bin/restate-server"))
    # Node.js resolves the SDK from the script's own directory.
    script = shutil.copy(Path(__file__).with_name("peer_restate.mjs"), PREFIX)
    node_port, admin_port, ingress_port, service_port = (find_free_port() for _ in range(4))
    environment = (
        os.environ
        | TUNING
        | {
            "NODE_ENV": "production",
            "RESTATE_DISABLE_TELEMETRY": "true",
            "RESTATE_LISTEN_MODE": "tcp",
            "RESTATE_BIND_PORT": str(node_port),
            "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin_port}",
            "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress_port}",
        }
    )
    commands: list[list[str | Path]] = [
        [server_binary, "--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1"],
        ["node", script, str(service_port), f"http://127.0.0.1:{system_port}"],
    ]
    with ExitStack() as stack:
        log = stack.enter_context((directory / "restate.log").open("wb"))
        pids = []
        for command in commands:
            child = stack.enter_context(
                subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
            )
            stack.callback(child.kill)
            pids.append(child.pid)
        service = {"uri": f"http://127.0.0.1:{service_port}"}
        wait_until(lambda: try_post(admin_port, "/deployments", service), "Restate's admin API")
        wait_until(lambda: try_post(ingress_port, "/ticket/T/open", {}), "Restate's ingress")
        yield Restate(ingress_port, *pids)
