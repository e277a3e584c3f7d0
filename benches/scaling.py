"""Times each interface on an input and on one ten times as large, on SQLite and on PostgreSQL.

Each measurement has a new workspace, whose operations use the HTTP or the MCP connector. A growth
above 1 means that an item of the larger input takes longer. Needs Linux and nginx.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import mock_systems
from cluster import create_ticket_workspace
from harness import (
    AGENT,
    PERSON,
    Workspace,
    encode_ticket_comment,
    generate_note_text,
    measure_median,
    read_peak_memory_mb,
)
from mock_systems import spawn_process
from paired import BENCHES_DIRECTORY, CLIENT_COUNT, start_ticket_system
from postgres import Postgres, exit_on_termination, find_free_port, start_postgres
from screens import spawn_in_terminal
from serving import (
    Flow,
    create_flow,
    encode_http_request,
    measure_flow_rate,
    start_server,
)

PERMIT = "permit (principal, action, resource);"
# The seconds for one item, and the gateway's peak memory in MB.
Result = tuple[float, float]


@dataclass(frozen=True)
class Systems:
    """The ports of nginx and of a system that takes 50 ms."""

    ticket_port: int
    slow_port: int


def create_workspace(
    binary: Path, directory: Path, systems: Systems, postgres: Postgres | None
) -> Workspace:
    """Add the tools `slow`, `unreachable` and `comment`, which uses MCP, to a ticket workspace."""
    workspace = create_ticket_workspace(binary, directory, systems.ticket_port)
    for tool, port in (("slow", systems.slow_port), ("unreachable", find_free_port())):
        workspace.run("operations", "new", tool, "--url", f"http://127.0.0.1:{port}")
    workspace.replace_in_file("operations/slow.toml", r"(?s)\[facts\].*(\[http\.call\])", r"\1")
    mcp_server = (sys.executable, mock_systems.__file__, "--mcp")
    workspace.run("operations", "import", "--mcp", "--", *mcp_server)
    resource = '[arguments]\nresource = "ticket"'
    workspace.replace_in_file("operations/comment.toml", r"\[arguments\]", resource)
    for tool in ("slow", "comment"):
        (directory / f"policy/{tool}.cedar").write_text(PERMIT)
    (directory / "policy/slow.examples.toml").unlink()
    workspace.run("operations", "import", "--hook", "claude-code", "--as", AGENT)
    workspace.replace_in_file("policy/claude-code.cedar", r"(?m)^// (unless|  |})", r"\1")
    if postgres:
        database = f"scaling_{os.urandom(4).hex()}"
        postgres.run_sql(f"CREATE DATABASE {database}")
        workspace.run("store", "migrate", "--to", postgres.build_url(database))
    return workspace


def create_proposals(tool: str, count: int, is_one_resource: bool, text: str = "") -> list[bytes]:
    """Return `count` proposals. Without `text`, each has a different one."""
    rng = random.Random(count)
    return [
        encode_ticket_comment(
            tool,
            f"case-{0 if is_one_resource else number}",
            text or f"{generate_note_text(rng)} ({number})",
        )
        for number in range(count)
    ]


def measure_submit(
    tool: str, status: str, is_one_resource: bool, workspace: Workspace, count: int, text: str = ""
) -> Result:
    """Time `submit` on `count` proposals, each of which must get `status`."""
    file = workspace.write_input(create_proposals(tool, count, is_one_resource, text))
    usage = workspace.time_command("submit", "--as", AGENT, file, watch_memory=True)
    actual_count = workspace.output_path.read_text().count(f'"status":"{status}"')
    if actual_count != count:
        raise RuntimeError(f"expected {count} results with `{status}`, got {actual_count}")
    return usage.seconds / count, usage.peak_mb


def measure_content_size(workspace: Workspace, kilobyte_count: int) -> Result:
    """Time `submit` on 100 proposals of `kilobyte_count` kB each, for each kB."""
    text = "The parcel left the depot, and the customer was told. " * 19 * kilobyte_count
    seconds, peak_mb = measure_submit("comment", "executed", False, workspace, 100, text)
    return seconds / kilobyte_count, peak_mb


def measure_http(
    tool: str, is_one_resource: bool, workspace: Workspace, count: int, text: str = ""
) -> Result:
    """Time `count` flows from `CLIENT_COUNT` clients."""
    with start_server(workspace) as server:
        proposals = create_proposals(tool, count, is_one_resource, text)
        flows = [create_flow(server, proposal, tool == "acknowledged") for proposal in proposals]
        rate = measure_flow_rate([server.port], flows, CLIENT_COUNT)
        return 1 / rate, read_peak_memory_mb(server.pid)


def measure_answers(workspace: Workspace, count: int) -> Result:
    """Time the first 50 answers to `count` pending writes on one resource."""
    measure_submit("acknowledged", "pending", True, workspace, count)
    results = workspace.output_path.read_text().splitlines()[:50]
    with start_server(workspace) as server, closing(server.connect()) as connection:
        started = time.perf_counter()
        for result in results:
            path = f"/reviews/{json.loads(result)['requestId']}"
            review = server.post(connection, PERSON, f"{path}/open", b"")
            answer = json.dumps(
                {key: review[key] for key in ("acknowledgmentId", "digest", "code")}
            )
            outcome = server.post(connection, PERSON, f"{path}/acknowledge", answer.encode())
            if outcome["status"] != "executed":
                raise RuntimeError(f"expected status `executed`, got {outcome}")
        return (time.perf_counter() - started) / len(results), read_peak_memory_mb(server.pid)


def build_tool_call(number: int, proposal: bytes) -> dict[str, object]:
    """Return the JSON-RPC request `number`, which calls the tool of `proposal`."""
    fields = json.loads(proposal)
    call = {"name": fields["toolName"], "arguments": fields["arguments"]}
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": call}


def measure_mcp_over_http(workspace: Workspace, count: int) -> Result:
    """Time `count` tool calls to `/mcp` from `CLIENT_COUNT` clients."""
    with start_server(workspace) as server:
        headers = server.build_headers(AGENT) | {
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": "2025-11-25",
        }

        def send_request(request: bytes) -> Flow:
            yield request

        flows = []
        for number, proposal in enumerate(create_proposals("allowed", count, False)):
            body = json.dumps(build_tool_call(number, proposal)).encode()
            flows.append(send_request(encode_http_request("POST /mcp", headers, body)))
        rate = measure_flow_rate([server.port], flows, CLIENT_COUNT)
        return 1 / rate, read_peak_memory_mb(server.pid)


def measure_mcp(is_one_resource: bool, workspace: Workspace, count: int) -> Result:
    """Time `count` sequential tool calls through `mcp`."""
    client = {"name": "bench", "version": "1"}
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    proposals = create_proposals("allowed", count, is_one_resource)
    with spawn_process(*workspace.build_command("mcp", "--as", AGENT)) as pipe:
        pipe.exchange_messages(
            {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": greeting}
        )
        started = time.perf_counter()
        for number, proposal in enumerate(proposals, 1):
            [reply] = pipe.exchange_messages(build_tool_call(number, proposal))
            if reply["result"]["structuredContent"]["status"] != "executed":
                raise RuntimeError(f"expected status `executed`, got {reply}")
        return (time.perf_counter() - started) / count, read_peak_memory_mb(pipe.pid)


def measure_hook(workspace: Workspace, count: int) -> Result:
    """Time `hook` on an allowed shell command, while `count` requests are pending."""
    measure_submit("acknowledged", "pending", False, workspace, count)
    command = workspace.build_command("hook", "claude-code", "--as", AGENT)
    environment = os.environ | {"XDG_STATE_HOME": str(workspace.directory / "state")}
    call = {"session_id": "bench", "cwd": "/", "tool_name": "Bash"}

    def time_call() -> float:
        event = call | {"hook_event_name": "PreToolUse", "tool_use_id": os.urandom(8).hex()}
        stdin = json.dumps({**event, "tool_input": {"command": "git status"}}).encode()
        started = time.perf_counter()
        if b'"allow"' not in subprocess.check_output(command, input=stdin, env=environment):
            raise RuntimeError("expected the hook to allow the call")
        return time.perf_counter() - started

    return measure_median(9, time_call), 0


def measure_console(workspace: Workspace, count: int) -> Result:
    """Time the console's first frame, while `count` requests on one resource are pending."""
    measure_submit("acknowledged", "pending", True, workspace, count)
    results = []
    for _ in range(3):
        with spawn_in_terminal(workspace.build_command("console", "--as", PERSON)) as screen:
            results.append((screen.measure_first_frame() / 1e3, screen.read_peak_memory_mb()))
    return sorted(results)[1]


# Maps a row's name to its measurement and the size of its smaller input.
ROWS: dict[str, tuple[Callable[[Workspace, int], Result], int]] = {
    "`submit`": (partial(measure_submit, "allowed", "executed", False), 1000),
    "`submit`, one resource": (partial(measure_submit, "allowed", "executed", True), 1000),
    "`submit`, pending on one resource": (
        partial(measure_submit, "acknowledged", "pending", True),
        1000,
    ),
    "`submit`, deferred on one resource": (
        partial(measure_submit, "unreachable", "deferred", True),
        500,
    ),
    "`submit`, MCP connector": (partial(measure_submit, "comment", "executed", False), 1000),
    "`submit`, each kB of content": (measure_content_size, 50),
    "HTTP": (partial(measure_http, "allowed", False), 1000),
    "HTTP, with acknowledgment": (partial(measure_http, "acknowledged", False), 300),
    "HTTP, one resource": (partial(measure_http, "allowed", True), 300),
    "HTTP, a system that takes 50 ms": (partial(measure_http, "slow", False, text="slow"), 320),
    "HTTP, an MCP server that takes 50 ms": (
        partial(measure_http, "comment", False, text="slow"),
        320,
    ),
    "An answer, among pending writes on one resource": (measure_answers, 500),
    "`mcp`": (partial(measure_mcp, False), 200),
    "`mcp`, one resource": (partial(measure_mcp, True), 200),
    "MCP over HTTP": (measure_mcp_over_http, 1000),
    "`hook`, among pending requests": (measure_hook, 1000),
    "The console's first frame": (measure_console, 1000),
}


def main() -> None:
    """Print a table row for each selected row, with the results on each backend."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--binary", type=Path, default=BENCHES_DIRECTORY / "../target/dist/countersign"
    )
    parser.add_argument("--only", default="", help="text that a row's name must contain")
    options = parser.parse_args()
    binary = options.binary.resolve(strict=True)
    exit_on_termination()
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        slow_system = stack.enter_context(
            spawn_process(sys.executable, mock_systems.__file__, "--http")
        )
        systems = Systems(
            stack.enter_context(start_ticket_system(root)), int(slow_system.stdout.readline())
        )
        backends = (None, stack.enter_context(start_postgres()))
        print("| Work | Sizes | SQLite (ms) | Growth | MB | PostgreSQL (ms) | Growth | MB |")
        print("|---|---|---|---|---|---|---|---|")
        for name, (measure, size) in ROWS.items():
            if options.only not in name:
                continue
            cells = [name, f"{size:,} and {10 * size:,}"]
            for postgres in backends:
                results = []
                for count in (size, 10 * size):
                    with tempfile.TemporaryDirectory(dir=root) as directory:
                        workspace = create_workspace(
                            binary, Path(directory) / "w", systems, postgres
                        )
                        results.append(measure(workspace, count))
                (small_seconds, _), (seconds, peak_mb) = results
                cells += [f"{1e3 * seconds:.3g}", f"{seconds / small_seconds:.2f}"]
                cells.append(f"{peak_mb:.0f}" if peak_mb else "")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
