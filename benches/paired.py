"""Compares the throughput of two binaries in short alternating rounds.

Both servers stay running, and each round sends the same number of flows to both, so a change in
the machine's load affects both equally. A ratio above 1 means that --binary is the faster.
Needs nginx, which stands in for a ticket system behind the HTTP connector.
"""

import argparse
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cluster import create_ticket_workspace
from harness import AGENT, encode_ticket_comment, generate_note_text
from postgres import find_free_port
from serving import measure_concurrent_flows, measure_sequential_flows, start_server

BENCHES_DIRECTORY = Path(__file__).parent
CLIENT_COUNT = 64
BATCH_SIZE = 20_000
BATCH_RESOURCE_COUNT = 5000


@contextmanager
def start_ticket_system(directory: Path) -> Iterator[int]:
    """Run nginx on loopback with `directory` as its prefix, and yield its port."""
    port = find_free_port()
    config = directory / "nginx.conf"
    template = (BENCHES_DIRECTORY / "ticket_system.conf").read_text()
    config.write_text(template.replace("PORT", str(port)))
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([nginx, "-p", directory, "-c", config, "-e", "stderr"]) as child:
        try:
            # nginx writes its pid file after it starts listening.
            while not (directory / "nginx.pid").exists():
                if child.poll() is not None:
                    raise RuntimeError(f"nginx exited with code {child.returncode}")
                time.sleep(0.01)
            yield port
        finally:
            child.terminate()


def check_effect_count(directory: Path, expected_count: int) -> None:
    """Raise unless nginx in `directory` logged `expected_count` writes, with distinct keys."""
    keys = (directory / "effects.log").read_text().splitlines()
    if not len(keys) == len(set(keys)) == expected_count:
        raise RuntimeError(
            f"expected {expected_count} writes, got {len(keys)} with {len(set(keys))} keys"
        )


class BinaryFixture:
    """One binary with a server for the HTTP flows, and a second workspace for `submit`."""

    def __init__(self, binary: Path, directory: Path, port: int, stack: ExitStack) -> None:
        workspace = create_ticket_workspace(binary, directory / "served", port)
        self.server = stack.enter_context(start_server(workspace))
        self.batch_workspace = create_ticket_workspace(binary, directory / "batch", port)
        self.cases = self.batch_workspace.add_cases("p", BATCH_RESOURCE_COUNT)
        self.comment_count = 0

    def create_comments(self, tool: str, count: int) -> list[bytes]:
        """Return `count` proposals for `tool`, each on a new ticket."""
        numbers = range(self.comment_count, self.comment_count + count)
        self.comment_count += count
        return [encode_ticket_comment(tool, f"T-{n}", "Parcel sent.") for n in numbers]

    def measure_sequential(self) -> float:
        """Return the flows per second of one client."""
        return measure_sequential_flows(self.server, self.create_comments("allowed", 50), False)

    def measure_acknowledged(self) -> float:
        """Return the flows per second of one client that proposes, opens and acknowledges."""
        return measure_sequential_flows(self.server, self.create_comments("acknowledged", 25), True)

    def measure_concurrent(self) -> float:
        """Return the flows per second of `CLIENT_COUNT` clients."""
        comments = self.create_comments("allowed", 1000)
        return measure_concurrent_flows(self.server, comments, CLIENT_COUNT)

    def measure_batch(self) -> float:
        """Return the flows per second of `submit`, with comments on random tickets."""
        rng, workspace = random.Random(self.comment_count), self.batch_workspace
        tickets = (f"T-{rng.randrange(BATCH_RESOURCE_COUNT)}" for _ in range(BATCH_SIZE))
        file = workspace.write_input(
            encode_ticket_comment("allowed", ticket, generate_note_text(rng)) for ticket in tickets
        )
        self.comment_count += BATCH_SIZE
        return BATCH_SIZE / workspace.time_command("submit", "--as", AGENT, file).seconds

    def measure_sample_batch(self) -> float:
        """Return the flows per second of `submit` on the sample case system."""
        return BATCH_SIZE / self.batch_workspace.submit_notes(BATCH_SIZE, self.cases).seconds


WORKLOADS: dict[str, Callable[[BinaryFixture], float]] = {
    "HTTP connector, one client": BinaryFixture.measure_sequential,
    "HTTP connector, with acknowledgment": BinaryFixture.measure_acknowledged,
    f"HTTP connector, {CLIENT_COUNT} clients": BinaryFixture.measure_concurrent,
    "HTTP connector, `submit`": BinaryFixture.measure_batch,
    "Sample case system, `submit`": BinaryFixture.measure_sample_batch,
}


def compare_workload(
    name: str, baseline: BinaryFixture, candidate: BinaryFixture, seconds: float
) -> None:
    """Run rounds of the workload `name` for `seconds`, after one warm-up, and print its row."""
    rates: dict[BinaryFixture, list[float]] = {baseline: [], candidate: []}
    order = [baseline, candidate]
    for fixture in order:
        WORKLOADS[name](fixture)
    deadline = time.monotonic() + seconds
    while len(rates[baseline]) < 2 or time.monotonic() < deadline:
        for fixture in order:
            rates[fixture].append(WORKLOADS[name](fixture))
        order.reverse()
    ratios = [new / old for old, new in zip(rates[baseline], rates[candidate], strict=True)]
    lower, median, upper = statistics.quantiles(ratios, method="inclusive")
    medians = " | ".join(f"{statistics.median(samples):,.0f}" for samples in rates.values())
    print(f"| {name} | {medians} | {median:.2f} | {lower:.2f} to {upper:.2f} | {len(ratios)} |")


def main() -> None:
    """Compare the binaries on every workload, and check that each comment was written once."""
    parser = argparse.ArgumentParser(description=__doc__)
    target = BENCHES_DIRECTORY / "../target"
    parser.add_argument("--baseline", type=Path, required=True)
    parser.add_argument("--binary", type=Path, default=target / "dist/countersign")
    parser.add_argument("--dir", type=Path, default=target, help="a directory on the disk to test")
    parser.add_argument("--seconds", type=float, default=200, help="for all workloads together")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as temporary:
        directory = Path(temporary).resolve()
        with ExitStack() as stack:
            port = stack.enter_context(start_ticket_system(directory))
            baseline, candidate = (
                BinaryFixture(binary.resolve(strict=True), directory / name, port, stack)
                for name, binary in (("baseline", options.baseline), ("binary", options.binary))
            )
            print("| Work | Baseline (flows/s) | Binary | Median ratio | Quartiles | Rounds |")
            print("|---|---|---|---|---|---|")
            for name in WORKLOADS:
                compare_workload(name, baseline, candidate, options.seconds / len(WORKLOADS))
        check_effect_count(directory, baseline.comment_count + candidate.comment_count)


if __name__ == "__main__":
    main()
