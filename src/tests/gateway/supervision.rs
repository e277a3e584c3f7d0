//! A corrupt row, a wrong clock and a panic each stay contained, and none fails silently.

use std::sync::Arc;

use countersign::connector::{BoxFuture, Connector, ConnectorError};
use countersign::gateway::{Client, CommitFault, Error, Gateway, Listing};
use countersign::kernel::{
    Channel, Command, Declaration, ExecutionId, ExecutionResult, Guarantees, Intent, Lookup, Status,
};
use countersign::workspace::{Sandbox, Workspace, sample};

use crate::fixture::{PRINCIPALS, SandboxFixture, parse_proposal};
use crate::spy::Spy;
use crate::support::{ANALYST, ASSISTANT, build_note};

const YEAR_SECONDS: i64 = 365 * 86_400;

#[test]
fn a_corrupt_request_is_named_and_blocks_no_other() {
    for corruption in [
        "UPDATE requests SET body = 'x'",
        "UPDATE requests SET body = 7",
        "UPDATE contents SET arguments = '{'",
    ] {
        let mut fixture = SandboxFixture::new();
        // PostgreSQL refuses a value of the wrong type.
        if corruption.ends_with('7') && fixture.connect_to_store().location().as_shared().is_some()
        {
            continue;
        }
        let [corrupt, intact] = ["p-1", "p-2"]
            .map(|key| fixture.submit(ASSISTANT, &build_note(key, "case-730", key)).request_id);
        let pending =
            fixture.submit(ASSISTANT, &build_note("p-3", "case-509", "Hello.")).request_id;
        fixture.connect_to_store().execute_sql(&format!("{corruption} WHERE id = {}", corrupt.0));
        fixture.set_fact("case-730", "sensitivity", "Standard");
        assert_eq!(fixture.get_status(ASSISTANT, intact).status, Status::Executed, "{corruption}");
        assert_eq!(
            fixture.submit(ASSISTANT, &build_note("p-4", "case-730", "Later.")).status,
            Status::Executed
        );
        let Err(Error::Store(message)) = fixture.call(ANALYST, |client| client.open(corrupt))
        else {
            panic!("a corrupt request was opened");
        };
        assert!(message.contains(&format!("request {corrupt} has a corrupt")), "{message}");
        let listing = Listing { radius: 10, ..Listing::default() };
        let rows = fixture.call(ANALYST, |client| client.list(listing)).unwrap().rows;
        assert!(rows.iter().any(|row| row.request_id == pending));
        fixture.sandbox.advance_clock(YEAR_SECONDS);
        fixture.sandbox.run();
        assert!(fixture.event_names().contains("expired"));
    }
}

#[test]
fn budgets_and_erasure_recover_after_the_clock_was_a_year_ahead() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_mutations_per_hour", 2);
    fixture.replace_in_file(
        "countersign.toml",
        "# content_seconds = 7776000",
        "content_seconds = 600",
    );
    let submit = |fixture: &mut SandboxFixture, key| {
        fixture.submit(ASSISTANT, &build_note(key, "case-204", key)).status
    };
    fixture.sandbox.advance_clock(YEAR_SECONDS);
    assert_eq!(submit(&mut fixture, "p-0"), Status::Executed);
    fixture.sandbox.advance_clock(-YEAR_SECONDS);
    let statuses = ["p-1", "p-2", "p-3"].map(|key| submit(&mut fixture, key));
    assert_eq!(statuses, [Status::Executed, Status::Executed, Status::Denied]);
    fixture.sandbox.advance_clock(3700);
    assert_eq!(submit(&mut fixture, "p-4"), Status::Executed);
    fixture.sandbox.gateway.sweep_routinely();
    fixture.sandbox.gateway.run();
    assert_eq!(fixture.event_names().matches("erased").count(), 4);
}

/// Reads facts from `inner`, and panics in every other call.
struct PanickingConnector {
    inner: Arc<dyn Connector>,
}

impl Connector for PanickingConnector {
    fn check(&self, operation: &Declaration) -> Result<(), ConnectorError> {
        self.inner.check(operation)
    }

    fn guarantees(&self, operation: &Declaration) -> Guarantees {
        self.inner.guarantees(operation)
    }

    fn read_facts<'a>(&'a self, intent: &'a Intent, with_context: bool) -> BoxFuture<'a, Lookup> {
        assert_ne!(intent.content().resource, "case-509");
        self.inner.read_facts(intent, with_context)
    }

    fn apply(&self, _: Command) -> BoxFuture<'_, ExecutionResult> {
        Box::pin(async { panic!("a planted panic") })
    }

    fn settle<'a>(
        &'a self,
        _: ExecutionId,
        _: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult> {
        panic!("a planted panic")
    }
}

#[test]
fn a_panic_in_a_connector_makes_a_write_unknown_and_a_fact_read_unavailable() {
    let wrap = |(name, inner)| (name, Arc::new(PanickingConnector { inner }) as Arc<dyn Connector>);
    let sandbox =
        Sandbox::with_files(1, sample::files(), |real| real.into_iter().map(wrap).collect())
            .unwrap();
    let mut fixture = SandboxFixture { sandbox, spy: Spy::default() };
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello.")).status,
        Status::Unknown
    );
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-2", "case-509", "Hello.")).status,
        Status::Deferred
    );
}

#[test]
fn after_a_panic_in_the_engine_every_call_and_the_health_check_fail() {
    let directory = tempfile::tempdir().unwrap();
    let mut dependencies =
        Workspace::init(directory.path()).unwrap().build_gateway_dependencies().unwrap();
    let (clock, is_armed) =
        (dependencies.clock.clone(), Arc::new(std::sync::atomic::AtomicBool::new(false)));
    let trigger = is_armed.clone();
    dependencies.clock = Arc::new(move || {
        let is_engine = std::thread::current().name() == Some("engine");
        assert!(
            !(is_engine && is_armed.load(std::sync::atomic::Ordering::SeqCst)),
            "a planted panic"
        );
        clock()
    });
    let gateway = Gateway::start(dependencies).unwrap();
    let client = gateway.client(ASSISTANT, Channel::Library).unwrap();
    assert_eq!(gateway.check_health().wait(), Ok(()));
    trigger.store(true, std::sync::atomic::Ordering::SeqCst);
    let result = client.submit(parse_proposal(&build_note("p-1", "case-204", "Hello."))).wait();
    assert_eq!(
        (result.err(), gateway.check_health().wait()),
        (Some(Error::Stopped), Err(Error::Stopped))
    );
}

#[test]
fn corrupt_usage_counters_exhaust_one_budget_for_an_hour_and_fail_no_batch() {
    let mut fixture = SandboxFixture::new();
    let submit = |fixture: &mut SandboxFixture, key| {
        fixture.submit(ASSISTANT, &build_note(key, "case-204", key)).status
    };
    assert_eq!(submit(&mut fixture, "p-1"), Status::Executed);
    fixture.connect_to_store().execute_sql("UPDATE meters SET body = '{'");
    assert_eq!(submit(&mut fixture, "p-2"), Status::Denied);
    fixture.sandbox.advance_clock(3700);
    assert_eq!(submit(&mut fixture, "p-3"), Status::Executed);
}

#[test]
fn a_reassignment_whose_batch_failed_is_repeated() {
    let mut fixture = SandboxFixture::new();
    fixture.submit(ASSISTANT, &build_note("p-1", "case-612", "Hello."));
    fixture.sandbox.run();
    fixture.append_to_file(
        PRINCIPALS,
        "[people.supervisor-4]\ntenant = \"tenant-a\"\nroles = [\"supervisor\"]",
    );
    for (fault, expected_count) in [(CommitFault::Fail, 0), (CommitFault::None, 1)] {
        fixture.sandbox.gateway.sweep_routinely();
        fixture.sandbox.gateway.process_batch(fault);
        let reviews =
            fixture.call("supervisor-4", |client| client.list_reviews(None, 10)).unwrap().0;
        assert_eq!(reviews.len(), expected_count);
    }
}

#[test]
fn a_clients_jobs_keep_their_order_and_finish_when_the_gateway_is_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let gateway = Workspace::init(directory.path()).unwrap().gateway().unwrap();
    let client = gateway.client(ASSISTANT, Channel::Library).unwrap();
    let submit = |index: usize| {
        client.submit(parse_proposal(&build_note(&format!("p-{index}"), "case-509", "Hello.")))
    };
    let mut id = submit(0).wait().unwrap().request_id;
    for index in 1..20 {
        // If the copy overtook the withdrawal, it would join the withdrawn request.
        drop(client.withdraw(id));
        let outcome = submit(index).wait().unwrap();
        assert_eq!((outcome.status, outcome.replayed), (Status::Pending, false));
        id = outcome.request_id;
    }
    let withdrawal = client.withdraw(id);
    drop(gateway);
    assert_eq!(withdrawal.wait().unwrap().status, Status::Withdrawn);
    assert_eq!(submit(20).wait().err(), Some(Error::Stopped));
}
