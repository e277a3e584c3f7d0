"""Runs examples/langgraph_agent.py against `serve`, on loopback. Run by .ci/outside/langgraph."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).resolve().parents[3]


class ExampleTests(unittest.TestCase):
    def setUp(self) -> None:
        workspace = Path(self.enterContext(tempfile.TemporaryDirectory()), "workspace")
        self.command = [str(ROOT / "target/debug/countersign"), "--dir", str(workspace)]
        self.run_command("init")
        shutil.copy(ROOT / "examples/send_email.toml", workspace / "operations")
        shutil.copy(ROOT / "examples/send_email.cedar", workspace / "policy")
        self.agent_token = self.run_command("token", "create", "case-assistant")
        self.person_token = self.run_command("token", "create", "analyst-17")
        serve = [*self.command, "serve", "--listen", "127.0.0.1:0"]
        server = subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.enterContext(server)
        self.addCleanup(server.terminate)
        self.url = server.stdout.readline().decode().split()[-1]

    def run_command(self, *arguments: str) -> str:
        return subprocess.check_output(
            [*self.command, *arguments], text=True, stderr=subprocess.DEVNULL
        ).strip()

    def send_as_person(self, path: str, body: object = None) -> dict[str, Any]:
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, {"Authorization": f"Bearer {self.person_token}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)

    def start_agent(self, recipient: str) -> subprocess.Popen[str]:
        script = str(ROOT / "examples/langgraph_agent.py")
        agent = subprocess.Popen(
            [sys.executable, script, self.url, recipient, "Hello."],
            env=os.environ | {"COUNTERSIGN_TOKEN": self.agent_token, "no_proxy": "*"},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enterContext(agent)
        self.addCleanup(agent.kill)
        return agent

    def wait_for_review(self) -> str:
        deadline = time.monotonic() + 60
        while not (items := self.send_as_person("/reviews")["items"]):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        return f"/reviews/{items[0]['requestId']}"

    def assert_output(self, agent: subprocess.Popen[str], lines: list[str], claim_count: int) -> None:
        self.assertEqual(agent.communicate(timeout=60)[0].splitlines(), lines)
        self.assertEqual(agent.returncode, 0)
        receipts = self.run_command("audit", "export").splitlines()
        events = [json.loads(receipt)["event"] for receipt in receipts]
        for event in ("granted", "claimed", "caller-reported"):
            self.assertEqual(events.count(event), claim_count, events)

    def test_an_allowed_call_runs_once_and_its_replay_gets_the_output(self) -> None:
        expected = [
            "sending to team@example.com: Hello.",
            "first run: Sent to team@example.com.",
            "replay: Sent to team@example.com.",
        ]
        self.assert_output(self.start_agent("team@example.com"), expected, 1)

    def test_an_edited_call_runs_once_with_the_reviewed_arguments(self) -> None:
        agent = self.start_agent("sales@example.org")
        self.send_as_person(f"{self.wait_for_review()}/edit", {"text": "Edited."})
        path = self.wait_for_review()
        opened = self.send_as_person(f"{path}/open", {})
        reply = {name: opened[name] for name in ("acknowledgmentId", "digest", "code")}
        self.send_as_person(f"{path}/acknowledge", reply)
        expected = [
            "sending to sales@example.org: Edited.",
            "first run: Sent to sales@example.org.",
            "replay: Sent to sales@example.org.",
        ]
        self.assert_output(agent, expected, 1)

    def test_a_declined_call_does_not_run_and_the_model_gets_the_reason(self) -> None:
        agent = self.start_agent("sales@example.org")
        reason = "Wrong recipient."
        result = self.send_as_person(f"{self.wait_for_review()}/decline", {"reason": reason})
        content = f"{result['message']} {reason}"
        self.assert_output(agent, [f"first run: {content}", f"replay: {content}"], 0)


if __name__ == "__main__":
    unittest.main()
