"""Verifies the deliveries of the binary in `sys.argv[1]` with the `standardwebhooks` library."""

import base64
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError


@dataclass(frozen=True)
class Attempt:
    body: bytes
    headers: dict[str, str]
    status: int

    def verify(self, secret: str) -> Any:
        return Webhook(secret).verify(self.body, self.headers)


class Receiver(BaseHTTPRequestHandler):
    status = 204
    attempts: queue.Queue[Attempt] = queue.Queue()

    def do_POST(self) -> None:
        body, status = self.rfile.read(int(self.headers["content-length"])), Receiver.status
        self.send_response(status)
        self.end_headers()
        Receiver.attempts.put(Attempt(body, dict(self.headers), status))

    def log_message(self, *_: Any) -> None:
        pass


def generate_secret(byte_count: int) -> str:
    return "whsec_" + base64.b64encode(os.urandom(byte_count)).decode()


def wait_for_attempt(request_id: str, status: int) -> Attempt:
    while True:
        attempt = Receiver.attempts.get(timeout=20)
        if attempt.status == status and json.loads(attempt.body)["data"]["requestId"] == request_id:
            return attempt


def assert_rejected(attempt: Attempt, secret: str) -> None:
    try:
        attempt.verify(secret)
    except WebhookVerificationError:
        return
    raise AssertionError(f"the library accepted {attempt}")


def submit_pending_note(command: list[str], text: str) -> str:
    arguments = {"caseId": "case-509", "noteKind": "status-update", "noteText": text}
    proposal = json.dumps(
        {"type": "call", "id": text, "name": "case.add-note", "arguments": arguments}
    )
    output = subprocess.check_output(
        [*command, "submit", "--as", "case-assistant"], input=proposal.encode()
    )
    return str(json.loads(output)["requestId"])


@contextmanager
def serve_until_killed(command: list[str]) -> Iterator[None]:
    arguments = [*command, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout and server.stdout.readline().startswith(b"listening")
            yield
        finally:
            server.kill()


def check_deliveries(directory: Path, port: int) -> None:
    command = [sys.argv[1], "--dir", str(directory)]
    subprocess.run([*command, "init"], check=True, capture_output=True)
    secret, next_secret = generate_secret(32), generate_secret(64)
    (directory / "secret").write_text(secret + "\n")
    with (directory / "countersign.toml").open("a") as settings:
        settings.write(f'[[webhooks]]\nurl = "http://127.0.0.1:{port}"\nsecret.file = "secret"\n')

    with serve_until_killed(command):
        attempt = wait_for_attempt(submit_pending_note(command, "first"), 204)
        assert attempt.verify(secret)["type"] == "request.pending"
        assert_rejected(attempt, next_secret)
        assert_rejected(Attempt(attempt.body + b" ", attempt.headers, 204), secret)

        Receiver.status = 500
        retried_id = submit_pending_note(command, "retried")
        failures = [wait_for_attempt(retried_id, 500) for _ in range(2)]

    Receiver.status = 204
    (directory / "secret").write_text(f"{next_secret}\n{secret}\n")
    with serve_until_killed(command):
        delivery = wait_for_attempt(retried_id, 204)
    for failure in failures:
        assert failure.verify(secret) == delivery.verify(secret) == delivery.verify(next_secret)
        assert failure.headers["webhook-id"] == delivery.headers["webhook-id"]

    unserved_id = submit_pending_note(command, "while no server runs")
    with serve_until_killed(command):
        assert wait_for_attempt(unserved_id, 204).verify(next_secret)["data"]["status"] == "pending"


def main() -> None:
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as directory:
        check_deliveries(Path(directory), receiver.server_port)
    print("standardwebhooks verified each delivery: retried, after a kill, and with two secrets")


if __name__ == "__main__":
    main()
