//! Summaries, filters and the search index, on the local client and on the remote one.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::LazyLock;

use countersign::gateway::{Anchor, List, Listing, Page, Row, Scan};
use countersign::kernel::{Proposal, RequestId};
use serde_json::{Value, json};

use crate::clients::{ClientFixture, on_both};
use crate::fixture::{OUTSIDER, ServerFixture};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, TestWorkspace, build_note, wait_until};

const OPERATION: &str = include_str!("../../fixtures/sessions/desk/operations/case.attach.toml");
const POLICY: &str = include_str!("../../fixtures/sessions/desk/policy/case.attach.cedar");
const FIELDS: &str = r#"
[[review.fields]]
argument = "document.pages"
label = "Größe"
currency = "EUR"
"#;
/// A phrase whose words are in every filler request, so that the index cannot exclude them.
const UNINDEXABLE_PHRASE: &str = "\"note filler\"";
/// The address of the connector of `case.fetch`. Policy never allows a read, so nothing connects.
static LISTENER: LazyLock<TcpListener> =
    LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());

on_both!(
    a_row_summarizes_its_arguments,
    a_filter_matches_all_of_its_terms,
    dates_are_in_the_zone_of_the_listing,
    the_index_changes_no_result,
    a_bounded_search_continues_in_both_directions,
    a_filter_matches_nothing_that_the_person_may_not_see,
    erasure_leaves_nothing_searchable,
);

/// Adds the write `case.attach` and the read `case.fetch`.
fn add_operations(workspace: &TestWorkspace) {
    workspace.write_file("policy/case.attach.cedar", POLICY);
    workspace.write_file("operations/case.attach.toml", [OPERATION, FIELDS].concat());
    let connector =
        format!("kind = \"http\"\nurl = \"http://{}\"\n", LISTENER.local_addr().unwrap());
    std::fs::create_dir(workspace.directory().join("connectors")).unwrap();
    workspace.write_file("connectors/files.toml", connector);
    let read = [OPERATION, "[http.call]\npath = \"/{caseId}\"\n"]
        .concat()
        .replace("sample-cases", "files")
        .replace("tool = \"case.attach\"", "tool = \"case.fetch\"")
        .replace("case.document.attach", "case.document.fetch")
        .replace("writes = true", "writes = false");
    workspace.write_file("operations/case.fetch.toml", read);
}

fn propose_document(fixture: &ClientFixture, tool: &str, document: Value) -> RequestId {
    let agent = fixture.create_client(ASSISTANT);
    wait_until("the operation", || {
        let operations = agent.identity().wait().unwrap().operations;
        operations.iter().any(|operation| operation.tool == tool).then_some(())
    });
    let proposal = Proposal::new(tool, json!({"caseId": "case-204", "document": document}));
    agent.submit(proposal).wait().unwrap().request_id
}

fn build_listing(filter: &str) -> Listing {
    Listing { list: List::History, filter: filter.into(), radius: 20, ..Listing::default() }
}

fn get_page(fixture: &ClientFixture, listing: Listing) -> Page {
    fixture.create_client(ANALYST).list(listing).wait().unwrap()
}

fn list_ids(page: &Page) -> Vec<RequestId> {
    page.rows.iter().map(|row| row.request_id).collect()
}

/// Adds an executed note to the analyst's history, and `copy_count` copies of its rows.
fn add_filler(fixture: &ClientFixture, copy_count: i64) {
    let id = fixture
        .propose("case-204", &format!("Filler note {}.", "x".repeat(copy_count as usize % 7)))
        .0;
    let numbers = format!(
        "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copy_count})"
    );
    let sql = format!(
        "{numbers} INSERT INTO requests (id, revision, status, caller, ended, body)
           SELECT id + n, revision, status, caller, ended, body FROM requests, numbers WHERE id = {id};
         {numbers} INSERT INTO contents SELECT id + n, resource, preview, arguments, claims
           FROM contents, numbers WHERE id = {id};
         {numbers} INSERT INTO history SELECT person, request + n FROM history, numbers WHERE request = {id}"
    );
    fixture.workspace().execute_sql(&sql);
}

fn wait_for_indexed_blocks(fixture: &ClientFixture, expected_count: i64) {
    let sql = "SELECT count(write_bloom) FROM history_blocks";
    wait_until("the index", || {
        (fixture.workspace().query_number(sql) == expected_count).then_some(())
    });
}

fn a_row_summarizes_its_arguments(fixture: &ClientFixture) {
    add_operations(fixture.workspace());
    let long_name = "A name that is longer than forty bytes in all";
    for (document, expected) in [
        (json!({}), String::new()),
        (json!({"name": "a.pdf", "pages": 12}), "Größe: 12 EUR, name: a.pdf".into()),
        (json!({"pages": "-1250.5"}), "Größe: -1250.50 EUR".into()),
        (json!({"pages": "0.125"}), "Größe: 0.125 EUR".into()),
        (json!({"pages": "v1.5"}), "Größe: v1.5 EUR".into()),
        (
            json!({"name": long_name, "labels": ["x", "y"]}),
            format!("labels: [x, y], name: {long_name}"),
        ),
        (json!({"body": "Subject\n\nDetails\n"}), "body: Subject (3 lines)".into()),
        (json!({"body": "use std::fmt;\n".repeat(400)}), "body: 400 lines".into()),
        (json!({"body": "QUJD".repeat(3000)}), "body: 12 kB".into()),
    ] {
        propose_document(fixture, "case.attach", document);
        assert_eq!(get_page(fixture, build_listing("")).rows[0].summary, Some(expected));
    }
}

fn a_filter_matches_all_of_its_terms(fixture: &ClientFixture) {
    add_operations(fixture.workspace());
    let executed = fixture.propose("case-204", "Die Straße in ΟΔΟΣ, status:ok.");
    let pending = fixture.propose("case-509", "The parcel is late.");
    let escalated = fixture.propose("case-612", "Late is the parcel.");
    let declined = propose_document(fixture, "case.attach", json!({"name": "Cafe\u{301}.pdf"}));
    let read = propose_document(fixture, "case.fetch", json!({"name": "parcel.pdf"}));
    let person = fixture.create_client(ANALYST);
    person.decline(declined, "No.".into()).wait().unwrap();
    person.withdraw(read).wait().unwrap();
    for (filter, expected) in [
        ("", vec![declined, escalated, pending, executed]),
        ("LATE parcel", vec![escalated, pending]),
        ("\"parcel is\" late", vec![pending]),
        ("STRASSE οδος", vec![executed]),
        ("CAFÉ", vec![declined]),
        ("case.attach", vec![declined]),
        ("noteText", vec![]),
        ("status-update 509", vec![pending]),
        ("needs you", vec![pending]),
        ("status:needs-you", vec![pending]),
        ("status:esc", vec![escalated]),
        ("pending", vec![escalated, pending]),
        ("status:ok", vec![executed]),
        ("by:analyst-17", vec![declined]),
        ("by:assistant op:note since:1h executed", vec![executed]),
        ("since:9999-01-01", vec![]),
        ("op:fetch", vec![read]),
        (&read.to_string(), vec![read]),
        ("' OR 1=1 -- %", vec![]),
    ] {
        let page = get_page(fixture, Listing { hides_reads: true, ..build_listing(filter) });
        assert_eq!(list_ids(&page), expected, "{filter}");
    }
    assert_eq!(list_ids(&get_page(fixture, build_listing("parcel"))), [read, escalated, pending]);
    let queue =
        get_page(fixture, Listing { list: List::default(), ..build_listing("op:note you") });
    assert_eq!((list_ids(&queue), queue.position), (vec![pending], Some((0, 1))));
    for (filter, expected) in [
        ("status:", "status: takes needs-you, escalated, rejected"),
        ("since:soon", "since: takes a date"),
        ("op:merge", "case.add-note, case.attach"),
        ("state:denied", "state: is not op:"),
    ] {
        let hint = get_page(fixture, build_listing(filter)).filter_hint.unwrap();
        assert!(hint.contains(expected), "{hint}");
    }
}

fn dates_are_in_the_zone_of_the_listing(fixture: &ClientFixture) {
    fixture.propose("case-204", "Dated.");
    let created = get_page(fixture, build_listing("")).rows[0].created;
    let utc_time = jiff::Timestamp::from_millisecond(created.0 + 14 * 3_600_000).unwrap();
    let (date, time) = (utc_time.strftime("%F").to_string(), utc_time.strftime("%R").to_string());
    for filter in [format!("since:{date}"), format!("{date} {time}")] {
        // The last two zones are 26 hours behind the first two, so their date is always earlier.
        for (time_zone, utc_offset, expected_count) in [
            (Some("Etc/GMT-14"), Some(0), 1),
            (Some("Unknown/Zone"), Some(14 * 3600), 1),
            (Some("Etc/GMT+12"), None, 0),
            (None, Some(-12 * 3600), 0),
        ] {
            let time_zone = time_zone.map(String::from);
            let page =
                get_page(fixture, Listing { time_zone, utc_offset, ..build_listing(&filter) });
            assert_eq!(page.rows.len(), expected_count, "{filter} {utc_offset:?}");
        }
    }
}

/// Lists every word that a list shows for `row`, and each word without its first character.
fn list_shown_words(row: &Row) -> BTreeSet<String> {
    let (summary, status) = (row.summary.as_ref().unwrap(), json!(row.status));
    let text = format!("{} {} {summary} {}", row.tool, row.resource, status.as_str().unwrap());
    let words = text.split_whitespace().map(|word| word.trim_matches('"'));
    words.flat_map(|word| [word.to_owned(), word.chars().skip(1).collect()]).collect()
}

fn the_index_changes_no_result(fixture: &ClientFixture) {
    add_operations(fixture.workspace());
    let person = fixture.create_client(ANALYST);
    for (tool, document) in [
        ("case.attach", json!({"pages": 7391, "body": "q\n".repeat(437), "labels": []})),
        ("case.attach", json!({"name": "İzmir 東京", "body": "QUJD".repeat(9000)})),
        ("case.attach", json!({"pages": "3.9"})),
        ("case.fetch", json!({"name": "zebra.pdf"})),
    ] {
        person.withdraw(propose_document(fixture, tool, document)).wait().unwrap();
    }
    fixture
        .create_client(ASSISTANT)
        .submit(Proposal::new("case.delete", json!({})))
        .wait()
        .unwrap();
    let pending = fixture.propose("case-509", "Still open.");
    let rows = get_page(fixture, build_listing("")).rows;
    let assert_rows_are_found = || {
        for row in &rows {
            for word in list_shown_words(row) {
                let anchor = Anchor::Request(row.request_id);
                let page = person.list(Listing { anchor, radius: 0, ..build_listing(&word) });
                assert_eq!(list_ids(&page.wait().unwrap()), [row.request_id], "{word}");
            }
        }
    };
    assert_rows_are_found();
    add_filler(fixture, 4200);
    wait_for_indexed_blocks(fixture, 4);
    assert_rows_are_found();

    // Without the index, a `status:` filter on this many requests exceeds the bound.
    person.decline(pending, "No.".into()).wait().unwrap();
    for (filter, expected_count) in [("status:declined", 1), ("status:withdrawn", 3), ("zebra", 0)]
    {
        let listing = Listing { scan: Scan::Bounded, hides_reads: true, ..build_listing(filter) };
        let page = get_page(fixture, listing);
        assert_eq!((page.rows.len(), page.resume_older), (expected_count, None), "{filter}");
    }
}

fn a_bounded_search_continues_in_both_directions(fixture: &ClientFixture) {
    let oldest = fixture.propose("case-204", "Note filler, the first.");
    add_filler(fixture, 4000);
    let newest = fixture.propose("case-204", "Note filler, the last.");
    let search = |scan, anchor| {
        get_page(fixture, Listing { scan, anchor, ..build_listing(UNINDEXABLE_PHRASE) })
    };
    assert_eq!(list_ids(&search(Scan::Complete, Anchor::Start)), [newest, oldest]);
    for (scan, anchor, expected) in [
        (Scan::Older, Anchor::Start, [newest, oldest]),
        (Scan::Newer, Anchor::End, [oldest, newest]),
    ] {
        let mut page = search(Scan::Bounded, anchor);
        let mut ids = list_ids(&page);
        assert_eq!(ids, expected[..1]);
        while let Some(id) = page.resume_older.or(page.resume_newer) {
            assert!(page.more_before || page.more_after);
            page = search(scan, Anchor::Request(id));
            ids.extend(list_ids(&page));
        }
        assert_eq!(ids, expected);
    }
}

fn a_filter_matches_nothing_that_the_person_may_not_see(fixture: &ClientFixture) {
    fixture.propose("case-612", "A secret.");
    let count_matches = |person: &str| {
        [List::History, List::default()].map(|list| {
            let listing = Listing { list, radius: 0, ..build_listing("secret") };
            let page = fixture.create_client(person).list(listing).wait().unwrap();
            page.position.map_or(page.rows.len(), |(_, count)| count) + usize::from(page.more_after)
        })
    };
    assert_eq!((count_matches(SUPERVISOR), count_matches(OUTSIDER)), ([1, 1], [0, 0]));
    fixture.workspace().replace_in_file("principals.toml", ", \"supervisor\"]", "]");
    let counts = wait_until("the new roles", || {
        Some(count_matches(SUPERVISOR)).filter(|[history_count, _]| *history_count == 0)
    });
    assert_eq!(counts, [0, 0]);
}

fn erasure_leaves_nothing_searchable(fixture: &ClientFixture) {
    let id = fixture.propose("case-204", "A zebra.");
    add_filler(fixture, 1030);
    wait_for_indexed_blocks(fixture, 1);
    assert_eq!(list_ids(&get_page(fixture, build_listing("zebra"))), [id]);
    let store = fixture.workspace();
    store.execute_sql("CREATE TABLE earlier_blocks AS SELECT write_bloom FROM history_blocks");
    // The copies share one request's body, so they cannot be erased.
    store.execute_sql(&format!("UPDATE requests SET ended = NULL WHERE id != {}", id.0));
    let retention = "[retention]\ncontent_seconds = 1";
    fixture.workspace().replace_in_file("countersign.toml", "[retention]", retention);
    wait_until("the erasure", || {
        get_page(fixture, build_listing("zebra")).rows.is_empty().then_some(())
    });
    let sql = "SELECT count(*) FROM history_blocks JOIN earlier_blocks USING (write_bloom)";
    assert_eq!(store.query_number(sql), 0);
    wait_for_indexed_blocks(fixture, 1);
    assert_eq!(store.query_number(sql), 0);
    let page = get_page(fixture, build_listing("erased"));
    assert_eq!((list_ids(&page), &page.rows[0].summary), (vec![id], &None));
}

#[test]
fn the_list_route_includes_reads_by_default_and_refuses_an_unknown_zone() {
    let workspace = TestWorkspace::new();
    add_operations(&workspace);
    let mut proposal = build_note("read", "case-204", "");
    proposal["toolName"] = "case.fetch".into();
    proposal["arguments"] = json!({"caseId": "case-204", "document": {}});
    workspace.submit(ASSISTANT, &proposal);
    let fixture = ServerFixture::with_workspace(workspace, &[]);
    let get = |query: &str| fixture.get(ANALYST, &format!("/requests?list=history{query}"));
    assert_eq!(get("").body["rows"][0]["tool"], "case.fetch");
    assert_eq!(get("&reads=false").body["rows"], json!([]));
    for query in ["&timeZone=Unknown/Zone", "&utcOffset=999999", "&scan=all", "&reads=no"] {
        get(query).assert_problem(400);
    }
}
