"""Gates a LangGraph tool with claim and report, and replays the call from a checkpoint.

COUNTERSIGN_TOKEN=... python3 examples/langgraph_agent.py URL RECIPIENT BODY
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode


def send_request(url: str, body: object = None, key: str | None = None) -> dict[str, Any]:
    """Sends a POST, or a GET if `body` is None. A problem with a result returns that result."""
    headers = {"Authorization": f"Bearer {os.environ['COUNTERSIGN_TOKEN']}"}
    headers |= {"Idempotency-Key": key} if key else {}
    data = None if body is None else json.dumps(body).encode()
    try:
        with urlopen(Request(url, data, headers)) as response:
            result: dict[str, Any] = json.load(response)
    except HTTPError as error:
        result = json.load(error)
        if "requestStatus" not in result:
            raise RuntimeError(result["detail"]) from error
        result["status"] = result["requestStatus"]
    # After a person's edit, only the replacement can be claimed.
    return dict(result.get("replacement", result))


def gate_tool_call(
    server: str, request: ToolCallRequest, execute: Callable[[ToolCallRequest], Any]
) -> ToolMessage:
    """Calls `execute` only with a claim. A replay gets the output that was reported for it."""
    call = request.tool_call
    # Both ids are in the checkpoint. The call's id alone may be a counter, such as `call_0`.
    key = f"{request.state['messages'][-1].id}:{call['id']}"
    result = send_request(f"{server}/proposals", call, key)
    while result["status"] in {"pending", "deferred", "granted"}:
        url = f"{server}/requests/{result['requestId']}"
        if result["status"] != "granted":
            result = send_request(f"{url}?wait=50")
        elif "executionId" in (result := send_request(f"{url}/claim", {})):
            report = {"executionId": result["executionId"], "outcome": "errored"}
            try:
                message = execute(request.override(tool_call={**call, "args": result["arguments"]}))
                report["outcome"] = "executed" if message.status == "success" else "errored"
                report["output"] = message.content
            finally:
                result = send_request(f"{url}/report", report)
    refusal = f"{result['message']} {result.get('declineReason', '')}".strip()
    return ToolMessage(
        result.get("effect", {}).get("output", refusal),
        tool_call_id=call["id"],
        status="success" if result["status"] == "executed" else "error",
    )


@tool
def send_email(recipient: str, body: str) -> str:
    """Send an email."""
    print(f"sending to {recipient}: {body}")
    return f"Sent to {recipient}."


def main(server: str, recipient: str, body: str) -> None:
    tools = ToolNode([send_email], wrap_tool_call=partial(gate_tool_call, server))
    builder = StateGraph(MessagesState).add_node("tools", tools).add_edge(START, "tools")
    graph = builder.compile(InMemorySaver())
    config: RunnableConfig = {"configurable": {"thread_id": "example"}}
    # In an agent, a model node produces this message.
    call = ToolCall(name="send_email", args={"recipient": recipient, "body": body}, id="call_0")
    state = graph.invoke({"messages": [AIMessage("", tool_calls=[call])]}, config)
    print(f"first run: {state['messages'][-1].content}")
    checkpoint = next(step for step in graph.get_state_history(config) if "tools" in step.next)
    print(f"replay: {graph.invoke(None, checkpoint.config)['messages'][-1].content}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
