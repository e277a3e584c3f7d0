//! OpenSSH's `allowed_signers` file: which keys an external verifier accepts for which reviewer.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use regex::Regex;
use ssh_key::PublicKey;
use ssh_key::public::KeyData;

use crate::kernel::{SIGNATURE_NAMESPACE, Timestamp};

pub struct AllowedSigners(Vec<Signer>);

struct Signer {
    /// A pattern list.
    principals: String,
    key: KeyData,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
    /// False for a certificate authority, and for a key that is limited to other namespaces.
    signs_answers: bool,
}

/// The error for an invalid line, with its number.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "line {0} is not `PRINCIPALS [OPTIONS] KEYTYPE KEY`, with the options of ssh-keygen's ALLOWED SIGNERS"
)]
pub struct InvalidLine(usize);

impl AllowedSigners {
    pub fn parse(text: &str) -> Result<Self, InvalidLine> {
        let lines = (1..).zip(text.lines().map(str::trim));
        let entries = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let signers = entries.map(|(number, line)| Signer::parse(line).ok_or(InvalidLine(number)));
        signers.collect::<Result<_, _>>().map(Self)
    }

    /// Whether `key` may sign an answer of `reviewer` at `time`.
    pub fn allows(&self, reviewer: &str, key: &KeyData, time: Timestamp) -> bool {
        self.0.iter().any(|signer| {
            signer.signs_answers
                && signer.key == *key
                && matches_pattern_list(&signer.principals, reviewer)
                && signer.valid_after.is_none_or(|start| time >= start)
                && signer.valid_before.is_none_or(|end| time <= end)
        })
    }
}

impl Signer {
    fn parse(line: &str) -> Option<Self> {
        let mut words = split_unquoted(line, char::is_whitespace);
        let (principals, second) = (words.next()?.trim_matches('"').to_owned(), words.next()?);
        let parse_key = |kind, data| PublicKey::from_openssh(&format!("{kind} {data}")).ok();
        let third = words.next()?;
        let (options, key) = match parse_key(second, third) {
            Some(key) => ("", key),
            None => (second, parse_key(third, words.next()?)?),
        };
        let mut signer = Self {
            principals,
            key: key.into(),
            valid_after: None,
            valid_before: None,
            signs_answers: true,
        };
        for option in split_unquoted(options, |character| character == ',') {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = value.trim_matches('"');
            match &*name.to_ascii_lowercase() {
                "cert-authority" => signer.signs_answers = false,
                "namespaces" => {
                    signer.signs_answers &= matches_pattern_list(value, SIGNATURE_NAMESPACE)
                }
                "valid-after" => signer.valid_after = Some(parse_time(value)?),
                "valid-before" => signer.valid_before = Some(parse_time(value)?),
                _ => return None,
            }
        }
        Some(signer)
    }
}

/// Splits `text` at each separator that is not between double quotes.
fn split_unquoted(text: &str, is_separator: fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let parts = text.split(move |character| {
        is_quoted ^= character == '"';
        !is_quoted && is_separator(character)
    });
    parts.filter(|part| !part.is_empty())
}

/// Parses `YYYYMMDD[HHMM[SS]][Z]`. Without `Z` it is in the system's time zone.
fn parse_time(text: &str) -> Option<Timestamp> {
    let (digits, zone) = match text.strip_suffix(['Z', 'z']) {
        Some(digits) => (digits, TimeZone::UTC),
        None => (text, TimeZone::system()),
    };
    let padded = [8, 12, 14].contains(&digits.len()).then(|| format!("{digits:0<14}"))?;
    Some(zone.to_timestamp(DateTime::strptime("%Y%m%d%H%M%S", padded).ok()?).ok()?.into())
}

/// Whether `name` matches a pattern in the comma-separated `list`, and none that starts with `!`.
fn matches_pattern_list(list: &str, name: &str) -> bool {
    let is_match = |pattern: &str| {
        let expression = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
        Regex::new(&format!("^(?s:{expression})$")).is_ok_and(|regex| regex.is_match(name))
    };
    let mut excluded = list.split(',').filter_map(|pattern| pattern.strip_prefix('!'));
    list.split(',').any(is_match) && !excluded.any(is_match)
}

#[cfg(test)]
mod tests {
    use ssh_key::private::Ed25519Keypair;

    use super::*;

    #[test]
    fn principals_namespaces_and_times_limit_a_key() {
        let key = PublicKey::from(Ed25519Keypair::from_seed(&[1; 32]).public);
        let time = "2027-01-09T12:00:00Z".parse().unwrap();
        for (prefix, expected) in [
            ("analyst-17", true),
            ("\"a b,analyst-*\"", true),
            ("analyst-??,!analyst-17", false),
            ("analyst-1", false),
            ("analyst-17\tnamespaces=\"git,countersign\",valid-after=\"20270109Z\"", true),
            ("analyst-17 namespaces=\"git\"", false),
            ("analyst-17 valid-before=\"202701091159Z\"", false),
            ("analyst-17 cert-authority", false),
        ] {
            let text =
                format!("# Keys\r\n\r\n{prefix} {} a comment\r\n", key.to_openssh().unwrap());
            let signers = AllowedSigners::parse(&text).unwrap();
            assert_eq!(signers.allows("analyst-17", key.key_data(), time), expected, "{prefix}");
        }
        let unknown_option = format!("\nanalyst-17 other {}", key.to_openssh().unwrap());
        assert_eq!(AllowedSigners::parse(&unknown_option).err(), Some(InvalidLine(2)));
    }
}
