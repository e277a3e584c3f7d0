//! The contract of `Client`. Each test runs on the local client and on the remote one.

use std::assert_matches;

use countersign::gateway::{
    AcknowledgmentStatus, Anchor, Client, Error, Gateway, List, Listing, Sort,
};
use countersign::internal::Remote;
use countersign::kernel::{AcknowledgmentError, Channel, Proposal, Reply, RequestId, Status};
use countersign::workspace::Workspace;
use serde_json::json;

use crate::fixture::{OUTSIDER, ServerFixture};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, TestWorkspace, build_note, wait_until};

pub enum ClientFixture {
    Local(Gateway, TestWorkspace),
    Remote(ServerFixture),
}

impl ClientFixture {
    pub fn local() -> Self {
        let workspace = TestWorkspace::new().into_backend_under_test();
        Self::Local(Workspace::open(&workspace.directory()).unwrap().gateway().unwrap(), workspace)
    }

    pub fn remote() -> Self {
        Self::Remote(ServerFixture::new())
    }

    pub fn create_client(&self, principal: &str) -> Box<dyn Client> {
        match self {
            Self::Local(gateway, _) => {
                Box::new(gateway.client(principal, Channel::Library).unwrap())
            }
            Self::Remote(fixture) => Box::new(connect(fixture, &fixture.server.url, principal)),
        }
    }

    pub fn workspace(&self) -> &TestWorkspace {
        match self {
            Self::Local(_, workspace) | Self::Remote(ServerFixture { workspace, .. }) => workspace,
        }
    }

    pub fn propose(&self, case: &str, text: &str) -> RequestId {
        self.create_client(ASSISTANT)
            .submit(build_proposal(text, case, text))
            .wait()
            .unwrap()
            .request_id
    }
}

pub fn connect(fixture: &ServerFixture, url: &str, principal: &str) -> Remote {
    Remote::connect(url, &fixture.get_token(principal).into(), None, Channel::Console).unwrap()
}

fn build_proposal(key: &str, case: &str, text: &str) -> Proposal {
    Proposal::parse(build_note(key, case, text).to_string().as_bytes())
}

pub fn open_review(client: &dyn Client, id: RequestId) -> Reply {
    let detail = client.open(id).wait().unwrap();
    let (prompt, content) = (detail.challenge.unwrap(), detail.content.unwrap());
    Reply {
        acknowledgment_id: prompt.acknowledgment_id,
        digest: content.digest(),
        code: prompt.code,
    }
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod local { $(#[test] fn $test() { super::$test(&super::ClientFixture::local()) })* }
        mod remote { $(#[test] fn $test() { super::$test(&super::ClientFixture::remote()) })* }
    };
}
pub(crate) use on_both;

on_both!(
    proposals_keep_their_order_keys_and_claims,
    unparsable_input_is_a_rejected_request,
    an_acknowledgment_is_wrong_stale_accepted_or_already_resolved,
    each_refusal_is_the_same_error,
    a_request_can_be_edited_declined_or_withdrawn,
    lists_sort_filter_and_anchor,
    changes_come_from_other_processes,
);

fn proposals_keep_their_order_keys_and_claims(fixture: &ClientFixture) {
    let agent = fixture.create_client(ASSISTANT);
    assert_eq!(agent.identity().wait().unwrap().acts_for.as_deref(), Some(ANALYST));
    let texts: Vec<String> = (0..20).map(|number| number.to_string()).collect();
    let sent: Vec<_> = texts
        .iter()
        .map(|text| {
            agent.submit(build_proposal(text, "case-204", text).with_key(&format!("é{text}")))
        })
        .collect();
    assert!(sent.into_iter().all(|sent| sent.wait().unwrap().status == Status::Executed));
    let effects = fixture.workspace().list_effects("case-204");
    assert!(
        effects.iter().map(|effect| effect["arguments"]["noteText"].as_str().unwrap()).eq(&texts)
    );
    assert!(agent.submit(build_proposal("é3", "case-204", "3")).wait().unwrap().replayed);
    let mut claimed = build_note("claims", "case-509", "With claims.");
    claimed["contextHints"] = json!({"sensitivity": "Public", "count": 2});
    (claimed["confidence"], claimed["rationale"]) = (json!(0.93), json!("Because\u{202e}."));
    let claimed = Proposal::from_json(claimed);
    let id = agent.submit(claimed.clone()).wait().unwrap().request_id;
    assert_eq!(fixture.create_client(ANALYST).detail(id).wait().unwrap().claims, claimed.claims);
}

fn unparsable_input_is_a_rejected_request(fixture: &ClientFixture) {
    let agent = fixture.create_client(ASSISTANT);
    for (bytes, reason) in [
        (b"{\"a\":1,\"a\":1}".to_vec(), "proposal.parse.duplicate-key"),
        (b"\xff".to_vec(), "proposal.parse.invalid-json"),
        (vec![b' '; 3 << 20], "proposal.parse.too-large"),
    ] {
        let outcome = agent.submit(Proposal::parse(&bytes)).wait().unwrap();
        assert_eq!((outcome.status, &*outcome.reason_code), (Status::Rejected, reason));
        assert_eq!(agent.status(outcome.request_id).wait().unwrap(), outcome);
    }
}

fn an_acknowledgment_is_wrong_stale_accepted_or_already_resolved(fixture: &ClientFixture) {
    let (person, id) =
        (fixture.create_client(ANALYST), fixture.propose("case-509", "p\u{430}ypal"));
    let answer = |reply: &Reply| person.acknowledge(id, reply.clone()).wait().unwrap();
    let early = open_review(&*person, id);
    let wrong = answer(&Reply { code: "none".into(), ..early.clone() });
    assert_eq!(
        (wrong.reception, wrong.outcome.status),
        (AcknowledgmentStatus::Wrong(AcknowledgmentError::CodeMismatch), Status::Pending)
    );
    fixture.workspace().run_successfully(&["records", "set", "case-509", "state=Open"]);
    assert_matches!(answer(&early).reception, AcknowledgmentStatus::Stale(_));
    assert_eq!(person.resource(id).wait().unwrap().facts.version, "cv-13");
    let fresh = open_review(&*person, id);
    let accepted = answer(&fresh);
    assert_eq!(
        (accepted.reception, accepted.outcome.status),
        (AcknowledgmentStatus::Accepted, Status::Executed)
    );
    assert_eq!(answer(&fresh).reception, AcknowledgmentStatus::AlreadyResolved);
    assert_eq!(person.open(id).wait().unwrap(), person.detail(id).wait().unwrap());
    assert_eq!(person.settle(id, None).wait().unwrap(), accepted.outcome);
    assert_eq!(fixture.workspace().list_all_effects().len(), 1);
}

fn each_refusal_is_the_same_error(fixture: &ClientFixture) {
    let [agent, own, second, outsider] = [ASSISTANT, ANALYST, SUPERVISOR, OUTSIDER]
        .map(|principal| fixture.create_client(principal));
    let id = fixture.propose("case-612", "Escalated.");
    assert_eq!(agent.open(id).wait(), Err(Error::NotAPerson));
    assert_eq!(agent.list(Listing::default()).wait(), Err(Error::NotAPerson));
    assert_eq!(outsider.open(id).wait(), Err(Error::NotFound));
    assert_eq!(own.status(id).wait(), Err(Error::NotFound));
    assert_eq!(second.withdraw(id).wait(), Err(Error::NotFound));
    assert_eq!(own.open(id).wait().unwrap().challenge, None);
    assert_eq!(own.acknowledge(id, open_review(&*second, id)).wait(), Err(Error::NotAllowed));
    let empty = own.edit(id, String::new()).wait();
    assert!(
        matches!(empty, Err(Error::Rejected(why)) if why.reason == "proposal.semantic.note-empty")
    );
    assert_eq!(
        own.edit(fixture.propose("case-204", "Ran."), "Late.".into()).wait(),
        Err(Error::TooLate)
    );
    assert_eq!(
        own.resource(fixture.propose("case-808", "Theirs.")).wait(),
        Err(Error::ResourceHidden)
    );
}

fn a_request_can_be_edited_declined_or_withdrawn(fixture: &ClientFixture) {
    let [agent, person] = [ASSISTANT, ANALYST].map(|principal| fixture.create_client(principal));
    let id = fixture.propose("case-509", "First.");
    let edited = person.edit(id, "Second.".into()).wait().unwrap();
    assert_eq!((edited.status, edited.replaces), (Status::Pending, Some(id)));
    person.decline(edited.request_id, "No.".into()).wait().unwrap();
    assert_eq!(agent.status(id).wait().unwrap().latest().decline_reason.as_deref(), Some("No."));
    for (client, text) in [(agent, "Third."), (person, "Fourth.")] {
        assert_eq!(
            client.withdraw(fixture.propose("case-509", text)).wait().unwrap().status,
            Status::Withdrawn
        );
    }
    assert!(fixture.workspace().list_all_effects().is_empty());
}

fn lists_sort_filter_and_anchor(fixture: &ClientFixture) {
    let person = fixture.create_client(ANALYST);
    let [one, two, three] =
        ["One.", "Two & #2 = 100% é+", "Three."].map(|text| fixture.propose("case-509", text));
    let output = fixture.propose("case-204", "Ran.");
    let ids = |list, filter: &str, anchor, reach| {
        let page = person
            .list(Listing {
                list,
                filter: filter.into(),
                anchor,
                radius: reach,
                ..Listing::default()
            })
            .wait()
            .unwrap();
        assert_eq!(page.queued, 3);
        page.rows.iter().map(|row| row.request_id).collect::<Vec<_>>()
    };
    assert_eq!(ids(List::Queue(Sort::Newest), "", Anchor::Start, 9), [three, two, one]);
    assert_eq!(ids(List::default(), "& #2 = 100% é+", Anchor::Start, 9), [two]);
    assert_eq!(ids(List::default(), "", Anchor::End, 1), [two, three]);
    assert_eq!(ids(List::History, "", Anchor::Request(three), 1), [output, three, two]);
}

fn changes_come_from_other_processes(fixture: &ClientFixture) {
    let person = fixture.create_client(ANALYST);
    let mut changes = person.changes();
    for count in 1..=2 {
        fixture
            .workspace()
            .submit(ASSISTANT, &build_note(&count.to_string(), "case-509", &count.to_string()));
        wait_until("a change", || changes.has_changed().unwrap().then_some(()));
        changes.mark_unchanged();
        assert_eq!(person.list(Listing::default()).wait().unwrap().queued, count);
    }
}
