// The first matching `forbid` decides; `case.add-note.cedar` has the whole rule. Entitlement comes
// before anything about the account, so that nobody learns of accounts that are not theirs.

permit (principal, action == Action::"propose", resource);

permit (principal, action == Action::"review", resource)
when { principal.roles.contains("supervisor") && principal.tenant == context.requester.tenant };

@outcome("Denied")
@reason("AGENT_VERSION_DENIED")
@says("This version of the agent is not approved for reversals.")
forbid (principal, action == Action::"propose", resource)
when { context has agent && context.agent.version != "3.2.1" };

@outcome("Denied")
@reason("PURPOSE_DENIED")
@says("Agents may reverse fees only to remedy a complaint.")
forbid (principal, action == Action::"propose", resource)
when { context has agent && context.agent.purpose != "complaint_remediation" };

@outcome("Denied")
@reason("SUBJECT_NOT_ENTITLED")
@says("The person is not entitled to this account.")
forbid (principal, action == Action::"propose", resource)
unless { principal.entitlements.contains(resource.id) };

@outcome("Denied")
@reason("RESOURCE_NOT_FOUND")
@says("The ledger has no such account.")
forbid (principal, action == Action::"propose", resource)
unless { resource.found };

@outcome("Denied")
@reason("CASE_STATE_CHANGED")
@says("The account has changed since the proposal was made.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
unless { resource has serial && resource.serial == context.arguments.expected_state_version };

@outcome("Denied")
@reason("FEE_NOT_FOUND")
@says("The account has no such fee.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
unless { resource.facts has feeFound && resource.facts.feeFound };

@outcome("Deferred")
@reason("CONTEXT_UNAVAILABLE")
@says("The ledger's record of this account or fee is incomplete.")
@continuation("await.ledger-facts")
@shows_facts
forbid (principal, action == Action::"propose", resource)
unless {
  resource.facts has restricted &&
  resource.facts has feeAmount &&
  resource.facts has feeReversed
};

@outcome("Denied")
@reason("ALREADY_REVERSED")
@says("The fee has already been reversed.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
when { resource.facts has feeReversed && resource.facts.feeReversed };

@outcome("Denied")
@reason("AMOUNT_MISMATCH")
@says("The amount is not the fee's amount.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
when {
  resource.facts has feeAmount &&
  resource.facts.feeAmount != context.arguments.parameters.amount_gbp
};

@outcome("Denied")
@reason("ACCOUNT_RESTRICTED")
@says("The account is restricted.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
when { resource.facts has restricted && resource.facts.restricted };

@outcome("Denied")
@reason("AI_MUTATION_BUDGET_EXHAUSTED")
@says("This person's agents have used up their budget for the hour.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
when { context has budget && context.budget < 1 };

@outcome("EscalationRecommended")
@reason("SECOND_APPROVER_REQUIRED")
@says("A reversal above £100 needs a second person.")
forbid (principal, action == Action::"propose", resource)
when { context.arguments.parameters.amount_gbp > 100 }
unless { context.approvers > 0 };

@outcome("AcknowledgmentRequired")
@reason("ACKNOWLEDGMENT_REQUIRED")
@says("A model wrote these arguments and they have warnings, so you must read them first.")
forbid (principal, action == Action::"propose", resource)
when { context has agent && context.warnings > 0 }
unless { context.acknowledged || context.approvers > 0 };
