"""Runs the real Claude Code, Codex and Gemini CLI with the hook, against a scripted model.

The hosts are large, so CI does not run this. From the repository's root:

    npm install --prefix target/hosts @anthropic-ai/claude-code @openai/codex @google/gemini-cli
    python3 tests/api/outside/hosts.py target/debug/countersign target/hosts/node_modules/.bin
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from mock_model import Json, ToolCall, serve_model

AGENT, PERSON = "case-assistant", "analyst-17"
SETTINGS_PATHS = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
DECLINE_REASON = "Keep that file."
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-one\n+two\n*** End Patch\n"


def build_shell_call(host: str, command: str) -> ToolCall:
    """Return the model's call of the host's shell tool."""
    if host == "codex":
        return "exec_command", {"cmd": command}
    return "Bash" if host == "claude-code" else "run_shell_command", {"command": command}


def build_edit_calls(host: str, path: Path) -> list[ToolCall]:
    """Return the calls that change `one` to `two` in `path`."""
    edit = {"file_path": str(path), "old_string": "one", "new_string": "two"}
    if host == "claude-code":
        return [("Read", {"file_path": str(path)}), ("Edit", edit)]
    if host == "codex":
        return [("apply_patch", PATCH)]
    return [("replace", edit | {"file_path": path.name, "instruction": "Change it."})]


def configure_host(host: str, home: Path, settings: Json, url: str) -> tuple[list[str], Json]:
    """Write the settings, with telemetry off. Return the command line and the environment."""
    # Any request that is not for the model goes to the mock as a proxy, which refuses it.
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "NO_PROXY": "127.0.0.1"}
    environment |= {"HTTPS_PROXY": url, "HTTP_PROXY": url}
    path = home / SETTINGS_PATHS[host]
    path.parent.mkdir(parents=True, exist_ok=True)
    if host == "claude-code":
        command = ["claude", "--permission-mode", "default", "-p", "go"]
        environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "mock"}
        environment["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    elif host == "codex":
        command = ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust"]
        command += ["--sandbox", "danger-full-access", "go"]
        path.with_name("config.toml").write_text(
            'model = "gpt-5.5"\nmodel_provider = "mock"\ncheck_for_update_on_startup = false\n'
            "analytics.enabled = false\nfeatures.plugins = false\n"
            f'model_providers.mock = {{ name = "mock", base_url = "{url}/v1" }}\n'
        )
    else:
        command = ["gemini", "--model", "gemini-2.5-flash", "--yolo", "-p", "go"]
        environment |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "mock"}
        environment["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        settings = settings | {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
    path.write_text(json.dumps(settings))
    return command, environment


class Reviewer:
    """Answers the agent's requests over HTTP."""

    def __init__(self, port: int, token: str) -> None:
        self.port, self.token = port, token

    def send(self, path: str, body: Json | None = None) -> Json:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, text, {"Authorization": f"Bearer {self.token}"})
            return dict(json.load(connection.getresponse()))

    def answer_requests(self) -> None:
        for item in self.send("/reviews")["items"]:
            path = f"/reviews/{item['requestId']}"
            command = self.send(path)["content"]["arguments"].get("command")
            if command == "touch declined":
                self.send(f"{path}/decline", {"reason": DECLINE_REASON})
            elif command == "touch original":
                self.send(f"{path}/edit", {"text": "touch edited"})
            else:
                review = self.send(f"{path}/open", {})
                keys = ("acknowledgmentId", "digest", "code")
                self.send(f"{path}/acknowledge", {key: review[key] for key in keys})


def run_host(
    host: str, root: Path, settings: Json, calls: list[ToolCall], poll: Callable[[], None]
) -> str:
    """Run `host` through `calls`, and return the last request that the model received."""
    with serve_model(calls) as model:
        command, environment = configure_host(host, root / "home", settings, model.url)
        command[0] = str(Path(sys.argv[2]).resolve() / command[0])
        with (root / "log").open("w") as log:
            child = subprocess.Popen(
                command,
                cwd=root / "project",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            deadline = time.monotonic() + 120
            while child.poll() is None and time.monotonic() < deadline:
                poll()
                time.sleep(0.1)
            assert child.returncode == 0, (root / "log").read_text()
        finally:
            child.kill()
        return json.dumps(model.requests[-1])


def check_host(host: str, root: Path, binary: str) -> None:
    """Check an allowed, an acknowledged, an edited and a declined call, and a missing hook."""
    program = [binary, "--dir", str(root / "workspace")]

    def run_command(*arguments: str) -> str:
        command = [*program, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    project = root / "project"
    project.mkdir()
    (project / "a.txt").write_text("one\n")
    run_command("init")
    settings = run_command("operations", "import", "--hook", host, "--as", AGENT)
    policy = root / f"workspace/policy/{host}.cedar"
    text = policy.read_text().replace("// unless", "unless").replace("//   ", "  ")
    policy.write_text(text.replace("// }", "}"))
    token = run_command("token", "create", PERSON).strip()
    commands = ["pwd", "touch acknowledged", "touch original", "touch declined", "ls absent"]
    calls = [build_shell_call(host, command) for command in commands]
    calls += build_edit_calls(host, project / "a.txt")
    serve = [*program, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            reviewer = Reviewer(int(server.stdout.readline().split(b":")[-1]), token)
            transcript = run_host(host, root, json.loads(settings), calls, reviewer.answer_requests)
            rows = reviewer.send("/requests?list=history")["rows"]
        finally:
            server.terminate()
    statuses = [row["status"] for row in reversed(rows)]
    error_status = "executed" if host == "codex" else "errored"
    expected = ["executed", "executed", "replaced", "executed", "declined", error_status, "executed"]
    assert statuses == expected, statuses
    assert DECLINE_REASON in transcript and "A person edited this call" in transcript
    assert (project / "a.txt").read_text() == "two\n"

    broken_settings = json.loads(settings.replace(binary, "/nonexistent"))
    calls = [build_shell_call(host, "touch ungated")]
    assert "Countersign hook failed" in run_host(host, root, broken_settings, calls, lambda: None)
    assert sorted(os.listdir(project)) == ["a.txt", "acknowledged", "edited"]


if __name__ == "__main__":
    for host_name in sys.argv[3:] or SETTINGS_PATHS:
        with tempfile.TemporaryDirectory() as directory:
            check_host(host_name, Path(directory).resolve(), str(Path(sys.argv[1]).resolve()))
        print(f"{host_name}: passed")
