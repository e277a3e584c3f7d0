"""The faults that `failures.py` injects under load. Each raises if its own assertion fails."""

import email.utils
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from cluster import DATABASE, LEASE_SECONDS, Host, wait_until
from deployment import Deployment
from harness import AGENT, encode_ticket_comment
from postgres import INSTALL_DIRECTORY, unpack_debian_package
from tcp_proxy import Action, TcpProxy, Trigger

# PostgreSQL's CommandComplete messages.
BEGIN_REPLY = b"C\0\0\0\x0aBEGIN\0"
COMMIT_REPLY = b"C\0\0\0\x0bCOMMIT\0"
SYNC_MESSAGE = b"S\0\0\0\x04"
# The event name in the body of a claim's receipt.
CLAIM_PARAMETER = b"claimed"
MAX_ATTEMPTS = 100
CLOCK_SKEW_HOURS = (3, -3)


def find_libfaketime() -> Path:
    """Return Debian's libfaketime for threaded programs, unpacking it under target/ if needed."""
    pattern, prefix = "usr/lib/*/faketime/libfaketimeMT.so.1", INSTALL_DIRECTORY / "libfaketime"
    if library := next((file for root in (Path("/"), prefix) for file in root.glob(pattern)), None):
        return library
    unpack_debian_package("libfaketime", prefix)
    return next(prefix.glob(pattern))


def fire_trigger(proxy: TcpProxy, request_bytes: bytes, marker: bytes, action: Action) -> None:
    """Arm a trigger on `proxy`, and wait until it fires."""
    proxy.trigger = trigger = Trigger(request_bytes, marker, action)
    if not trigger.fired.wait(30):
        raise TimeoutError(f"waited 30 s for {request_bytes!r} followed by {marker!r}")


def run_probe_flow(host: Host) -> None:
    """Retry a proposal for a new ticket on `host` until it is executed."""
    text = f"probe-{host.name}-{time.monotonic_ns()}"
    request = (AGENT, "POST", "/proposals", encode_ticket_comment("allowed", text, text))
    wait_until(
        lambda: host.send_request(*request).request_status == "executed", f"a flow on {host.name}"
    )


class FaultInjector:
    """Each public fault returns a line that describes what it observed."""

    def __init__(self, deployment: Deployment, kill_count: int, stall_limit: float) -> None:
        self.deployment, self.system = deployment, deployment.system
        self.kill_count, self.stall_limit = kill_count, stall_limit

    def choose_host(self) -> tuple[Host, TcpProxy]:
        """Return a random host and its proxy."""
        return random.choice(list(zip(self.deployment.hosts, self.deployment.proxies, strict=True)))

    def holds_lock(self, proxy: TcpProxy) -> bool:
        """Return whether a connection of `proxy` stays idle in a transaction with the lock."""
        time.sleep(0.1)
        ports = ",".join(map(str, proxy.list_source_ports()))
        query = f"""SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL
            AND state = 'idle in transaction' AND state_change < now() - interval '50 ms'
            AND client_port = ANY('{{{ports}}}')"""
        return self.deployment.postgres.run_sql(query, DATABASE) != "0"

    def pause_with_lock(self, proxy: TcpProxy) -> None:
        """Pause `proxy` within a transaction of its host that holds the write lock."""
        for _ in range(MAX_ATTEMPTS):
            fire_trigger(proxy, b"", BEGIN_REPLY, "pause_reply")
            if self.holds_lock(proxy):
                return
            proxy.resume()
        raise RuntimeError(f"none of {MAX_ATTEMPTS} paused transactions held the write lock")

    def pause_with_claim(self, proxy: TcpProxy) -> None:
        """Pause `proxy` after its host has committed a claim, and before the host learns so."""
        fire_trigger(proxy, CLAIM_PARAMETER, COMMIT_REPLY, "pause_reply")
        # The writes of earlier claims leave meanwhile.
        time.sleep(0.2)

    def measure_stall(self, isolated_host: Host) -> float:
        """Return the seconds until a new flow has been executed on each of the other hosts."""
        started = time.monotonic()
        other_hosts = [host for host in self.deployment.hosts if host is not isolated_host]
        with ThreadPoolExecutor() as executor:
            list(executor.map(run_probe_flow, other_hosts))
        return time.monotonic() - started

    def list_takeovers(self, host: Host, since: float) -> dict[str, float]:
        """Return the time of each execution's first settle request by a host other than `host`."""
        return {
            settlement.execution_id: settlement.arrival_time
            for settlement in reversed(self.system.settlements.copy())
            if settlement.arrival_time > since and settlement.host_name != host.name
        }

    def wait_past_lease(self, host: Host, expects_takeover: bool) -> str:
        """Check that the others go on without `host`, and wait until its lease has ended."""
        started = time.monotonic()
        if (stall_seconds := self.measure_stall(host)) > self.stall_limit:
            raise RuntimeError(f"stalled {stall_seconds:.1f} s; the limit is {self.stall_limit} s")
        time.sleep(max(0, started + LEASE_SECONDS + 1 - time.monotonic()))
        if expects_takeover:
            wait_until(lambda: self.list_takeovers(host, started), f"a takeover from {host.name}")
        takeover_count = len(self.list_takeovers(host, started))
        return f"the others went on after {stall_seconds:.1f} s and settled {takeover_count} claims"

    @contextmanager
    def forbid_late_writes(self, host: Host) -> Iterator[None]:
        """Check that `host` recovers from the block, and sends no write that was taken over."""
        started = time.monotonic()
        yield
        host.wait_until_healthy()
        self.system.wait_for_write(host.name)
        time.sleep(0.5)
        takeover_times = self.list_takeovers(host, started)
        for delivery in self.system.deliveries.copy():
            takeover_time = takeover_times.get(delivery.execution_id, float("inf"))
            if delivery.host_name == host.name and delivery.arrival_time > takeover_time:
                raise RuntimeError(f"a write was sent after its takeover: {delivery}")

    def skew_clocks(self) -> str:
        """Restart two hosts with clocks that are hours off. They stay so for the later faults."""
        for host, hours in zip(self.deployment.hosts, CLOCK_SKEW_HOURS, strict=False):
            host.environment = {
                "LD_PRELOAD": str(find_libfaketime()),
                "FAKETIME": f"{hours:+}h",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            }
            host.restart()
            self.system.wait_for_write(host.name)
            date = host.send_request(AGENT, "GET", "/healthz").headers["date"]
            skew_seconds = email.utils.parsedate_to_datetime(date).timestamp() - time.time()
            if round(skew_seconds / 3600) != hours:
                raise RuntimeError(f"expected a skew of {hours} h on {host.name}, got {date}")
        return f"clocks are off by {CLOCK_SKEW_HOURS} hours"

    def kill_hosts(self) -> str:
        """Kill and restart random hosts. Every second kill loses the reply to an applied write."""
        for index in range(self.kill_count):
            host, _ = self.choose_host()
            time.sleep(random.uniform(0, 0.8))
            if host.process.poll() is not None:
                raise RuntimeError(f"{host.name} exited with code {host.process.returncode}")
            if index % 2 == 0:
                with self.system.block_write(host.name, "applied"):
                    host.kill()
            host.restart()
        return f"{self.kill_count} kills"

    def cut_commits(self) -> str:
        """Close connections between the COMMIT of a claim and its reply."""
        cut_count = max(3, self.kill_count // 5)
        for _ in range(cut_count):
            fire_trigger(self.choose_host()[1], CLAIM_PARAMETER, COMMIT_REPLY, "cut_reply")
            time.sleep(0.3)
        return f"{cut_count} replies to COMMIT lost"

    def suspend_during_write(self) -> str:
        """Stop a host past its lease while one of its writes is delayed at the system.

        SIGSTOP can land between another write's lease check and its `send`, which only the fence
        can stop. So this fault alone permits a late write.
        """
        host, _ = self.choose_host()
        with self.system.block_write(host.name, "received"), host.suspend():
            return self.wait_past_lease(host, expects_takeover=True)

    def suspend_with_lock(self) -> str:
        """Stop a host past its lease while it holds the write lock."""
        host, proxy = self.choose_host()
        with self.forbid_late_writes(host):
            for _ in range(MAX_ATTEMPTS):
                self.pause_with_lock(proxy)
                with host.suspend():
                    proxy.resume()
                    # The proxy may have withheld a COMMIT, which has now released the lock.
                    if self.holds_lock(proxy):
                        return self.wait_past_lease(host, expects_takeover=False)
            raise RuntimeError(f"{host.name} released the lock in each of {MAX_ATTEMPTS} attempts")

    def suspend_with_claim(self) -> str:
        """Stop a host past its lease between a claim's commit and its write."""
        host, proxy = self.choose_host()
        self.pause_with_claim(proxy)
        with self.forbid_late_writes(host), host.suspend():
            proxy.resume()
            return self.wait_past_lease(host, expects_takeover=True)

    def partition_with_claim(self) -> str:
        """Partition a host after a claim's commit. The withheld traffic arrives afterwards."""
        host, proxy = self.choose_host()
        self.pause_with_claim(proxy)
        with self.forbid_late_writes(host):
            try:
                return self.wait_past_lease(host, expects_takeover=True)
            finally:
                proxy.resume()

    def partition_with_lock(self) -> str:
        """Partition the lock's holder. Its connections stay silent after the partition ends."""
        host, proxy = self.choose_host()
        self.pause_with_lock(proxy)
        with self.forbid_late_writes(host):
            try:
                return self.wait_past_lease(host, expects_takeover=False)
            finally:
                proxy.blackhole_connections()
                proxy.resume()

    def partition_within_statement(self) -> str:
        """Partition the lock's holder before a Sync, where PostgreSQL's idle timeout is off."""
        host, proxy = self.choose_host()
        fire_trigger(proxy, CLAIM_PARAMETER, SYNC_MESSAGE, "pause_request")
        with self.forbid_late_writes(host):
            try:
                return self.wait_past_lease(host, expects_takeover=False)
            finally:
                proxy.resume()

    def crash_database(self) -> str:
        """Stop PostgreSQL in immediate mode for longer than a lease, and start it again."""
        first_host, _ = self.choose_host()
        waiting_proposal = encode_ticket_comment("acknowledged", "waiting", "waiting")
        waiting_id = first_host.submit_proposal(waiting_proposal, "pending")
        with self.system.block_write(first_host.name, "applied"):
            self.deployment.postgres.stop("immediate")
        stopped_time = time.monotonic()
        try:
            for host in self.deployment.hosts:
                proposal = encode_ticket_comment("allowed", "outage", f"outage-{host.name}")
                response = host.send_request(AGENT, "POST", "/proposals", proposal)
                if response.code != 503 or "retry-after" not in response.headers:
                    raise RuntimeError(f"expected 503 with Retry-After, got {response}")
                if (response := host.send_request(AGENT, "GET", "/healthz")).code != 503:
                    raise RuntimeError(f"expected 503 from /healthz, got {response}")
            time.sleep(max(0, stopped_time + LEASE_SECONDS + 1 - time.monotonic()))
        finally:
            self.deployment.postgres.start()
        started_time = time.monotonic()
        self.deployment.wait_until_healthy()
        recovery_seconds = time.monotonic() - started_time
        # A crash loses no commit, so it must not be treated as a restore.
        if (status := first_host.get_status(waiting_id)) != "pending":
            raise RuntimeError(f"expected {waiting_id} to stay `pending`, got `{status}`")
        first_host.send_request(AGENT, "DELETE", f"/requests/{waiting_id}")
        return f"503 with Retry-After; healthy {recovery_seconds:.1f} s after the restart"


FAULTS: tuple[Callable[[FaultInjector], str], ...] = (
    FaultInjector.skew_clocks,
    FaultInjector.cut_commits,
    FaultInjector.suspend_during_write,
    FaultInjector.suspend_with_lock,
    FaultInjector.suspend_with_claim,
    FaultInjector.partition_with_claim,
    FaultInjector.partition_with_lock,
    FaultInjector.partition_within_statement,
    FaultInjector.crash_database,
    FaultInjector.kill_hosts,
)
