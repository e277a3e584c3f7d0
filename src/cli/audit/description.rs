//! Formats a verified certificate as a human-readable description.

use serde_json::Value;

use crate::evidence::{Answer, Certificate, Claims};
use crate::kernel::{ApprovalKind, Content, Observed, Timestamp, Verdict};
use crate::text::{Preview, show};

/// Describes `certificate`. `has_known_signers` is true if each answer's key has been checked.
pub(super) fn describe_certificate(certificate: &Certificate, has_known_signers: bool) -> String {
    let Certificate { request_id, content, claims, log_size, .. } = certificate;
    let mut lines = vec![
        format!("The certificate of {request_id} is valid."),
        format!("Its {} receipts are in a signed log of {log_size}.", certificate.receipt_count()),
        String::new(),
    ];
    lines.extend(describe_content(content));
    lines.extend([format!("Digest    {}", claims.digest), String::new()]);
    lines.extend(describe_history(claims));
    lines.push(String::new());
    lines.extend(describe_trust(certificate, has_known_signers).into_iter().map(str::to_owned));
    lines.into_iter().flat_map(|line| [line, "\n".into()]).collect()
}

fn describe_content(content: &Content) -> Vec<String> {
    let mut lines = vec![format!("Tool      {}", show(&content.tool))];
    lines.extend(
        (!content.resource.is_empty()).then(|| format!("Resource  {}", show(&content.resource))),
    );
    for (name, value) in &content.arguments {
        describe_value(&format_name(name), value, &mut lines);
    }
    lines
}

/// Quotes a member's `name` unless it is a plain word, so that distinct paths are displayed
/// differently.
fn format_name(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    match !name.is_empty() && name.bytes().all(is_plain) {
        true => name.to_owned(),
        false => show(&Value::from(name).to_string()),
    }
}

/// Appends `value` to `lines`. Each line of a string is prefixed with a vertical bar, so that
/// content cannot spoof the verifier's output.
fn describe_value(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => fields.iter().for_each(|(name, field)| {
            describe_value(&format!("{path}.{}", format_name(name)), field, lines)
        }),
        Value::Array(items) if !items.is_empty() => (items.iter().enumerate())
            .for_each(|(index, item)| describe_value(&format!("{path}[{index}]"), item, lines)),
        Value::String(text) => {
            let preview = Preview::new(text);
            lines.push(format!("Argument  {path}"));
            lines.extend(
                preview.to_plain_text().split('\n').map(|line| format!("        | {line}")),
            );
            lines.extend(preview.warnings().iter().map(|warning| {
                format!("  Warning {}:{} {}", warning.line, warning.column, warning.message)
            }));
        }
        _ => lines.push(format!("Argument  {path} = {value}")),
    }
}

fn describe_history(claims: &Claims) -> Vec<String> {
    let mut events = vec![(claims.proposal.at, describe_proposal(claims))];
    let mut answers = claims.answers.iter().peekable();
    for decision in &claims.decisions {
        let precedes = |answer: &&Answer| {
            answer.at < decision.at || decision.answers.contains(&answer.acknowledgment_id)
        };
        events.extend(std::iter::from_fn(|| answers.next_if(precedes)).map(describe_answer));
        let verdict = match decision.outcome {
            Verdict::Allowed => "allowed it",
            Verdict::Denied => "denied it",
            Verdict::Deferred => "deferred it",
            Verdict::AcknowledgmentRequired => "asked for an acknowledgment",
            Verdict::EscalationRecommended => "asked for a second person",
        };
        let reason = show(&decision.reason_code);
        let sentence = match &decision.policy {
            Some(policy) => format!(
                "Policy {} {} {verdict} ({reason}).\n  Policy hash {}",
                show(&policy.id),
                show(&policy.version),
                policy.hash
            ),
            None => format!("The gateway {verdict} ({reason})."),
        };
        events.push((decision.at, sentence));
    }
    events.extend(answers.map(describe_answer));
    events.push((claims.result.at, describe_result(claims)));
    events.into_iter().flat_map(|(time, text)| [time.to_string(), format!("  {text}")]).collect()
}

fn describe_proposal(Claims { proposal, .. }: &Claims) -> String {
    let person = show(&proposal.person);
    let object = if proposal.edited { "an earlier request" } else { "it" };
    let sentence = match &proposal.agent {
        Some(agent) => format!("The agent {} proposed {object} for {person}.", show(agent)),
        None => format!("{person} proposed {object}."),
    };
    match (proposal.edited, proposal.carried_over) {
        (true, _) => format!(
            "{sentence}\n  At this time a reviewer replaced that with this content. Its receipts name the editor."
        ),
        (_, true) => format!(
            "{sentence}\n  At this time a restore copied it. Earlier decisions and answers are not in this certificate."
        ),
        _ => sentence,
    }
}

fn describe_answer(answer: &Answer) -> (Timestamp, String) {
    let action = match answer.need {
        ApprovalKind::Acknowledgment => "acknowledged it",
        ApprovalKind::SecondPerson => "approved it",
    };
    let signature = match &answer.key {
        Some(key) => format!("and signed with {}", key.fingerprint(Default::default())),
        None => "without a signature".into(),
    };
    let requester = answer.on_behalf_of.as_ref().map_or_default(|id| format!(" for {}", show(id)));
    let note = if answer.stale {
        "\n  That answer was later invalidated, and proves nothing."
    } else {
        ""
    };
    (answer.at, format!("{} {action}{requester}, {signature}.{note}", show(&answer.reviewer)))
}

fn describe_result(Claims { result, .. }: &Claims) -> String {
    if result.is_carried_over {
        return format!(
            "A restore copied its status, `{}`, without the receipts that led to it.",
            result.status.name()
        );
    }
    let by = result.by.as_ref().map_or_default(|by| format!(", by {}", show(by)));
    let Some(effect) = &result.effect else {
        let note =
            if result.status.is_open() { " It had not ended when this was issued." } else { "" };
        return format!("Its status became `{}`{by}.{note}", result.status.name());
    };
    let source = match (effect.observed, &result.by) {
        (Observed::Attested, Some(person)) => format!("{} found", show(person)),
        (_, Some(caller)) => format!("Its caller {} reported", show(caller)),
        (_, None) => "The system reported".into(),
    };
    let outcome = match effect.observed {
        Observed::Errored => "it ran with an error",
        Observed::Accepted | Observed::Queued => "it was executed, and accepted for processing",
        _ => "it was executed",
    };
    format!("{source} that {outcome} ({}).", effect.execution_id)
}

fn describe_trust(certificate: &Certificate, has_known_signers: bool) -> Vec<&'static str> {
    let answers: Vec<_> = certificate.claims.iter_valid_answers().collect();
    let mut lines = match (answers.is_empty(), has_known_signers) {
        (true, _) => vec![
            "These receipts have no valid acknowledgment or approval.",
            "All of this is the gateway's own statement.",
        ],
        (false, true) => vec![
            "Each reviewer signed this exact content, with a key in your list.",
            "No administrator can forge that. The rest is the gateway's own statement.",
        ],
        (false, false) if answers.iter().all(|answer| answer.key.is_some()) => vec![
            "All of this is the gateway's own statement. To check that the keys are the",
            "reviewers' own, give --allowed-signers.",
        ],
        (false, false) => vec![
            "All of this is the gateway's own statement. Whoever has its keys could have",
            "recorded an answer that has no signature.",
        ],
    };
    if certificate.claims.is_restored {
        lines.push("The workspace was restored from a backup, which may have dropped receipts.");
    }
    if !certificate.is_content_in_log() {
        lines.push("Its receipts have a plain digest, which may omit the tool and the resource.");
        lines.push("The gateway stated those when it issued this certificate.");
    }
    lines
}
