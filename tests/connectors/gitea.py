"""Follows the OpenAPI route of docs/own-system.md from an empty directory, against a real Gitea.

Usage: gitea.py BINARY GITEA_BINARY. `.ci/outside/gitea` installs the second.
"""

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from servers import (
    PORT,
    Person,
    find_guide_block,
    run_in_background,
    run_shell,
    send_request,
    submit,
    wait_until,
)

API_URL = f"http://127.0.0.1:{PORT}/api/v1"
ISSUE = {"owner": "ana", "repo": "shop", "index": 1}
ISSUE_URL = f"{API_URL}/repos/ana/shop/issues/1"
SETTINGS = f"""
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {PORT}
ROOT_URL = http://127.0.0.1:{PORT}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


@contextlib.contextmanager
def start_gitea(binary: Path) -> Iterator[str]:
    """Start Gitea on loopback with the user `ana`, and yield her access token."""
    with tempfile.TemporaryDirectory() as directory:
        account: dict[str, Any] = {}
        # Gitea requires an unprivileged user, who may be unable to read the checkout.
        if os.getuid() == 0:
            user = pwd.getpwnam("nobody")
            account = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            os.chown(directory, user.pw_uid, user.pw_gid)
        Path(directory, "app.ini").write_text(SETTINGS)
        os.chown(Path(directory, "app.ini"), account.get("user", -1), -1)
        command = [shutil.copy(binary, directory), "--work-path", directory, "--config", f"{directory}/app.ini"]
        options = {"cwd": directory, "env": {"PATH": os.environ["PATH"], "HOME": directory, "USER": "gitea"}, **account}

        def run_gitea(arguments: str) -> str:
            return subprocess.run([*command, *arguments.split()], check=True, stdout=subprocess.PIPE, text=True, **options).stdout

        run_gitea("migrate")
        run_gitea(f"admin user create --username ana --email ana@example.com --password {os.urandom(12).hex()} --must-change-password=false")
        token = run_gitea("admin user generate-access-token --username ana --scopes all --raw").split()[-1]
        with subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, **options) as server:
            try:
                wait_until(lambda: send_request(f"{API_URL}/version", f"token {token}"))
                yield token
            finally:
                server.terminate()


def run_guide_block(substring: str, token: str) -> str:
    script = find_guide_block(substring).replace("localhost:3000", f"127.0.0.1:{PORT}")
    return run_shell(script.replace("YOUR_TOKEN", token))


def check_import(token: str) -> None:
    report = run_guide_block("--openapi", token)
    lines = [" ".join(line.split()) for line in report.splitlines()]
    expected_lines = [" ".join(line.split()) for line in find_guide_block("issueEditIssue   ").splitlines()[:-1]]
    assert all(line in lines for line in expected_lines), report
    skipped = [line for line in lines if "left out" in line]
    assert len(lines) == 467 and all("multipart/form-data" in line for line in skipped), skipped
    assert sorted(path.name for path in Path("workspace/policy").glob("gitea*")) == ["gitea-api.reads.cedar", "gitea-api.writes.cedar"]


def check_calls(person: Person, token: str) -> None:
    def get_json(url: str) -> Any:
        return send_request(url, f"token {token}")

    read, comment, edit = map(json.loads, run_guide_block('"issueCreateComment"', token).splitlines())
    assert (read["status"], read["effect"]["output"]["body"]["body"]) == ("executed", "The total is wrong."), read
    assert (comment["status"], edit["status"], get_json(f"{ISSUE_URL}/comments")) == ("pending", "pending", [])
    assert json.loads(person.get_detail(edit)["texts"]["current"]["text"])["body"] == "The total is wrong."
    assert [person.acknowledge(comment), person.acknowledge(edit)] == ["executed", "executed"]
    assert [item["body"] for item in get_json(f"{ISSUE_URL}/comments")] == ["I can reproduce this."]
    assert get_json(ISSUE_URL)["body"] == "The total omits the tax."

    # Someone else's change of the issue during the review denies the overwrite.
    stale = submit("issueEditIssue", **ISSUE, body={"body": "Overwritten."})
    change = f"""curl -fsS -X PATCH -H 'Authorization: token {token}' --json '{{"body": "Theirs."}}' {ISSUE_URL}"""
    assert person.acknowledge(stale, lambda: run_shell(change)) == "denied"
    assert get_json(ISSUE_URL)["body"] == "Theirs."
    assert submit("issueEditIssue", **ISSUE, body={"admin": True})["reasonCode"] == "proposal.schema.unknown-argument"


def main(binary: Path, gitea_binary: Path) -> None:
    os.environ.update(PATH=f"{binary.parent}:{os.environ['PATH']}", COUNTERSIGN_DIR=str(Path("workspace").absolute()))
    os.environ.update(no_proxy="127.0.0.1")
    with start_gitea(gitea_binary) as token:
        os.environ["GITEA_TOKEN"] = token
        send_request(f"{API_URL}/user/repos", f"token {token}", {"name": "shop"})
        send_request(f"{API_URL}/repos/ana/shop/issues", f"token {token}", {"title": "Checkout", "body": "The total is wrong."})
        run_guide_block("countersign init", token)
        check_import(token)
        print("ok check_import", flush=True)
        with run_in_background("countersign serve --listen 127.0.0.1:0 2> serve.log") as serve:
            assert serve.stdout
            check_calls(Person(serve.stdout.readline().split()[-1]), token)
            print("ok check_calls", flush=True)
    run_shell("countersign audit verify")


if __name__ == "__main__":
    paths = [Path(path).resolve() for path in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as work_directory:
        os.chdir(work_directory)
        main(*paths)
