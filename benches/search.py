"""History filters on a large store of one person's requests, timed at the terminal."""

import json
import random
import socket
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from harness import AGENT, PERSON, Workspace, generate_notes
from screens import ESCAPE, spawn_in_terminal

REQUESTS_PER_BLOCK = 1024
INDEX_TIMEOUT_SECONDS = 600
READ_OPERATION = """
tool = "case.read"
name = "case.read"
description = "Read a file of a case."
consequence = "Reads a file."
writes = false
connector = "files"
execution_audience = "case-read-executor"
acknowledgment_audience = "case-read-ack-v1"
schema_versions = [1]
canonicalization = { rule = "json-v1" }
policy = { file = "case.read.cedar", id = "case-read-policy", version = "1" }
reasons = { allowed = "READ", not_permitted = "NOT_PERMITTED" }
external = { READ.message = "It was read.", NOT_PERMITTED.message = "You may not read it." }
http.call.path = "/{caseId}/{path}"

[arguments]
resource = "caseId"
schema.type = "object"
schema.required = ["caseId", "path"]
schema.additionalProperties = false
schema.properties = { caseId.type = "string", path.type = "string" }
"""
# Every read is denied, which fills the store without a call to its connector.
READ_POLICY = """
permit (principal, action == Action::"propose", resource)
when { context.arguments.path == "public" };
"""
# Maps a filter to a text that is on screen once its first match is. The rare ones are the oldest
# requests in the store.
FILTERS = {
    "parcel depot": "case-p",
    "since:1d": "case-p",
    "op:note": "case-p",
    "by:assistant": "case-p",
    "status:executed": "case-p",
    "marzipan": "Oldest",
    "90817263": "Oldest",
    "status:pending": "Waiting",
    "by:analyst": "Oldest",
    "op:read": "case.read",
    "since:1d op:note marzipan": "Oldest",
    "nowhere": "No request matches",
}


def encode_proposal(key: str, tool: str, arguments: dict[str, str]) -> bytes:
    """Return a proposal with the idempotency key `key`."""
    envelope = {"schemaVersion": 1, "proposalId": key, "modelId": "bench"}
    return json.dumps(envelope | {"toolName": tool, "arguments": arguments}).encode()


def generate_proposals(count: int, cases: list[str], read_share: float) -> Iterator[bytes]:
    """Yield `count` proposals, of which about `read_share` are reads and the others are notes."""
    rng, notes = random.Random(1), generate_notes(count, cases, seed=1)
    for number in range(count):
        if rng.random() < read_share:
            path = f"letters/{rng.randrange(10**6)}.txt"
            yield encode_proposal(f"r{number}", "case.read", {"caseId": cases[0], "path": path})
        else:
            yield next(notes)


def fill_store(workspace: Workspace, count: int, read_share: float, port: int) -> None:
    """Submit the requests that the rare filters match, and then `count` others."""
    connector = f'kind = "http"\nurl = "http://127.0.0.1:{port}"\n'
    (workspace.directory / "connectors").mkdir(exist_ok=True)
    (workspace.directory / "connectors/files.toml").write_text(connector)
    (workspace.directory / "policy/case.read.cedar").write_text(READ_POLICY)
    (workspace.directory / "operations/case.read.toml").write_text(READ_OPERATION)
    cases = workspace.add_cases("p", 5000)
    for caller, case, text in (
        (PERSON, "case-204", "Oldest: marzipan, order 90817263."),
        (AGENT, "case-509", "Waiting."),
    ):
        arguments = {"caseId": case, "noteKind": "status-update", "noteText": text}
        file = workspace.write_input([encode_proposal(case, "case.add-note", arguments)])
        workspace.time_command("submit", "--as", caller, file)
    # `submit` exits with 1 if any request is denied, as each read is.
    for proposals, exit_code in (
        ([encode_proposal("first", "case.read", {"caseId": cases[0], "path": "first"})], 1),
        (generate_proposals(count, cases, read_share), int(read_share > 0)),
    ):
        file = workspace.write_input(proposals)
        workspace.time_command("submit", "--as", AGENT, file, expected_exit_code=exit_code)


def wait_for_index(workspace: Workspace, request_count: int) -> tuple[float, int]:
    """Return the seconds until every full block is indexed, and the index's size in bytes."""
    started = time.perf_counter()
    sql = "SELECT count(max_created), total(length(write_bloom) + length(read_bloom)) FROM history_blocks"
    with closing(sqlite3.connect(workspace.directory / "governance.db")) as store:
        while time.perf_counter() < started + INDEX_TIMEOUT_SECONDS:
            block_count, byte_count = store.execute(sql).fetchone()
            if block_count >= request_count // REQUESTS_PER_BLOCK:
                return time.perf_counter() - started, int(byte_count)
            time.sleep(0.25)
    raise RuntimeError(f"the index was not complete after {INDEX_TIMEOUT_SECONDS} s")


def measure_filters(workspace: Workspace, request_count: int) -> Iterator[tuple[str, float]]:
    """Measure each of `FILTERS`, from its paste to its first match on screen."""
    with spawn_in_terminal(workspace.build_command("console", "--as", PERSON)) as screen:
        screen.wait_for_text("needs you", screen.started)
        yield "open History, no index yet (ms)", screen.measure_key_press_until(b"2", "case-p")
        seconds, byte_count = wait_for_index(workspace, request_count)
        yield "build the index (s)", seconds
        yield "index (bytes a request)", byte_count / request_count
        for text, expected in FILTERS.items():
            # Each filter replaces one that matches nothing, or for the last one that matches, so
            # `expected` is not on screen before.
            previous, state = ("op:", "case-p") if text == "nowhere" else ("zzz", "No request")
            screen.measure_key_press_until(f"/{previous}".encode(), state)
            keys = f"\x15\x1b[200~{text}\x1b[201~".encode()
            yield f"`{text}` (ms)", screen.measure_key_press_until(keys, expected)
            screen.measure_key_press(ESCAPE)


def measure_all(binary: Path, directory: Path, request_count: int) -> dict[str, float]:
    """Measure `FILTERS` on a store with only notes, and on one with 95% reads."""
    measurements = {}
    for name, read_share in (("Notes", 0.0), ("95% reads", 0.95)):
        workspace = Workspace(binary, directory / f"search-{read_share}")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fill_store(workspace, request_count, read_share, listener.getsockname()[1])
        for label, value in measure_filters(workspace, request_count):
            measurements[f"{name}: {label}"] = value
    return measurements
