//! Embeds the gateway: an agent proposes a note, and its person acknowledges it on stdin.
//!
//! Run it with `cargo run --example embed`.

use std::error::Error;
use std::io::stdin;

use countersign::gateway::Client;
use countersign::kernel::{Channel, Proposal, Reply};
use countersign::text::show;
use countersign::workspace::Workspace;
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let gateway = Workspace::init(directory.path())?.gateway()?;

    // The program that embeds the gateway vouches for who is calling.
    let agent = gateway.client("case-assistant", Channel::Library)?;
    let person = gateway.client("analyst-17", Channel::Library)?;

    let note = json!({"caseId": "case-509", "noteKind": "status-update", "noteText": "Refund\u{200b} sent."});
    let pending = agent.submit(Proposal::new("case.add-note", note).with_key("note-1")).wait()?;
    println!("{}", pending.message);

    let review = person.open(pending.request_id).wait()?;
    let (content, challenge) = review.content.zip(review.challenge).ok_or("nothing to answer")?;
    for name in content.arguments.keys() {
        println!("  {}: {}", show(name), show(content.string(name)));
    }
    println!("Type {} to acknowledge:", challenge.code);
    let code = stdin().lines().next().ok_or("no answer, so nothing ran")??;

    // The digest is that of the content that was shown, not one that the gateway supplied.
    let reply =
        Reply { acknowledgment_id: challenge.acknowledgment_id, digest: content.digest(), code };
    println!("{}", person.acknowledge(pending.request_id, reply).wait()?.outcome.message);
    Ok(())
}
