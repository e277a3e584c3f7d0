"""A scripted model on loopback, for the APIs of Claude Code, Codex and Gemini CLI."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
# A tool's name and its input. A string is the input of a free-form tool.
ToolCall = tuple[str, Json | str]


def build_anthropic_events(call: ToolCall | None, call_id: str) -> list[Json]:
    """Return the stream of one Messages response."""
    block: Json = {"type": "text", "text": ""}
    delta: Json = {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{call_id}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": "mock"}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def build_openai_events(call: ToolCall | None, call_id: str) -> list[Json]:
    """Return the stream of one Responses response."""
    text = {"type": "output_text", "text": "Done."}
    item: Json = {"type": "message", "role": "assistant", "content": [text]}
    if call:
        item = {"call_id": f"call_{call_id}", "name": call[0]}
        if isinstance(call[1], str):
            item |= {"type": "custom_tool_call", "input": call[1]}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call[1])}
    return [
        {"type": "response.created", "response": {"id": call_id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": call_id}},
    ]


def build_gemini_events(call: ToolCall | None) -> list[Json]:
    """Return the stream of one `streamGenerateContent` response."""
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
    content = {"role": "model", "parts": [part]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


class MockModel(ThreadingHTTPServer):
    """Responds with each of `calls` in turn, and then with a text."""

    def __init__(self, calls: list[ToolCall]) -> None:
        super().__init__(("127.0.0.1", 0), ModelHandler)
        self.calls = iter(calls)
        # The requests that offered tools. The last one has every tool result.
        self.requests: list[Json] = []
        self.url = f"http://127.0.0.1:{self.server_port}"


class ModelHandler(BaseHTTPRequestHandler):
    """Serves the three APIs. Any other method, such as a proxy's CONNECT, gets a 501."""

    server: MockModel

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = None
        if request.get("tools"):
            self.server.requests.append(request)
            call = next(self.server.calls, None)
        call_id = f"mock{len(self.server.requests)}x"
        if "/messages" in self.path:
            events = build_anthropic_events(call, call_id)
        elif "/responses" in self.path:
            events = build_openai_events(call, call_id)
        else:
            events = build_gemini_events(call)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *arguments: object) -> None:
        pass


@contextmanager
def serve_model(calls: list[ToolCall]) -> Iterator[MockModel]:
    """Run a `MockModel` on a thread."""
    with MockModel(calls) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()
