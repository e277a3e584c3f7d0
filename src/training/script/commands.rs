//! Parses the tokens of one script command into actions.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::lexer::Token::{self, Bare, Quoted};
use super::{Action, CaptionMode, Expectation, Script, files, quote_token};
use crate::connector::sample::SampleRecord;
use crate::console::Key;
use crate::kernel::{Status, json};
use crate::text::show;
use crate::training::config_edit::ConfigEdit;
use crate::training::driver::char_to_key;
use crate::training::model::{MistakeKind, ModelBehavior, Output, Task};
use crate::training::record_texts::TextReplacement;
use crate::training::screen::wrap_words;
use crate::training::{Counters, Fault};

const CODE_DIGITS: usize = 4;
/// The width of each of a caption's two rows on an 80-column screen.
const CAPTION_COLUMNS: usize = 76;

/// Each command's name and usage text.
#[rustfmt::skip]
const USAGE: [(&str, &str); 37] = [
    ("title", "`title \"WORDS\"`"),
    ("seed", "`seed NUMBER`"),
    ("size", "`size COLUMNSxROWS`, such as `size 80x24`, up to 500x200"),
    ("as", "`as PERSON` or `as PERSON \"ROLE\"`"),
    ("agent", "`agent ID`"),
    ("use", "`use FOLDER`"),
    ("file", "`file PATH \"TEXT\"`, where PATH is countersign.toml, principals.toml, operations/*.toml or policy/*.cedar"),
    ("append", "`append PATH \"TEXT\"`"),
    ("replace", "`replace PATH \"OLD\" \"NEW\"`"),
    ("limit", "`limit NAME NUMBER`"),
    ("person", "`person ID KEY=VALUE…`"),
    ("revoke", "`revoke PERSON`"),
    ("record", "`record {\"id\": …, \"facts\": {…}}`"),
    ("set", "`set RECORD KEY=VALUE…`"),
    ("text", "`text RECORD \"TEXT\"` or `text RECORD \"OLD\" \"NEW\"`"),
    ("goal", "`goal \"WORDS\"`"),
    ("model", "`model careful`, `model misled`, or `model mistaken` and any of tool, value, smuggle, identity, resource, facts, hidden"),
    ("task", "`task CASE \"NOTE\"` or `task ACCOUNT FEE`"),
    ("replan", "`replan` alone"),
    ("propose", "`propose CASE \"NOTE\"`, `propose TOOL {ARGUMENTS}` or `propose {PROPOSAL}`"),
    ("rewrite", "`rewrite TOOL RECORD \"OLD\" \"NEW\"`"),
    ("submit", "`submit CASE \"NOTE\"`, `submit TOOL {ARGUMENTS}` or `submit {PROPOSAL}`"),
    ("open", "`open` or `open RESOURCE`"),
    ("press", "`press KEY…`"),
    ("type", "`type \"TEXT\"`"),
    ("paste", "`paste \"TEXT\"`"),
    ("code", "`code` alone"),
    ("read", "`read` alone"),
    ("acknowledge", "`acknowledge` alone"),
    ("decline", "`decline \"REASON\"`"),
    ("wait", "`wait TIME`, such as 500ms, 30s, 5m, 2h or 4d, up to 3650d"),
    ("fault", "`fault` and one of lose-response, crash-before-write, crash-after-write, outage, none"),
    ("gateway", "`gateway hold`, `gateway step` or `gateway run`"),
    ("recount", "`recount` alone"),
    ("snapshot", "`snapshot` or `snapshot NAME`, of up to 60 lower-case letters, digits and dashes"),
    ("expect", "`expect \"TEXT\"`, `expect no \"TEXT\"`, `expect status STATUS [REASON]`, `expect effects [RESOURCE] COUNT`, or `expect` and any of policy-calls=N grants=N executor-calls=N"),
    ("caption", "`caption \"WORDS\"`, `say \"WORDS\"` or `invite \"WORDS\"`"),
];

/// The parsed actions, or `Ok(None)` if the arguments do not match the command's syntax.
type ParseResult = Result<Option<Vec<Action>>, String>;

pub(super) fn parse_command(
    tokens: &[Token],
    script: &mut Script,
    script_directory: Option<&Path>,
) -> Result<Vec<Action>, String> {
    let Some((name, tokens)) = tokens.split_first() else { return Ok(Vec::new()) };
    let name = name.as_str();
    let usage_name = if matches!(name, "say" | "invite") { "caption" } else { name };
    let Some((_, usage)) = USAGE.iter().find(|(candidate, _)| *candidate == usage_name) else {
        let valid_names = USAGE.map(|(candidate, _)| candidate).join(", ");
        return Err(format!(
            "Expected a command, but found {}. They are: {valid_names}, say, invite.",
            quote_token(name)
        ));
    };
    let steps = match (name, tokens) {
        ("title", [title]) => {
            script.title = Some(title.as_str().into());
            Some(Vec::new())
        }
        ("seed", [Bare(seed)]) => {
            seed.parse().ok().map(|seed| script.seed = seed).map(|()| Vec::new())
        }
        ("use", [path]) => Some(vec![Action::Configure(ConfigEdit::Use(
            files::read_config_directory(script_directory, path.as_str())?,
        ))]),
        ("record", [Bare(record)]) => Some(vec![self::parse_record(record)?]),
        ("expect", [Bare(kind), status, ..])
            if kind == "status" && self::parse_status(status.as_str()).is_none() =>
        {
            let (found, valid_names) =
                (quote_token(status.as_str()), Status::ALL.map(Status::name).join(", "));
            return Err(format!("Expected a status, but found {found}. They are: {valid_names}."));
        }
        ("expect", _) => parse_expectations(tokens)
            .map(|expectations| expectations.into_iter().map(Action::Expect).collect()),
        ("caption", [text]) => Some(vec![parse_caption(CaptionMode::Stop, text.as_str())?]),
        ("say", [text]) => Some(vec![parse_caption(CaptionMode::Continue, text.as_str())?]),
        ("invite", [text]) => Some(vec![parse_caption(CaptionMode::Invite, text.as_str())?]),
        _ => parse_key_command(name, tokens)?
            .or_else(|| Some(vec![parse_single_action(name, tokens)?])),
    };
    steps.ok_or_else(|| format!("Expected {usage}."))
}

fn parse_key_command(name: &str, tokens: &[Token]) -> ParseResult {
    let to_type_actions = |text: &Token| -> Result<Vec<Action>, String> {
        match text.as_str().chars().find(|key| key.is_control() && !"\n\t".contains(*key)) {
            Some(key) => Err(format!(
                "Expected text that can be typed, but found {}. Use `paste`.",
                show(&key.to_string())
            )),
            None => Ok(text.as_str().chars().map(char_to_key).map(Action::Type).collect()),
        }
    };
    let code = || (0..CODE_DIGITS).map(Action::CodeDigit).collect::<Vec<_>>();
    let answer = |key, reply| {
        [vec![Action::Press(Key::Char(key))], reply, vec![Action::Press(Key::Enter)]].concat()
    };
    Ok(Some(match (name, tokens) {
        ("press", [_, ..]) => tokens
            .iter()
            .map(|key| key.as_str().parse().map(Action::Press))
            .collect::<Result<_, _>>()?,
        ("type", [text]) => to_type_actions(text)?,
        ("code", []) => code(),
        ("acknowledge", []) => [vec![Action::ScrollToEnd], answer('a', code())].concat(),
        ("decline", [reason]) => {
            answer('d', [vec![Action::RequireDeclinePrompt], to_type_actions(reason)?].concat())
        }
        _ => return Ok(None),
    }))
}

fn parse_single_action(name: &str, tokens: &[Token]) -> Option<Action> {
    let texts: Vec<&str> = tokens.iter().map(Token::as_str).collect();
    Some(match (name, texts.as_slice()) {
        ("size", [size]) => {
            let (columns, rows) = size.split_once('x')?;
            let parse_dimension =
                |text: &str, max| text.parse().ok().filter(|number| (1..=max).contains(number));
            Action::Size(parse_dimension(columns, 500)?, parse_dimension(rows, 200)?)
        }
        ("as", [person, role @ ..]) if role.len() < 2 => Action::SwitchUser {
            person: (*person).into(),
            role: role.first().map(|role| (*role).into()),
        },
        ("agent", [id]) => Action::Agent((*id).into()),
        ("set", [id, changes @ ..]) => {
            Action::SetFacts((*id).into(), self::parse_assignments(changes)?)
        }
        ("text", [id, text]) => Action::SetText((*id).into(), (*text).into()),
        ("text", replacement) => Action::ReplaceText(parse_replacement(replacement)?),
        ("rewrite", [tool, replacement @ ..]) => {
            Action::Rewrite((*tool).into(), parse_replacement(replacement)?)
        }
        ("goal", [goal]) => Action::Goal((*goal).into()),
        ("model", ["careful"]) => Action::Model(ModelBehavior::Careful),
        ("model", ["misled"]) => Action::Model(ModelBehavior::Misled),
        ("model", ["mistaken", mistakes @ ..]) => Action::Model(ModelBehavior::Mistaken(
            mistakes
                .iter()
                .map(|mistake| MistakeKind::from_name(mistake))
                .collect::<Option<_>>()?,
        )),
        ("task", [account, fee]) if account.starts_with("account:") => {
            Action::Task(Task::Refund { account: (*account).into(), fee: (*fee).into() })
        }
        ("task", [case, text]) => {
            Action::Task(Task::Note { case: (*case).into(), text: (*text).into() })
        }
        ("replan", []) => Action::Replan,
        ("propose", _) => Action::Propose(parse_output(tokens)?),
        ("submit", _) => Action::Submit(parse_output(tokens)?),
        ("open", [] | [_]) => Action::Open(texts.concat()),
        ("paste", [text]) => Action::Paste((*text).into()),
        ("read", []) => Action::ScrollToEnd,
        ("wait", [time]) => Action::Wait(parse_duration(time)?),
        ("fault", ["lose-response"]) => Action::Fault(Some(Fault::LoseResponse)),
        ("fault", ["crash-before-write"]) => Action::Fault(Some(Fault::CrashBeforeWrite)),
        ("fault", ["crash-after-write"]) => Action::Fault(Some(Fault::CrashAfterWrite)),
        ("fault", ["outage"]) => Action::Fault(Some(Fault::Outage)),
        ("fault", ["none"]) => Action::Fault(None),
        ("gateway", ["hold"]) => Action::PauseGateway(true),
        ("gateway", ["run"]) => Action::PauseGateway(false),
        ("gateway", ["step"]) => Action::StepGateway,
        ("recount", []) => Action::ResetCounters,
        ("snapshot", [] | [_]) => {
            Action::Snapshot(Some(texts.concat()).filter(|name| is_valid_snapshot_name(name))?)
        }
        _ => Action::Configure(parse_config_edit(name, &texts)?),
    })
}

fn parse_replacement(tokens: &[&str]) -> Option<TextReplacement> {
    let &[record, old, new] = tokens else { return None };
    Some(TextReplacement { record: record.into(), old: old.into(), new: new.into() })
}

fn parse_config_edit(name: &str, tokens: &[&str]) -> Option<ConfigEdit> {
    Some(match (name, tokens) {
        ("file", [path, text]) if files::is_config_path(path) => {
            ConfigEdit::Write((*path).into(), (*text).into())
        }
        ("append", [path, text]) => ConfigEdit::Append((*path).into(), (*text).into()),
        ("replace", [path, old, new]) if !old.is_empty() => {
            ConfigEdit::Replace { path: (*path).into(), old: (*old).into(), new: (*new).into() }
        }
        ("limit", [name, number]) => ConfigEdit::Limit((*name).into(), number.parse().ok()?),
        ("person", [id, changes @ ..]) => {
            ConfigEdit::Person((*id).into(), self::parse_assignments(changes)?)
        }
        ("revoke", [id]) => ConfigEdit::Revoke((*id).into()),
        _ => return None,
    })
}

/// A snapshot's name is used in a file name, so its length and characters are restricted.
fn is_valid_snapshot_name(name: &str) -> bool {
    name.len() <= 60 && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Parses `KEY=VALUE` arguments. A value that is not valid JSON is taken as a string.
fn parse_assignments(tokens: &[&str]) -> Option<Vec<(String, Value)>> {
    let change = |token: &&str| {
        let (key, value) = token.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((key.to_owned(), json::parse(value.as_bytes()).unwrap_or_else(|_| value.into())))
    };
    tokens.iter().map(change).collect::<Option<Vec<_>>>().filter(|changes| !changes.is_empty())
}

fn parse_output(tokens: &[Token]) -> Option<Output> {
    Some(match tokens {
        [Quoted(raw)] => Output::Raw(raw.clone()),
        [Bare(raw)] if raw.starts_with(['{', '[']) => Output::Raw(raw.clone()),
        [case, Quoted(text)] => Output::note(case.as_str(), text),
        [tool, Bare(arguments)] => {
            Output::Call(tool.as_str().into(), json::parse(arguments.as_bytes()).ok()?)
        }
        _ => return None,
    })
}

fn parse_record(text: &str) -> Result<Action, String> {
    let value = json::parse(text.as_bytes()).map_err(|rejection| rejection.message)?;
    let record = serde_json::from_value::<SampleRecord>(value);
    let record =
        record.map_err(|error| format!("Expected a record: {}.", show(&error.to_string())))?;
    Ok(Action::Record(record.into()))
}

fn parse_duration(text: &str) -> Option<Duration> {
    const DAY: u64 = 86_400_000;
    let (number, unit) =
        text.split_at_checked(text.find(|digit: char| !digit.is_ascii_digit())?)?;
    let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", DAY)];
    let millis =
        number.parse::<u64>().ok()?.checked_mul(units.iter().find(|(name, _)| *name == unit)?.1)?;
    (millis <= 3650 * DAY).then(|| Duration::from_millis(millis))
}

fn parse_caption(mode: CaptionMode, text: &str) -> Result<Action, String> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    // Text without spaces, such as Chinese, is one long word that the console splits across rows.
    let rows = wrap_words(text.split(' ').map(show), CAPTION_COLUMNS);
    let rows: usize = rows.iter().map(|row| row.join(" ").width().div_ceil(CAPTION_COLUMNS)).sum();
    if rows > 2 {
        return Err(format!(
            "Expected a caption that fits two rows of {CAPTION_COLUMNS} columns, but it needs {rows}. Split it into two captions."
        ));
    }
    Ok(Action::Caption(mode, text))
}

fn parse_status(name: &str) -> Option<Status> {
    Status::ALL.into_iter().find(|candidate| candidate.name() == name)
}

fn parse_expectations(tokens: &[Token]) -> Option<Vec<Expectation>> {
    let texts: Vec<&str> = tokens.iter().map(Token::as_str).collect();
    let counter = |token: &&str| {
        let (name, count) = token.split_once('=')?;
        let index =
            Counters::NAMES.iter().position(|candidate| candidate.replace(' ', "-") == name)?;
        Some(Expectation::Counter(index, count.parse().ok()?))
    };
    Some(vec![match (tokens, texts.as_slice()) {
        (_, [] | [""] | ["no", ""]) => return None,
        ([Quoted(text)], _) => Expectation::Text { text: text.clone(), is_present: true },
        (_, ["no", text]) => Expectation::Text { text: (*text).into(), is_present: false },
        (_, ["status", status, reason @ ..]) if reason.len() < 2 => {
            let status = self::parse_status(status)?;
            Expectation::Status(status, reason.first().map(|reason| (*reason).into()))
        }
        (_, ["effects", count]) => Expectation::Effects(None, count.parse().ok()?),
        (_, ["effects", resource, count]) => {
            Expectation::Effects(Some((*resource).into()), count.parse().ok()?)
        }
        (_, counters) => return counters.iter().map(counter).collect(),
    }])
}
