"""HTTP clients that measure flows through `serve`."""

import http.client
import json
import os
import re
import selectors
import socket
import subprocess
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from harness import AGENT, PERSON, Workspace

# Yields the bytes of each HTTP request of one flow, and is sent the body of its response.
Flow = Generator[bytes, bytes | None, None]
CONTENT_LENGTH = re.compile(rb"content-length: (\d+)")


def encode_http_request(request_line: str, headers: dict[str, str], body: bytes) -> bytes:
    """Return the bytes of an HTTP/1.1 request to loopback."""
    headers = headers | {"Content-Length": str(len(body))}
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{request_line} HTTP/1.1\r\nHost: 127.0.0.1\r\n{header_lines}\r\n".encode() + body


@dataclass(frozen=True)
class Server:
    """A running `serve`, and a token for each caller."""

    port: int
    pid: int
    tokens: dict[str, str]

    def connect(self) -> http.client.HTTPConnection:
        """Return a keep-alive connection to the server."""
        return http.client.HTTPConnection("127.0.0.1", self.port)

    def build_headers(self, caller: str) -> dict[str, str]:
        """Return the headers of a JSON request that is authenticated as `caller`."""
        bearer = f"Bearer {self.tokens[caller]}"
        return {"Authorization": bearer, "Content-Type": "application/json"}

    def post(
        self, connection: http.client.HTTPConnection, caller: str, path: str, body: bytes
    ) -> Any:
        """POST `body` to `path` as `caller`, and return the parsed response."""
        connection.request("POST", path, body, self.build_headers(caller))
        return json.loads(connection.getresponse().read())

    def get(self, caller: str, path: str) -> Any:
        """GET `path` as `caller` on a new connection. Raises unless the status code is 200."""
        with closing(self.connect()) as connection:
            connection.request("GET", path, headers=self.build_headers(caller))
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"GET {path} returned {response.status}: {response.read()!r}")
            return json.loads(response.read())

    def encode_request(self, caller: str, request_line: str, body: bytes = b"") -> bytes:
        """Return the bytes of an HTTP request, for a raw-socket client with low overhead."""
        return encode_http_request(request_line, self.build_headers(caller), body)


def spawn_server(
    workspace: Workspace, port: int = 0, environment: dict[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], int]:
    """Start `serve` on loopback, appending to the file `log`. Return the process and its port."""
    command = workspace.build_command("serve", "--listen", f"127.0.0.1:{port}")
    log_path = workspace.directory / "log"
    with log_path.open("ab") as log:
        child = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=os.environ | (environment or {})
        )
    assert child.stdout
    if not (address := child.stdout.readline()):
        raise RuntimeError(f"serve exited with code {child.wait()}: {log_path.read_text()[-500:]}")
    return child, int(address.split(b":")[-1])


@contextmanager
def start_server(
    workspace: Workspace, callers: tuple[str, ...] = (AGENT, PERSON)
) -> Iterator[Server]:
    """Run `serve` on loopback, with a token for each of `callers` and its log in a file."""
    tokens = {id: workspace.run("token", "create", id).strip() for id in callers}
    child, port = spawn_server(workspace)
    with child:
        try:
            yield Server(port, child.pid, tokens)
        finally:
            child.terminate()


def create_flow(server: Server, proposal: bytes, is_acknowledged: bool) -> Flow:
    """Return the flow that submits `proposal`, and optionally opens and acknowledges it."""
    first_request = server.encode_request(AGENT, "POST /proposals", proposal)

    def generate_requests() -> Flow:
        result = yield first_request
        if is_acknowledged:
            route = f"POST /reviews/{json.loads(result or b'')['requestId']}"
            review = json.loads((yield server.encode_request(PERSON, f"{route}/open")) or b"")
            answer = {key: review[key] for key in ("acknowledgmentId", "digest", "code")}
            yield server.encode_request(PERSON, f"{route}/acknowledge", json.dumps(answer).encode())

    return generate_requests()


def measure_sequential_flows(server: Server, proposals: list[bytes], acknowledge: bool) -> float:
    """Return the flows per second of one connection."""
    flows = [create_flow(server, proposal, acknowledge) for proposal in proposals]
    return measure_flow_rate([server.port], flows, 1)


def measure_concurrent_flows(server: Server, proposals: list[bytes], client_count: int) -> float:
    """Return the flows per second of `client_count` connections, each with one call in flight."""
    flows = [create_flow(server, proposal, False) for proposal in proposals]
    return measure_flow_rate([server.port], flows, client_count)


def receive_body(connection: socket.socket) -> bytes:
    """Read one response that has a `content-length`, and return its body."""
    head, _, body = connection.recv(65536).partition(b"\r\n\r\n")
    if not (length := CONTENT_LENGTH.search(head)):
        raise RuntimeError(f"expected a response with a content-length, got {head!r}")
    if missing_count := int(length[1]) - len(body):
        body += connection.recv(missing_count, socket.MSG_WAITALL)
    return body


def measure_flow_rate(ports: list[int], flows: list[Flow], client_count: int) -> float:
    """Return the rate at which `client_count` connections, spread over `ports`, run `flows`.

    Raises unless the last response of each flow has the status `executed`.
    """
    unstarted_flows = flows[::-1]
    running_flows: dict[socket.socket, Flow] = {}
    with selectors.DefaultSelector() as selector:

        def start_flow(connection: socket.socket) -> None:
            if unstarted_flows:
                running_flows[connection] = unstarted_flows.pop()
                connection.sendall(next(running_flows[connection]))
            else:
                selector.unregister(connection).data.close()

        started = time.perf_counter()
        for index in range(client_count):
            connection = socket.create_connection(("127.0.0.1", ports[index % len(ports)]))
            selector.register(connection, selectors.EVENT_READ, connection)
            start_flow(connection)
        while selector.get_map():
            for key, _ in selector.select():
                body = receive_body(key.data)
                try:
                    key.data.sendall(running_flows[key.data].send(body))
                except StopIteration:
                    if b'"status":"executed"' not in body:
                        raise RuntimeError(f"expected status `executed`, got {body!r}") from None
                    start_flow(key.data)
        return len(flows) / (time.perf_counter() - started)


@contextmanager
def open_long_polls(server: Server, proposals: list[bytes]) -> Iterator[None]:
    """Hold one long poll open for each of `proposals`, which must require acknowledgment."""
    with closing(server.connect()) as connection:
        results = [server.post(connection, AGENT, "/proposals", body) for body in proposals]
    connections = [socket.create_connection(("127.0.0.1", server.port)) for _ in results]
    for long_poll, result in zip(connections, results, strict=True):
        long_poll.sendall(
            server.encode_request(AGENT, f"GET /requests/{result['requestId']}?wait=30")
        )
    time.sleep(1)
    yield
    for long_poll in connections:
        long_poll.close()
