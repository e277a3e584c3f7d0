"""Opening and scrolling the diff of a 1 MiB file, whose old text a loopback server returns."""

import http.server
import json
import random
import threading
from collections.abc import Iterator
from pathlib import Path

from harness import AGENT, PERSON, Workspace
from screens import DOWN, ENTER, spawn_in_terminal

TEXT_SIZE = 1_000_000
FIXTURES = Path(__file__).parent / "../fixtures/sessions/diffs"
HTTP_TABLES = """
[http.facts]
path = "/{path}"

[http.call]
method = "PUT"
path = "/{path}"
body = { content = "{content}" }
"""


def generate_cases() -> Iterator[tuple[str, str, str]]:
    """Yield the name, the old text and the new text of each case."""
    rng = random.Random(3)
    lines = [
        f"    total_{index:05} = add(total, {rng.getrandbits(64):020})\n"
        for index in range(TEXT_SIZE // 51)
    ]
    old = "".join(lines)
    yield "one line changed", old, old.replace("total_09000", "total_9000")
    yield "every line changed", old, old.replace("add", "sub")
    yield "lines shuffled", old, "".join(rng.sample(lines, len(lines)))
    # A newline takes two bytes in a proposal.
    alike = "ab\n" * (TEXT_SIZE // 4)
    yield "all lines alike", f"first\n{alike}last\n", f"1st\n{alike}end\n"
    old_bits, new_bits = ("".join(rng.choices(["no\n", "on\n"], k=TEXT_SIZE // 4)) for _ in "ab")
    yield "two lines in random order", old_bits, new_bits
    minified = old.replace("\n", ";")
    yield "one huge line", minified, minified.replace("000 =", "000 +=")


def measure_diffs(binary: Path, directory: Path) -> Iterator[tuple[str, float]]:
    """Measure opening each case, and scrolling it with its folds expanded."""
    current_text = b""

    class FileHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            header = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\n"
            header += f"Content-Length: {len(current_text)}\r\n\r\n"
            self.wfile.write(header.encode() + current_text)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for index, (name, old, new) in enumerate(generate_cases()):
            current_text = old.encode()
            workspace = create_workspace(binary, directory / f"diff-{index}", server.server_port)
            envelope = {"schemaVersion": 1, "proposalId": "diff", "modelId": "bench"}
            call = {"toolName": "file.write", "arguments": {"path": "big-file", "content": new}}
            file = workspace.write_input([json.dumps(envelope | call).encode()])
            workspace.time_command("submit", "--as", AGENT, file)
            with spawn_in_terminal(workspace.build_command("console", "--as", PERSON)) as screen:
                screen.wait_for_text("big-file", screen.started)
                open_ms = screen.measure_key_press_until(ENTER, "SHA-256")
                yield f"Open a 1 MiB diff, {name} (ms)", open_ms
                screen.measure_key_press(b"z", idle_timeout=1)
                yield f"Scroll a 1 MiB diff, {name} (ms)", screen.measure_repaint(DOWN)
        server.shutdown()


def create_workspace(binary: Path, directory: Path, port: int) -> Workspace:
    """Create a workspace whose operation `file.write` reads the old text from `port`."""
    workspace = Workspace(binary, directory)
    workspace.run("operations", "new", "project", "--url", f"http://127.0.0.1:{port}")
    (directory / "operations/project.toml").unlink()
    operation = (FIXTURES / "operations/file.write.toml").read_text()
    (directory / "operations/file.write.toml").write_text(operation + HTTP_TABLES)
    (directory / "policy/project.cedar").write_text((FIXTURES / "policy/project.cedar").read_text())
    return workspace
