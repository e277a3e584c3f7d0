"""A complete deployment for fault injection: PostgreSQL, hosts behind proxies, a fenced system."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster import Host, Response, create_ticket_workspace, create_tokens, start_hosts
from fenced_system import FencedSystem, start_fenced_system
from harness import PERSON, TICKET_TOOLS, Workspace
from postgres import Postgres, start_postgres
from tcp_proxy import TcpProxy


@dataclass(frozen=True)
class Deployment:
    """`hosts[i]` reaches `postgres` through `proxies[i]`. Commands run in `workspace`."""

    workspace: Workspace
    postgres: Postgres
    system: FencedSystem
    hosts: list[Host]
    proxies: list[TcpProxy]

    def wait_until_healthy(self) -> None:
        """Wait until every host passes its health check."""
        for host in self.hosts:
            host.wait_until_healthy()


def acknowledge_request(
    request_id: str,
    open_host: Host,
    answer_host: Host,
    send: Callable[[Host, str, str, str, bytes], Response] = Host.send_request,
) -> Response:
    """Open `request_id` on `open_host` and answer on `answer_host`. Return the last response."""
    review = send(open_host, PERSON, "POST", f"/reviews/{request_id}/open", b"")
    if review.code != 200:
        return review
    answer = json.dumps({key: review.body[key] for key in ("acknowledgmentId", "digest", "code")})
    return send(answer_host, PERSON, "POST", f"/reviews/{request_id}/acknowledge", answer.encode())


def copy_logs(directory: Path, postgres: Postgres) -> None:
    """Copy the logs of the hosts in `directory` and of `postgres` to $FAILURE_LOGS, if set."""
    if destination := os.environ.get("FAILURE_LOGS"):
        Path(destination).mkdir(parents=True, exist_ok=True)
        for log in [*directory.glob("host-*/*log"), postgres.log_path]:
            shutil.copy(log, Path(destination) / f"{log.parent.name}-{log.name}")


@contextmanager
def start_deployment(binary: Path, host_count: int) -> Iterator[Deployment]:
    """Run `host_count` hosts of `binary` on a new database."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(start_postgres())
        stack.callback(copy_logs, directory, postgres)
        system = stack.enter_context(start_fenced_system())
        workspace = create_ticket_workspace(binary, directory / "commands", system.server_port)
        # A host that used its own skewed clock would expire every waiting request.
        workspace.replace_in_file("countersign.toml", r"(?m)^(request_seconds) = \d+", r"\1 = 3600")
        (workspace.directory / "host-name").write_text("commands")
        for tool in TICKET_TOOLS:
            header = r'\1\nX-Host = { file = "host-name" }'
            workspace.replace_in_file(f"connectors/{tool}.toml", r"(?m)^(\[headers\])", header)
        proxies = [stack.enter_context(closing(TcpProxy(postgres.port))) for _ in range(host_count)]
        ports = [proxy.port for proxy in proxies]
        hosts = stack.enter_context(
            start_hosts(workspace, create_tokens(workspace), postgres, ports)
        )
        yield Deployment(workspace, postgres, system, hosts, proxies)
