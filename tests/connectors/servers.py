"""Follows docs/own-system.md from an empty directory, against the real servers that it names.

Usage: servers.py BINARY TOOLS, where TOOLS has `node_modules` and `venv`. `.ci/outside/servers` makes both.
"""

import base64
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

GUIDE = (Path(__file__).parents[2] / "docs/own-system.md").read_text()
LOGIN = "Basic " + base64.b64encode(b"admin:s3cret").decode()
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))

with socket.create_server(("127.0.0.1", 0)) as probe:
    PORT = probe.getsockname()[1]
KINTO = f"http://127.0.0.1:{PORT}/v1"


def find_guide_block(substring: str) -> str:
    """The guide's first code block that contains `substring`."""
    blocks = re.findall(r"```\w+\n(.*?)```", GUIDE, re.DOTALL)
    return next(text for text in blocks if substring in text).replace("8888", str(PORT))


def run_shell(script: str) -> str:
    return subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def run_guide_block(substring: str) -> str:
    return run_shell(find_guide_block(substring))


def submit(tool: str, **arguments: Any) -> Any:
    proposal = json.dumps({"action": tool, **arguments})
    command = ["countersign", "submit", "--as", "case-assistant"]
    return json.loads(subprocess.run(command, input=proposal, capture_output=True, text=True, check=False).stdout)


def send_request(url: str, authorization: str, body: Any = None) -> Any:
    headers = {"Authorization": authorization, "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    try:
        with LOCAL.open(urllib.request.Request(url, data, headers), timeout=60) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as problem:
        result = json.load(problem)
        return {**result, "status": result.get("requestStatus")}


def wait_until(check: Callable[[], Any]) -> Any:
    for _ in range(600):
        with contextlib.suppress(OSError):
            if value := check():
                return value
        time.sleep(0.1)
    raise TimeoutError


@contextlib.contextmanager
def run_in_background(script: str) -> Iterator["subprocess.Popen[str]"]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", f"exec {script}"], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


class Person:
    """Reviews over HTTP, as the console does."""

    def __init__(self, url: str) -> None:
        self.url, self.token = url, "Bearer " + run_shell("countersign token create analyst-17").strip()

    def list_reviews(self) -> list[Any]:
        return send_request(f"{self.url}/reviews", self.token)["items"]

    def get_detail(self, result: Any) -> Any:
        return send_request(f"{self.url}/reviews/{result['requestId']}", self.token)

    def acknowledge(self, result: Any, after_open: Callable[[], Any] = lambda: None) -> str:
        review = f"{self.url}/reviews/{result['requestId']}"
        opened = send_request(f"{review}/open", self.token, {})
        after_open()
        answer = {key: opened[key] for key in ("acknowledgmentId", "digest", "code")}
        return send_request(f"{review}/acknowledge", self.token, answer)["status"]


def check_filesystem(person: Person) -> None:
    plan = Path("files/plan.txt").absolute()
    report = run_guide_block("import --mcp")
    assert all(line in report for line in find_guide_block("added: passes").splitlines()[:-1]), report
    read, write = map(json.loads, run_guide_block('"read_text_file", "path"').splitlines())
    assert read["effect"]["output"]["content"][0]["text"] == "Draft\n", read
    assert (write["status"], plan.read_text()) == ("pending", "Draft\n"), write
    assert person.get_detail(write)["texts"] == {"current": {"state": "present", "text": "Draft\n"}}
    assert (person.acknowledge(write), plan.read_text()) == ("executed", "Final\n")

    exact = "\ufeffe\u0301\r\n\u202e\0 \U0001f600\t"
    assert person.acknowledge(submit("write_file", path=str(plan), content=exact)) == "executed"
    assert plan.read_bytes() == exact.encode()
    outside = Path("outside.txt").absolute()
    assert (submit("write_file", path=str(outside), content="x")["reasonCode"], outside.exists()) == ("FACTS_REFUSED", False)
    unmatched = submit("edit_file", path=str(plan), edits=[{"oldText": "absent", "newText": "b"}])
    assert (unmatched["reasonCode"], plan.read_bytes()) == ("REPLACEMENT_NOT_EXACT", exact.encode())
    nested = submit("edit_file", path=str(plan), edits=[{"oldText": "a", "newText": "b", "force": True}])
    assert nested["reasonCode"] == "proposal.schema.unknown-argument", nested


def check_through_mcp(person: Person) -> None:
    plan = Path("files/plan.txt").absolute()
    with run_in_background(find_guide_block("mcp --as")) as gateway, ThreadPoolExecutor() as pool:

        def ask(method: str, **params: Any) -> Any:
            message = {"jsonrpc": "2.0", "id": time.monotonic_ns() % 10**9, "method": method, "params": params}
            print(json.dumps(message), file=gateway.stdin, flush=True)
            return next(reply for reply in map(json.loads, gateway.stdout) if "id" in reply)["result"]

        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "t", "version": "1"})
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=gateway.stdin, flush=True)
        for content in ("A", "B", "A"):
            write = pool.submit(ask, "tools/call", name="write_file", arguments={"path": str(plan), "content": content})
            assert person.acknowledge(wait_until(person.list_reviews)[0]) == "executed"
            assert write.result()["structuredContent"]["status"] == "executed"
            read = ask("tools/call", name="read_text_file", arguments={"path": str(plan)})
            assert read["content"][0]["text"] == plan.read_text() == content, read


def check_unusual_files(person: Person) -> None:
    file = Path("files/unusual").absolute()
    for content, state in ((b"caf\xe9\n", "unavailable"), (b"line\r\n" * 690_000, "present"), (b"x" * (5 << 20), "unavailable")):
        file.write_bytes(content)
        write = submit("write_file", path=str(file), content="Mine")
        current = person.get_detail(write)["texts"]["current"]
        assert current["state"] == state and (state != "present" or current["text"].encode() == content)
        assert person.acknowledge(write) == "executed"

    # In each case the server would change more than the diff shows, or another line.
    for content, old in ((b"  a = 1\n", "\ta = 1"), (b"a = 1\na = 1\n", "a = 1"), (b"a = 1\r\nb\r\n", "a = 1")):
        file.write_bytes(content)
        edit = submit("edit_file", path=str(file), edits=[{"oldText": old, "newText": "a = 2"}])
        assert (edit["status"], edit["reasonCode"]) == ("denied", "REPLACEMENT_NOT_EXACT"), edit

    # An edit may depend on an earlier one that still waits, so it is checked before its write.
    file.write_text("a\nb\n")
    edits = [
        submit("edit_file", path=str(file), edits=[{"oldText": old, "newText": new}])
        for old, new in (("a", "c"), ("c", "b"), ("b", "d"))
    ]
    assert [person.acknowledge(edit) for edit in edits] == ["executed", "executed", "failed"]
    assert file.read_text() == "b\nb\n"


def check_changed_file(person: Person) -> None:
    file = Path("files/plan.txt").absolute()
    file.write_text("Draft")
    edit = submit("edit_file", path=str(file), edits=[{"oldText": "Draft", "newText": "Final"}])
    assert person.acknowledge(edit, lambda: file.write_text("Draft 2")) == "denied"
    texts = person.get_detail(edit)["texts"]
    assert (texts["whenProposed"]["text"], texts["current"]["text"]) == ("Draft", "Draft 2"), texts

    run_guide_block("[mcp.facts]")
    for file in (Path("files/plan.txt").absolute(), Path("files/new.txt").absolute()):
        write = submit("write_file", path=str(file), content="Mine")
        assert person.acknowledge(write, lambda file=file: file.write_text("Theirs")) == "denied"
        assert file.read_text() == person.get_detail(write)["texts"]["current"]["text"] == "Theirs"
        write = submit("write_file", path=str(file), content="Theirs and mine")
        assert (person.acknowledge(write), file.read_text()) == ("executed", "Theirs and mine")
    assert re.search(r"write_file +write +your edits are kept", run_shell(find_guide_block("import --mcp").splitlines()[-1]))


def check_memory(person: Person) -> None:
    run_shell('countersign operations import --mcp --env MEMORY_FILE_PATH="$PWD/graph.jsonl" -- node_modules/.bin/mcp-server-memory')
    entity = {"name": "Zoë", "entityType": "person", "observations": ["Prefers email."]}
    assert submit("create_entities", entities=[{**entity, "admin": True}])["status"] == "rejected"
    write = submit("create_entities", entities=[entity])
    assert not Path("graph.jsonl").exists()
    assert person.acknowledge(write) == "executed"
    assert submit("read_graph")["effect"]["output"]["structuredContent"]["entities"] == [entity]


def check_kinto(person: Person) -> None:
    run_guide_block("put()")
    run_guide_block("operations new")
    operation = Path("workspace/operations/ticket.comment.toml")
    beginning = operation.read_text().split("\n[http]\n")[0]
    operation.write_text(f"{beginning}\n{find_guide_block('[http.call]')}")
    checked = run_guide_block("dry-run --as")
    assert "at most once (no version check, no fence)" in checked
    explained = [line for line in find_guide_block("Outcome  ").splitlines() if not line.startswith("Facts")]
    assert all(line in checked for line in explained), checked

    def comments() -> list[str]:
        return [comment["text"] for comment in json.loads(run_guide_block("admin:s3cret http"))["data"]]

    result = json.loads(run_guide_block("submit --as case-assistant comment.json"))
    assert (person.acknowledge(result, lambda: run_guide_block("Lost delivery")), comments()) == ("pending", [])
    assert (person.acknowledge(result), comments()) == ("executed", ["A replacement ships on Friday."])
    assert submit("ticket.comment", ticket="T-2", text="No such ticket.")["status"] == "denied"

    # Kinto checks a record's own version as it writes.
    facts = find_guide_block("[http.call]").split("[http.call]")[0].replace("deduplicates", "checks_versions")
    call = """[http.call]
method = "PATCH"
path = "/collections/tickets/records/{ticket}"
headers.If-Match = "{$version}"
body.data.note = "{text}"
"""
    operation.write_text(f"{beginning}\n{facts}{call}")
    assert person.acknowledge(submit("ticket.comment", ticket="T-1", text="Noted.")) == "executed"
    assert send_request(f"{KINTO}/buckets/support/collections/tickets/records/T-1", LOGIN)["data"]["note"] == "Noted."


def main(binary: Path, tools: Path) -> None:
    for installed in ("node_modules", "venv"):
        Path(installed).symlink_to(tools / installed)
    os.environ.update(PATH=f"{binary.parent}:{os.environ['PATH']}", COUNTERSIGN_DIR=str(Path("workspace").absolute()))
    run_guide_block("countersign init")
    initialize, start = find_guide_block("kinto start").splitlines()
    run_shell(initialize)
    with run_in_background(start.removesuffix("&")), run_in_background("countersign serve --listen 127.0.0.1:0 2> serve.log") as serve:
        person = Person(serve.stdout.readline().split()[-1])
        wait_until(lambda: send_request(f"{KINTO}/", LOGIN))
        for check in (check_filesystem, check_through_mcp, check_unusual_files, check_changed_file, check_memory, check_kinto):
            check(person)
            print("ok", check.__name__, flush=True)
    run_shell("countersign audit verify")


if __name__ == "__main__":
    paths = [Path(path).resolve() for path in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*paths)
