"""An agent on the official MCP client, which proposes a note and waits if a person must answer.

pip install -r examples/requirements.txt
COUNTERSIGN_TOKEN=... python3 examples/mcp_agent.py URL CASE TEXT
"""

import asyncio
import os
import sys

from mcp import Client
from mcp.client.oauth import BearerAuth
from mcp.types import CallToolResult, TextContent


def report(result: CallToolResult) -> tuple[str, str]:
    """Prints what a model would read, and gives the request's id and status."""
    print(next(part.text for part in result.content if isinstance(part, TextContent)), flush=True)
    outcome = result.structured_content or {}
    # If a person edited it, their version is the one that may run.
    outcome = outcome.get("replacement", outcome)
    return outcome.get("requestId", ""), outcome.get("status", "")


async def main(server: str, case: str, text: str) -> int:
    auth = BearerAuth(os.environ["COUNTERSIGN_TOKEN"])
    async with Client(f"{server}/mcp", auth=auth) as client:
        print("Tools:", *(tool.name for tool in (await client.list_tools()).tools), flush=True)
        note = {"caseId": case, "noteKind": "status-update", "noteText": text}
        request, status = report(await client.call_tool("case_add_note", note))
        while status == "pending":
            question = {"requestId": request, "wait": True}
            request, status = report(await client.call_tool("request_status", question))
    return 0 if status == "executed" else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])) if len(sys.argv) == 4 else __doc__)
