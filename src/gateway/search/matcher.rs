//! Tests a filter's terms against a block, an undecoded entry and a request.

use std::cell::LazyCell;
use std::ops::RangeInclusive;

use jiff::ToSpan;
use jiff::tz::TimeZone;

use super::bloom::{BloomQuery, Namespace};
use super::fields::{self, SearchFields};
use super::filter::{Term, list_status_words};
use super::normalize::{fold_case, split_words};
use crate::gateway::config::Config;
use crate::gateway::row_summary;
use crate::kernel::{RequestId, Timestamp};
use crate::store::{BlockIndex, ListEntry};

/// The `strftime` format of a row's arrival time.
pub const ROW_TIME_FORMAT: &str = "%Y-%m-%d %H:%M";
/// A block that spans more days than this is assumed to have every date.
const MAX_BLOCK_DAYS: usize = 366;

pub(super) struct Matcher<'a> {
    config: &'a Config,
    time_zone: TimeZone,
    terms: Vec<CompiledTerm>,
    pub includes_reads: bool,
}

struct CompiledTerm {
    term: Term,
    /// The words that a matching request has. Empty for `status:` and `since:`.
    words: Vec<Word>,
    /// The request that a text term names.
    request_id: Option<RequestId>,
    /// Whether a text term has the form of a part of [`ROW_TIME_FORMAT`], such as `03-31`.
    is_time: bool,
}

struct Word {
    text: String,
    query: BloomQuery,
    /// The operations whose declaration adds this word to a row.
    operation_queries: Vec<BloomQuery>,
    /// Whether a row can have this word although its stored columns do not.
    is_generated: bool,
}

/// What an operation's declaration adds to the stored text of its rows.
struct OperationLabels {
    /// The case-folded tool name.
    tool: String,
    /// The case-folded labels and units.
    text: String,
    /// The length of the longest fraction of an amount that is padded with zeros.
    max_padded_length: usize,
}

impl OperationLabels {
    fn may_add_word(&self, word: &str) -> bool {
        self.text.contains(word)
            || word.len() <= self.max_padded_length
                && word.ends_with('0')
                && word.bytes().all(|byte| byte.is_ascii_digit())
    }
}

impl<'a> Matcher<'a> {
    pub fn new(
        terms: Vec<Term>,
        config: &'a Config,
        time_zone: TimeZone,
        includes_reads: bool,
    ) -> Self {
        let labels = LazyCell::new(|| list_operation_labels(config));
        let compile_term = |term| {
            let (namespace, text) = match &term {
                Term::Text(text) => (Namespace::Text, text.as_str()),
                Term::Operation(text) => (Namespace::Operation, text.as_str()),
                Term::Principal(text) => (Namespace::Principal, text.as_str()),
                Term::Status(_) | Term::Since(_) => (Namespace::Status, ""),
            };
            let is_text = matches!(term, Term::Text(_));
            CompiledTerm {
                words: split_words(text).map(|word| Word::new(namespace, word, &labels)).collect(),
                request_id: text.parse().ok().filter(|_| is_text),
                is_time: is_text && is_time_fragment(text),
                term,
            }
        };
        Self {
            config,
            time_zone,
            terms: terms.into_iter().map(compile_term).collect(),
            includes_reads,
        }
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().map(|compiled| &compiled.term)
    }

    /// The range that has the id of every request that can match.
    pub fn id_range(&self) -> RangeInclusive<RequestId> {
        let floors = self.terms().filter_map(|term| match term {
            Term::Since(time) => Some(RequestId::floor_at(*time)),
            _ => None,
        });
        floors.fold(RequestId(0), RequestId::max)..=RequestId(i64::MAX)
    }

    /// Returns false only if no indexed request of the block with these `ids` matches.
    pub fn may_match_block(&self, ids: &RangeInclusive<RequestId>, index: &BlockIndex) -> bool {
        let may_match = |compiled: &CompiledTerm, bloom: &[u8]| match &compiled.term {
            Term::Since(time) => index.created.end() >= time,
            Term::Status(words) => {
                words.iter().any(|word| BloomQuery::new(Namespace::Status, word).may_match(bloom))
            }
            Term::Text(text) if compiled.is_time && self.may_have_time(&index.created, text) => {
                true
            }
            _ => {
                compiled.request_id.is_some_and(|id| ids.contains(&id))
                    || compiled.words.iter().all(|word| word.may_match_bloom(bloom))
            }
        };
        [&index.write_bloom, &index.read_bloom].into_iter().any(|bloom| {
            !bloom.is_empty() && self.terms.iter().all(|compiled| may_match(compiled, bloom))
        })
    }

    fn may_have_time(&self, created: &RangeInclusive<Timestamp>, fragment: &str) -> bool {
        let [first, last] =
            [created.start(), created.end()].map(|time| time.to_zoned(&self.time_zone).date());
        let mut dates = first.series(1.day()).take_while(|date| *date <= last).enumerate();
        fragment.contains([':', ' '])
            || dates
                .any(|(index, date)| index > MAX_BLOCK_DAYS || date.to_string().contains(fragment))
    }

    /// Returns false only if `entry` does not match. It decodes nothing.
    pub fn may_match_entry(&self, entry: &ListEntry<'_>) -> bool {
        let content = entry.content.unwrap_or_default();
        let arguments = LazyCell::new(|| fold_case(content.arguments));
        let ascii_body = LazyCell::new(|| entry.body.to_ascii_lowercase());
        let is_in_body = |word: &str| match word.is_ascii() {
            true => memchr::memmem::find(&ascii_body, word.as_bytes()).is_some(),
            false => fold_case(&String::from_utf8_lossy(entry.body)).contains(word),
        };
        let is_in_content = |word: &str| {
            arguments.contains(word)
                || fold_case(content.resource).contains(word)
                || content.arguments.is_empty() && fold_case(content.preview).contains(word)
                // A count in a summary, and so any part of it, is at most the size of the arguments.
                || word.parse().is_ok_and(|count: usize| count <= content.arguments.len())
        };
        self.terms.iter().all(|compiled| {
            let is_text = matches!(compiled.term, Term::Text(_));
            compiled.is_time
                || compiled.request_id == Some(entry.id)
                || compiled.words.iter().all(|word| {
                    word.is_generated
                        || is_text && is_in_content(&word.text)
                        || is_in_body(&word.text)
                })
        })
    }

    /// Whether request `id` matches every term.
    pub fn matches(&self, id: RequestId, fields: &SearchFields<'_>) -> bool {
        let request = fields.request;
        let text = LazyCell::new(|| fields.build_text(self.config.get_declaration(request)));
        let format_time =
            || request.created_at.to_zoned(&self.time_zone).strftime(ROW_TIME_FORMAT).to_string();
        (self.includes_reads || !fields.is_read())
            && self.terms.iter().all(|compiled| match &compiled.term {
                Term::Text(part) => {
                    compiled.request_id == Some(id)
                        || compiled.is_time && format_time().contains(part)
                        || text.contains(part)
                }
                Term::Operation(part) => fold_case(fields.tool()).contains(part),
                Term::Principal(part) => {
                    fields.principals().into_iter().any(|id| fold_case(id).contains(part))
                }
                Term::Status(words) => {
                    fields.status_words().iter().any(|word| words.contains(word))
                }
                Term::Since(time) => request.created_at >= *time,
            })
    }
}

impl Word {
    fn new(namespace: Namespace, text: &str, labels: &[OperationLabels]) -> Self {
        let operation_queries: Vec<_> = (labels.iter().filter(|labels| labels.may_add_word(text)))
            .map(|labels| BloomQuery::new(Namespace::Operation, &labels.tool))
            .collect();
        let mut generated_words =
            list_status_words().chain([fields::GENERATED_WORDS, row_summary::GENERATED_WORDS]);
        Self {
            text: text.to_owned(),
            query: BloomQuery::new(namespace, text),
            is_generated: !operation_queries.is_empty()
                || generated_words.any(|words| words.contains(text)),
            operation_queries,
        }
    }

    fn may_match_bloom(&self, bloom: &[u8]) -> bool {
        self.query.may_match(bloom)
            || self.operation_queries.iter().any(|query| query.may_match(bloom))
    }
}

fn list_operation_labels(config: &Config) -> Vec<OperationLabels> {
    let mut operations = Vec::new();
    for declared in config.registry.iter().map(|operation| operation.declaration()) {
        // Folding can give a name ASCII letters that its stored bytes lack.
        let mut labels = Vec::from_iter((!declared.tool.is_ascii()).then_some(&*declared.tool));
        for field in &declared.review.fields {
            labels
                .extend([&field.label, &field.currency].into_iter().flatten().map(String::as_str));
            labels.extend(field.minor_units.then_some(row_summary::MINOR_UNITS));
        }
        operations.push(OperationLabels {
            tool: fold_case(&declared.tool),
            text: fold_case(&labels.join(" ")),
            max_padded_length: row_summary::compute_max_padded_length(declared),
        });
    }
    operations
}

fn is_time_fragment(text: &str) -> bool {
    let shape = text.replace(|character: char| character.is_ascii_digit(), "0");
    shape.contains(['-', ':']) && shape.len() >= 3 && "0000-00-00 00:00".contains(&shape)
}
