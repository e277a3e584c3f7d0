"""Tries an installed binary from an empty directory: the demo, a lesson and the README's steps."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import tempfile
import time

BINARY = sys.argv[1]
NOTE = {"caseId": "case-509", "noteKind": "status-update", "noteText": "Refund approved."}
PROPOSAL = {"schemaVersion": 1, "proposalId": "p-1", "modelId": "m", "toolName": "case.add-note"}


class Screen:
    def __init__(self, *arguments: str) -> None:
        self.pid, self.device = pty.fork()
        if not self.pid:
            os.execv(BINARY, [BINARY, *arguments])

    def wait_for_text(self, pattern: str) -> re.Match[str]:
        """Requests redraws until the output matches `pattern`. Cursor moves count as spaces."""
        deadline, output = time.monotonic() + 30, b""
        while time.monotonic() < deadline:
            if select.select([self.device], [], [], 0.3)[0]:
                output += os.read(self.device, 1 << 16)
            else:
                os.write(self.device, b"\x0c")
            text = re.sub(r"(\x1b\[[0-9;?]*[A-Za-z]| )+", " ", output.decode(errors="ignore"))
            if found := re.search(pattern, text):
                return found
        sys.exit(f"The screen never showed {pattern}:\n{text}")

    def send_keys(self, keys: str) -> None:
        time.sleep(0.4)
        for key in keys:
            os.write(self.device, key.encode())
            time.sleep(0.08)

    def quit(self) -> None:
        self.send_keys("\x03")
        assert os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]) == 0


def run_binary(*arguments: str, stdin: str = "") -> str:
    return subprocess.check_output([BINARY, *arguments], input=stdin, text=True)


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    os.environ.update(COUNTERSIGN_DIR=f"{directory}/workspace", TERM="xterm-256color")
    for command in ([], ["learn", run_binary("learn", "--list").split()[0]]):
        screen = Screen(*command)
        screen.wait_for_text(r"analyst-17")
        screen.quit()
    run_binary("init")
    result = run_binary(
        "submit", "--as", "case-assistant", stdin=json.dumps(PROPOSAL | {"arguments": NOTE})
    )
    assert json.loads(result)["status"] == "pending", result
    screen = Screen("console", "--as", "analyst-17")
    screen.wait_for_text("case-509")
    screen.send_keys("\r")
    screen.wait_for_text("SHA-256")
    screen.send_keys("a")
    screen.send_keys(screen.wait_for_text(r"Type (\d{4}) to acknowledge")[1] + "\r")
    screen.wait_for_text("Executed")
    screen.quit()
    effects = json.loads(run_binary("records", "show", "case-509"))["effects"]
    assert [effect["arguments"] for effect in effects] == [NOTE], effects
    print("The installed binary ran the demo, a lesson, init, submit and the console.")
