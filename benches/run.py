"""Times the built binary beside its peers, interleaved in one run, and prints the ratios.

Needs Linux, fzf, the packages in requirements.txt, and `cargo build --profile dist`.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import commands
import search
from harness import PERSON, Workspace, generate_note_text
from screens import spawn_in_terminal
from serving import measure_concurrent_flows, measure_sequential_flows, start_server

BENCHES_DIRECTORY = Path(__file__).parent
PENDING_COUNT = 10_000

# Maps a row's name to the key of the peer's samples, and to whether a higher value is better.
ROWS = {
    "submit, 30,000 notes (flows/s)": ("direct", True),
    "HTTP, one at a time (flows/s)": ("direct", True),
    "HTTP with acknowledgment (flows/s)": ("ack", True),
    "HTTP, 64 clients (flows/s)": ("direct", True),
    "First frame (ms)": ("fzf first frame", False),
    "Key to repaint (ms)": ("fzf repaint", False),
}
Samples = dict[str, list[float]]


def measure_langgraph(mode: str, directory: Path) -> float:
    """Return LangGraph's durable flows per second. It runs one flow at a time."""
    command = [
        sys.executable,
        str(BENCHES_DIRECTORY / "peer_langgraph.py"),
        "--fused",
        "--mode",
        mode,
    ]
    output = subprocess.check_output([*command, "--dir", str(directory), "--flows", "400"])
    return float(json.loads(output)["flows_per_s"])


def measure_screen(command: list[str], stdin: Path | None = None) -> tuple[float, float, float]:
    """Return the median first-frame time, the median repaint time and the peak memory."""
    frames = []
    for _ in range(4):
        with spawn_in_terminal(command, stdin) as screen:
            frames.append(screen.measure_first_frame())
    with spawn_in_terminal(command, stdin) as screen:
        frames.append(screen.measure_first_frame())
        return statistics.median(frames), screen.measure_repaint(), screen.read_peak_memory_mb()


def measure_peers(directory: Path, samples: Samples) -> None:
    """Append one round of LangGraph and fzf measurements to `samples`."""
    rng, rows = random.Random(1), directory / "rows"
    texts = (generate_note_text(rng).replace("\n", " ") for _ in range(PENDING_COUNT))
    rows.write_text("".join(f"case-{n} {text}\n" for n, text in enumerate(texts)))
    frame, repaint, _ = measure_screen(["fzf", "--reverse"], rows)
    samples["fzf first frame"].append(frame)
    samples["fzf repaint"].append(repaint)
    for mode in ("direct", "ack"):
        samples[mode].append(measure_langgraph(mode, directory))


class WorkspaceFixture:
    """A workspace with 5,000 cases that allow notes and 5,000 that require acknowledgment."""

    def __init__(self, binary: Path, directory: Path) -> None:
        self.workspace = Workspace(binary, directory)
        self.allowed_cases = self.workspace.add_cases("p", 5000)
        self.acknowledged_cases = self.workspace.add_cases("g", 5000, requires_acknowledgment=True)
        self.executed_count, self.has_queue = 0, False

    def measure_round(self, samples: Samples) -> None:
        """Append one sample for each of `ROWS`. Raises unless each flow has one effect."""
        workspace, values = self.workspace, []
        values.append(30_000 / workspace.submit_notes(30_000, self.allowed_cases).seconds)
        with start_server(workspace) as server:
            for count, cases in ((2000, self.allowed_cases), (700, self.acknowledged_cases)):
                proposals = list(workspace.generate_unique_notes(count, cases))
                values.append(
                    measure_sequential_flows(server, proposals, cases is self.acknowledged_cases)
                )
            values.append(
                measure_concurrent_flows(
                    server, list(workspace.generate_unique_notes(15_000, self.allowed_cases)), 64
                )
            )
        self.executed_count += 30_000 + 2000 + 700 + 15_000
        if workspace.count_effects() != self.executed_count:
            raise RuntimeError("the case system does not have one note for each flow")
        if not self.has_queue:
            workspace.submit_notes(PENDING_COUNT, self.acknowledged_cases)
            self.has_queue = True
        *times, memory = measure_screen(workspace.build_command("console", "--as", PERSON))
        for name, value in zip(ROWS, [*values, *times], strict=True):
            samples[name].append(value)
        samples["memory"].append(memory)


def compare_with_peers(binary: Path, directory: Path, rounds: int, stored: int) -> None:
    """Measure and print `ROWS`, on an empty store and on one with `stored` requests."""
    peers, empty, full = (defaultdict[str, list[float]](list) for _ in range(3))
    large = WorkspaceFixture(binary, directory / "large")
    population_usage = large.workspace.submit_notes(stored, large.allowed_cases, watch_memory=True)
    large.executed_count, size = stored, large.workspace.get_store_size()
    for number in range(rounds):
        measure_peers(directory, peers)
        WorkspaceFixture(binary, directory / f"empty-{number}").measure_round(empty)
        large.measure_round(full)
    print(f"| Work | Countersign | Peer | Ratio | Time with {stored:,} stored |")
    print("|---|---|---|---|---|")
    for name, (peer, is_rate) in ROWS.items():
        own_median, peer_median, full_store_median = map(
            statistics.median, (empty[name], peers[peer], full[name])
        )
        slowdown, digits = (
            (own_median / full_store_median, 0) if is_rate else (full_store_median / own_median, 2)
        )
        cells = f"{own_median:,.{digits}f} | {peer_median:,.{digits}f} | {own_median / peer_median:.2f}x"
        print(f"| {name} | {cells} | {slowdown:.2f}x |")
    print_measurements(
        {
            "Console's peak memory (MB)": max(empty["memory"] + full["memory"]),
            f"Peak memory of submit on {stored:,} notes (MB)": population_usage.peak_mb,
            "Its rate (flows/s)": stored / population_usage.seconds,
            "Bytes stored a request": size / stored,
        }
    )


def print_measurements(measurements: dict[str, float]) -> None:
    """Print a table of measurements that have no peer."""
    print("\n| Work | Figure |\n|---|---|")
    for name, value in measurements.items():
        print(f"| {name} | {value:,.{0 if value >= 100 else 2}f} |", flush=True)


def main() -> None:
    """Run the parts that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="peers, commands or search")
    parser.add_argument(
        "--binary", type=Path, default=BENCHES_DIRECTORY / "../target/dist/countersign"
    )
    parser.add_argument(
        "--dir", type=Path, default=BENCHES_DIRECTORY / "../target", help="the disk to use"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--stored", type=int, default=1_000_000)
    options = parser.parse_args()
    binary = options.binary.resolve(strict=True)
    parts: dict[str, Callable[[Path], None]] = {
        "peers": lambda directory: compare_with_peers(
            binary, directory, options.rounds, options.stored
        ),
        "commands": lambda directory: print_measurements(commands.measure_all(binary, directory)),
        "search": lambda directory: print_measurements(
            search.measure_all(binary, directory, options.stored)
        ),
    }
    for part in options.parts or parts:
        started = time.perf_counter()
        with tempfile.TemporaryDirectory(dir=options.dir) as directory:
            parts[part](Path(directory).resolve())
        print(f"({part}: {time.perf_counter() - started:.0f} s)\n", file=sys.stderr)


if __name__ == "__main__":
    main()
