"""The official MCP client edits, stages and commits through `countersign mcp`, on the reference servers.

Usage: agent_loop.py BINARY TOOLS, where TOOLS has `node_modules` and `git-venv`. `.ci/outside/servers` makes both.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters

AGENT, PERSON = "case-assistant", "analyst-17"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run_command(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Reviewer:
    """Reviews over HTTP, in another process than the agent's gateway."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self.headers = url, {"Authorization": f"Bearer {token}"}

    def send_request(self, path: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        try:
            with OPENER.open(urllib.request.Request(self.url + path, data, self.headers), timeout=60) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as problem:
            return json.load(problem)

    async def wait_for_review(self) -> str:
        async with asyncio.timeout(60):
            while not (items := self.send_request("/reviews")["items"]):
                await asyncio.sleep(0.02)
        return items[0]["requestId"]

    def open_review(self, request_id: str) -> Any:
        return self.send_request(f"/reviews/{request_id}/open", {})

    def answer_review(self, opened: Any) -> Any:
        answer = {name: opened[name] for name in ("acknowledgmentId", "digest", "code")}
        return self.send_request(f"/reviews/{opened['requestId']}/acknowledge", answer)

    def acknowledge(self, request_id: str) -> None:
        if "code" in (opened := self.open_review(request_id)):
            self.answer_review(opened)


async def run_loop(gateway: StdioServerParameters, reviewer: Reviewer, repository: Path) -> None:
    plan, notes = repository / "plan.txt", repository / "notes.txt"
    async with Client(gateway) as client:

        async def write(tool: str, while_waiting: Callable[[], None] = lambda: None, **arguments: Any) -> tuple[str, str]:
            call = asyncio.create_task(client.call_tool(tool, arguments))
            request_id = await reviewer.wait_for_review()
            while_waiting()
            await asyncio.to_thread(reviewer.acknowledge, request_id)
            result = await call
            outcome = result.structured_content
            assert (outcome["requestId"], outcome["replayed"]) == (request_id, False), outcome
            assert result.is_error == (outcome["status"] != "executed"), result
            return outcome["status"], outcome["reasonCode"]

        executed = ("executed", "ALLOWED")
        for old, new in (("one", "ONE"), ("two", "TWO")):
            assert await write("edit_file", path=str(plan), edits=[{"oldText": old, "newText": new}]) == executed
            assert await write("git_add", repo_path=str(repository), files=["plan.txt"]) == executed

        def change_as_colleague() -> None:
            notes.write_text("Draft\nA colleague's line\n")

        stale = await write("write_file", change_as_colleague, path=str(notes), content="Draft\nMine\n")
        assert stale == ("denied", "RESOURCE_CHANGED"), stale
        current = (await client.call_tool("read_text_file", {"path": str(notes)})).content[0].text
        assert await write("write_file", path=str(notes), content=current + "Mine\n") == executed

        missing = await write("git_checkout", repo_path=str(repository), branch_name="absent")
        assert missing == ("errored", "SYSTEM_REPORTED_ERROR"), missing
        for path in (repository.parent / "x", repository):
            refused = await client.call_tool("write_file", {"path": str(path), "content": ""})
            assert refused.structured_content["reasonCode"] == "FACTS_REFUSED", refused
        assert await write("git_commit", repo_path=str(repository), message="Both edits") == executed

    assert run_command("git", "-C", repository, "show", "HEAD:plan.txt") == "ONE\nTWO\n"
    assert run_command("git", "-C", repository, "log", "--format=%s") == "Both edits\nStart\n"
    assert notes.read_text() == "Draft\nA colleague's line\nMine\n"


def check_queued_calls(countersign: list[str], reviewer: Reviewer, repository: Path) -> None:
    """The agent proposes a new file, its staging and a commit before a person answers any of them."""

    def submit(tool: str, **arguments: Any) -> Any:
        command = [*countersign, "submit", "--as", AGENT]
        proposal = json.dumps({"action": tool, **arguments})
        return json.loads(subprocess.run(command, input=proposal, capture_output=True, text=True, check=False).stdout)

    write, add, commit = (
        submit("write_file", path=str(repository / "new.txt"), content="New\n")["requestId"],
        submit("git_add", repo_path=str(repository), files=["new.txt"])["requestId"],
        submit("git_commit", repo_path=str(repository), message="Add a file")["requestId"],
    )
    opened = reviewer.open_review(write)
    assert opened["texts"] == {"current": {"state": "absent"}}, opened
    assert reviewer.answer_review(opened)["status"] == "executed"
    reviewer.acknowledge(add)
    opened = reviewer.open_review(commit)
    assert opened["operation"]["review"] == {"patch": "{$current}"}, opened
    assert list(opened["texts"]) == ["current"] and opened["texts"]["current"]["text"].endswith("\n+New"), opened

    run_command("git", "-C", repository, "add", "notes.txt")
    assert reviewer.answer_review(opened)["requestStatus"] == "pending"
    reopened = reviewer.open_review(commit)
    assert reopened["texts"]["whenAnswered"] == opened["texts"]["current"], reopened
    assert "+A colleague's line" in reopened["texts"]["current"]["text"], reopened
    assert reviewer.answer_review(reopened)["status"] == "executed"

    for path in (repository.parent, repository / "absent"):
        refused = submit("git_commit", repo_path=str(path), message="Elsewhere")
        assert refused["reasonCode"] == "FACTS_REFUSED", refused


def main(binary: Path, tools: Path, root: Path) -> None:
    repository = root / "repository"
    run_command("git", "init", "--quiet", "--initial-branch=main", repository)
    (repository / "plan.txt").write_text("one\ntwo\n")
    (repository / "notes.txt").write_text("Draft\n")
    for arguments in (
        ("config", "user.name", "agent"),
        ("config", "user.email", "agent@example.com"),
        ("add", "."),
        ("commit", "--quiet", "--message=Start"),
    ):
        run_command("git", "-C", repository, *arguments)

    countersign = [str(binary), "--dir", str(root / "workspace")]
    run_command(*countersign, "init")
    import_server = [*countersign, "operations", "import", "--mcp", "--"]
    run_command(*import_server, tools / "node_modules/.bin/mcp-server-filesystem", repository)
    run_command(*import_server, tools / "git-venv/bin/mcp-server-git", "--repository", repository)

    token = run_command(*countersign, "token", "create", PERSON).strip()
    serve = [*countersign, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            reviewer = Reviewer(server.stdout.readline().split()[-1], token)
            gateway = StdioServerParameters(command=countersign[0], args=[*countersign[1:], "mcp", "--as", AGENT])
            asyncio.run(run_loop(gateway, reviewer, repository))
            check_queued_calls(countersign, reviewer, repository)
        finally:
            server.terminate()
    run_command(*countersign, "audit", "verify")
    print("ok agent_loop")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(*(Path(path).resolve() for path in (*sys.argv[1:], directory)))
