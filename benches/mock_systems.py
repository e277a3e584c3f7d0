"""An HTTP and an MCP ticket system that take 50 ms for a comment whose text is `slow`."""

import contextlib
import http.server
import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

SLOW_SECONDS = 0.05
TEXT = {"type": "string"}
TOOL = {
    "name": "comment",
    "inputSchema": {"properties": {"ticket": TEXT, "text": TEXT}, "required": ["ticket"]},
}
Json = dict[str, Any]


class TicketHandler(http.server.BaseHTTPRequestHandler):
    """Responds immediately, or after `SLOW_SECONDS` if the comment's text is `slow`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        if json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"] == "slow":
            time.sleep(SLOW_SECONDS)
        self.wfile.write(b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}")


def serve_http() -> None:
    http.server.ThreadingHTTPServer.request_queue_size = 128
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), TicketHandler)
    print(server.server_port, flush=True)
    server.serve_forever()


def serve_mcp() -> None:
    results: Json = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "b", "version": "1"},
        },
        "tools/list": {"tools": [TOOL]},
        "tools/call": {"content": [{"type": "text", "text": "Added."}]},
    }
    lock = threading.Lock()

    def send_response(message: Json) -> None:
        with lock:
            print(
                json.dumps(
                    {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}
                ),
                flush=True,
            )

    for message in map(json.loads, sys.stdin):
        if message.get("params", {}).get("arguments", {}).get("text") == "slow":
            threading.Timer(SLOW_SECONDS, send_response, [message]).start()
        elif "id" in message:
            send_response(message)


class JsonLinesPipe:
    """The pipes of a child process that writes one JSON line for each line that it reads."""

    def __init__(self, stdin: IO[bytes], stdout: IO[bytes], pid: int) -> None:
        self.stdin, self.stdout, self.pid = stdin, stdout, pid

    def exchange_messages(self, *messages: Json) -> list[Json]:
        self.stdin.write("".join(json.dumps(message) + "\n" for message in messages).encode())
        self.stdin.flush()
        return [json.loads(self.stdout.readline()) for _ in messages]


@contextlib.contextmanager
def spawn_process(*command: str | Path) -> Iterator[JsonLinesPipe]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        try:
            yield JsonLinesPipe(process.stdin, process.stdout, process.pid)
        finally:
            process.terminate()


if __name__ == "__main__":
    # The benchmark starts this file again as each of its two servers.
    {"--http": serve_http, "--mcp": serve_mcp}[sys.argv[1]]()
