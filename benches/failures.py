"""Checks that hosts on PostgreSQL repeat no effect and lose no result under faults.

Three hosts run flows against a fenced system that records every delivery, while faults are
injected in turn. Further scenarios replace the database with a copy, once with the hosts running
and once (`_restarted`) with the hosts down. Set FAILURE_LOGS to a directory to keep the logs.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cluster import LEASE_SECONDS
from deployment import start_deployment
from failure_load import Load
from faults import FAULTS, FaultInjector
from postgres import exit_on_termination
from rollbacks import ROLLBACKS, run_rollback

MAX_PRINTED_VIOLATIONS = 20


def run_step(name: str, step: Callable[[], str]) -> bool:
    """Run `step`, print its result, and return whether it passed."""
    started = time.monotonic()
    try:
        passed, detail = True, step()
    except (RuntimeError, TimeoutError) as error:
        passed, detail = False, str(error)
    seconds = time.monotonic() - started
    print(f"{'ok' if passed else 'FAILED'} {name} ({seconds:.0f} s): {detail}", flush=True)
    return passed


def check_invariants(load: Load) -> str:
    """Raise if the finished `load` has a violation, a host has exited, or the chain is invalid."""
    violations = list(load.find_violations())
    for host in load.deployment.hosts:
        if host.process.poll() is not None:
            violations.append(f"{host.name} exited with code {host.process.returncode}")
    if violations:
        lines = [f"{len(violations)} violations", *violations[:MAX_PRINTED_VIOLATIONS]]
        raise RuntimeError("\n  ".join(lines))
    return load.deployment.workspace.run("audit", "verify").strip()


def run_faults(faults: list[Callable[[FaultInjector], str]], options: argparse.Namespace) -> bool:
    """Inject `faults` in one deployment under load, and return whether every check passed."""
    with start_deployment(options.binary, host_count=3) as deployment:
        deployment.system.misreports_settlements = options.break_fence
        load = Load(deployment, options.rate)
        injector = FaultInjector(deployment, options.kills, options.stall_limit)
        results = []
        with load.run():
            for fault in faults:
                deployment.wait_until_healthy()
                results.append(run_step(fault.__name__, partial(fault, injector)))
        print(load.format_summary())
        results.append(run_step("invariants", partial(check_invariants, load)))
    return all(results)


def main() -> int:
    """Run the selected steps, and return 1 if any failed."""
    rollbacks = {
        name + suffix: partial(
            run_rollback, copy_database=method, loses_commits=loses, restarts_hosts=bool(suffix)
        )
        for suffix in ("", "_restarted")
        for name, (method, loses) in ROLLBACKS.items()
    }
    names = [fault.__name__ for fault in FAULTS] + list(rollbacks)
    default_binary = Path(__file__).parent / "../target/dist/countersign"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=default_binary)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=names,
        default=names,
        metavar="STEP",
        help=f"any of {', '.join(names)}",
    )
    parser.add_argument("--skip", nargs="+", choices=names, default=[], metavar="STEP")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--rate", type=float, default=100, help="new flows a second")
    parser.add_argument(
        "--stall-limit",
        type=float,
        default=LEASE_SECONDS,
        metavar="SECONDS",
        help="how long an isolated host may delay the others",
    )
    parser.add_argument(
        "--break-fence",
        action="store_true",
        help="make the system report applied writes as absent; the check must fail",
    )
    options = parser.parse_args()
    options.binary = options.binary.resolve(strict=True)
    selected = set(options.only) - set(options.skip)
    exit_on_termination()
    results = []
    if faults := [fault for fault in FAULTS if fault.__name__ in selected]:
        results.append(run_faults(faults, options))
    for name, rollback in rollbacks.items():
        if name in selected:
            results.append(run_step(name, partial(rollback, options.binary)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
