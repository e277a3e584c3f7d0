//! A receipt as one flat JSON object, with nothing in it that confirms a guess at content.

use serde_json::{Map, Value, json};

use crate::kernel::{ChainError, Receipt, Request, SignedReceipt, is_counter};

/// The fields that confirm a guess unless they are salted.
const CONFIRMING_FIELDS: [&str; 6] = ["digest", "subject", "resource", "facts", "effect", "keys"];

/// Converts `stored`, with its sequence number and MAC. If `find_request` returns its request, whose
/// content must still be kept, the result has that content's digest and the plain version.
pub fn export_receipt<E: From<ChainError>>(
    stored: SignedReceipt<'_>,
    find_request: impl FnOnce(&Receipt) -> Result<Option<Request>, E>,
) -> Result<Map<String, Value>, E> {
    let receipt = stored.decode().map_err(|_| ChainError::Changed(stored.sequence))?;
    let (request, is_salted) = (find_request(&receipt)?, receipt.is_salted);
    let mut line = Map::with_capacity(24);
    let nested = json!({"sequence": stored.sequence, "seal": stored.mac_tag, "receipt": receipt});
    flatten_value(String::new(), nested, &mut |name, value| {
        let value = match (&*name, &request) {
            ("salted", _) => return,
            ("version", _) => {
                let Value::String(version) = value else { return };
                let revealed = match &request {
                    Some(request) => request.blinding().reveal_version(version, is_salted),
                    None => is_counter(&version).then_some(version),
                };
                revealed.into()
            }
            ("digest", _) if is_salted => {
                line.insert("commitment".into(), value);
                json!(request.as_ref().and_then(Request::digest))
            }
            ("resource", Some(request)) if is_salted => {
                json!(request.action().map(|action| action.resource))
            }
            (name, None) if !is_salted && CONFIRMING_FIELDS.contains(&name) => return,
            _ => value,
        };
        line.extend((!value.is_null()).then_some((name, value)));
    });
    Ok(line)
}

fn flatten_value(name: String, value: Value, add_field: &mut impl FnMut(String, Value)) {
    match value {
        Value::Object(fields) => {
            fields.into_iter().for_each(|(name, field)| flatten_value(name, field, add_field))
        }
        _ => add_field(name, value),
    }
}
