"""Times certificates, `report` and `dry-run --history` on a large store.

Storing the default million requests takes about five minutes. With --dir, a second run reuses them.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from harness import Workspace

CASE_COUNT = 5000
SUBMIT_BATCH_SIZE = 100_000
CERTIFICATE_COUNT = 20


def store_requests(workspace: Workspace, count: int) -> None:
    """Execute `count` notes, unless the workspace already has them."""
    marker = workspace.directory / "stored"
    if not marker.exists():
        cases = workspace.add_cases("e", CASE_COUNT)
        for start in range(0, count, SUBMIT_BATCH_SIZE):
            workspace.submit_notes(min(SUBMIT_BATCH_SIZE, count - start), cases)
        marker.touch()


def measure_streams(workspace: Workspace, count: int) -> list[str]:
    """Time the commands that read every request, and return evenly spaced request ids."""
    for command in ("dry-run --history", "report --summary", "report --format json", "report"):
        usage = workspace.time_command(*command.split(), watch_memory=True)
        print(f"| `{command}` | {count / usage.seconds:,.0f} a second, in {usage.peak_mb:.0f} MB |")
    with workspace.output_path.open() as rows:
        ids = [row.partition(",")[0] for row in rows][1:]
    if len(ids) != count:
        raise RuntimeError(f"the report has {len(ids)} rows, and {count} requests are stored")
    return ids[:: count // CERTIFICATE_COUNT]


def measure_certificates(workspace: Workspace, ids: list[str]) -> None:
    """Time building the tree, and then issuing and verifying the certificate of each of `ids`."""
    (workspace.directory / "run/log-tree.cache").unlink(missing_ok=True)
    usage = workspace.time_command("audit", "certificate", ids[0], watch_memory=True)
    size = int(json.loads(workspace.output_path.read_bytes())["checkpoint"].split("\n")[1])
    print(f"| The tree of {size:,} receipts | {usage.seconds:.1f} s, in {usage.peak_mb:.0f} MB |")
    path = workspace.directory / "certificate.json"
    key = workspace.run("audit", "public-key").strip()
    seconds: dict[str, list[float]] = {"certificate": [], "verify-certificate": []}
    for request_id in ids:
        usage = workspace.time_command("audit", "certificate", request_id)
        seconds["certificate"].append(usage.seconds)
        workspace.output_path.replace(path)
        usage = workspace.time_command("audit", "verify-certificate", str(path), "--public-key", key)
        seconds["verify-certificate"].append(usage.seconds)
    for name, samples in seconds.items():
        median, maximum = 1000 * statistics.median(samples), 1000 * max(samples)
        print(f"| `audit {name}` | {median:.0f} ms, and {maximum:.0f} at most |")


def main() -> None:
    """Store the requests, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/dist/countersign"))
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--dir", type=Path, help="a workspace to create, or to use again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = options.dir or Path(temporary) / "workspace"
        workspace = Workspace(options.binary.resolve(strict=True), directory)
        store_requests(workspace, options.requests)
        print("| Work | Figure |\n|---|---|")
        measure_certificates(workspace, measure_streams(workspace, options.requests))


if __name__ == "__main__":
    main()
