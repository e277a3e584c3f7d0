//! The contract tests for every connector. Each counts the effects in the external system.

use std::assert_matches;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::connector::mcp::{self, Mcp, Pin};
use crate::connector::sample::Records;
use crate::connector::{Behavior, BoxFuture, Connector, ConnectorError, Settings, http::Http};
use crate::gateway::{AcknowledgmentStatus, Client, Pending};
use crate::kernel::{
    Command, Declaration, ExecutionId, ExecutionResult, Guarantees, Intent, Lookup, Outcome,
    Proposal, SendGuard, Status,
};
use crate::workspace::{Sandbox, sample};

use super::bindings::{
    NOTE, bind_to_mock, build_http_binding, build_mcp_binding, build_note, build_reply,
};
use super::mock::{Fault, MockServer, build_response};
use crate::tests::support::{ANALYST, ASSISTANT};

const TEXT: &str = "Zoë's \"parcel\" {caseId} \\ & %2F\nhas shipped. ";

#[derive(Clone, Copy, Debug, PartialEq)]
enum System {
    Sample,
    HttpWithGuarantees,
    Http,
    McpChild,
    McpOverHttp,
}

impl System {
    fn has_fence(self) -> bool {
        matches!(self, Self::Sample | Self::HttpWithGuarantees)
    }

    fn create_connector(self, mock: &MockServer, timeout: u32) -> Option<Arc<dyn Connector>> {
        let address = match self {
            Self::Sample => return None,
            Self::Http | Self::HttpWithGuarantees => format!("kind = 'http'\nurl = '{}'", mock.url),
            Self::McpChild => format!("kind = 'mcp'\ncommand = {:?}", mock.command()),
            Self::McpOverHttp => format!("kind = 'mcp'\nurl = '{}/mcp'", mock.url),
        };
        let settings: Settings =
            toml::from_str(&format!("{address}\ntimeout_seconds = {timeout}")).unwrap();
        if matches!(self, Self::Http | Self::HttpWithGuarantees) {
            return Some(Arc::new(Http::new(&settings, Path::new("."), Box::new(|_| ())).unwrap()));
        }
        let pin = |tool: mcp::Tool| {
            let (definition, reads, name) = (tool.digest(), tool.is_read_only(), tool.name);
            let (tool, file, written) = (name.clone(), name.clone(), [definition; 2]);
            let (additive, dropped, title, annotations) = Default::default();
            (
                name,
                Pin {
                    definition,
                    reads,
                    additive,
                    tool,
                    file,
                    written,
                    dropped,
                    title,
                    annotations,
                },
            )
        };
        let pins = mcp::discover(&settings, Path::new(".")).unwrap().tools.into_iter().map(pin);
        Some(Arc::new(
            Mcp::new(&settings, pins.collect(), Path::new("."), Box::new(|_| ())).unwrap(),
        ))
    }
}

type Hook = Box<dyn FnOnce() + Send>;

/// Wraps a connector, to run a hook between a decision and its execution. For the sample systems,
/// which use no network, it also simulates network faults.
struct ProxyConnector {
    inner: Arc<dyn Connector>,
    after_facts: Mutex<Option<Hook>>,
    fault: Mutex<Option<Fault>>,
    held: Mutex<Option<Command>>,
    /// Replaces the guard of every command.
    send_guard: Mutex<Option<SendGuard>>,
}

impl Connector for ProxyConnector {
    fn check(&self, operation: &Declaration) -> Result<(), ConnectorError> {
        self.inner.check(operation)
    }

    fn guarantees(&self, operation: &Declaration) -> Guarantees {
        self.inner.guarantees(operation)
    }

    fn behavior(&self, operation: &Declaration) -> Behavior {
        self.inner.behavior(operation)
    }

    fn read_facts<'a>(&'a self, intent: &'a Intent, with_context: bool) -> BoxFuture<'a, Lookup> {
        Box::pin(async move {
            let lookup = self.inner.read_facts(intent, with_context).await;
            self.after_facts.lock().unwrap().take().into_iter().for_each(|hook| hook());
            lookup
        })
    }

    fn apply(&self, command: Command) -> BoxFuture<'_, ExecutionResult> {
        Box::pin(async move {
            let command = match self.send_guard.lock().unwrap().clone() {
                Some(guard) => command.with_send_guard(guard),
                None => command,
            };
            let fault = self.fault.lock().unwrap().take();
            match fault {
                None | Some(Fault::Refusal) => return self.inner.apply(command).await,
                Some(Fault::LostReply) => drop(self.inner.apply(command).await),
                Some(Fault::Held) => *self.held.lock().unwrap() = Some(command),
                Some(Fault::Garbage) => {}
            }
            ExecutionResult::Unknown
        })
    }

    fn settle<'a>(
        &'a self,
        execution: ExecutionId,
        intent: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult> {
        Box::pin(async move { self.inner.settle(execution, intent).await })
    }
}

struct ConnectorFixture {
    system: System,
    sandbox: Sandbox,
    mock: MockServer,
    proxy: Arc<ProxyConnector>,
}

impl ConnectorFixture {
    fn new(system: System, timeout: u32) -> Self {
        let (mock, mut files, mut made) = (MockServer::start(), sample::files(), None);
        let binding = match system {
            System::Sample => String::new(),
            System::Http | System::HttpWithGuarantees => build_http_binding(system.has_fence()),
            System::McpChild | System::McpOverHttp => build_mcp_binding(),
        };
        // An MCP tool without annotations counts as an overwrite, but a note only adds.
        let operation = format!("on_change = 'review'\n{}", bind_to_mock(&files[NOTE], &binding));
        files.insert(NOTE.into(), operation);
        let sandbox = Sandbox::with_files(1, files, |mut connectors| {
            let inner = system
                .create_connector(&mock, timeout)
                .unwrap_or(connectors["sample-cases"].clone());
            let (after_facts, fault, held, send_guard) = Default::default();
            let proxy = made.insert(Arc::new(ProxyConnector {
                inner,
                after_facts,
                fault,
                held,
                send_guard,
            }));
            connectors.insert("mock".into(), proxy.clone());
            connectors
        });
        Self { system, sandbox: sandbox.unwrap(), mock, proxy: made.unwrap() }
    }

    fn run_to_completion<T>(&mut self, pending: Pending<T>) -> T {
        self.sandbox.gateway.run();
        pending.wait().unwrap()
    }

    /// Proposes a note, runs two sweeps that could wrongly repeat it, and returns its outcome.
    fn add_note(&mut self, case: &str) -> Outcome {
        let client = self.sandbox.client(ASSISTANT).unwrap();
        let first = self.run_to_completion(
            client.submit(Proposal::new("case.add-note", build_note(case, TEXT))),
        );
        self.sandbox.run();
        self.sandbox.run();
        self.run_to_completion(client.status(first.request_id))
    }

    fn inject_fault(&self, fault: Fault) {
        match (self.system, fault) {
            // Close the case without changing its version, so that only the system's own validation
            // can refuse the write.
            (System::Sample, Fault::Refusal) => {
                let records = self.sandbox.records().clone();
                self.set_after_facts_hook(move || close_keeping_the_version(&records));
            }
            (System::Sample, _) => *self.proxy.fault.lock().unwrap() = Some(fault),
            _ => self.mock.inject_fault(fault),
        }
    }

    fn set_after_facts_hook(&self, hook: impl FnOnce() + Send + 'static) {
        *self.proxy.after_facts.lock().unwrap() = Some(Box::new(hook));
    }

    /// Returns a function that simulates a concurrent change of `case`.
    fn build_change(&self, case: &'static str, closed: bool) -> impl FnOnce() + Send + 'static {
        let (mock, records) = (self.mock.clone(), self.sandbox.records().clone());
        move || {
            mock.change_cases(closed);
            let state = if closed { "Closed" } else { "Open" };
            records.set_facts(case, [("state".to_owned(), state.into())]).unwrap();
        }
    }

    fn release(&self) {
        self.mock.release();
        self.proxy
            .held
            .lock()
            .unwrap()
            .take()
            .map(|command| pollster::block_on(self.proxy.inner.apply(command)));
    }

    fn list_notes(&self) -> Vec<String> {
        let effects = ["case-204", "case-509"]
            .map(|case| self.sandbox.records().get_record(case).unwrap().effects);
        let notes = effects
            .iter()
            .flatten()
            .map(|effect| effect.arguments["noteText"].as_str().unwrap().to_owned());
        notes.chain(self.mock.list_notes()).collect()
    }

    #[track_caller]
    fn assert_outcome(&self, outcome: &Outcome, status: Status, effects: usize) {
        assert_eq!(
            (outcome.status, self.list_notes()),
            (status, vec![TEXT.to_owned(); effects]),
            "{outcome:?}"
        );
    }
}

fn close_keeping_the_version(records: &Records) {
    let mut case = records.get_record("case-204").unwrap();
    case.facts["state"] = "Closed".into();
    records.import::<crate::connector::sample::RecordsError>([Ok(case)]).unwrap();
}

const LONG_TIMEOUT: u32 = 60;
/// The timeout in seconds for tests that wait for it to expire.
const SHORT_TIMEOUT: u32 = 3;

fn run_on_each_connector(timeout: u32, test: fn(&mut ConnectorFixture)) {
    use System::*;
    std::thread::scope(|scope| {
        for system in [Sample, HttpWithGuarantees, Http, McpChild, McpOverHttp] {
            let named = std::thread::Builder::new().name(format!("{system:?}"));
            let run = move || {
                let mut fixture = ConnectorFixture::new(system, timeout);
                test(&mut fixture);
                fixture.mock.stop_children();
            };
            named.spawn_scoped(scope, run).unwrap();
        }
    });
}

#[test]
fn a_write_is_applied_once_with_exactly_its_text() {
    run_on_each_connector(LONG_TIMEOUT, |fixture| {
        let outcome = fixture.add_note("case-204");
        fixture.assert_outcome(&outcome, Status::Executed, 1);
    });
}

#[test]
fn a_missing_resource_is_denied() {
    run_on_each_connector(LONG_TIMEOUT, |fixture| {
        let outcome = fixture.add_note("case-404");
        fixture.assert_outcome(&outcome, Status::Denied, 0);
    });
}

#[test]
fn a_lost_reply_never_repeats_the_write() {
    run_on_each_connector(LONG_TIMEOUT, |fixture| {
        fixture.inject_fault(Fault::LostReply);
        let outcome = fixture.add_note("case-204");
        let can_be_asked = !matches!(fixture.system, System::McpChild | System::McpOverHttp);
        fixture.assert_outcome(
            &outcome,
            if can_be_asked { Status::Executed } else { Status::Unknown },
            1,
        );
    });
}

#[test]
fn a_late_write_never_makes_a_second_effect() {
    run_on_each_connector(SHORT_TIMEOUT, |fixture| {
        fixture.inject_fault(Fault::Held);
        let outcome = fixture.add_note("case-204");
        let (status, effects) =
            if fixture.system.has_fence() { (Status::Executed, 1) } else { (Status::Unknown, 0) };
        fixture.assert_outcome(&outcome, status, effects);
        fixture.release();
        fixture.sandbox.run();
        let now = fixture.run_to_completion(
            fixture.sandbox.client(ASSISTANT).unwrap().status(outcome.request_id),
        );
        // With `http.settle`, the gateway finds the delayed write and settles the request.
        fixture.assert_outcome(
            &now,
            if fixture.system == System::Http { Status::Executed } else { status },
            1,
        );
    });
}

#[test]
fn a_change_between_decision_and_execution_causes_a_new_decision() {
    run_on_each_connector(LONG_TIMEOUT, |fixture| {
        fixture.set_after_facts_hook(fixture.build_change("case-204", true));
        let outcome = fixture.add_note("case-204");
        fixture.assert_outcome(&outcome, Status::Denied, 0);
        assert_eq!(outcome.reason_code, "CASE_CLOSED");
    });
}

#[test]
fn a_refusal_fails_and_is_not_tried_again() {
    run_on_each_connector(LONG_TIMEOUT, |fixture| {
        fixture.inject_fault(Fault::Refusal);
        let outcome = fixture.add_note("case-204");
        fixture.assert_outcome(&outcome, Status::Failed, 0);
        assert_eq!(outcome.output().is_some(), fixture.system != System::Sample);
    });
}

#[test]
fn a_malformed_reply_is_retried_only_with_a_fence() {
    run_on_each_connector(LONG_TIMEOUT, |fixture| {
        fixture.inject_fault(Fault::Garbage);
        let outcome = fixture.add_note("case-204");
        let (status, effects) =
            if fixture.system.has_fence() { (Status::Executed, 1) } else { (Status::Unknown, 0) };
        fixture.assert_outcome(&outcome, status, effects);
    });
}

#[test]
fn a_hung_write_blocks_only_its_own_resource() {
    run_on_each_connector(SHORT_TIMEOUT, |fixture| {
        fixture.inject_fault(Fault::Held);
        fixture.add_note("case-204");
        let before = fixture.list_notes().len();
        let (same, other) = (fixture.add_note("case-204"), fixture.add_note("case-509"));
        let (status, added) =
            if fixture.system.has_fence() { (Status::Executed, 1) } else { (Status::Deferred, 0) };
        fixture.assert_outcome(&same, status, before + added);
        let person = fixture.sandbox.client(ANALYST).unwrap();
        let opened = fixture.run_to_completion(person.open(other.request_id));
        let answered =
            fixture.run_to_completion(person.acknowledge(other.request_id, build_reply(&opened)));
        fixture.assert_outcome(&answered.outcome, Status::Executed, before + added + 1);
    });
}

#[test]
fn a_change_during_the_review_makes_the_answer_stale() {
    run_on_each_connector(LONG_TIMEOUT, |fixture| {
        let (id, person) =
            (fixture.add_note("case-509").request_id, fixture.sandbox.client(ANALYST).unwrap());
        let opened = fixture.run_to_completion(person.open(id));
        assert!(opened.context.as_ref().unwrap().title.is_some());
        let guarantees = opened.operation.as_ref().unwrap().guarantees;
        assert_eq!(guarantees.is_exactly_once(), fixture.system.has_fence());
        fixture.build_change("case-509", false)();
        let answered = fixture.run_to_completion(person.acknowledge(id, build_reply(&opened)));
        assert_matches!(answered.reception, AcknowledgmentStatus::Stale(_));
        fixture.assert_outcome(&answered.outcome, Status::Pending, 0);
        let opened = fixture.run_to_completion(person.open(id));
        let answered = fixture.run_to_completion(person.acknowledge(id, build_reply(&opened)));
        fixture.assert_outcome(&answered.outcome, Status::Executed, 1);
    });
}

#[test]
fn nothing_is_sent_once_the_send_guard_is_false() {
    for system in [System::HttpWithGuarantees, System::Http, System::McpChild, System::McpOverHttp]
    {
        let mut fixture = ConnectorFixture::new(system, LONG_TIMEOUT);
        *fixture.proxy.send_guard.lock().unwrap() = Some(Arc::new(|| false));
        let outcome = fixture.add_note("case-204");
        fixture.assert_outcome(&outcome, Status::Failed, 0);
        assert!(fixture.mock.state().requests.iter().all(|sent| !sent.text.contains("parcel")));
        fixture.mock.stop_children();
    }
}

#[test]
fn the_send_guard_is_checked_before_a_resend_and_never_discards_a_reply() {
    for (is_throttled, status, effect_count) in
        [(true, Status::Failed, 0), (false, Status::Executed, 1)]
    {
        let mut fixture = ConnectorFixture::new(System::Http, LONG_TIMEOUT);
        let check_count = AtomicUsize::new(0);
        let guard = move || check_count.fetch_add(1, Ordering::Relaxed) == 0;
        *fixture.proxy.send_guard.lock().unwrap() = Some(Arc::new(guard));
        if is_throttled {
            fixture.mock.script_reply("POST", false, build_response(429, &["retry-after: 0"], ""));
        }
        let outcome = fixture.add_note("case-204");
        fixture.assert_outcome(&outcome, status, effect_count);
        assert!(fixture.mock.state().script.is_empty());
    }
}

#[test]
fn the_send_guard_is_checked_after_the_tls_handshake() {
    // The handshake never completes, so a guard that runs before it would be seen to run.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert;
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("ca.pem"), certificate.pem()).unwrap();
    let address = listener.local_addr().unwrap();
    let settings = format!(
        "kind = 'http'\nurl = 'https://{address}'\nca_file = 'ca.pem'\ntimeout_seconds = 1"
    );
    let http = Http::new(&toml::from_str(&settings).unwrap(), directory.path(), Box::new(|_| ()));

    let mut fixture = ConnectorFixture::new(System::Http, LONG_TIMEOUT);
    *fixture.proxy.fault.lock().unwrap() = Some(Fault::Held);
    fixture.add_note("case-204");
    let command = fixture.proxy.held.lock().unwrap().take().unwrap();
    let check_count = Arc::new(AtomicUsize::new(0));
    let counter = check_count.clone();
    let guard = move || counter.fetch_add(1, Ordering::Relaxed) < usize::MAX;
    let execution_result =
        pollster::block_on(http.unwrap().apply(command.with_send_guard(Arc::new(guard))));
    assert_eq!(
        (execution_result, check_count.load(Ordering::Relaxed)),
        (ExecutionResult::NotWritten, 0)
    );
}
