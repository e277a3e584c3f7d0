"""Benchmarks of the commands and screens that have no peer, on small and large inputs."""

import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from diffs import measure_diffs
from harness import (
    AGENT,
    PERSON,
    Workspace,
    generate_note_text,
    measure_median,
    read_peak_memory_mb,
)
from openapi import measure_openapi_import
from screens import DOWN, ENTER, PAGE_DOWN, spawn_in_terminal
from serving import open_long_polls, start_server

Measurements = Iterator[tuple[str, float]]
SESSIONS = Path(__file__).parent / "../fixtures/sessions"
TEXTS = {
    "English": "The parcel left the depot, and the customer was told. ",
    "stacked marks": "a" + "\u0301" * 5000,
    "alternating directions": "ab \u05d0\u05d1 ",
}


def measure_command_ms(workspace: Workspace, *arguments: str) -> float:
    """Return the median wall time of nine runs of a command, in milliseconds."""
    return measure_median(9, lambda: workspace.time_command(*arguments).seconds * 1e3)


def repeat_to_size(text: str, size: int) -> str:
    """Return `text` repeated and truncated to at most `size` bytes."""
    return (text * (size // len(text) + 1)).encode()[:size].decode(errors="ignore")


def measure_short_commands(workspace: Workspace) -> Measurements:
    """Measure the commands whose run time is mostly process start-up."""
    yield "`--version` (ms)", measure_command_ms(workspace, "--version")
    yield "`check` (ms)", measure_command_ms(workspace, "check")
    file = workspace.write_input(workspace.generate_unique_notes(1, ["case-204"]))
    yield "`submit`, one note (ms)", measure_command_ms(workspace, "submit", "--as", AGENT, file)
    yield "`inspect`, one note (ms)", measure_command_ms(workspace, "inspect", file)
    scripts = [str(script) for script in SESSIONS.glob("*.play")]
    seconds = workspace.time_command("play", "--check", *scripts).seconds
    yield f"`play --check`, {len(scripts)} scripts (ms)", seconds * 1e3


def measure_previews(workspace: Workspace) -> Measurements:
    """Measure `inspect`, whose run time must be linear in the size of any text."""
    rng = random.Random(2)
    file = workspace.write_input(
        json.dumps(generate_note_text(rng)).encode() for _ in range(100_000)
    )
    yield (
        "`inspect --json` (notes/s)",
        100_000 / workspace.time_command("inspect", "--json", file).seconds,
    )
    for name, text in TEXTS.items():
        for size in (100_000, 1_000_000):
            file = workspace.write_input([repeat_to_size(text, size).encode()])
            seconds = workspace.time_command("inspect", file, expected_exit_code=1).seconds
            yield f"`inspect`, {size // 1000:,} kB of {name} (ms)", seconds * 1e3


def measure_store_growth(workspace: Workspace) -> Measurements:
    """Measure commands on a small store and on a large one."""
    for count in (10_000, 90_000):
        file = workspace.write_input(b'{"id":"case-i%d","facts":{}}' % n for n in range(count * 10))
        rate = count * 10 / workspace.time_command("records", "import", file).seconds
        yield f"`records import`, {count * 10:,} (records/s)", rate
    cases, stored_count = workspace.add_cases("p", 5000), 0
    for count in (1000, 99_000):
        workspace.submit_notes(count, cases)
        last_request_id = json.loads(workspace.output_path.read_bytes().splitlines()[-1])[
            "requestId"
        ]
        stored_count += count
        yield (
            f"`status`, {stored_count:,} stored (ms)",
            measure_command_ms(workspace, "status", last_request_id),
        )
    receipts = json.loads(workspace.run("audit", "verify"))["receipts"]
    for command in ("verify", "export"):
        usage = workspace.time_command("audit", command, watch_memory=True)
        yield f"`audit {command}` (receipts/s)", receipts / usage.seconds
        yield f"`audit {command}`, {receipts:,} receipts, peak memory (MB)", usage.peak_mb


def measure_console(workspace: Workspace) -> Measurements:
    """Measure the console with 100,000 requests stored and 10,000 pending."""
    workspace.submit_notes(10_000, workspace.add_cases("g", 5000, requires_acknowledgment=True))
    with spawn_in_terminal(workspace.build_command("console", "--as", PERSON)) as screen:
        screen.measure_first_frame()
        yield "Queue: page down (ms)", screen.measure_repaint(PAGE_DOWN)
        yield "Queue: open a request (ms)", screen.measure_key_press_until(ENTER, "SHA-256")
        screen.measure_key_press(b"\x1b")
        for tab, name in ((b"", "Queue"), (b"2", "History")):
            for key in (tab, b"/") if tab else (b"/",):
                screen.measure_key_press(key)
            times = [
                screen.measure_key_press(bytes([key]), idle_timeout=0.4) for key in b"parcel gb1"
            ]
            yield f"{name}: a key in the filter (ms)", statistics.median(times)
            no_match_ms = screen.measure_key_press_until(b"x", "No request matches")
            yield f"{name}: a filter that finds nothing (ms)", no_match_ms
            screen.measure_key_press(b"\x1b")


def measure_largest_content(binary: Path, directory: Path) -> Measurements:
    """Measure opening and scrolling the review of a proposal of the maximum size."""
    for number, (name, text) in enumerate(TEXTS.items()):
        workspace = Workspace(binary, directory / f"long-{number}")
        fee = {"fee_event_id": "FEE-12", "amount_gbp": 250, "reason_code": "DUPLICATE_FEE"}
        proposal = {
            "action": "reverse_fee",
            "resource": "account:ACCT-100",
            "parameters": fee,
            "evidence_refs": ["case:CASE-7", repeat_to_size(text, 1_040_000)],
            "expected_state_version": 12,
            "idempotency_key": "long-content",
        }
        file = workspace.write_input([json.dumps(proposal, ensure_ascii=False).encode()])
        workspace.time_command("submit", "--as", "employee:RM-247", file)
        with spawn_in_terminal(
            workspace.build_command("console", "--as", "supervisor-3")
        ) as screen:
            screen.wait_for_text("ACCT-100", screen.started)
            yield f"Open 1 MiB of {name} (ms)", screen.measure_key_press_until(ENTER, "SHA-256")
            yield f"Scroll 1 MiB of {name} (ms)", screen.measure_repaint(DOWN)


def measure_remote_console(workspace: Workspace) -> Measurements:
    """Measure the update latency of a remote console, and the server's peak memory."""
    cases = workspace.add_cases("t", 20, requires_acknowledgment=True)
    with start_server(workspace) as server, closing(server.connect()) as connection:
        token = f"COUNTERSIGN_TOKEN={server.tokens[PERSON]}"
        console = [str(workspace.binary), "console", "--server", f"http://127.0.0.1:{server.port}"]
        with spawn_in_terminal(["env", token, *console]) as screen:
            screen.wait_for_text("Queue", screen.started)
            delays = []
            for count, case in enumerate(cases[:10], 1):
                sent = time.perf_counter()
                server.post(
                    connection,
                    AGENT,
                    "/proposals",
                    next(workspace.generate_unique_notes(1, [case])),
                )
                delays.append(screen.wait_for_text(f"Queue ({count})", sent))
        yield "A proposal shows on a remote console (ms)", statistics.median(delays)
        with open_long_polls(server, list(workspace.generate_unique_notes(500, cases))):
            yield "`serve` with 500 open waits, peak memory (MB)", read_peak_memory_mb(server.pid)


def measure_hook(workspace: Workspace) -> Measurements:
    """Measure `hook` from start to exit, on a shell command that policy allows."""
    workspace.run("operations", "import", "--hook", "claude-code", "--as", AGENT)
    workspace.replace_in_file("policy/claude-code.cedar", r"(?m)^// (unless|  |})", r"\1")
    environment = os.environ | {"XDG_STATE_HOME": str(workspace.directory.resolve() / "state")}
    call = {"session_id": "bench", "cwd": "/", "tool_name": "Bash", "tool_use_id": "toolu_bench"}

    def time_event(command: list[str], name: str, expected_output: bytes) -> float:
        event = {**call, "hook_event_name": name, "tool_input": {"command": "git status"}}
        stdin, started = json.dumps(event).encode(), time.perf_counter()
        stdout = subprocess.check_output(command, input=stdin, env=environment)
        milliseconds = (time.perf_counter() - started) * 1e3
        if expected_output not in stdout:
            raise RuntimeError(f"expected {expected_output!r}, got {stdout!r}")
        return milliseconds

    def time_calls(label: str, command: list[str]) -> Measurements:
        before, after = [], []
        for _ in range(21):
            before.append(time_event(command, "PreToolUse", b'"allow"'))
            after.append(time_event(command, "PostToolUse", b"{}"))
        yield f"{label}, an allowed call (ms)", statistics.median(before)
        yield f"{label}, its after-event (ms)", statistics.median(after)

    yield from time_calls("`hook`", workspace.build_command("hook", "claude-code", "--as", AGENT))
    with start_server(workspace) as server:
        environment["COUNTERSIGN_TOKEN"] = server.tokens[AGENT]
        url = f"http://127.0.0.1:{server.port}"
        command = [str(workspace.binary), "hook", "claude-code", "--server", url]
        yield from time_calls("`hook --server`", command)


def measure_all(binary: Path, directory: Path) -> dict[str, float]:
    """Return every measurement, by name."""
    small, large = (Workspace(binary, directory / name) for name in ("small", "large"))
    return dict(
        [
            *measure_short_commands(small),
            *measure_previews(small),
            *measure_remote_console(small),
            *measure_hook(Workspace(binary, directory / "hook")),
            *measure_store_growth(large),
            *measure_console(large),
            *measure_largest_content(binary, directory),
            *measure_diffs(binary, directory),
            *measure_openapi_import(binary, directory),
        ]
    )
