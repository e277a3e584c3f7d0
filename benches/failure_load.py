"""Clients that run flows across the hosts during faults, and the invariants of their results."""

import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cluster import Host, Response
from deployment import Deployment, acknowledge_request
from harness import AGENT, PERSON, encode_ticket_comment

OPEN_STATUSES = (None, "pending", "deferred", "unknown", "running")
MAX_CONCURRENT_FLOWS = 200
SHARED_TICKET_COUNT = 8
CALL_TIMEOUT_SECONDS = 3
DRAIN_TIMEOUT_SECONDS = 90


@dataclass
class Flow:
    """One proposal with one idempotency key, and what the hosts have announced about it."""

    tool: str
    text: str
    proposal: bytes
    request_ids: set[str] = field(default_factory=set)
    status: str | None = None
    answer_count: int = 0


class Load:
    """Starts flows at a fixed rate, and retries each on random hosts until its request ends."""

    def __init__(self, deployment: Deployment, flows_per_second: float) -> None:
        self.deployment, self.flows_per_second = deployment, flows_per_second
        self.flows: list[Flow] = []
        self.violations: list[str] = []
        self.response_codes: list[int] = []
        self.threads: list[threading.Thread] = []
        self.draining, self.stopped = threading.Event(), threading.Event()

    def send_request(
        self, host: Host, caller: str, method: str, path: str, body: bytes
    ) -> Response:
        """Send a request, and record a response that no fault justifies as a violation."""
        response = host.send_request(caller, method, path, body, CALL_TIMEOUT_SECONDS)
        self.response_codes.append(response.code)
        is_retryable = response.code == 503 and "retry-after" in response.headers
        if not is_retryable and response.code not in (0, 200, 202, 409):
            self.violations.append(f"unexpected response: {host.name}, {path}, {response}")
        return response

    def run_flow(self, flow: Flow) -> None:
        """Propose on one host, and if needed open on a second and acknowledge on a third."""
        for attempt in itertools.count():
            first, second, third = random.sample(self.deployment.hosts, 3)
            response = self.send_request(first, AGENT, "POST", "/proposals", flow.proposal)
            if request_id := response.body.get("requestId"):
                flow.request_ids.add(request_id)
            if request_id and response.request_status == "pending":
                response = acknowledge_request(request_id, second, third, self.send_request)
                flow.answer_count += 1
            flow.status = response.request_status or flow.status
            backoff_seconds = min(0.1 * (attempt + 1), 1)
            if flow.status not in OPEN_STATUSES or self.stopped.wait(backoff_seconds):
                return

    def generate_flows(self) -> None:
        """Start flows until `draining` is set. Some share tickets, so that hosts contend."""
        while not self.draining.wait(random.expovariate(self.flows_per_second)):
            self.threads = [thread for thread in self.threads if thread.is_alive()]
            if len(self.threads) >= MAX_CONCURRENT_FLOWS:
                continue
            text = f"flow-{len(self.flows)}"
            shared_ticket = f"shared-{random.randrange(SHARED_TICKET_COUNT)}"
            tool, ticket = random.choices(
                [("allowed", text), ("allowed", shared_ticket), ("acknowledged", text)], [6, 1, 3]
            )[0]
            self.flows.append(flow := Flow(tool, text, encode_ticket_comment(tool, ticket, text)))
            self.threads.append(threading.Thread(target=self.run_flow, args=(flow,), daemon=True))
            self.threads[-1].start()

    @contextmanager
    def run(self) -> Iterator[None]:
        """Generate load within the block, and then wait for the open flows."""
        generator = threading.Thread(target=self.generate_flows, daemon=True)
        generator.start()
        try:
            yield
            self.draining.set()
            generator.join()
            deadline = time.monotonic() + DRAIN_TIMEOUT_SECONDS
            for thread in self.threads:
                thread.join(max(0, deadline - time.monotonic()))
        finally:
            self.draining.set()
            self.stopped.set()

    def find_violations(self) -> Iterator[str]:
        """Compare what was announced with the system's records and with the store."""
        yield from self.violations
        system, hosts = self.deployment.system, self.deployment.hosts
        effect_counts = system.count_deliveries("applied")
        # A duplicate that the system absorbed would be a second effect on another system.
        for text, count in system.count_deliveries("applied", "deduplicated").items():
            if count > 1:
                yield f"repeated effect: {text} was delivered {count} times"
        for flow, host in zip(self.flows, itertools.cycle(hosts)):
            label = f"{flow.text} ({flow.tool}, {sorted(flow.request_ids)})"
            # `failed` is the result of a request whose every attempt a fault interrupted.
            if flow.status not in ("executed", "failed"):
                yield f"wrong final status: {label} is `{flow.status}`"
            elif (count := effect_counts[flow.text]) != int(flow.status == "executed"):
                yield f"wrong effect count: {label} is `{flow.status}` with {count} effects"
            if flow.tool == "acknowledged" and effect_counts[flow.text] > flow.answer_count:
                yield f"effect without an answer: {label}"
            if len(flow.request_ids) > 1:
                yield f"several requests for one key: {label}"
            for request_id in flow.request_ids:
                if (stored := host.get_status(request_id)) != flow.status:
                    yield f"lost result: {label} was `{flow.status}`, and is `{stored}`"
        if rows := hosts[0].server.get(PERSON, "/requests?list=queue")["rows"]:
            yield f"open requests: the queue has {len(rows)} rows, starting with {rows[0]}"

    def format_summary(self) -> str:
        """Return the counts of flows, responses, deliveries and settle requests."""
        system = self.deployment.system
        counters: dict[str, Counter[object]] = {
            "Flows": Counter(f"{flow.tool} {flow.status}" for flow in self.flows),
            "HTTP codes": Counter(code or "no response" for code in self.response_codes),
            "Deliveries": Counter(delivery.outcome for delivery in system.deliveries),
            "Settle requests": Counter(
                "applied" if settlement.was_applied else "voided"
                for settlement in system.settlements
            ),
        }
        return "\n".join(
            f"{name}: " + ", ".join(f"{key}: {count}" for key, count in counter.most_common())
            for name, counter in counters.items()
        )
