"""Measures how far the actions of one tenant, or of the administrator, delay another tenant.

`serve` runs on a large workspace with one hung system. A probe process sends a note for tenant-b
every 20 ms while each action runs for tenant-a. Exits with 1 if a note fails or exceeds 100 ms.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

from harness import AGENT, PERSON, Workspace, encode_ticket_comment, generate_notes
from serving import Server, start_server

PROBE_AGENT = "probe-agent"
PROBE_INTERVAL_SECONDS = 0.02
# The probe continues after an action returns, to cover the background work that it started.
PROBE_TAIL_SECONDS = 2
LATENCY_LIMIT_MS = 100
MAX_BATCH_SIZE = 128
REQUEST_LIFETIME_SECONDS = 1_000_000_000
HISTORY_FILTER_COUNT = 6
# Unanchored, so that a backtracking matcher needs quadratic time on a value without digits.
LOOK_AHEAD_PATTERN = "(?=.*[0-9])[a-z]+"


def add_principals(workspace: Workspace, tables: Iterable[str]) -> None:
    """Append TOML `tables` to principals.toml."""
    workspace.replace_in_file("principals.toml", r"\Z", "".join(tables))


def format_person(person_id: str, role: str) -> str:
    """Return the TOML table of a person in tenant-a."""
    return f'\n[people.{person_id}]\ntenant = "tenant-a"\nroles = ["{role}"]\n'


def set_request_lifetime(workspace: Workspace, seconds: int) -> None:
    """Set how long requests that are proposed from now on wait before they expire."""
    pattern = r"(?m)^request_seconds = \d+"
    workspace.replace_in_file("countersign.toml", pattern, f"request_seconds = {seconds}")


def submit_locally(workspace: Workspace, proposals: Iterable[bytes], expected_status: str) -> None:
    """Run `submit` on `proposals`. Raises unless every result has `expected_status`."""
    command = workspace.build_command("submit", "--as", AGENT, workspace.write_input(proposals))
    output = subprocess.run(command, check=False, stdout=subprocess.PIPE).stdout
    statuses = {json.loads(line)["status"] for line in output.splitlines()}
    if statuses != {expected_status}:
        raise RuntimeError(f"expected status `{expected_status}`, got {statuses}")


def generate_note_per_case(cases: list[str]) -> list[bytes]:
    """Return one note proposal for each of `cases`, with a random key."""
    return [next(generate_notes(1, [case], random.getrandbits(64))) for case in cases]


def populate_workspace(options: argparse.Namespace, cache: Path) -> Path:
    """Return the directory in `cache` with the populated workspace, building it if it is absent."""
    directory = cache / f"isolation-{options.people}-{options.escalations}-{options.stored}"
    if directory.exists():
        return directory
    with tempfile.TemporaryDirectory(dir=cache) as temporary:
        workspace = Workspace(options.binary, Path(temporary) / "workspace")
        set_request_lifetime(workspace, REQUEST_LIFETIME_SECONDS)
        add_principals(workspace, [f'\n[agents.{PROBE_AGENT}]\nacts_for = "analyst-42"\n'])
        workspace.submit_notes(options.stored, workspace.add_cases("stored", 5000))
        # One person in a hundred may review the escalations.
        roles = ("analyst" if n % 100 else "supervisor" for n in range(options.people))
        add_principals(workspace, (format_person(f"person-{n}", r) for n, r in enumerate(roles)))
        cases = workspace.add_cases("escalated", options.escalations, sensitivity="Restricted")
        submit_locally(workspace, generate_note_per_case(cases), "pending")
        workspace.directory.rename(directory)
    return directory


def add_hung_system(workspace: Workspace, listener: socket.socket, deferred_count: int) -> None:
    """Add the operation `ticket`, defer requests on it, and make its system hang.

    `listener` is bound but not listening, so the first fact reads fail at once. After `listen`,
    the kernel accepts connections, and nothing ever reads from them.
    """
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    workspace.run("operations", "new", "ticket", "--url", url)
    constraints = f'maxLength = 64, pattern = "{LOOK_AHEAD_PATTERN}"'
    workspace.replace_in_file("operations/ticket.toml", "maxLength = 10000", constraints)
    comments = (encode_ticket_comment("ticket", f"T-{n}", "a1") for n in range(deferred_count))
    submit_locally(workspace, comments, "deferred")
    listener.listen(4096)


def run_probe(server: Server, cases: list[str], pipe: Connection) -> None:
    """Send notes until `pipe` is readable, then send back their latencies and the failure count."""
    latencies_ms, failure_count = [], 0
    with closing(server.connect()) as connection:
        for note in generate_notes(sys.maxsize, cases, random.getrandbits(64)):
            started = time.perf_counter()
            result = server.post(connection, PROBE_AGENT, "/proposals", note)
            elapsed = time.perf_counter() - started
            latencies_ms.append(elapsed * 1e3)
            failure_count += result.get("status") != "executed"
            if pipe.poll(max(0, PROBE_INTERVAL_SECONDS - elapsed)):
                break
    pipe.send((latencies_ms, failure_count))


class Actions:
    """The measured actions. Each `prepare_` method does untimed setup and returns the action."""

    def __init__(self, workspace: Workspace, server: Server, options: argparse.Namespace) -> None:
        self.workspace, self.server, self.options = workspace, server, options

    def post_proposals(self, proposals: list[bytes], expected_status: str) -> str:
        """POST `proposals` in batches, check their statuses, and return the last request id."""
        with closing(self.server.connect()) as connection:
            for start in range(0, len(proposals), MAX_BATCH_SIZE):
                body = b"\n".join(proposals[start : start + MAX_BATCH_SIZE])
                results = self.server.post(connection, AGENT, "/proposals/batch", body)
                if not isinstance(results, list) or any(
                    result["status"] != expected_status for result in results
                ):
                    raise RuntimeError(f"expected status `{expected_status}`, got {results}")
        return str(results[-1]["requestId"])

    def create_pending_notes(self, prefix: str, count: int) -> list[bytes]:
        """Return `count` notes that require acknowledgment, each on a new case."""
        cases = self.workspace.add_cases(prefix, count, requires_acknowledgment=True)
        return generate_note_per_case(cases)

    def add_person(self) -> None:
        """Add a supervisor to principals.toml, and wait until the server has handled a call."""
        add_principals(self.workspace, [format_person("new-supervisor", "supervisor")])
        self.server.get(PERSON, "/me")

    def prepare_escalations(self) -> Callable[[], object]:
        """The action proposes notes that need a second person."""
        cases = self.workspace.add_cases("burst", self.options.burst, sensitivity="Restricted")
        notes = generate_note_per_case(cases)
        return lambda: self.post_proposals(notes, "pending")

    def send_long_value(self) -> None:
        """Propose 60,000 characters for an argument that has `LOOK_AHEAD_PATTERN`."""
        self.post_proposals([encode_ticket_comment("ticket", "T-long", "a" * 60_000)], "rejected")

    def prepare_copies(self) -> Callable[[], object]:
        """The action repeats one pending note under new idempotency keys."""
        original = self.create_pending_notes("copied", 1)
        self.post_proposals(original, "pending")
        note = json.loads(original[0])
        keys = (f"copy-{number}" for number in range(self.options.copies))
        copies = [json.dumps(note | {"proposalId": key}).encode() for key in keys]
        return lambda: self.post_proposals(copies, "pending")

    def prepare_opens(self) -> Callable[[], object]:
        """The action opens the review of one pending note repeatedly."""
        request_id = self.post_proposals(self.create_pending_notes("opened", 1), "pending")

        def open_repeatedly() -> None:
            with closing(self.server.connect()) as connection:
                for _ in range(self.options.opens):
                    path = f"/reviews/{request_id}/open"
                    if "acknowledgmentId" not in self.server.post(connection, PERSON, path, b""):
                        raise RuntimeError(f"POST {path} returned no challenge")

        return open_repeatedly

    def filter_history(self) -> None:
        """Run concurrent History filters that match no request."""
        paths = [f"/requests?list=history&filter=absent-{n}" for n in range(HISTORY_FILTER_COUNT)]
        with ThreadPoolExecutor(len(paths)) as pool:
            list(pool.map(lambda path: self.server.get(PERSON, path), paths))

    def prepare_expiries(self) -> Callable[[], object]:
        """The action waits until the sweep has expired notes that have nearly one deadline."""
        notes = self.create_pending_notes("expiring", self.options.expiries)
        waiting_count = self.count_waiting_requests()
        deadline = time.time() + 3 + len(notes) / self.options.proposal_rate
        for start in range(0, len(notes), 1000):
            if time.time() > deadline - 1:
                raise RuntimeError("the notes were not proposed in time; lower --proposal-rate")
            set_request_lifetime(self.workspace, math.ceil(deadline - time.time()))
            self.post_proposals(notes[start : start + 1000], "pending")
        set_request_lifetime(self.workspace, REQUEST_LIFETIME_SECONDS)
        time.sleep(max(0, deadline - time.time() - 0.2))

        def wait_for_expiries() -> None:
            while self.count_waiting_requests() > waiting_count:
                if time.time() > deadline + 600:
                    raise RuntimeError("requests were still open 600 s after their deadline")
                time.sleep(0.25)

        return wait_for_expiries

    def count_waiting_requests(self) -> int:
        """Read the count from the store, because asking the server would itself expire requests."""
        uri = (self.workspace.directory / "governance.db").as_uri() + "?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as database:
            query = "SELECT count(*) FROM requests WHERE waits_until IS NOT NULL"
            return int(database.execute(query).fetchone()[0])

    def list_all(self) -> dict[str, Callable[[], Callable[[], object]]]:
        """Return the setup function of each action, by the action's name."""
        workspace, options = self.workspace, self.options
        backup = str(workspace.directory.with_name("backup"))
        notes = generate_note_per_case(["case-204"])
        return {
            "None": lambda: lambda: None,
            "Add a person": lambda: self.add_person,
            f"{options.burst:,} escalations": self.prepare_escalations,
            "60,000 characters for a look-ahead pattern": lambda: self.send_long_value,
            f"{options.copies:,} copies with new keys": self.prepare_copies,
            f"{options.opens:,} opens of one request": self.prepare_opens,
            f"{HISTORY_FILTER_COUNT} History filters with no match": lambda: self.filter_history,
            f"{options.expiries:,} expiries": self.prepare_expiries,
            "`backup`": lambda: lambda: workspace.run("backup", backup),
            "`audit verify`": lambda: lambda: workspace.run("audit", "verify"),
            "Local `submit`": lambda: lambda: submit_locally(workspace, notes, "executed"),
        }


def measure_action(
    name: str, action: Callable[[], object], server: Server, probe_cases: list[str]
) -> bool:
    """Run `action` beside the probe and print its row. Returns whether the limit was met."""
    pipe, probe_pipe = multiprocessing.Pipe()
    # A separate process, so that this interpreter's lock does not add to the latencies.
    probe = multiprocessing.Process(target=run_probe, args=(server, probe_cases, probe_pipe))
    probe.start()
    probe_pipe.close()
    try:
        time.sleep(0.2)
        started = time.perf_counter()
        action()
        seconds = time.perf_counter() - started
        time.sleep(PROBE_TAIL_SECONDS)
        pipe.send("stop")
        latencies_ms, failure_count = pipe.recv()
    finally:
        probe.kill()
        probe.join()
    latencies_ms.sort()
    count, maximum = len(latencies_ms), latencies_ms[-1]
    median, p99 = statistics.median(latencies_ms), latencies_ms[count * 99 // 100]
    is_within_limit = bool(maximum <= LATENCY_LIMIT_MS and failure_count == 0)
    verdict = f"no, {failure_count} failed" if failure_count else "yes" if is_within_limit else "no"
    cells = f"{seconds:.2f} | {count:,} | {median:.1f} | {p99:,.1f} | {maximum:,.1f}"
    print(f"| {name} | {cells} | {verdict} |", flush=True)
    return is_within_limit


def parse_options() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    target = Path(__file__).parent / "../target"
    parser.add_argument("--binary", type=Path, default=target / "dist/countersign")
    parser.add_argument("--dir", type=Path, default=target, help="a directory on the disk to test")
    parser.add_argument("--cache", type=Path, help="keeps the populated workspace between runs")
    parser.add_argument("--only", default="", help="runs the actions whose name contains this")
    for name, default, description in (
        ("people", 2000, "people in tenant-a"),
        ("escalations", 5000, "escalations that are pending throughout"),
        ("stored", 1_000_000, "executed requests in the store"),
        ("deferred", 1000, "requests that are deferred on the hung system"),
        ("burst", 1000, "escalations in the burst"),
        ("copies", 20_000, "copies of one pending request"),
        ("opens", 1200, "opens of one request"),
        ("expiries", 20_000, "requests that expire together"),
        ("proposal-rate", 1000, "proposals per second that the setup of the expiries assumes"),
    ):
        parser.add_argument(f"--{name}", type=int, default=default, help=description)
    options = parser.parse_args()
    options.binary = options.binary.resolve(strict=True)
    return options


def main() -> int:
    """Measure every action on a copy of the populated workspace, and return the exit code."""
    options = parse_options()
    with tempfile.TemporaryDirectory(dir=options.dir) as temporary, socket.socket() as listener:
        directory = Path(temporary).resolve()
        cache = options.cache or directory
        cache.mkdir(parents=True, exist_ok=True)
        populated = populate_workspace(options, cache)
        transfer = ["cp", "-a"] if options.cache else ["mv"]
        subprocess.run([*transfer, populated, directory / "workspace"], check=True)
        workspace = Workspace(options.binary, directory / "workspace")
        probe_cases = workspace.add_cases("probe", 500, tenant="tenant-b")
        listener.bind(("127.0.0.1", 0))
        add_hung_system(workspace, listener, options.deferred)
        os.sync()
        with start_server(workspace, (AGENT, PERSON, PROBE_AGENT)) as server:
            server.get(PERSON, "/me")
            print("| Action | Duration (s) | Notes | Median (ms) | p99 | Maximum ", end="")
            print(f"| Within {LATENCY_LIMIT_MS} ms |\n|---|---|---|---|---|---|---|", flush=True)
            results = [
                measure_action(name, prepare(), server, probe_cases)
                for name, prepare in Actions(workspace, server, options).list_all().items()
                if options.only in name
            ]
            # Closing the listener resets the hung calls, so that the server can shut down.
            listener.close()
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
