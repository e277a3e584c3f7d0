"""An agent that proposes a note over HTTP, and waits if a person must answer.

COUNTERSIGN_TOKEN=... python3 examples/http_agent.py URL CASE TEXT
"""

import json
import os
import sys
import uuid
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

WAITING = {"pending", "deferred", "unknown"}


def ask(url: str, body: object = None) -> dict[str, Any]:
    """Gives the result, also when it comes as a problem."""
    request = Request(
        url,
        data=None if body is None else json.dumps(body).encode(),
        headers={
            "Authorization": f"Bearer {os.environ['COUNTERSIGN_TOKEN']}",
            "Content-Type": "application/json",
        },
    )
    try:
        with urlopen(request) as response:
            return dict(json.load(response))
    except HTTPError as error:
        problem = json.load(error)
        if "requestStatus" not in problem:
            sys.exit(problem["detail"])
        return {**problem, "status": problem["requestStatus"]}


def main(server: str, case: str, text: str) -> int:
    # A model's own tool call goes here as it is. Its id is the key: to retry, send the same one.
    call = {
        "type": "tool_use",
        "id": f"toolu_{uuid.uuid4().hex}",
        "name": "case_add_note",
        "input": {"caseId": case, "noteKind": "status-update", "noteText": text},
    }
    result = ask(f"{server}/proposals", call)
    while result["status"] in WAITING:
        print(f"{result['status']}: {result['message']}", flush=True)
        result = ask(f"{server}/requests/{result['requestId']}?wait=50")
        # If a person edited it, their version is the one that may run.
        result = result.get("replacement", result)
    print(f"{result['status']}: {result['message']}")
    return 0 if result["status"] == "executed" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
