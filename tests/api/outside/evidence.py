"""Checks the certificates of the binary in `sys.argv[1]` with OpenSSH and the Python verifier."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
import sys
import tempfile
import termios
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyte

BINARY = Path(sys.argv[1]).resolve()
REPOSITORY = Path(__file__).resolve().parents[3]
PYTHON_VERIFIER = (sys.executable, REPOSITORY / "examples/verify_certificate.py")
BUILT_IN_VERIFIER = (BINARY, "audit", "verify-certificate")
RELEASED_FIXTURE = REPOSITORY / "fixtures/released/2"
TIMEOUT_SECONDS = 20
ROW_COUNT, COLUMN_COUNT = 60, 120
KEY_TYPES = ("ed25519", "rsa", "ecdsa")

OPERATION = """
tool = "deploy"
description = "Deploys a service."
executor = "caller"
policy.file = "deploy.cedar"
arguments.resource = "service"
arguments.schema.required = ["service"]
[arguments.schema.properties]
service.type = "string"
action.type = "string"
numbers = { type = "array", items.type = "number" }
labels = { type = "object", additionalProperties.type = "string" }
"""
POLICY = """
permit (principal, action == Action::"propose", resource);
@outcome("AcknowledgmentRequired") @reason("NEEDS_SIGNATURE") @says("Sign.") @requires_signature
forbid (principal, action == Action::"propose", resource) unless { context.acknowledged };
"""
CANONICALIZATION_ARGUMENTS = {
    "service": "canonicalization",
    "action": "restart",
    "numbers": [1.0, -0.0, 0.1 + 0.2, 1e-6, -1.5e-7, 5e-324, 1e15, 2**53 + 1, 2**64 - 1, -(2**63)],
    # U+1F600 sorts before U+FB33 by UTF-16 code unit, and after it by code point.
    "labels": {"\ufb33": "e\u0301", "\U0001f600": '\x7f\u2028\n\x1f"\\/', "é": "", "z": "日本"},
}


def run_command(*command: str | Path, stdin: str = "", expected_status: int = 0) -> str:
    process = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert process.returncode == expected_status, f"expected status {expected_status}: {process}"
    return process.stdout


@contextmanager
def start_process(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Client:
    def __init__(self, url: str, principal: str) -> None:
        self.url = url
        self.token = run_command(BINARY, "token", "create", principal).strip()

    def post_json(self, path: str, body: Any = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = b"" if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            return json.load(error)

    def propose_deployment(self, arguments: dict[str, Any]) -> str:
        proposal = {"type": "call", "name": "deploy", "arguments": arguments}
        result = self.post_json("/proposals", proposal)
        assert result["status"] == "pending", result
        return str(result["requestId"])

    def acknowledge_request(self, request_id: str, key_path: str | None) -> Any:
        review = self.post_json(f"/reviews/{request_id}/open")
        answer = {name: review[name] for name in ("acknowledgmentId", "digest", "code")}
        if key_path:
            command = ("ssh-keygen", "-Y", "sign", "-n", "countersign", "-f", key_path)
            answer["signature"] = run_command(*command, stdin=review["signing"]["message"])
        return self.post_json(f"/reviews/{request_id}/acknowledge", answer)


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.screen = pyte.Screen(COLUMN_COUNT, ROW_COUNT)
        self.screen.write_process_input = lambda data: os.write(descriptor, data.encode())
        self.stream = pyte.ByteStream(self.screen)

    def read_output(self, duration_seconds: float) -> None:
        deadline = time.monotonic() + duration_seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            if select.select([self.descriptor], [], [], remaining_seconds)[0]:
                self.stream.feed(os.read(self.descriptor, 65536))

    def wait_for_match(self, pattern: str) -> re.Match[str]:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (match := re.search(pattern, text := "\n".join(self.screen.display))):
            assert time.monotonic() < deadline, f"no match for {pattern!r} in:\n{text}"
            self.read_output(0.05)
        return match

    def type_keys(self, keys: str) -> None:
        """Send `keys` one at a time, because the console ignores pasted and typed-ahead input."""
        for key in keys:
            self.read_output(0.15)
            os.write(self.descriptor, key.encode())


def acknowledge_in_console(service: str, *options: str) -> None:
    """Acknowledge the only pending request, whose resource is `service`."""
    primary, secondary = pty.openpty()
    termios.tcsetwinsize(secondary, (ROW_COUNT, COLUMN_COUNT))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), secondary)
    try:
        with start_process("setsid", "--ctty", BINARY, "console", *options, **streams):
            terminal = Terminal(primary)
            terminal.wait_for_match(service)
            terminal.type_keys("\r")
            terminal.wait_for_match("SHA-256")
            terminal.type_keys("a")
            code = terminal.wait_for_match(r"(?i)type (\d{4})\b")[1]
            terminal.type_keys(code + "\r")
            terminal.wait_for_match(r"(?i)granted")
    finally:
        os.close(primary)
        os.close(secondary)


def create_workspace() -> None:
    """Create the workspace, a key of each of `KEY_TYPES`, and an allowed_signers file for each."""
    run_command(BINARY, "init")
    Path("workspace/operations/deploy.toml").write_text(OPERATION)
    Path("workspace/policy/deploy.cedar").write_text(POLICY)
    public_keys = []
    for key_type in KEY_TYPES:
        run_command("ssh-keygen", "-q", "-t", key_type, "-N", "", "-C", "test", "-f", key_type)
        public_keys.append(Path(f"{key_type}.pub").read_text().strip())
        Path(f"{key_type}.signers").write_text(f"analyst-17 {public_keys[-1]}\n")
    principals, header = Path("workspace/principals.toml"), "[people.analyst-17]\n"
    replacement = f"{header}ssh_keys = {json.dumps(public_keys)}\n"
    principals.write_text(principals.read_text().replace(header, replacement))
    Path("log.pub").write_text(run_command(BINARY, "audit", "public-key"))


def assert_exit_status(certificate: str, expected_status: int, *options: str) -> None:
    """Assert that both verifiers exit with `expected_status` for `certificate`."""
    Path("certificate.json").write_text(certificate, encoding="utf-8")
    arguments = ("certificate.json", "--public-key", "log.pub", *options)
    for verifier in (PYTHON_VERIFIER, BUILT_IN_VERIFIER):
        run_command(*verifier, *arguments, expected_status=expected_status)


def check_signed_certificate(request_id: str, key_type: str) -> str:
    """Return the request's certificate, after all three verifiers have accepted it."""
    certificate = run_command(BINARY, "audit", "certificate", request_id)
    assert_exit_status(certificate, 0, "--allowed-signers", f"{key_type}.signers")
    [answer] = json.loads(certificate)["answers"]
    Path("answer.sig").write_text(answer["signature"])
    options = ("-f", f"{key_type}.signers", "-I", "analyst-17", "-n", "countersign")
    run_command("ssh-keygen", "-Y", "verify", *options, "-s", "answer.sig", stdin=answer["message"])
    return certificate


def check_console_signatures(agent: Client, reviewer: Client) -> None:
    local_options, remote_options = ("--as", "analyst-17"), ("--server", reviewer.url)
    for key_type, options in (("ed25519", local_options), ("rsa", remote_options)):
        run_command("ssh-add", "-D")
        run_command("ssh-add", key_type)
        Path(key_type).unlink()
        if options == remote_options:
            os.environ["COUNTERSIGN_TOKEN"] = reviewer.token
        request_id = agent.propose_deployment({"service": f"shop-{key_type}"})
        acknowledge_in_console(f"shop-{key_type}", *options)
        os.environ.pop("COUNTERSIGN_TOKEN", None)
        check_signed_certificate(request_id, key_type)


def check_http_signature(agent: Client, reviewer: Client) -> str:
    """Return the certificate of an executed request that was signed over HTTP."""
    request_id = agent.propose_deployment(CANONICALIZATION_ARGUMENTS)
    result = reviewer.acknowledge_request(request_id, None)
    assert result["status"] == 422, result
    result = reviewer.acknowledge_request(request_id, "ecdsa")
    assert result["status"] == "granted", result
    grant = agent.post_json(f"/requests/{request_id}/claim")
    report = {"executionId": grant["executionId"], "outcome": "executed"}
    assert agent.post_json(f"/requests/{request_id}/report", report)["status"] == "executed"
    certificate = check_signed_certificate(request_id, "ecdsa")
    assert json.loads(certificate)["content"]["arguments"] == CANONICALIZATION_ARGUMENTS
    return certificate


def check_modified_certificates(certificate: str) -> None:
    assert_exit_status(json.dumps(json.loads(certificate), sort_keys=True), 0)
    assert_exit_status(certificate, 1, "--allowed-signers", "rsa.signers")
    assert_exit_status(certificate.replace("{", '{"salt": null,', 1), 1)
    # The two integers are equal as doubles.
    assert_exit_status(certificate.replace(str(2**53 + 1), str(2**53)), 1)
    mutations: list[Callable[[Any], Any]] = [
        lambda value: value["content"].update(resource="other"),
        lambda value: value["answers"][0].update(reviewer="supervisor-3"),
        lambda value: value["result"].update(status="failed"),
        lambda value: value["receipts"].pop(),
    ]
    for mutate in mutations:
        modified = json.loads(certificate)
        mutate(modified)
        assert_exit_status(json.dumps(modified), 1)


def check_released_workspace() -> None:
    """Verify the certificate of one request of each status, whose receipts are not salted."""
    shutil.copytree(RELEASED_FIXTURE / "workspace", "released")
    command = (BINARY, "--dir", "released", "audit")
    Path("log.pub").write_text(run_command(*command, "public-key"))
    results = map(json.loads, (RELEASED_FIXTURE / "results.jsonl").read_text().splitlines())
    request_ids = {result["status"]: result["requestId"] for result in results}
    del request_ids["rejected"]
    for request_id in request_ids.values():
        certificate = run_command(*command, "certificate", request_id)
        assert json.loads(certificate)["salt"] is None
        assert_exit_status(certificate, 0)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for name in [name for name in os.environ if name.startswith("COUNTERSIGN_")]:
            del os.environ[name]
        agent_socket = f"{directory}/agent.sock"
        os.environ.update(
            COUNTERSIGN_DIR=f"{directory}/workspace",
            HOME=directory,
            SSH_AUTH_SOCK=agent_socket,
            TERM="xterm-256color",
        )
        create_workspace()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with (
            start_process("ssh-agent", "-D", "-s", "-a", agent_socket, **pipes) as ssh_agent,
            start_process(BINARY, "serve", "--listen", "127.0.0.1:0", **pipes) as server,
        ):
            assert agent_socket in ssh_agent.stdout.readline()
            url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            agent, reviewer = Client(url, "case-assistant"), Client(url, "analyst-17")
            certificate = check_http_signature(agent, reviewer)
            check_console_signatures(agent, reviewer)
        check_modified_certificates(certificate)
        check_released_workspace()
    print("ssh-keygen and both verifiers accepted the signed answers; modified certificates failed")


if __name__ == "__main__":
    main()
