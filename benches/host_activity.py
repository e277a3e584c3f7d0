"""What an idle host asks of PostgreSQL, and how soon one host sees another's commit."""

import argparse
import re
import selectors
import socket
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from cluster import LEASE_SECONDS, Host
from deployment import start_deployment
from harness import AGENT, PERSON, encode_ticket_comment
from postgres import Postgres, exit_on_termination

# One entry of `log_statement`, whose further lines start with a tab.
LOGGED_STATEMENT = re.compile(r"LOG:  (?:statement|execute [^:]*): (.*(?:\n\t.*)*)")
LOCKING_STATEMENT = re.compile(r"(?i)FOR (NO KEY )?UPDATE|LOCK TABLE|advisory|UPDATE \S*head")


def read_next_transaction_id(postgres: Postgres) -> int:
    """Return the next transaction id. Each transaction that writes or locks a row takes one."""
    return int(postgres.run_sql("SELECT pg_snapshot_xmax(pg_current_snapshot())"))


def print_idle_row(name: str, postgres: Postgres, seconds: float) -> None:
    """Print the statements that `postgres` logs in `seconds`, once the host has become idle."""
    time.sleep(LEASE_SECONDS + 1)
    first_id = read_next_transaction_id(postgres)
    with postgres.log_path.open() as log:
        log.read()
        time.sleep(seconds)
        statements = [" ".join(text.split()) for text in LOGGED_STATEMENT.findall(log.read())]
    write_count = read_next_transaction_id(postgres) - first_id
    lock_count = sum(1 for text in statements if LOCKING_STATEMENT.search(text))
    frequent = "; ".join(f"{n} x `{text[:40]}`" for text, n in Counter(statements).most_common(3))
    print(
        f"| {name} | {len(statements) / seconds:.1f} | {lock_count} | {write_count} | {frequent} |"
    )


def measure_idle_host(binary: Path, seconds: float) -> None:
    """Print one host's database activity with no request, a pending one, and an unknown one."""
    with start_deployment(binary, host_count=1) as deployment:
        postgres, host = deployment.postgres, deployment.hosts[0]
        postgres.run_sql("ALTER SYSTEM SET log_statement = 'all'")
        # An automatic ANALYZE would be counted as a write.
        postgres.run_sql("ALTER SYSTEM SET autovacuum = off")
        postgres.run_pg_ctl("reload")
        print(f"\n| Idle for {seconds:g} s | Statements/s | Locks | Writes | Most frequent |")
        print("|---|---|---|---|---|")
        host.submit_proposal(encode_ticket_comment("allowed", "T-0", "Sent."), "executed")
        print_idle_row("No open request", postgres, seconds)
        host.submit_proposal(encode_ticket_comment("acknowledged", "T-1", "Sent."), "pending")
        print_idle_row("One pending", postgres, seconds)
        deployment.system.is_available = False
        host.submit_proposal(encode_ticket_comment("allowed", "T-2", "Sent."), "unknown")
        print_idle_row("One pending and one unknown", postgres, seconds)


def open_request(host: Host, caller: str, request_line: str) -> socket.socket:
    """Send a request to `host`, and return its socket without reading the response."""
    connection = socket.create_connection(("127.0.0.1", host.port))
    connection.sendall(host.server.encode_request(caller, request_line))
    return connection


def measure_arrival_times(connections: list[socket.socket], request_id: str) -> list[float]:
    """Return the time at which each connection reports `request_id` as withdrawn."""
    pattern = re.compile(rf'(?m)^(?=.*{request_id}).*"status":"withdrawn"'.encode())
    received = dict.fromkeys(connections, b"")
    arrival_times = {}
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ, connection)
        while selector.get_map():
            if not (events := selector.select(10)):
                raise TimeoutError(f"waited 10 s for the withdrawal of {request_id}")
            now = time.perf_counter()
            for key, _ in events:
                if not (data := key.data.recv(65536)):
                    raise RuntimeError(f"a connection closed after {received[key.data]!r}")
                received[key.data] += data
                if pattern.search(received[key.data]):
                    arrival_times[key.data] = now
                    selector.unregister(key.data)
    return [arrival_times[connection] for connection in connections]


def measure_propagation(binary: Path, sample_count: int) -> None:
    """Print the delay from a withdrawal on one host to a long poll and a stream on another.

    The commit lies between the withdrawal's request and its response, so both are reported.
    """
    samples = []
    with start_deployment(binary, host_count=2) as deployment, ExitStack() as stack:
        writer, reader = deployment.hosts
        stream = stack.enter_context(open_request(reader, PERSON, "GET /events"))
        for index in range(sample_count):
            proposal = encode_ticket_comment("acknowledged", f"T-{index}", "Sent.")
            request_id = writer.submit_proposal(proposal, "pending")
            with open_request(reader, AGENT, f"GET /requests/{request_id}?wait=30") as long_poll:
                # The pause varies, so that samples do not align with a host's timers.
                time.sleep(0.05 + index % 17 / 100)
                started = time.perf_counter()
                with open_request(writer, AGENT, f"DELETE /requests/{request_id}") as withdrawal:
                    times = measure_arrival_times([withdrawal, long_poll, stream], request_id)
            samples.append([started, *times])
    print("\n| On another host (ms) | From the request: median | Maximum ", end="")
    print("| From the response: median | Maximum |\n|---|---|---|---|---|")
    for name, column in (("Long poll", 2), ("Event stream", 3)):
        cells = []
        for origin in (0, 1):
            delays = [1000 * (sample[column] - sample[origin]) for sample in samples]
            cells += [f"{statistics.median(delays):.1f}", f"{max(delays):.1f}"]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    """Measure an idle host, and then the propagation of commits."""
    default_binary = Path(__file__).parent / "../target/dist/countersign"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=default_binary)
    parser.add_argument("--idle-seconds", type=float, default=20, help="for each idle state")
    parser.add_argument("--samples", type=int, default=100, help="of the propagation time")
    options = parser.parse_args()
    binary = options.binary.resolve(strict=True)
    exit_on_termination()
    measure_idle_host(binary, options.idle_seconds)
    measure_propagation(binary, options.samples)


if __name__ == "__main__":
    main()
