"""A ticket system with version checks, deduplication and a fence, which records every write."""

import http.server
import json
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["applied", "deduplicated", "fenced", "conflict"]
Stage = Literal["received", "applied"]
# A write waits up to this long both before and after it is applied, so that faults interrupt it.
MAX_LATENCY_SECONDS = 0.03


@dataclass(frozen=True)
class Delivery:
    """One write that reached the system. `text` identifies its flow."""

    arrival_time: float
    host_name: str
    execution_id: str
    text: str
    outcome: Outcome


@dataclass(frozen=True)
class Settlement:
    """One settle request."""

    arrival_time: float
    host_name: str
    execution_id: str
    was_applied: bool


@dataclass(frozen=True)
class Breakpoint:
    """Blocks one write from when `reached` is set until `released` is."""

    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class FencedSystem(http.server.ThreadingHTTPServer):
    """The server and its state, which `lock` guards."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), TicketHandler)
        self.lock = threading.Lock()
        self.deliveries: list[Delivery] = []
        self.settlements: list[Settlement] = []
        self.versions: Counter[str] = Counter()
        self.applied_ids: set[str] = set()
        self.voided_ids: set[str] = set()
        self.breakpoints: dict[tuple[str, Stage], Breakpoint] = {}
        # While false, writes and settle requests get 503.
        self.is_available = True
        # While true, a settle request reports an applied execution as absent.
        self.misreports_settlements = False

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def apply_write(self, ticket: str, version: str, execution_id: str) -> Outcome:
        """Apply a write unless it is a duplicate, voided or stale. The caller holds `lock`."""
        if execution_id in self.applied_ids:
            return "deduplicated"
        if execution_id in self.voided_ids:
            return "fenced"
        if version != f'"{self.versions[ticket]}"':
            return "conflict"
        self.applied_ids.add(execution_id)
        self.versions[ticket] += 1
        return "applied"

    def settle_execution(self, host_name: str, execution_id: str) -> bool:
        """Return whether `execution_id` was applied, and void it otherwise."""
        with self.lock:
            was_applied = execution_id in self.applied_ids and not self.misreports_settlements
            if not was_applied:
                self.voided_ids.add(execution_id)
            self.settlements.append(
                Settlement(time.monotonic(), host_name, execution_id, was_applied)
            )
        return was_applied

    @contextmanager
    def block_write(self, host_name: str, stage: Stage) -> Iterator[None]:
        """Wait for a write of `host_name` to reach `stage`, and keep it there within the block."""
        self.breakpoints[host_name, stage] = point = Breakpoint()
        try:
            if not point.reached.wait(30):
                raise TimeoutError(f"waited 30 s for a write from {host_name}")
            yield
        finally:
            point.released.set()

    def wait_for_write(self, host_name: str) -> None:
        """Return when the next write of `host_name` arrives."""
        with self.block_write(host_name, "received"):
            pass

    def delay_write(self, host_name: str, stage: Stage) -> None:
        """Wait at the breakpoint for `stage`, if there is one, and then for a random latency."""
        if point := self.breakpoints.pop((host_name, stage), None):
            point.reached.set()
            point.released.wait()
        time.sleep(random.uniform(0, MAX_LATENCY_SECONDS))

    def count_deliveries(self, *outcomes: Outcome) -> Counter[str]:
        """Return the number of deliveries with one of `outcomes`, by text."""
        with self.lock:
            return Counter(item.text for item in self.deliveries if item.outcome in outcomes)


class TicketHandler(http.server.BaseHTTPRequestHandler):
    """Serves the routes of the operations that `create_ticket_workspace` writes."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FencedSystem

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing."""

    def send_json(self, code: int, body: str = "{}", header_lines: str = "") -> None:
        """Send a response in one segment."""
        headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n{header_lines}"
        self.wfile.write(f"HTTP/1.1 {code} -\r\n{headers}\r\n{body}".encode())

    @property
    def resource_id(self) -> str:
        """The ticket or the execution that the path names."""
        return self.path.split("/")[2]

    def do_GET(self) -> None:
        etag = f'ETag: "{self.server.versions[self.resource_id]}"\r\n'
        self.send_json(200, '{"state":"open","title":"Damaged delivery"}', etag)

    def do_PUT(self) -> None:
        if not self.server.is_available:
            self.send_json(503)
        elif self.server.settle_execution(self.headers["X-Host"], self.resource_id):
            self.send_json(200)
        else:
            self.send_json(410)

    def do_POST(self) -> None:
        system, arrival_time, host_name = self.server, time.monotonic(), self.headers["X-Host"]
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionError("the host closed the connection within the body")
        if not system.is_available:
            self.send_json(503)
            return
        system.delay_write(host_name, "received")
        execution_id, text = self.headers["Idempotency-Key"], json.loads(body)["text"]
        with system.lock:
            outcome = system.apply_write(self.resource_id, self.headers["If-Match"], execution_id)
            system.deliveries.append(Delivery(arrival_time, host_name, execution_id, text, outcome))
        system.delay_write(host_name, "applied")
        self.send_json(201 if outcome in ("applied", "deduplicated") else 412)


@contextmanager
def start_fenced_system() -> Iterator[FencedSystem]:
    """Run the system on loopback, on threads of this process."""
    with FencedSystem() as system:
        threading.Thread(target=system.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield system
        finally:
            system.shutdown()
