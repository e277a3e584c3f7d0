//! Release artifacts: compatibility with stored workspaces, `--help`, and the man pages.

use std::fs;
use std::path::Path;

use countersign::gateway::{Client, List, Listing, ResourceText};
use countersign::kernel::{Channel, Reply, RequestId, Status};
use countersign::workspace::Workspace;
use serde_json::Value;

use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, TestWorkspace};

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The paths of all files under `directory`, relative to it.
fn list_files(directory: &Path) -> Vec<std::path::PathBuf> {
    let list_entry = |entry: fs::DirEntry| match entry.path().is_dir() {
        true => list_files(&entry.path())
            .iter()
            .map(|file| Path::new(&entry.file_name()).join(file))
            .collect(),
        false => vec![entry.file_name().into()],
    };
    directory.read_dir().unwrap().flat_map(|entry| list_entry(entry.unwrap())).collect()
}

#[test]
fn a_workspace_of_version_1_opens_with_all_its_data() {
    assert_fixture_opens("1", 8, 11);
}

#[test]
fn a_workspace_of_version_2_opens_with_all_its_data() {
    assert_fixture_opens("2", 9, 12);
}

#[test]
fn a_workspace_of_version_3_opens_with_all_its_data() {
    assert_fixture_opens("3", 10, 13);
}

#[test]
fn a_workspace_of_version_4_opens_with_all_its_data() {
    assert_fixture_opens("4", 11, 14);
    let (_, workspace) = copy_released_fixture("4");
    let gateway = Workspace::open(&workspace.directory()).unwrap().gateway().unwrap();
    let person = gateway.client(ANALYST, Channel::Library).unwrap();
    let page = person.list(Listing { list: List::History, ..Listing::default() }).wait().unwrap();
    let detail = person.detail(page.rows[0].request_id).wait().unwrap();
    let text = "Open from 9 to 17.\nClosed on Sundays.\n".into();
    assert_eq!(detail.texts.current, Some(ResourceText::Present { text }));
}

#[test]
fn a_workspace_of_version_5_opens_with_all_its_data() {
    assert_fixture_opens("5", 12, 15);
    let (fixture_directory, workspace) = copy_released_fixture("5");
    let key = workspace.run_successfully(&["audit", "public-key"]).stdout;
    let certificate = fs::read(fixture_directory.join("certificate.json")).unwrap();
    let verified =
        workspace.run(&["audit", "verify-certificate", "-", "--public-key", &key], certificate);
    assert_eq!(verified.exit_code, 0, "{}", verified.stderr);
    assert_eq!(
        workspace.run_successfully(&["audit", "checkpoint", "--format", "signed-note"]).stdout,
        fs::read_to_string(fixture_directory.join("checkpoint.note")).unwrap()
    );
    let arguments = ["dry-run", "--as", "triage", "--now", "2027-01-09T12:00"];
    let explanation = workspace.run(&arguments, r#"{"action": "credit", "amount": 1}"#).stdout;
    assert!(explanation.contains("lifetime = 61.50 "), "{explanation}");
    let gateway = Workspace::open(&workspace.directory()).unwrap().gateway().unwrap();
    let member = gateway.client(SUPERVISOR, Channel::Library).unwrap();
    let listing = Listing { filter: "support team".into(), ..Listing::default() };
    assert_eq!(member.list(listing).wait().unwrap().rows.len(), 1);
}

#[test]
fn a_backup_leaves_both_workspaces_at_their_version() {
    let ((_, workspace), copy) = (copy_released_fixture("1"), TestWorkspace::empty());
    workspace.run_successfully(&["backup", copy.directory().to_str().unwrap()]);
    for workspace in [workspace, copy] {
        let store =
            rusqlite::Connection::open(workspace.directory().join("governance.db")).unwrap();
        assert_eq!(store.query_row("PRAGMA user_version", [], |row| row.get(0)), Ok(1));
    }
}

/// A released fixture's directory, and a copy of its workspace.
fn copy_released_fixture(version: &str) -> (std::path::PathBuf, TestWorkspace) {
    let (fixture_directory, workspace) =
        (get_repository_root().join("fixtures/released").join(version), TestWorkspace::empty());
    for file in list_files(&fixture_directory.join("workspace")) {
        fs::create_dir_all(workspace.directory().join(&file).parent().unwrap()).unwrap();
        fs::copy(
            fixture_directory.join("workspace").join(&file),
            workspace.directory().join(&file),
        )
        .unwrap();
    }
    (fixture_directory, workspace)
}

fn assert_fixture_opens(version: &str, key_count: usize, request_count: usize) {
    let (fixture_directory, workspace) = copy_released_fixture(version);
    let read_fixture = |name: &str| fs::read_to_string(fixture_directory.join(name)).unwrap();
    let read_json_lines = |name| {
        read_fixture(name)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>()
    };
    workspace.run_successfully(&["check"]);
    workspace.run_successfully(&[
        "audit",
        "verify",
        "--checkpoint",
        fixture_directory.join("checkpoint.json").to_str().unwrap(),
    ]);
    assert_receipts_are_exported(&workspace, &read_json_lines("receipts.jsonl"));
    assert_eq!(
        workspace.run_successfully(&["records", "list"]).parse_json_lines(),
        read_json_lines("records.jsonl")
    );
    assert_eq!(
        workspace.run_successfully(&["token", "list"]).parse_json_lines(),
        read_json_lines("tokens.jsonl")
    );
    let results = read_json_lines("results.jsonl");
    results.iter().for_each(|result| assert_eq!(&workspace.get_status(result), result));
    let replayed_results = workspace
        .run(&["submit", "--as", ASSISTANT], read_fixture("proposals.jsonl"))
        .parse_json_lines();
    assert!(
        replayed_results.len() == key_count
            && replayed_results.iter().all(|result| result["replayed"] == true),
        "{replayed_results:?}"
    );

    // One request has a supervisor's answer on record, and needs only its own person's.
    let gateway = Workspace::open(&workspace.directory()).unwrap().gateway().unwrap();
    let person = gateway.client(ANALYST, Channel::Library).unwrap();
    let rows = person
        .list(Listing { list: List::History, radius: 50, ..Listing::default() })
        .wait()
        .unwrap()
        .rows;
    let detail = |id: RequestId| person.detail(id).wait().unwrap();
    assert!(
        rows.len() == request_count
            && rows.iter().all(|row| !detail(row.request_id).timeline.is_empty())
    );
    for row in &rows {
        let filter = format!("{} {} {}", row.tool, row.resource, row.summary.as_ref().unwrap());
        let listing = Listing { list: List::History, filter, radius: 50, ..Listing::default() };
        assert!(person.list(listing).wait().unwrap().rows.contains(row), "{row:?}");
    }
    let id = rows.iter().find(|row| row.answered_by == [SUPERVISOR]).unwrap().request_id;
    let review = person.open(id).wait().unwrap();
    let (challenge, digest) = (review.challenge.unwrap(), review.content.unwrap().digest());
    let reply =
        Reply { acknowledgment_id: challenge.acknowledgment_id, digest, code: challenge.code };
    assert_eq!(person.acknowledge(id, reply).wait().unwrap().outcome.status, Status::Executed);
    workspace.run_successfully(&["audit", "verify"]);
}

#[test]
fn help_completions_and_the_man_pages_know_the_commands() {
    let workspace = TestWorkspace::empty();
    assert!(
        workspace
            .run_successfully(&["submit", "--help"])
            .stdout
            .contains("countersign submit --as case-assistant")
    );
    assert!(workspace.run_successfully(&["completions", "bash"]).stdout.contains("--checkpoint"));
    assert!(workspace.run_successfully(&["man"]).stdout.contains(".TH countersign 1"));
    workspace.run_successfully(&["man", workspace.scratch_directory().to_str().unwrap()]);
    assert!(workspace.scratch_directory().join("countersign-audit-verify.1").exists());
}

#[test]
fn every_guarantee_names_a_test_that_exists() {
    let source: String = ["tests", "src/tests"]
        .map(|directory| get_repository_root().join(directory))
        .iter()
        .flat_map(|directory| list_files(directory).into_iter().map(|file| directory.join(file)))
        .filter_map(|path| fs::read_to_string(path).ok())
        .collect();
    let page = fs::read_to_string(get_repository_root().join("docs/guarantees.md")).unwrap();
    let rows = page.lines().filter(|line| line.starts_with('|'));
    let names: Vec<&str> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    assert!(names.len() > 20);
    names.iter().for_each(|name| assert!(source.contains(&format!("fn {name}(")), "{name}"));
}

#[test]
fn stored_requests_keep_the_tenant_that_their_person_had_at_the_migration() {
    for version in ["1", "2"] {
        let (fixture_directory, workspace) = copy_released_fixture(version);
        workspace.run_successfully(&["check"]);
        let [old, new] = ["a", "b"].map(|name| format!("{ANALYST}]\ntenant = \"tenant-{name}\""));
        workspace.replace_in_file("principals.toml", &old, &new);
        let proposals = fs::read(fixture_directory.join("proposals.jsonl")).unwrap();
        let results = workspace.run(&["submit", "--as", ASSISTANT], proposals).parse_json_lines();
        assert!(results.iter().all(|result| result["status"] == "denied"), "{results:?}");
        let gateway = Workspace::open(&workspace.directory()).unwrap().gateway().unwrap();
        let person = gateway.client(ANALYST, Channel::Library).unwrap();
        let listing = Listing { list: List::History, radius: 50, ..Listing::default() };
        assert_eq!(person.list(listing).wait().unwrap().rows.len(), results.len());
    }
}

/// Each of the `stored` receipts is exported, with its plain hashes only on request, and each valid
/// proposal has a certificate.
fn assert_receipts_are_exported(workspace: &TestWorkspace, stored: &[Value]) {
    let export = |arguments: &[&str]| workspace.run_successfully(arguments).parse_json_lines();
    let (plain, with_digests) =
        (export(&["audit", "export"]), export(&["audit", "export", "--digests"]));
    assert_eq!([plain.len(), with_digests.len()], [stored.len(); 2]);
    let key = workspace.run_successfully(&["audit", "public-key"]).stdout;
    let salted_from = stored.iter().position(|receipt| receipt.get("commitment").is_some());
    for (index, receipt) in stored.iter().enumerate() {
        let mut expected = receipt.clone();
        expected.as_object_mut().unwrap().retain(|name, value| match &**name {
            "version" => value.as_str().unwrap().len() < 9,
            name => !["digest", "subject", "resource", "facts", "effect", "keys"].contains(&name),
        });
        // From version 5, the stored hashes of a new request are salted.
        match salted_from.is_some_and(|first_index| index >= first_index) {
            true => assert!(plain[index].get("digest").is_none()),
            false => assert_eq!(plain[index], expected),
        }
        assert_eq!(&with_digests[index], receipt);
        if receipt["event"] == "proposed" {
            let issued = workspace.run_successfully(&[
                "audit",
                "certificate",
                receipt["requestId"].as_str().unwrap(),
            ]);
            let verified = workspace
                .run(&["audit", "verify-certificate", "-", "--public-key", &key], issued.stdout);
            assert_eq!(verified.exit_code, 0, "{}", verified.stderr);
        }
    }
}

#[test]
fn the_key_of_a_request_that_an_earlier_release_erased_confirms_no_guess() {
    let (fixture_directory, workspace) = copy_released_fixture("2");
    let proposals = fs::read_to_string(fixture_directory.join("proposals.jsonl")).unwrap();
    let mut proposal: Value = serde_json::from_str(proposals.lines().next().unwrap()).unwrap();
    crate::audit::execute_sql(
        &workspace,
        "DELETE FROM contents WHERE id = (SELECT min(id) FROM requests)",
    );
    let original = proposal.clone();
    proposal["arguments"]["noteText"] = "A wrong guess.".into();
    let result = workspace.submit(ASSISTANT, &proposal);
    assert!(result["replayed"] == true && result.get("digest").is_none(), "{result}");
    assert_eq!(workspace.submit(ASSISTANT, &original), result);
}
