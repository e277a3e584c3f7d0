"""Several `serve` processes that share one PostgreSQL database, each with its own directory."""

import http.client
import json
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import AGENT, PERSON, TICKET_TOOLS, Workspace
from postgres import Postgres
from serving import Server, spawn_server

DATABASE = "countersign"
LEASE_SECONDS = 4

FENCED_BINDING = """[http]
checks_versions = true
deduplicates = true
fences = true
facts.path = "/tickets/{ticket}"
facts.reply = { version = "ETag", title = "/title", facts.state = "/state" }
settle = { method = "PUT", path = "/executions/{$execution}" }

[http.call]
method = "POST"
path = "/tickets/{ticket}/comments"
headers = { Idempotency-Key = "{$execution}", If-Match = "{$version}" }
body = { text = "{text}" }
"""


def wait_until(condition: Callable[[], object], description: str, timeout: float = 30) -> None:
    """Poll `condition` until it is true. Raises with `description` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {description}")
        time.sleep(0.02)


@dataclass(frozen=True)
class Response:
    """An HTTP response. `code` is 0 if the connection failed or timed out."""

    code: int
    headers: dict[str, str]
    body: dict[str, Any]

    @property
    def request_status(self) -> str | None:
        """The `status` of the result in the body, which a problem has as `requestStatus`."""
        return self.body.get("requestStatus" if self.code >= 400 else "status")


class Host:
    """A `serve` process that keeps its port across restarts."""

    def __init__(self, workspace: Workspace, tokens: dict[str, str]) -> None:
        self.workspace, self.tokens, self.name = workspace, tokens, workspace.directory.name
        self.environment: dict[str, str] = {}
        self.process, self.port = spawn_server(workspace)

    @property
    def server(self) -> Server:
        """The running process, for the clients in `serving`."""
        return Server(self.port, self.process.pid, self.tokens)

    def kill(self) -> None:
        """Send SIGKILL, unless the process has exited, and wait for it."""
        with self.process:
            self.process.kill()

    def restart(self) -> None:
        """Kill the process, and start another with `environment`."""
        self.kill()
        self.process, _ = spawn_server(self.workspace, self.port, self.environment)

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Keep the process stopped by SIGSTOP."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def send_request(
        self, caller: str, method: str, path: str, body: bytes = b"", timeout: float = 15
    ) -> Response:
        """Send one request as `caller` on a new connection."""
        try:
            with closing(self.server.connect()) as connection:
                connection.timeout = timeout
                connection.request(method, path, body, self.server.build_headers(caller))
                response = connection.getresponse()
                content = response.read()
        except (OSError, http.client.HTTPException):
            return Response(0, {}, {})
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Response(response.status, headers, json.loads(content or b"{}"))

    def submit_proposal(self, proposal: bytes, expected_status: str) -> str:
        """Submit `proposal`, which must get `expected_status`, and return its request id."""
        response = self.send_request(AGENT, "POST", "/proposals", proposal)
        if response.request_status != expected_status:
            raise RuntimeError(f"expected `{expected_status}` from {self.name}, got {response}")
        return str(response.body["requestId"])

    def get_status(self, request_id: str) -> str | None:
        """Return the status of the agent's request `request_id`, or None if there is no result."""
        return self.send_request(AGENT, "GET", f"/requests/{request_id}").request_status

    def wait_until_healthy(self) -> None:
        """Wait until `/healthz` returns 200."""
        wait_until(
            lambda: self.send_request(AGENT, "GET", "/healthz").code == 200,
            f"200 from /healthz of {self.name}",
        )


def create_ticket_workspace(binary: Path, directory: Path, system_port: int) -> Workspace:
    """Create a workspace whose two ticket operations run exactly once on `system_port`."""
    workspace = Workspace(binary, directory)
    workspace.add_ticket_operations(system_port)
    for tool in TICKET_TOOLS:
        workspace.replace_in_file(f"operations/{tool}.toml", r"(?ms)^\[http\]$.*", FENCED_BINDING)
    return workspace


def create_tokens(workspace: Workspace) -> dict[str, str]:
    """Return a token for the agent and the person. They expire within a host's clock skew."""
    options = ("--expires-in", "2h")
    return {id: workspace.run("token", "create", id, *options).strip() for id in (AGENT, PERSON)}


@contextmanager
def start_hosts(
    workspace: Workspace, tokens: dict[str, str], postgres: Postgres, ports: Sequence[int]
) -> Iterator[list[Host]]:
    """Migrate `workspace` to `postgres`, and run a copy of it for each database port in `ports`.

    `workspace` itself keeps a direct connection, for commands. Each copy has its name in the file
    `host-name`.
    """
    postgres.run_sql(f"CREATE DATABASE {DATABASE}")
    workspace.run("store", "migrate", "--to", postgres.build_url(DATABASE))
    # The configuration must be equal on all hosts, so each one's URL is in a file of its own.
    (workspace.directory / "store-url").write_text(postgres.build_url(DATABASE))
    workspace.replace_in_file("countersign.toml", r"(?m)^url = .*", 'url = { file = "store-url" }')
    workspace.run("config", "publish")
    with ExitStack() as stack:
        hosts = []
        for index, port in enumerate(ports):
            directory = workspace.directory.with_name(f"host-{index}")
            shutil.copytree(workspace.directory, directory)
            (directory / "store-url").write_text(postgres.build_url(DATABASE, port))
            (directory / "host-name").write_text(directory.name)
            hosts.append(Host(Workspace(workspace.binary, directory), tokens))
            stack.callback(hosts[-1].kill)
        for host in hosts:
            host.wait_until_healthy()
        yield hosts
