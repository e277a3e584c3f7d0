//! Grants, which are signed, short-lived authorizations for one execution, and the [`Command`] that
//! claiming a grant produces.

use std::sync::Arc;

use super::{
    Content, DecisionId, Declaration, ExecutionId, FactSnapshot, GrantId, IdGenerator, Intent,
    Keyring, MacTag, Permit, Record, Request, RequestId, Timestamp,
};

const LIFETIME_SECONDS: i64 = 120;

/// The authorization to execute one request once, on one version of its resource.
#[must_use]
pub struct Grant {
    pub(super) id: GrantId,
    pub(super) request: RequestId,
    pub(super) decision: DecisionId,
    person: String,
    intent: Arc<Intent>,
    fact_snapshot: Option<FactSnapshot>,
    pub(super) not_before: Timestamp,
    pub(super) expires: Timestamp,
    pub(super) mac_tag: MacTag,
}

/// Why a grant cannot be claimed. Nothing was executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GrantError {
    /// The grant's MAC does not verify with the keyring.
    #[error("the grant's signature is not valid")]
    Signature,
    /// The current time is outside the grant's validity period.
    #[error("the grant has expired")]
    Expired,
    /// The grant was issued for another request, person, content or decision.
    #[error("the grant was issued for another request, person, content or decision")]
    Mismatch,
    /// The request has been claimed or has ended since the grant was issued.
    #[error("the grant's request is no longer in the `Accepted` state")]
    AlreadyClaimed,
}

impl Grant {
    /// Consumes `permit` and issues a grant. The grant expires after two minutes, or when the
    /// delegation chain does if that is earlier.
    pub fn issue(permit: Permit, ids: &mut IdGenerator, keys: &Keyring) -> Self {
        let Permit { request, decision, person, intent, fact_snapshot, now, delegation_expiry } =
            permit;
        let expires = now.plus_seconds(LIFETIME_SECONDS);
        let expires =
            delegation_expiry.map_or(expires, |delegation_expiry| delegation_expiry.min(expires));
        let id = ids.random_id(GrantId);
        let grant = Self {
            id,
            request,
            decision,
            person,
            intent,
            fact_snapshot,
            not_before: now,
            expires,
            mac_tag: MacTag::default(),
        };
        Self { mac_tag: grant.with_signed_fields(|fields| keys.sign("grant-v1", fields)), ..grant }
    }

    pub(super) fn audience(&self) -> &str {
        &self.intent.declaration().execution_audience
    }

    /// Verifies the grant against `request` at `now`, and converts it into the connector's command.
    pub(super) fn into_command(
        self,
        request: &Request,
        execution: ExecutionId,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<Command, GrantError> {
        let decision = request.decision().map(|decision| decision.id);
        if !self.with_signed_fields(|fields| keys.verify(&self.mac_tag, "grant-v1", fields)) {
            Err(GrantError::Signature)
        } else if now < self.not_before || now >= self.expires {
            Err(GrantError::Expired)
        } else if (self.request, &self.person, Some(self.intent.digest()), Some(self.decision))
            != (request.id, &request.actor.person, request.digest(), decision)
        {
            Err(GrantError::Mismatch)
        } else {
            Ok(Command::new(execution, self.intent, self.fact_snapshot, self.expires))
        }
    }

    /// Calls `consume` with the fields that the MAC covers.
    fn with_signed_fields<T>(&self, consume: impl FnOnce(&[&[u8]]) -> T) -> T {
        let content = self.intent.content();
        consume(&[
            &self.id.0.to_be_bytes(),
            &self.request.0.to_be_bytes(),
            &self.decision.0.to_be_bytes(),
            self.person.as_bytes(),
            self.intent.declaration().name.as_bytes(),
            self.audience().as_bytes(),
            content.resource.as_bytes(),
            self.fact_snapshot.as_ref().map_or(&[], |snapshot| snapshot.version.as_bytes()),
            &self.intent.digest().0,
            content.canonicalization.name().as_bytes(),
            &self.intent.operation().policy.hash.0,
            &self.not_before.0.to_be_bytes(),
            &self.expires.0.to_be_bytes(),
        ])
    }
}

/// An authorized execution, and the only input that a connector acts on. It can be obtained only
/// from `Request::authorize` or `Request::claim`.
#[must_use]
pub struct Command {
    execution: ExecutionId,
    intent: Arc<Intent>,
    expected: Option<FactSnapshot>,
    expires: Timestamp,
    send_guard: Option<SendGuard>,
}

/// Returns whether the grant and the lease behind a command are still valid.
pub type SendGuard = Arc<dyn Fn() -> bool + Send + Sync>;

impl Command {
    fn new(
        execution: ExecutionId,
        intent: Arc<Intent>,
        expected: Option<FactSnapshot>,
        expires: Timestamp,
    ) -> Self {
        Self { execution, intent, expected, expires, send_guard: None }
    }

    /// Creates the command for a read-only operation, which needs no grant.
    pub(super) fn for_read(permit: Permit, execution: ExecutionId) -> Self {
        Self::new(
            execution,
            permit.intent,
            permit.fact_snapshot,
            permit.now.plus_seconds(LIFETIME_SECONDS),
        )
    }

    /// The execution id, which the external system uses as its idempotency key.
    pub(crate) fn execution_id(&self) -> ExecutionId {
        self.execution
    }

    /// The validated intent, with which a connector can read the facts again.
    pub(crate) fn intent(&self) -> &Intent {
        &self.intent
    }

    /// The declaration of the operation to execute.
    pub(crate) fn declaration(&self) -> &Declaration {
        self.intent.declaration()
    }

    /// The resource and the arguments, exactly as they were decided on.
    pub(crate) fn content(&self) -> &Content {
        self.intent.content()
    }

    /// The digest of the content, as computed during validation.
    #[cfg(test)]
    pub(crate) fn digest(&self) -> super::Digest {
        self.intent.digest()
    }

    /// The version that the resource must still have. Empty if the resource must not exist.
    pub(crate) fn expected_version(&self) -> &str {
        self.expected.as_ref().map_or("", |snapshot| &snapshot.version)
    }

    /// Whether `current`, the result of a new read, has the version and the facts that the decision
    /// used. `None` means that the resource does not exist.
    pub(crate) fn matches_expected_state(&self, current: Option<&Record>) -> bool {
        self.expected
            == current.map(|record| FactSnapshot::from_record(record, &self.declaration().facts))
    }

    /// Sets the check behind [`Self::may_send`].
    pub(crate) fn with_send_guard(self, send_guard: SendGuard) -> Self {
        Self { send_guard: Some(send_guard), ..self }
    }

    /// Whether the grant and the gateway's lease are still valid. A connector calls this after
    /// every wait and directly before it sends, and returns `NotWritten` if it is false.
    pub(crate) fn may_send(&self) -> bool {
        self.send_guard.as_ref().is_none_or(|is_valid| is_valid())
    }

    /// The check behind [`Self::may_send`], for a task that outlives the borrow of the command.
    pub(crate) fn send_guard(&self) -> SendGuard {
        self.send_guard.clone().unwrap_or_else(|| Arc::new(|| true))
    }

    /// When the command's authorization expires. The command must not be sent after that.
    pub(crate) fn expires(&self) -> Timestamp {
        self.expires
    }
}
