"""Scenarios in which the database is replaced by a copy of itself, with or without lost commits."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from cluster import DATABASE, Host, wait_until
from deployment import Deployment, acknowledge_request, start_deployment
from harness import AGENT, encode_ticket_comment
from postgres import Postgres, run_checked

# Copies the database on entry, and yields the function that replaces the database with the copy.
CopyMethod = Callable[[Deployment], AbstractContextManager[Callable[[], None]]]


@contextmanager
def dump_database(deployment: Deployment) -> Iterator[Callable[[], None]]:
    """Take a `pg_dump`, to be restored in one transaction into the same database."""
    postgres = deployment.postgres
    dump, url = postgres.data_directory.with_name("dump"), postgres.build_url(DATABASE)
    postgres.run("pg_dump", "--format=custom", "--file", dump, url)

    def restore_dump() -> None:
        postgres.run("pg_restore", "--clean", "--single-transaction", "--dbname", url, dump)

    yield restore_dump


@contextmanager
def copy_data_directory(deployment: Deployment) -> Iterator[Callable[[], None]]:
    """Copy the stopped server's files. Putting them back keeps the timeline and all OIDs."""
    postgres = deployment.postgres
    copy = postgres.data_directory.with_name("copy")
    postgres.stop("fast")
    run_checked("cp", "--archive", postgres.data_directory, copy)
    postgres.start()

    def restore_copy() -> None:
        postgres.stop()
        shutil.rmtree(postgres.data_directory)
        copy.rename(postgres.data_directory)
        postgres.start()

    yield restore_copy


@contextmanager
def create_replica(deployment: Deployment, is_synchronous: bool) -> Iterator[Callable[[], None]]:
    """Create a replica to be promoted. An asynchronous one receives nothing until then."""
    primary = deployment.postgres
    replica = Postgres(primary.binaries, primary.data_directory.with_name("replica"))
    options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
    primary.run("pg_basebackup", *options, "-d", primary.build_url(), "-D", replica.data_directory)

    def promote_replica() -> None:
        primary.stop()
        if not is_synchronous:
            replica.start()
        # The hosts reach the replica while it is still read-only.
        for proxy in deployment.proxies:
            proxy.target_port = replica.port
        replica.run_pg_ctl("promote")
        (deployment.workspace.directory / "store-url").write_text(replica.build_url(DATABASE))

    try:
        if is_synchronous:
            replica.start()
            primary.run_sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.run_pg_ctl("reload")
            wait_until(
                lambda: primary.run_sql("SELECT sync_state FROM pg_stat_replication") == "sync",
                "the replica to become synchronous",
            )
        yield promote_replica
    finally:
        replica.stop()


def assert_equal(actual: object, expected: object, description: str) -> None:
    """Raise unless `actual`, which `description` names, equals `expected`."""
    if actual != expected:
        raise RuntimeError(f"{description}: expected {expected!r}, got {actual!r}")


def get_token_codes(hosts: list[Host]) -> set[int]:
    """Return the HTTP status codes that `hosts` give to the token named `revoked`."""
    return {host.send_request("revoked", "GET", "/me").code for host in hosts}


def run_rollback(
    binary: Path, copy_database: CopyMethod, loses_commits: bool, restarts_hosts: bool
) -> str:
    """Copy the database, make further commits, replace it with the copy, and check the hosts."""
    with start_deployment(binary, host_count=2) as deployment:
        workspace, system, hosts = deployment.workspace, deployment.system, deployment.hosts
        first, second = hosts
        token = first.tokens["revoked"] = workspace.run("token", "create", AGENT).strip()
        wait_until(lambda: get_token_codes(hosts) == {200}, "the new token to be accepted")
        proposals = {
            text: encode_ticket_comment(tool, text, text)
            for tool, texts in (
                ("allowed", ("before-copy", "after-copy", "after-replacement")),
                ("acknowledged", ("answered", "waiting")),
            )
            for text in texts
        }
        executed_id = first.submit_proposal(proposals["before-copy"], "executed")
        answered_id = first.submit_proposal(proposals["answered"], "pending")
        waiting_id = second.submit_proposal(proposals["waiting"], "pending")

        with copy_database(deployment) as replace_database:
            deployment.wait_until_healthy()
            response = acknowledge_request(answered_id, first, second)
            assert_equal(response.request_status, "executed", "the answer after the copy")
            second.submit_proposal(proposals["after-copy"], "executed")
            workspace.run("token", "revoke", token)
            wait_until(lambda: get_token_codes(hosts) == {401}, "the revocation to be in force")

            # Without settle replies, a request that becomes `unknown` stays so.
            system.is_available = False
            if restarts_hosts:
                for host in hosts:
                    host.kill()
            replace_database()
            if restarts_hosts:
                for host in hosts:
                    host.restart()
            if 200 in get_token_codes(hosts):
                raise RuntimeError("the revoked token was accepted directly after the replacement")
            deployment.wait_until_healthy()
            assert_equal(get_token_codes(hosts), {401}, "the codes for the revoked token")
            expected = ["executed", "executed", "pending"]
            if loses_commits:
                expected = ["executed", "unknown", "unknown"]
            for host in hosts:
                statuses = [host.get_status(id) for id in (executed_id, answered_id, waiting_id)]
                assert_equal(statuses, expected, f"the statuses on {host.name}")

            system.is_available = True
            if loses_commits:
                workspace.run("settle", answered_id)
            else:
                response = acknowledge_request(waiting_id, second, first)
                assert_equal(response.request_status, "executed", "the answer after the promotion")
            expected_texts = [text for text in proposals if text != "waiting" or not loses_commits]
            for text in expected_texts:
                first.submit_proposal(proposals[text], "executed")
            expected_counts = dict.fromkeys(expected_texts, 1)
            assert_equal(dict(system.count_deliveries("applied")), expected_counts, "the effects")
            # The copy lacks this key, so its retry is sent with the same execution id.
            permitted_duplicates = {"after-copy"} if loses_commits else set()
            duplicates = set(system.count_deliveries("deduplicated"))
            assert_equal(duplicates - permitted_duplicates, set(), "the writes that were resent")
            workspace.run("audit", "verify")
    return f"statuses {expected}, one effect each, the token stays revoked"


ROLLBACKS: dict[str, tuple[CopyMethod, bool]] = {
    "restore_dump": (dump_database, True),
    "restore_files": (copy_data_directory, True),
    "promote_asynchronous": (lambda deployment: create_replica(deployment, False), True),
    "promote_synchronous": (lambda deployment: create_replica(deployment, True), False),
}
