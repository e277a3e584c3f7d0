// Without a matching `permit`, a request is not permitted. Otherwise the first matching `forbid`
// decides, except that a review gives way to any denial. With no match, the note is added.
//
// A denial or a deferral hides the case's facts from the requester, unless it has `@shows_facts`.
// So eligibility comes first, and never has it.

permit (principal, action == Action::"propose", resource)
when { principal.roles.contains("analyst") };

permit (principal, action == Action::"review", resource)
when {
  principal.roles.contains("supervisor") &&
  resource.facts has tenant &&
  resource.facts.tenant == principal.tenant
};

@outcome("Denied")
@reason("CASE_NOT_FOUND")
@says("There is no such case.")
forbid (principal, action == Action::"propose", resource)
unless { resource.found };

@outcome("Deferred")
@reason("CASE_OWNER_UNKNOWN")
@says("The case has no tenant.")
@continuation("await.case-classification")
forbid (principal, action == Action::"propose", resource)
unless { resource.facts has tenant };

@outcome("Denied")
@reason("CASE_TENANT_MISMATCH")
@says("The case belongs to another tenant.")
forbid (principal, action == Action::"propose", resource)
when { resource.facts has tenant && resource.facts.tenant != principal.tenant };

@outcome("Deferred")
@reason("CASE_CONTEXT_UNAVAILABLE")
@says("The case has not been classified yet.")
@continuation("await.case-classification")
@shows_facts
forbid (principal, action == Action::"propose", resource)
unless {
  resource.facts has state &&
  resource.facts has sensitivity &&
  resource.facts has requiresAcknowledgment
};

@outcome("Denied")
@reason("CASE_CLOSED")
@says("The case is closed.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
when { resource.facts has state && resource.facts.state == "Closed" };

@outcome("Denied")
@reason("AI_MUTATION_BUDGET_EXHAUSTED")
@says("This person's agents have used up their budget for the hour.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
when { context has budget && context.budget < 1 };

@outcome("EscalationRecommended")
@reason("RESTRICTED_CASE_NOTE_REQUIRES_REVIEW")
@says("This case is restricted, so a supervisor must approve its notes.")
forbid (principal, action == Action::"propose", resource)
when { resource.facts has sensitivity && resource.facts.sensitivity == "Restricted" }
unless { context.approvers > 0 };

@outcome("AcknowledgmentRequired")
@reason("CASE_NOTE_REQUIRES_ACK")
@says("Notes on this case need your acknowledgment.")
forbid (principal, action == Action::"propose", resource)
when { resource.facts has requiresAcknowledgment && resource.facts.requiresAcknowledgment }
unless { context.acknowledged };

@outcome("AcknowledgmentRequired")
@reason("CASE_NOTE_REQUIRES_ACK")
@says("A model wrote this text and it has warnings, so you must read it first.")
forbid (principal, action == Action::"propose", resource)
when { context has agent && context.warnings > 0 }
unless { context.acknowledged || context.approvers > 0 };
