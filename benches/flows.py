"""Compares flows through the HTTP connector with Restate's, in interleaved rounds.

Each row runs an exactly-once comment on its own nginx ticket system, from the same raw-socket
client. All data is under $TMPDIR, with default durability.
Needs Linux, nginx and, for Restate, Node.js 26, `unshare` and `ip`.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cluster import create_ticket_workspace, create_tokens, start_hosts
from harness import encode_ticket_comment
from mock_systems import spawn_process
from paired import (
    BENCHES_DIRECTORY,
    CLIENT_COUNT,
    check_effect_count,
    start_ticket_system,
)
from postgres import (
    INSTALL_DIRECTORY,
    exit_on_termination,
    find_binaries,
    start_postgres,
)
from restate_peer import create_restate_flow, install_restate, start_restate
from serving import Flow, Server, create_flow, measure_flow_rate, start_server

COMMENT = "Parcel sent."
ROUND_TRIP_MS = 2
WARM_UP_ROUND_COUNT = 3
NAMESPACE_VARIABLE = "COUNTERSIGN_BENCH_IN_NAMESPACE"


def read_cpu_seconds(pids: list[int]) -> float:
    """Return the CPU time of the processes `pids` and of their running and reaped children."""
    tick_count = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = path.read_text().rpartition(")")[2].split()
            if int(path.parent.name) in pids or int(fields[1]) in pids:
                tick_count += sum(map(int, fields[11:15]))
    return tick_count / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Workload:
    """How many clients run flows, and whether a person acknowledges each."""

    title: str
    client_count: int
    is_acknowledged: bool


WORKLOADS = {
    "sequential": Workload("One flow at a time", 1, False),
    "acknowledged": Workload("Propose, open and acknowledge", 1, True),
    "concurrent": Workload(f"{CLIENT_COUNT} clients", CLIENT_COUNT, False),
}


@dataclass
class Measurements:
    """One row's results for one workload."""

    latest_rate: float = 0
    rates: list[float] = field(default_factory=list)
    flow_count: int = 0
    cpu_microseconds: Counter[str] = field(default_factory=Counter)


@dataclass
class Contender:
    """One row's running servers. `create_flow` takes a ticket and whether to acknowledge."""

    ports: list[int]
    create_flow: Callable[[str, bool], Flow]
    process_groups: dict[str, list[int]]
    flow_count: int = 0
    measurements: Measurements = field(default_factory=Measurements)

    def run_round(self, workload: Workload, seconds: float, is_warm_up: bool) -> None:
        """Run as many flows as took `seconds` at the latest rate, each on a new ticket."""
        results = self.measurements
        count = max(20, 4 * workload.client_count, round(results.latest_rate * seconds))
        numbers = range(self.flow_count, self.flow_count + count)
        flows = [self.create_flow(f"T-{number}", workload.is_acknowledged) for number in numbers]
        before = {name: read_cpu_seconds(pids) for name, pids in self.process_groups.items()}
        client_before = time.process_time()
        results.latest_rate = measure_flow_rate(self.ports, flows, workload.client_count)
        used = {"client": time.process_time() - client_before}
        self.flow_count += count
        if not is_warm_up:
            for name, pids in self.process_groups.items():
                used[name] = read_cpu_seconds(pids) - before[name]
            results.cpu_microseconds.update({name: round(1e6 * used[name]) for name in used})
            results.rates.append(results.latest_rate)
            results.flow_count += count


def create_comment_flow(server: Server, ticket: str, is_acknowledged: bool) -> Flow:
    """Return the flow of one comment on `ticket`."""
    tool = "acknowledged" if is_acknowledged else "allowed"
    return create_flow(server, encode_ticket_comment(tool, ticket, COMMENT), is_acknowledged)


def start_peer(_binary: Path, directory: Path, system_port: int, stack: ExitStack) -> Contender:
    """Start Restate."""
    restate = stack.enter_context(start_restate(directory, system_port))
    groups = {"Restate": [restate.server_pid], "Node.js": [restate.service_pid]}
    return Contender([restate.port], partial(create_restate_flow, COMMENT), groups)


def start_sqlite(binary: Path, directory: Path, system_port: int, stack: ExitStack) -> Contender:
    """Start one host on SQLite."""
    workspace = create_ticket_workspace(binary, directory / "workspace", system_port)
    server = stack.enter_context(start_server(workspace))
    groups = {"host": [server.pid]}
    return Contender([server.port], partial(create_comment_flow, server), groups)


def start_shared(
    binary: Path, directory: Path, system_port: int, stack: ExitStack, round_trip_ms: float = 0
) -> Contender:
    """Start two hosts on PostgreSQL, behind a proxy if `round_trip_ms` is not 0."""
    workspace = create_ticket_workspace(binary, directory / "workspace", system_port)
    postgres = stack.enter_context(start_postgres())
    database_port, groups = postgres.port, {"PostgreSQL": [postgres.read_pid()]}
    if round_trip_ms:
        arguments = (BENCHES_DIRECTORY / "tcp_proxy.py", str(postgres.port), str(round_trip_ms))
        proxy = stack.enter_context(spawn_process(sys.executable, *arguments))
        database_port, proxy_pid = map(int, proxy.stdout.readline().split())
        groups["proxy"] = [proxy_pid]
    tokens = create_tokens(workspace)
    hosts = stack.enter_context(start_hosts(workspace, tokens, postgres, [database_port] * 2))
    groups["hosts"] = [host.process.pid for host in hosts]
    create_host_flow = partial(create_comment_flow, hosts[0].server)
    return Contender([host.port for host in hosts], create_host_flow, groups)


CONTENDERS: dict[str, tuple[str, Callable[[Path, Path, int, ExitStack], Contender]]] = {
    "restate": ("Restate", start_peer),
    "sqlite": ("One host, SQLite", start_sqlite),
    "postgres": ("Two hosts, PostgreSQL", start_shared),
    "delayed": (
        f"The same, {ROUND_TRIP_MS} ms round trip",
        partial(start_shared, round_trip_ms=ROUND_TRIP_MS),
    ),
}


def format_ratio(results: Measurements, baseline: Contender | None) -> str:
    """Return the median ratio of the two rates within a round."""
    if baseline is None:
        return ""
    pairs = zip(results.rates, baseline.measurements.rates, strict=True)
    return f"{statistics.median(rate / baseline_rate for rate, baseline_rate in pairs):.2f}x"


def print_rows(workload: Workload, contenders: dict[str, Contender]) -> None:
    """Print a table row for each of `contenders`."""
    for name, contender in contenders.items():
        results = contender.measurements
        cells = [
            workload.title,
            CONTENDERS[name][0],
            f"{statistics.median(results.rates):,.0f}",
            f"{min(results.rates):,.0f} to {max(results.rates):,.0f}",
            format_ratio(results, contenders.get("restate")),
            ", ".join(
                f"{group} {microseconds / results.flow_count:,.0f}"
                for group, microseconds in sorted(results.cpu_microseconds.items())
            ),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def compare_throughput(options: argparse.Namespace, binary: Path) -> None:
    """Run the selected rows in alternating order, and check that each flow had one effect."""
    contenders: dict[str, Contender] = {}
    with tempfile.TemporaryDirectory() as temporary:
        with ExitStack() as stack:
            for name in options.rows:
                (directory := Path(temporary) / name).mkdir()
                system_port = stack.enter_context(start_ticket_system(directory))
                contender = CONTENDERS[name][1](binary, directory, system_port, stack)
                contender.process_groups["nginx"] = [int((directory / "nginx.pid").read_text())]
                contenders[name] = contender
            print("| Workload | Row | Flows/s | Range | To Restate | CPU for a flow (µs) |")
            print("|---|---|---|---|---|---|")
            order = list(contenders.values())
            for workload in map(WORKLOADS.__getitem__, options.workloads):
                for contender in order:
                    contender.measurements = Measurements()
                for index in range(-WARM_UP_ROUND_COUNT, options.rounds):
                    for contender in order:
                        contender.run_round(workload, options.seconds, is_warm_up=index < 0)
                    order.reverse()
                print_rows(workload, contenders)
        for name, contender in contenders.items():
            check_effect_count(Path(temporary) / name, contender.flow_count)


def restart_in_network_namespace() -> None:
    """Install the servers, and run this program again in a namespace that has only a loopback.

    Restate asks GitHub for its latest release at each start, even with telemetry off.
    """
    install_restate()
    os.environ["PG_BIN"] = str(find_binaries(INSTALL_DIRECTORY))
    os.environ[NAMESPACE_VARIABLE] = "1"
    user_options = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    script = 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, *sys.argv]
    os.execvp("unshare", ["unshare", "--net", *user_options, *command])


def main() -> None:
    """Measure the selected rows."""
    default_binary = BENCHES_DIRECTORY / "../target/dist/countersign"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=default_binary)
    parser.add_argument("--rows", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2, help="for one row in one round")
    options = parser.parse_args()
    binary = options.binary.resolve(strict=True)
    if "restate" in options.rows and NAMESPACE_VARIABLE not in os.environ:
        restart_in_network_namespace()
    exit_on_termination()
    compare_throughput(options, binary)


if __name__ == "__main__":
    main()
