//! The fingerprints under which a request is queued.

use super::Request;
use super::order::narrow_fingerprint;
use crate::kernel::{Fingerprint, Intent, Keyring};

impl Request {
    /// The name of its connector. It is empty for a rejected request.
    pub fn connector_name(&self) -> &str {
        self.action().map_or("", |action| &action.connector)
    }

    /// Computes the resource fingerprint and the [`Self::order_key`] that a request for `intent`
    /// will have, if `person` of `tenant` or one of their agents makes it.
    pub fn compute_resource_keys(
        intent: &Intent,
        (tenant, person): (&str, &str),
        keys: &Keyring,
    ) -> (Fingerprint, Fingerprint) {
        let resource = fingerprint_resource(intent, keys);
        if !intent.content().resource.is_empty() {
            return (resource, resource);
        }
        // Writes that name no resource are serialized for each tenant, and ordered for each person.
        let resource = narrow_fingerprint(resource, tenant);
        (resource, narrow_fingerprint(resource, person))
    }
}

/// The fingerprint of the connector and the resource that `intent` names.
pub(super) fn fingerprint_resource(intent: &Intent, keys: &Keyring) -> Fingerprint {
    let (connector, name) = (&intent.declaration().connector, &intent.content().resource);
    keys.fingerprint("resource", &[connector.as_bytes(), name.as_bytes()])
}
