"""Workspace setup, realistic proposals and process timing for the benchmarks."""

import json
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from postgres import run_checked

AGENT = "case-assistant"
PERSON = "analyst-17"
TICKET_TOOLS = ("allowed", "acknowledged")

FIRST_SENTENCES = [
    "Customer called about order {n}.",
    "Spoke to the account holder at {h}:{m:02}.",
    "The courier confirms that parcel GB{n} left the depot.",
    "Invoice {n} was charged twice (£{m}.{h:02}).",
    "Die Kundin bestätigt die Lieferadresse für Auftrag {n}.",
    "Le client a renvoyé le colis n° {n}.",
    "Follow-up on ticket #{n}:",
]
OTHER_SENTENCES = [
    "They want a replacement rather than a refund.",
    "Photos of the damage are attached; the outer box was intact.",
    "No answer, so I left a message and sent an e-mail.",
    "The bank says that the reversal takes 3–5 working days.",
    'They said "this is the second time", and asked for a manager.',
    "Checked the address against the one on file: it matches.",
    "\n- stock is due on the {h}th\n- the warehouse has been told\n",
    "Goodwill credit of £{m} offered and accepted.",
]


def generate_note_text(rng: random.Random) -> str:
    """Return one to six sentences, about 150 characters on average."""
    parts = [
        rng.choice(FIRST_SENTENCES),
        *rng.sample(OTHER_SENTENCES, rng.choice([0, 1, 1, 2, 3, 5])),
    ]
    numbers = {"n": rng.randrange(10**6), "h": rng.randrange(8, 20)}
    return " ".join(parts).format(m=rng.randrange(60), **numbers).strip()


def generate_notes(count: int, cases: list[str], seed: int) -> Iterator[bytes]:
    """Yield `count` note proposals on random `cases`, each with a random idempotency key."""
    rng = random.Random(seed)
    for _ in range(count):
        arguments = {
            "caseId": rng.choice(cases),
            "noteKind": rng.choice(["status-update", "internal-observation"]),
            "noteText": generate_note_text(rng),
        }
        envelope = {"schemaVersion": 1, "proposalId": f"{rng.getrandbits(96):024x}"}
        call = {"modelId": "bench", "toolName": "case.add-note", "arguments": arguments}
        yield json.dumps(envelope | call).encode()


def encode_ticket_comment(tool: str, ticket: str, text: str) -> bytes:
    """Return a proposal, with a random key, for an operation that `operations new` created."""
    envelope = {"schemaVersion": 1, "proposalId": os.urandom(12).hex(), "modelId": "bench"}
    call = {"toolName": tool, "arguments": {"ticket": ticket, "text": text}}
    return json.dumps(envelope | call).encode()


@dataclass(frozen=True)
class ResourceUsage:
    """The time and memory that one run of a command used."""

    seconds: float
    cpu_seconds: float
    peak_mb: float


def read_peak_memory_mb(pid: int) -> float:
    """Return the peak resident memory of the running process `pid`. Linux only."""
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1000 if match else 0


def measure_median(run_count: int, measure: Callable[[], float]) -> float:
    """Return the median of `run_count` calls of `measure`."""
    return statistics.median(measure() for _ in range(run_count))


class Workspace:
    """The sample workspace, with agent limits that are counted but too high to be reached."""

    def __init__(self, binary: Path, directory: Path) -> None:
        """Create the workspace in `directory`, unless one is there already."""
        self.binary, self.directory, self.seed = binary, directory, 0
        if not (directory / "countersign.toml").exists():
            self.run("init")
            self.replace_in_file("countersign.toml", r"(?m)^(ai_\w+) = \d+", r"\1 = 100000000")

    def replace_in_file(self, name: str, pattern: str, replacement: str) -> None:
        """Replace every match of `pattern`, which must match, in the workspace file `name`."""
        text, count = re.subn(pattern, replacement, (self.directory / name).read_text())
        if count == 0:
            raise RuntimeError(f"{name} has no match for {pattern}")
        # A rename is atomic, so a running server never reads a partial file.
        (self.directory / "replacement").write_text(text)
        (self.directory / "replacement").replace(self.directory / name)

    def build_command(self, *arguments: str) -> list[str]:
        """Return the command line that runs the binary on this workspace."""
        return [str(self.binary), "--dir", str(self.directory), *arguments]

    def run(self, *arguments: str) -> str:
        """Run a command that must succeed, and return its output."""
        command = self.build_command(*arguments)
        return run_checked(*command)

    def time_command(
        self, *arguments: str, watch_memory: bool = False, expected_exit_code: int = 0
    ) -> ResourceUsage:
        """Time a command from start to exit. Its output goes to `self.output_path`."""
        with self.output_path.open("wb") as output:
            started, peak = time.perf_counter(), 0.0
            child = subprocess.Popen(
                self.build_command(*arguments), stdout=output, stderr=subprocess.DEVNULL
            )
            # The peak that `wait4` reports would include this interpreter's, from the fork.
            while True:
                pid, wait_status, usage = os.wait4(child.pid, os.WNOHANG if watch_memory else 0)
                if pid:
                    break
                time.sleep(0.01)
                peak = max(peak, read_peak_memory_mb(child.pid))
            seconds = time.perf_counter() - started
            child.returncode = os.waitstatus_to_exitcode(wait_status)
        if child.returncode != expected_exit_code:
            raise RuntimeError(f"{arguments} exited with code {child.returncode}")
        return ResourceUsage(seconds, usage.ru_utime + usage.ru_stime, peak)

    @property
    def output_path(self) -> Path:
        """The file that holds the stdout of the last `time_command`."""
        return self.directory / "output"

    def write_input(self, lines: Iterable[bytes]) -> str:
        """Write an input file, and return its path."""
        with (self.directory / "input").open("wb") as file:
            file.writelines(line + b"\n" for line in lines)
        os.sync()
        return str(self.directory / "input")

    def add_cases(
        self,
        prefix: str,
        count: int,
        requires_acknowledgment: bool = False,
        tenant: str = "tenant-a",
        sensitivity: str = "Standard",
    ) -> list[str]:
        """Import open cases, and return their ids."""
        cases = [f"case-{prefix}{number}" for number in range(count)]
        facts = {"tenant": tenant, "state": "Open", "sensitivity": sensitivity}
        record = {"facts": facts | {"requiresAcknowledgment": requires_acknowledgment}}
        file = self.write_input(json.dumps(record | {"id": id}).encode() for id in cases)
        self.time_command("records", "import", file)
        return cases

    def add_ticket_operations(self, port: int) -> None:
        """Add `allowed` and `acknowledged`, which comment on the ticket system at `port`."""
        for tool in TICKET_TOOLS:
            self.run("operations", "new", tool, "--url", f"http://127.0.0.1:{port}")
        # The template's last rule requires acknowledgment.
        self.replace_in_file("policy/allowed.cedar", r'(?s)@outcome\("Ackn.*', "")
        (self.directory / "policy/allowed.examples.toml").unlink()

    def generate_unique_notes(self, count: int, cases: list[str]) -> Iterator[bytes]:
        """Yield `count` note proposals whose keys differ from those of every earlier call."""
        self.seed += 1
        return generate_notes(count, cases, self.seed)

    def submit_notes(
        self, count: int, cases: list[str], watch_memory: bool = False
    ) -> ResourceUsage:
        """Time `submit` on new notes."""
        file = self.write_input(self.generate_unique_notes(count, cases))
        return self.time_command("submit", "--as", AGENT, file, watch_memory=watch_memory)

    def count_effects(self) -> int:
        """Count the notes that the sample case system has recorded."""
        self.time_command("records", "list")
        with self.output_path.open("rb") as records:
            return sum(record.count(b'"executionId"') for record in records)

    def get_store_size(self) -> int:
        """Return the size of `governance.db` in bytes."""
        return (self.directory / "governance.db").stat().st_size
