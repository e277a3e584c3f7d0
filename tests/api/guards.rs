use std::io::{Read, Write};
use std::net::Shutdown;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::json;

use crate::fixture::{RawConnection, Server, ServerFixture};
use crate::support::{ANALYST, ASSISTANT, BINARY, TestWorkspace, build_note, wait_until};

/// Raises `RLIMIT_NOFILE`, since the test holds a descriptor for each connection.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.unwrap_or(u64::MAX).min(8192));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

#[test]
fn a_body_that_is_too_large_too_deep_or_not_json_is_a_problem() {
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    let bodies = [
        (" ".repeat(5 << 20), 413, "proposal.parse.too-large"),
        ("[".repeat(100_000), 413, "proposal.parse.too-large"),
        ("noteText=hello".into(), 400, "proposal.parse.invalid-json"),
        (r#"{"a":1,"a":2}"#.into(), 400, "proposal.parse.duplicate-key"),
    ];
    for path in ["/proposals", "/cases/case-204/notes", &format!("/reviews/{id}/decline")] {
        for (body, status, reason) in &bodies {
            let answer =
                fixture.send_request(ANALYST, &format!("POST {path}"), &[], body).read_response();
            assert_eq!(answer.assert_problem(*status)["reasonCode"], *reason, "{path}");
        }
    }
    assert_eq!(
        (fixture.list_reviews(ANALYST), fixture.workspace.list_all_effects()),
        (vec![id], vec![])
    );
}

#[test]
fn a_body_is_refused_as_soon_as_it_is_known_to_be_too_large() {
    let fixture = ServerFixture::new();
    let declared =
        fixture.format_head(ASSISTANT, "POST /proposals", &["Content-Length: 9999999999"]);
    let chunks = format!("10000\r\n{}\r\n", " ".repeat(0x10000)).repeat(17);
    let endless =
        fixture.format_head(ASSISTANT, "POST /proposals", &["Transfer-Encoding: chunked"])
            + &chunks;
    for request in [declared, endless] {
        let answer = fixture.send_raw(&request).read_response();
        assert_eq!(answer.assert_problem(413)["requestStatus"], "rejected");
        assert_eq!(answer.headers["connection"], "close");
    }
}

#[test]
fn slow_senders_time_out_and_block_no_other_request() {
    let fixture = ServerFixture::new();
    let mut body = fixture.send_raw(
        &(fixture.format_head(ASSISTANT, "POST /proposals", &["Content-Length: 99"]) + "{"),
    );
    let (mut head, mut silent) =
        (fixture.send_raw("POST /proposals HTTP/1.1\r\nHost:"), fixture.connect());
    let mut kept_alive = fixture.send_request(ANALYST, "GET /me", &[], "");
    kept_alive.read_response();
    fixture.approve(ANALYST, &fixture.create_pending("case-509", "one"));
    body.read_response().assert_problem(408);
    assert_eq!((head.0.read(&mut [0]).unwrap(), silent.read(&mut [0]).unwrap()), (0, 0));
    kept_alive
        .0
        .get_mut()
        .write_all(fixture.format_head(ANALYST, "GET /me", &[]).as_bytes())
        .unwrap();
    assert_eq!(kept_alive.read_response().status, 200);
}

#[test]
fn a_request_completes_after_its_client_disconnects() {
    let fixture = ServerFixture::new();
    let send = |key| {
        fixture.send_request(
            ASSISTANT,
            "POST /proposals",
            &[],
            &build_note(key, "case-204", key).to_string(),
        )
    };
    let mut half_closed = send("one");
    half_closed.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(half_closed.read_response().body["status"], "executed");
    drop(send("two"));
    wait_until("the effect", || (fixture.workspace.list_all_effects().len() == 2).then_some(()));
    assert_eq!(send("two").read_response().body["replayed"], true);
    let mut cut = fixture.send_raw(
        &(fixture.format_head(ASSISTANT, "POST /proposals", &["Content-Length: 99"]) + "{"),
    );
    cut.0.get_ref().shutdown(Shutdown::Write).unwrap();
    cut.read_response().assert_problem(400);
}

#[test]
fn an_agent_at_its_wait_quota_gets_429_and_blocks_no_reviewer() {
    raise_file_limit();
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    let wait = || fixture.send_request(ASSISTANT, &format!("GET /requests/{id}?wait=300"), &[], "");
    let mut waits: Vec<RawConnection> = (0..1024).map(|_| wait()).collect();
    fixture.wait_for_open_waits(1024);
    wait().read_response().assert_problem(429);
    waits.truncate(500);
    fixture.wait_for_open_waits(500);
    fixture.approve(ANALYST, &id);
    assert!(waits.iter_mut().all(|wait| wait.read_response().body["status"] == "executed"));
}

#[test]
fn streams_are_limited_and_unread_ones_block_no_reviewer() {
    let fixture = ServerFixture::new();
    let open = || fixture.send_request(ANALYST, "GET /events", &[], "");
    let mut streams: Vec<RawConnection> = (0..64).map(|_| open()).collect();
    assert!(streams.iter_mut().all(|stream| stream.read_response().status == 200));
    open().read_response().assert_problem(429);
    fixture.approve(ANALYST, &fixture.create_pending("case-509", "one"));
    streams.pop();
    wait_until("a free connection slot", || (open().read_response().status == 200).then_some(()));
}

#[test]
fn over_the_connection_limit_the_server_returns_503_and_closes_idle_connections() {
    let mut fixture = ServerFixture::new();
    let mut limited = Command::new("sh");
    limited.args([
        "-c",
        r#"ulimit -n 224 && exec "$0" serve --listen 127.0.0.1:0 --dir "$1""#,
        BINARY,
    ]);
    fixture.server =
        Server::spawn(limited.arg(fixture.workspace.directory()).stderr(Stdio::null()));
    let id = fixture.create_pending("case-509", "one");
    let wait = format!("GET /requests/{id}?wait=300");
    let mut waits = Vec::new();
    let refused = wait_until("a refusal", || {
        waits.push(fixture.send_request(ASSISTANT, &wait, &[], ""));
        Some(fixture.get("", "/healthz")).filter(|answer| answer.status != 200)
    });
    refused.assert_problem(503);
    drop(waits);
    let _silent: Vec<_> = (0..100).map(|_| fixture.connect()).collect();
    wait_until("room", || (fixture.get("", "/healthz").status == 200).then_some(()));
}

#[test]
fn an_unread_log_blocks_no_request() {
    let mut fixture = ServerFixture::new();
    let mut command = fixture.workspace.build_command(&["serve", "--listen", "127.0.0.1:0"]);
    fixture.server = Server::spawn(command.stderr(Stdio::piped()));
    let (mut connection, request) =
        (fixture.send_raw(""), fixture.format_head("", "GET /missing", &[]));
    for _ in 0..1000 {
        connection.0.get_mut().write_all(request.as_bytes()).unwrap();
        assert_eq!(connection.read_response().status, 404);
    }
    fixture.approve(ANALYST, &fixture.create_pending("case-509", "one"));
    fixture.server.signal(rustix::process::Signal::TERM);
    assert!(fixture.server.child.wait().unwrap().success());
}

#[test]
fn a_foreign_origin_or_host_is_refused() {
    let fixture = ServerFixture::new();
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}).to_string();
    let status = |origin: &str| {
        let origin = format!("Origin: {origin}");
        fixture
            .send_request(
                ASSISTANT,
                "POST /mcp",
                &[&crate::session::HEADERS[..], &[&origin]].concat(),
                &ping,
            )
            .read_response()
            .status
    };
    for origin in ["https://example.com", "http://localhost.example.com", "null", "localhost"] {
        assert_eq!(status(origin), 403, "{origin}");
    }
    assert_eq!(status(&fixture.server.url), 200);
    let rebound = fixture
        .format_head(ASSISTANT, "POST /mcp", &[])
        .replace(fixture.server.address(), "example.com");
    fixture.send_raw(&rebound).read_response().assert_problem(403);
}

#[test]
fn any_address_but_loopback_needs_tls_or_a_proxy() {
    TestWorkspace::new()
        .run(&["serve", "--listen", "0.0.0.0:0"], "")
        .assert_failure(2, "--behind-proxy");
}

#[test]
#[cfg(target_os = "linux")]
fn five_hundred_waits_of_either_kind_fit_in_100_mb() {
    raise_file_limit();
    let workspace = TestWorkspace::new();
    workspace.set_limit("mcp_wait_seconds", 300);
    let fixture = ServerFixture::with_workspace(workspace, &[]);
    let id = fixture.create_pending("case-509", "one");
    let params = json!({"name": "request_status", "arguments": {"requestId": id, "wait": true}});
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
    for line in [&format!("GET /requests/{id}?wait=300"), "POST /mcp"] {
        let waits: Vec<RawConnection> = (0..500)
            .map(|_| fixture.send_request(ASSISTANT, line, &crate::session::HEADERS, &call))
            .collect();
        fixture.wait_for_open_waits(500);
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", fixture.server.child.id())).unwrap();
        // `RssAnon` excludes the executable, which is much larger in an unoptimized build.
        let heap = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let kilobytes: u64 = heap.trim().trim_end_matches(" kB").parse().unwrap();
        assert!(kilobytes < 80_000, "{line}: {kilobytes} kB");
        drop(waits);
        fixture.wait_for_open_waits(0);
    }
}

#[test]
fn a_reviewer_is_served_while_an_agent_floods() {
    let workspace = TestWorkspace::new();
    workspace.set_limit("ai_refusals_per_minute", 5);
    let fixture = ServerFixture::with_workspace(workspace, &[]);
    let (id, limited) = (fixture.create_pending("case-509", "one"), AtomicU64::new(0));
    std::thread::scope(|scope| {
        let reviewer = scope.spawn(|| {
            wait_until("the flood", || (limited.load(SeqCst) > 50).then_some(()));
            fixture.approve(ANALYST, &id);
        });
        // Include more large bodies than the caller's quota admits at once.
        let bodies = [vec!["{}".to_owned(); 24], vec![" ".repeat(1 << 20); 6]].concat();
        while !reviewer.is_finished() {
            let sent: Vec<RawConnection> = bodies
                .iter()
                .map(|body| fixture.send_request(ASSISTANT, "POST /proposals", &[], body))
                .collect();
            let refused = sent
                .into_iter()
                .filter_map(|mut sent| sent.read_response().body["retryAfter"].as_u64());
            limited.fetch_add(refused.count() as u64, SeqCst);
        }
    });
    assert_eq!(fixture.workspace.list_all_effects().len(), 1);
}
