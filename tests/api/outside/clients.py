"""Tests third-party clients against the built binary, on loopback. Run by .ci/outside/clients."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import anthropic.types as anthropic
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.types import Tool
from openai.types import chat, responses
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from pydantic import TypeAdapter

ROOT = Path(__file__).resolve().parents[3]
BINARY = str(ROOT / "target/debug/countersign")
AGENT, PERSON = "case-assistant", "analyst-17"


def build_note(case: str, text: str) -> dict[str, str]:
    return {"caseId": case, "noteKind": "status-update", "noteText": text}


class ServerTests(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        asyncio.get_running_loop().set_debug(False)

    def setUp(self) -> None:
        self.directory = self.enterContext(tempfile.TemporaryDirectory())
        self.command = [BINARY, "--dir", f"{self.directory}/workspace"]
        self.run_command("init")
        self.tokens = {principal: self.run_command("token", "create", principal) for principal in (AGENT, PERSON)}
        serve = [*self.command, "serve", "--listen", "127.0.0.1:0"]
        server = subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.enterContext(server)
        self.addCleanup(server.terminate)
        self.url = server.stdout.readline().decode().split()[-1]

    def run_command(self, *arguments: str) -> str:
        process = subprocess.run([*self.command, *arguments], capture_output=True, check=True)
        return process.stdout.decode().strip()

    def set_limit(self, name: str, value: int) -> None:
        path = Path(self.directory, "workspace/countersign.toml")
        lines = path.read_text().splitlines()
        new = [f"{name} = {value}" if line.startswith(f"{name} =") else line for line in lines]
        path.write_text("\n".join(new))

    def fetch(self, principal: str | None, path: str, body: str | None = None) -> str:
        headers = {"Authorization": f"Bearer {self.tokens[principal]}"} if principal else {}
        request = Request(self.url + path, body and body.encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read().decode()

    def approve(self) -> None:
        """Waits for a pending request, and acknowledges it."""
        deadline = time.monotonic() + 60
        while not (items := json.loads(self.fetch(PERSON, "/reviews"))["items"]):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)
        path = f"/reviews/{items[0]['requestId']}"
        opened = json.loads(self.fetch(PERSON, f"{path}/open", "{}"))
        reply = {name: opened[name] for name in ("acknowledgmentId", "digest", "code")}
        self.fetch(PERSON, f"{path}/acknowledge", json.dumps(reply))

    def count_effects(self, case: str) -> int:
        return len(json.loads(self.run_command("records", "show", case))["effects"])

    def create_mcp_client(self, transport: str, mode: str) -> Client:
        if transport == "http":
            return Client(f"{self.url}/mcp", auth=BearerAuth(self.tokens[AGENT]), mode=mode)
        local = [*self.command[1:], "--as", AGENT]
        arguments = local if transport == "stdio" else ["--server", self.url]
        token = {"COUNTERSIGN_TOKEN": self.tokens[AGENT]}
        server = StdioServerParameters(command=BINARY, args=["mcp", *arguments], env=token)
        return Client(server, mode=mode)

    async def check_mcp_flow(self, client: Client, text: str) -> None:
        async def call(tool: str, arguments: dict[str, str], **options: Any) -> dict[str, Any]:
            result = await client.call_tool(tool, arguments, **options)
            return result.structured_content | {"isError": result.is_error}

        names = [tool.name for tool in (await client.list_tools()).tools]
        self.assertEqual(
            names, ["case_add_note", "reverse_fee", "request_status", "withdraw_request"]
        )
        self.assertTrue((await call("case_add_note", build_note("case-311", text)))["isError"])

        self.set_limit("mcp_wait_seconds", 1)
        first = await call("case_add_note", build_note("case-509", text))
        self.assertEqual((first["status"], first["isError"]), ("pending", False))

        self.set_limit("mcp_wait_seconds", 120)
        progressed = asyncio.Event()

        async def on_progress(*_: object) -> None:
            progressed.set()

        retry = call("case_add_note", build_note("case-509", text), progress_callback=on_progress)
        retry = asyncio.create_task(retry)
        await asyncio.wait_for(progressed.wait(), 60)
        await asyncio.to_thread(self.approve)
        results = [
            await retry,
            await call("case_add_note", build_note("case-509", text)),
            await call("request_status", {"requestId": first["requestId"]}),
        ]
        for result in results:
            self.assertEqual(
                (result["requestId"], result["status"]), (first["requestId"], "executed")
            )

    async def test_the_official_mcp_client_lists_calls_waits_retries_and_gets_the_result(self) -> None:
        cases = [(transport, mode) for transport in ("stdio", "http", "bridge") for mode in ("legacy", "auto")]
        for count, (transport, mode) in enumerate(cases, 1):
            async with self.create_mcp_client(transport, mode) as client:
                self.assertEqual(client.protocol_version >= "2026", mode == "auto")
                await self.check_mcp_flow(client, f"{transport} {mode}")
            self.assertEqual(self.count_effects("case-509"), count)

    def test_calls_are_taken_as_the_sdks_serialize_them(self) -> None:
        name, arguments = "case_add_note", build_note("case-204", "From an SDK.")
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls = [
            chat.ChatCompletionMessageFunctionToolCall(id="a", type="function", function=function),
            responses.ResponseFunctionToolCall(call_id="b", type="function_call", **function),
            anthropic.ToolUseBlock(id="c", type="tool_use", name=name, input=arguments),
        ]
        for call in calls:
            forms = [call.model_dump_json(), call.to_json(), json.dumps(call.model_dump())]
            results = [json.loads(self.fetch(AGENT, "/proposals", form)) for form in forms]
            self.assertEqual([result["replayed"] for result in results], [False, True, True])
        self.assertEqual(self.count_effects("case-204"), 3)

    def test_declarations_have_the_sdks_types(self) -> None:
        for shape, kind in [
            ("openai", chat.ChatCompletionFunctionToolParam),
            ("responses", responses.FunctionToolParam),
            ("anthropic", anthropic.ToolParam),
            ("mcp", Tool),
        ]:
            tools = json.loads(self.run_command("tools", "--format", shape))
            self.assertGreaterEqual(len(tools), 2)
            for tool in tools:
                read = TypeAdapter(kind).validate_python(tool)
                read = (
                    read.model_dump(by_alias=True, exclude_unset=True) if shape == "mcp" else read
                )
                # A field that the SDK does not know would have been dropped.
                self.assertEqual(set(read), set(tool))

    def test_prometheus_reads_the_metrics(self) -> None:
        self.fetch(PERSON, "/reviews")
        for principal in (None, PERSON):
            families = text_string_to_metric_families(self.fetch(principal, "/metrics"))
            self.assertIn("countersign_http_requests", [family.name for family in families])

    def test_the_examples_wait_for_a_person_and_get_the_result(self) -> None:
        self.set_limit("mcp_wait_seconds", 1)
        for count, name in enumerate(["http_agent.py", "mcp_agent.py"], 1):
            command = [sys.executable, ROOT / "examples" / name, self.url, "case-509", name]
            token = {"COUNTERSIGN_TOKEN": self.tokens[AGENT]}
            with subprocess.Popen(command, env=token, stdout=subprocess.PIPE, text=True) as agent:
                next(line for line in agent.stdout if line.lower().startswith("pending"))
                self.approve()
                self.assertIn("executed", agent.stdout.readlines()[-1].lower())
            self.assertEqual((agent.returncode, self.count_effects("case-509")), (0, count))

    def test_schemathesis_finds_no_server_error_or_undocumented_answer(self) -> None:
        self.set_limit("ai_refusals_per_minute", 10**9)
        call = json.dumps(
            {"type": "call", "name": "case_add_note", "arguments": build_note("case-509", "x")}
        )
        # Policy and the operations refuse much that a schema allows.
        options = ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
        options += ["--seed", "1", "--max-examples", "25", "--phases", "examples,coverage,fuzzing"]
        # The event stream never ends. Each verb for a review gets a request that is still pending.
        runs = [(PERSON, "^(?!/events)"), (AGENT, "^/(proposals|mcp|me|requests/)")]
        runs += [(PERSON, "/(open|acknowledge|resource)$"), (PERSON, "/edit$")]
        for principal, paths in runs:
            request = json.loads(self.fetch(principal, "/proposals", call))["requestId"]
            real = {"path.id": request, "path.requestId": request, "path.caseId": "case-204"}
            settings = "".join(f'"{name}" = "{value}"\n' for name, value in real.items())
            Path(self.directory, "schemathesis.toml").write_text(f"[parameters]\n{settings}")
            command = [Path(sys.executable).with_name("st"), "run", f"{self.url}/openapi.json"]
            command += ["--header", f"Authorization: Bearer {self.tokens[principal]}"]
            command += ["--include-path-regex", paths, *options]
            process = subprocess.run(command, cwd=self.directory, capture_output=True, check=False)
            self.assertEqual(process.returncode, 0, process.stdout.decode() + process.stderr.decode())


if __name__ == "__main__":
    unittest.main(verbosity=2)
