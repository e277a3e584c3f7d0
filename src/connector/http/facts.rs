//! Sends an operation's `http.facts` requests, and merges their replies into one record.

use std::fmt;

use futures_util::future::join_all;
use http::StatusCode;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::reply::Reply;
use super::step::Step;
use super::{Http, NOT_SENDABLE, SendMode};
use crate::connector::failure_log::CallFailure;
use crate::connector::mapping::Mapping;
use crate::connector::template::Values;
use crate::connector::transport::Request;
use crate::kernel::{ExecutionId, Intent, Lookup, Record};

/// Deserializes `[http.facts]` or `[[http.facts]]`. An untagged enum would discard the inner errors.
pub(super) fn deserialize_steps<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Step<Mapping>>, D::Error> {
    struct StepsVisitor;

    impl<'de> Visitor<'de> for StepsVisitor {
        type Value = Vec<Step<Mapping>>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a table, or a list of tables")
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
            Ok(vec![Step::deserialize(MapAccessDeserializer::new(table))?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, tables: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(tables))
        }
    }

    deserializer.deserialize_any(StepsVisitor)
}

impl Http {
    /// Sends the requests concurrently. The first gives the resource's existence, version and text.
    pub(super) async fn fetch_facts(
        &self,
        intent: &Intent,
        with_context: bool,
    ) -> Result<Lookup, String> {
        let (operation, values) = (intent.declaration(), Values::from_intent(intent));
        let binding = self.bindings.get_or_parse(operation)?;
        // Refuse before review if the call's request could not be built from these arguments.
        let trial = Values { execution: Some(ExecutionId(0)), version: Some("0"), ..values };
        if self.build_request(&binding.call, trial, operation).is_none() {
            return Ok(Lookup::Refused(NOT_SENDABLE));
        }
        let mut reads = Vec::new();
        for (index, step) in binding.facts.iter().enumerate() {
            let Some(request) = self.build_request(step, values, operation) else {
                return Ok(Lookup::Refused(NOT_SENDABLE));
            };
            let mode = match index {
                0 if operation.reads_text() => SendMode::ReadText,
                _ if step.reply.has_number_facts(operation) => SendMode::ReadText,
                1.. if !with_context && !step.reply.has_facts() => continue,
                _ => SendMode::Read,
            };
            reads.push(async move { (index, &step.reply, self.fetch_reply(request, mode).await) });
        }
        let mut replies = join_all(reads).await.into_iter();
        let Some((_, mapping, reply)) = replies.next() else {
            return Ok(Lookup::Found(Record::default()));
        };
        let Some(reply) = reply? else { return Ok(Lookup::NotFound) };
        let binary_digest = reply.binary_digest.map(|digest| Value::from(digest.to_string()));
        let whole = binary_digest.as_ref().unwrap_or(&reply.body);
        let mut record = mapping.extract_record(
            (&reply.body, whole),
            |name| reply.header(name),
            with_context,
        )?;
        reply.restore_number_literals(mapping, &mut record, operation);
        record.text = reply.extract_text(mapping, operation);
        for (index, mapping, reply) in replies {
            match reply.map_err(|cause| format!("request {} of `http.facts`: {cause}", index + 1)) {
                Ok(Some(reply)) => {
                    mapping.extend_record(&mut record, &reply.body, with_context);
                    reply.restore_number_literals(mapping, &mut record, operation);
                }
                Ok(None) => {}
                Err(cause) if mapping.has_facts() => return Err(cause),
                // No decision uses the context.
                Err(cause) => (self.log)(&CallFailure::for_facts_read(operation, &cause)),
            }
        }
        Ok(Lookup::Found(record))
    }

    /// Returns the successful reply to `request`, or `None` if its target does not exist.
    async fn fetch_reply(
        &self,
        request: Request,
        mode: SendMode<'_>,
    ) -> Result<Option<Reply>, String> {
        let reply = self.send(request, mode).await.map_err(|error| error.to_string())?;
        if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::GONE) {
            return Ok(None);
        }
        reply.check_success(None).map(|()| Some(reply))
    }
}
