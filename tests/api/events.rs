use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::fixture::{OUTSIDER, RawConnection, ServerFixture, get_request_id};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, build_note};

pub struct EventStream {
    connection: RawConnection,
    blocks: VecDeque<String>,
    cursor: String,
}

impl EventStream {
    pub fn open(fixture: &ServerFixture, principal: &str, cursor: &str) -> Self {
        let mut connection = fixture.send_request(
            principal,
            "GET /events",
            &[&format!("Last-Event-ID: {cursor}")],
            "",
        );
        assert_eq!(connection.read_response().headers["content-type"], "text/event-stream");
        let mut stream = Self { connection, blocks: VecDeque::new(), cursor: String::new() };
        assert_eq!(stream.read_block(), None);
        stream
    }

    fn read_block(&mut self) -> Option<Value> {
        if self.blocks.is_empty() {
            self.blocks = self
                .connection
                .read_chunk()
                .unwrap()
                .split_terminator("\n\n")
                .map(Into::into)
                .collect();
        }
        let block = self.blocks.pop_front().unwrap();
        let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
        field("id: ").inspect(|cursor| self.cursor = (*cursor).into());
        field("data: ").map(|data| serde_json::from_str(data).unwrap())
    }

    /// Reads the next event, and panics after a minute of heartbeats.
    pub fn read_event(&mut self) -> Value {
        (0..12).find_map(|_| self.read_block()).unwrap()
    }
}

#[test]
fn a_person_gets_events_for_their_requests_from_any_process() {
    let fixture = ServerFixture::new();
    let (mut own, mut second) =
        (EventStream::open(&fixture, ANALYST, ""), EventStream::open(&fixture, SUPERVISOR, ""));
    let first = get_request_id(
        &fixture.workspace.submit(ASSISTANT, &build_note("k", "case-509", "From a pipe.")),
    );
    assert_eq!(
        own.read_event(),
        json!({"requestId": first, "status": "pending", "answerable": true})
    );
    let escalated = fixture.create_pending("case-612", "two");
    assert_eq!(
        own.read_event(),
        json!({"requestId": escalated, "status": "pending", "answerable": false})
    );
    assert_eq!(
        second.read_event(),
        json!({"requestId": escalated, "status": "pending", "answerable": true})
    );
}

#[test]
fn a_stream_resumes_after_a_restart_with_nothing_missed_or_repeated() {
    let mut fixture = ServerFixture::new();
    fixture.create_pending("case-509", "before");
    let mut stream = EventStream::open(&fixture, ANALYST, "");
    let start = stream.cursor.clone();
    let received_id = fixture.create_pending("case-509", "seen");
    assert_eq!(get_request_id(&stream.read_event()), received_id);
    fixture.restart();
    let missed =
        [fixture.create_pending("case-509", "one"), fixture.create_pending("case-509", "two")];
    let mut resumed = EventStream::open(&fixture, ANALYST, &stream.cursor);
    assert_eq!(
        [get_request_id(&resumed.read_event()), get_request_id(&resumed.read_event())],
        missed
    );
    assert_eq!(
        get_request_id(&EventStream::open(&fixture, ANALYST, &start).read_event()),
        received_id
    );
}

#[test]
fn another_tenant_gets_no_event_and_can_count_nothing() {
    let fixture = ServerFixture::new();
    let mut outsider = EventStream::open(&fixture, OUTSIDER, "");
    let idle = EventStream::open(&fixture, OUTSIDER, "").cursor;
    assert_ne!(idle, outsider.cursor, "equal cursors would say that nobody did anything");
    let theirs = EventStream::open(&fixture, ANALYST, "").cursor;
    let busy = fixture.create_pending("case-612", "one");
    fixture.approve(SUPERVISOR, &busy);
    let own = get_request_id(
        &fixture.post(OUTSIDER, "/proposals", &build_note("k", "case-311", "Mine.")).body,
    );
    assert_eq!(get_request_id(&outsider.read_event()), own);
    for cursor in [&*theirs, "0", "not a cursor"] {
        assert_eq!(
            get_request_id(&EventStream::open(&fixture, OUTSIDER, cursor).read_event()),
            own
        );
    }
}

#[test]
fn a_resumed_stream_delivers_a_long_backlog_in_order() {
    let fixture = ServerFixture::new();
    let start = EventStream::open(&fixture, ANALYST, "").cursor;
    let notes: Vec<Value> =
        (0..600).map(|number| build_note(&number.to_string(), "case-311", "x")).collect();
    let output =
        fixture.workspace.run(&["submit", "--as", ANALYST], crate::support::to_json_lines(&notes));
    let mut stream = EventStream::open(&fixture, ANALYST, &start);
    let (all, mut received): (Vec<String>, _) =
        (output.parse_json_lines().iter().map(get_request_id).collect(), Vec::new());
    while received.last() != all.last() {
        received.push(get_request_id(&stream.read_event()));
    }
    assert_eq!(received, all);
}
