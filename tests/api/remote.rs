use std::assert_matches;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use countersign::gateway::{AcknowledgmentStatus, Client, Error, Listing};
use countersign::internal::{Remote, RemoteError};
use countersign::kernel::{Channel, Status};
use serde_json::json;

use crate::clients::{connect, open_review};
use crate::fixture::{ServerFixture, get_request_id};
use crate::support::{
    ANALYST, ASSISTANT, CommandOutput, TestWorkspace, build_note, to_json_lines, wait_until,
};

pub fn run_remote_command(
    fixture: &ServerFixture,
    principal: &str,
    arguments: &[&str],
    input: &str,
) -> CommandOutput {
    let mut command =
        fixture.workspace.build_command(&[arguments, &["--server", &fixture.server.url]].concat());
    CommandOutput::capture(command.env("COUNTERSIGN_TOKEN", fixture.get_token(principal)), input)
}

#[test]
fn submit_and_status_print_what_they_print_locally() {
    let fixture = ServerFixture::new();
    let proposals =
        ["case-204", "case-311", "case-509", "case-730"].map(|case| build_note(case, case, "x"));
    let input = to_json_lines(&proposals) + "{broken\n" + &to_json_lines(&proposals[..1]);
    let (remote, local) = (
        run_remote_command(&fixture, ASSISTANT, &["submit"], &input),
        TestWorkspace::new().run(&["submit", "--as", ASSISTANT], &input),
    );
    let without_ids = |output: &CommandOutput| {
        let mut results = output.parse_json_lines();
        results.iter_mut().for_each(|result| {
            drop((result["requestId"].take(), result["effect"]["executionId"].take()))
        });
        (output.exit_code, results)
    };
    assert_eq!(without_ids(&remote), without_ids(&local));
    let waiting = remote.parse_json_lines().swap_remove(2);
    assert_eq!(
        run_remote_command(&fixture, ASSISTANT, &["status", &get_request_id(&waiting)], "")
            .parse_json(),
        waiting
    );
    run_remote_command(&fixture, ANALYST, &["status", &get_request_id(&waiting)], "")
        .assert_failure(1, "no such request");
}

#[test]
fn a_long_file_runs_in_its_order_whatever_its_lines_are() {
    let fixture = ServerFixture::new();
    let texts: Vec<_> = (0..300).map(|index| format!("Note {index}.")).collect();
    let mut proposals: Vec<_> =
        texts.iter().map(|text| build_note(text, "case-204", text)).collect();
    for large in &mut proposals[100..104] {
        large["rationale"] = "x".repeat(400_000).into();
    }
    let (early, late) = proposals.split_at(200);
    let input = to_json_lines(early) + "{\n  \"unknown\": 1\n}\n" + &to_json_lines(late);
    let mut results = run_remote_command(&fixture, ANALYST, &["submit"], &input).parse_json_lines();
    assert_eq!((results.remove(200)["status"].take(), results.len()), (json!("rejected"), 300));
    let effects = fixture.workspace.list_all_effects();
    for ((text, effect), result) in texts.iter().zip(&effects).zip(&results) {
        assert_eq!(effect["arguments"]["noteText"], **text);
        assert_eq!(effect["executionId"], result["effect"]["executionId"]);
    }
    assert_eq!(effects.len(), 300);
}

#[test]
fn the_token_determines_the_caller_and_the_workspace() {
    let fixture = ServerFixture::new();
    run_remote_command(&fixture, ASSISTANT, &["submit", "--as", ANALYST], "")
        .assert_failure(2, "--as cannot change that");
    run_remote_command(&fixture, ASSISTANT, &["console"], "").assert_failure(2, "Only a person");
    run_remote_command(&fixture, ANALYST, &["records", "list"], "")
        .assert_failure(2, "needs the workspace itself");
    fixture
        .workspace
        .run(&["submit", "--server", &fixture.server.url], "")
        .assert_failure(2, "COUNTERSIGN_TOKEN");
    fixture.workspace.run_successfully(&["token", "revoke", ASSISTANT]);
    run_remote_command(&fixture, ASSISTANT, &["submit"], "").assert_failure(2, "revoked");
}

#[test]
fn a_token_is_never_sent_in_the_clear_to_another_machine() {
    for url in [
        "http://countersign.invalid",
        "http://localhost.invalid",
        "http://localhost@countersign.invalid",
        "ftp://localhost",
        "localhost:1",
    ] {
        let refused = Remote::connect(url, &"cs_0".into(), None, Channel::Cli);
        assert!(matches!(refused, Err(RemoteError::Address)), "{url}");
    }
}

#[test]
fn a_servers_certificate_is_verified() {
    let workspace = TestWorkspace::new();
    let [certificate, key, other] = ["cert", "key", "other"]
        .map(|name| workspace.scratch_directory().join(name).to_str().unwrap().to_owned());
    let [own, another] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    for (path, pem) in [
        (&certificate, own.cert.pem()),
        (&key, own.signing_key.serialize_pem()),
        (&other, another.cert.pem()),
    ] {
        std::fs::write(path, pem).unwrap();
    }
    workspace
        .run(&["serve", "--listen", "127.0.0.1:0", "--tls-cert", &other, "--tls-key", &key], "")
        .assert_failure(2, "for that key");
    let mut fixture =
        ServerFixture::with_workspace(workspace, &["--tls-cert", &certificate, "--tls-key", &key]);
    let input = to_json_lines([&build_note("k", "case-204", "Over TLS.")]);
    run_remote_command(&fixture, ASSISTANT, &["submit", "--server-ca", &certificate], &input)
        .assert_failure(2, "certificate");
    fixture.server.url = fixture.server.url.replace("127.0.0.1", "localhost");
    run_remote_command(&fixture, ASSISTANT, &["submit", "--server-ca", &other], &input)
        .assert_failure(2, "certificate");
    assert_eq!(run_remote_command(&fixture, ASSISTANT, &["submit"], &input).exit_code, 2);
    assert!(fixture.workspace.list_all_effects().is_empty());
    assert_eq!(
        run_remote_command(&fixture, ASSISTANT, &["submit", "--server-ca", &certificate], &input)
            .parse_json()["status"],
        "executed"
    );
}

/// A TCP proxy on loopback that can drop the next response, or every connection.
#[derive(Default)]
struct TcpProxy {
    drops_next_response: AtomicBool,
    is_down: AtomicBool,
    connections: Mutex<Vec<TcpStream>>,
}

impl TcpProxy {
    fn start(fixture: &ServerFixture) -> (Arc<Self>, String) {
        let (listener, proxy) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Self::default()));
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (server, shared) = (fixture.server.address().to_owned(), proxy.clone());
        std::thread::spawn(move || {
            for downstream in listener.incoming().flatten().filter(|_| !shared.is_down.load(SeqCst))
            {
                let Ok(upstream) = TcpStream::connect(&server) else { return };
                shared.connections.lock().unwrap().push(downstream.try_clone().unwrap());
                let (mut requests, mut onward, proxy) = (
                    downstream.try_clone().unwrap(),
                    upstream.try_clone().unwrap(),
                    shared.clone(),
                );
                std::thread::spawn(move || std::io::copy(&mut requests, &mut onward));
                std::thread::spawn(move || proxy.forward_responses(upstream, downstream));
            }
        });
        (proxy, url)
    }

    fn forward_responses(&self, mut upstream: TcpStream, mut downstream: TcpStream) {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = upstream.read(&mut buffer) {
            if self.drops_next_response.swap(false, SeqCst)
                || downstream.write_all(&buffer[..length]).is_err()
            {
                break;
            }
        }
        drop(downstream.shutdown(Shutdown::Both));
    }

    fn disconnect_all(&self) {
        self.is_down.store(true, SeqCst);
        self.connections
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

#[test]
fn the_client_recovers_the_result_of_a_lost_response() {
    let fixture = ServerFixture::new();
    let (proxy, url) = TcpProxy::start(&fixture);
    let person = connect(&fixture, &url, ANALYST);
    let [answered, stale, edited] = ["one", "two", "three"]
        .map(|text| fixture.create_pending("case-509", text).parse().unwrap());
    let replies = [answered, stale].map(|id| (id, open_review(&person, id)));
    let [first, second] = replies.map(|(id, reply)| {
        proxy.drops_next_response.store(true, SeqCst);
        person.acknowledge(id, reply).wait().unwrap()
    });
    assert_eq!(
        (first.reception, first.outcome.status),
        (AcknowledgmentStatus::Accepted, Status::Executed)
    );
    assert_matches!(second.reception, AcknowledgmentStatus::Stale(_));
    proxy.drops_next_response.store(true, SeqCst);
    assert_eq!(person.decline(stale, "No.".into()).wait().unwrap().status, Status::Declined);
    proxy.drops_next_response.store(true, SeqCst);
    assert_eq!(person.edit(edited, "Mine.".into()).wait().unwrap().replaces, Some(edited));
    assert!(!proxy.drops_next_response.load(SeqCst));
    assert_eq!(fixture.workspace.list_all_effects().len(), 1);
}

#[test]
fn calls_fail_during_an_outage_and_no_change_is_missed_afterwards() {
    let fixture = ServerFixture::new();
    let (proxy, url) = TcpProxy::start(&fixture);
    let (person, first) =
        (connect(&fixture, &url, ANALYST), fixture.create_pending("case-509", "one"));
    let (id, mut changes) = (first.parse().unwrap(), person.changes());
    let answer = open_review(&person, id);
    let mut after_a_change = |what, check: &dyn Fn(Result<usize, Error>) -> bool| {
        wait_until(what, || {
            changes.has_changed().unwrap().then(|| changes.mark_unchanged())?;
            check(person.list(Listing::default()).wait().map(|page| page.queued)).then_some(())
        });
    };
    after_a_change("the stream", &|queued| queued == Ok(1));
    proxy.disconnect_all();
    after_a_change("the drop", &|queued| matches!(queued, Err(Error::Disconnected(_))));
    assert_matches!(person.acknowledge(id, answer).wait(), Err(Error::Disconnected(_)));
    fixture.create_pending("case-509", "two");
    proxy.is_down.store(false, SeqCst);
    after_a_change("the return", &|queued| queued == Ok(2));
    assert_eq!(
        fixture.get(ASSISTANT, &format!("/requests/{first}")).body["status"],
        json!("pending")
    );
    fixture.workspace.run_successfully(&["token", "revoke", ANALYST]);
    after_a_change("the revocation", &|queued| queued == Err(Error::UnknownCaller));
}
