"""Times notifications from their commit, and flows while a webhook's receiver is dead.

Needs `cargo build --profile dist`. With --postgres, the latencies are those of two hosts.
"""

import argparse
import base64
import json
import os
import queue
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import AGENT, Workspace
from postgres import start_postgres
from serving import measure_concurrent_flows, measure_sequential_flows, start_server

# A server's lease on the outbox ends this long after its last delivery.
LEASE_SECONDS = 3


class Receiver(BaseHTTPRequestHandler):
    """Accepts each notification, and records its latency in milliseconds."""

    latencies: queue.Queue[float] = queue.Queue()

    def do_POST(self) -> None:
        """Measure from `timestamp`, which is read under the write lock before the commit."""
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        seconds = time.time() - datetime.fromisoformat(body["timestamp"]).timestamp()
        self.send_response(204)
        self.end_headers()
        self.latencies.put(seconds * 1000)

    def log_message(self, *_: Any) -> None:
        """Log nothing."""


def append_settings(workspace: Workspace, text: str) -> None:
    """Append `text` to `countersign.toml`."""
    with (workspace.directory / "countersign.toml").open("a") as settings:
        settings.write(text)


def add_webhook(workspace: Workspace, port: int) -> None:
    """Add a signed webhook for the loopback `port`."""
    (workspace.directory / "secret").write_bytes(b"whsec_" + base64.b64encode(os.urandom(32)))
    url = f"http://127.0.0.1:{port}"
    append_settings(workspace, f'[[webhooks]]\nurl = "{url}"\nsecret.file = "secret"\n')


def print_latencies(name: str, submit: Callable[[], object], count: int, pause: float) -> None:
    """Call `submit` `count` times, `pause` seconds apart, and print the latencies."""
    samples = []
    for _ in range(count):
        time.sleep(pause)
        submit()
        samples.append(Receiver.latencies.get(timeout=30))
    print(f"{name:44} median {statistics.median(samples):6.1f} ms, max {max(samples):6.1f} ms")


def measure_latency(workspace: Workspace, count: int, database_url: str | None) -> None:
    """Print the latencies for commits by the server, and by another process."""
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    add_webhook(workspace, receiver.server_port)
    cases = workspace.add_cases("pending", 100, requires_acknowledgment=True)
    notes = workspace.generate_unique_notes(10 * count + 100, cases)
    if database_url:
        append_settings(workspace, "[store]\nsample_systems = true\n")
        workspace.run("store", "migrate", "--to", database_url)
    with start_server(workspace) as server, start_server(workspace) as other_server:

        def post_note(is_other: bool = False) -> None:
            target = other_server if is_other else server
            with closing(target.connect()) as connection:
                target.post(connection, AGENT, "/proposals", next(notes))

        def submit_locally() -> None:
            command = workspace.build_command("submit", "--as", AGENT)
            subprocess.run(command, input=next(notes), check=True, capture_output=True)

        print_latencies("First server", post_note, count, 0.023)
        print_latencies("Second server", lambda: post_note(is_other=True), count, 0.023)
        print_latencies("Local submit", submit_locally, count, 0.023)
        print_latencies("Local submit, with no lease held", submit_locally, 3, LEASE_SECONDS + 0.5)
    receiver.shutdown()


def measure_flow_rates(binary: Path, directory: Path, count: int, round_count: int) -> None:
    """Print the flow rates without a webhook and with a dead receiver, in interleaved rounds."""
    with ExitStack() as stack:
        # One socket is bound and does not listen. The other listens and never accepts.
        refusing = stack.enter_context(socket.socket())
        refusing.bind(("127.0.0.1", 0))
        hanging = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        receivers = {"No webhook": None, "Receiver refuses": refusing, "Receiver hangs": hanging}
        rates: dict[str, list[tuple[float, float]]] = {name: [] for name in receivers}
        for index, (name, receiver) in enumerate(list(receivers.items()) * round_count):
            workspace = Workspace(binary, directory / f"flows-{index}")
            if receiver:
                add_webhook(workspace, receiver.getsockname()[1])
            pending_cases = workspace.add_cases("pending", 1000, requires_acknowledgment=True)
            allowed_cases = workspace.add_cases("allowed", 1000)
            with start_server(workspace) as server:
                notes = list(workspace.generate_unique_notes(count, pending_cases))
                acknowledged_rate = measure_sequential_flows(server, notes, acknowledge=True)
                notes = list(workspace.generate_unique_notes(max(10 * count, 64), allowed_cases))
                rates[name].append((acknowledged_rate, measure_concurrent_flows(server, notes, 64)))
    for name, samples in rates.items():
        acknowledged, allowed = (statistics.median(column) for column in zip(*samples, strict=True))
        print(
            f"{name:18} acknowledged {acknowledged:6.0f} flows/s, 64 clients {allowed:6.0f} flows/s"
        )


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/dist/countersign"))
    parser.add_argument("--notifications", type=int, default=100, help="for each latency")
    parser.add_argument("--flows", type=int, default=1000, help="acknowledged, in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--postgres", action="store_true", help="measure only the latencies")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        url = stack.enter_context(start_postgres()).build_url() if arguments.postgres else None
        measure_latency(Workspace(binary, Path(directory, "latency")), arguments.notifications, url)
        if not arguments.postgres:
            measure_flow_rates(binary, Path(directory), arguments.flows, arguments.rounds)


if __name__ == "__main__":
    main()
