// The first matching `forbid` decides.

permit (principal, action == Action::"propose", resource)
when { principal.roles.contains("clerk") };

permit (principal, action == Action::"review", resource)
when { principal.roles.containsAny(["finance", "lead"]) };

@outcome("Denied")
@reason("PAYEE_NOT_VERIFIED")
@says("The payee is not verified.")
forbid (principal, action == Action::"propose", resource)
unless { resource.facts has status && resource.facts.status == "verified" };

// This precedes the cap and the approvals, so both apply when the payout can run.
@outcome("Deferred")
@reason("OUTSIDE_BUSINESS_HOURS")
@says("Payouts run from Monday to Friday, 09:00 to 17:00.")
@continuation("await.opening-time")
@shows_facts
forbid (principal, action == Action::"propose", resource)
unless {
  context.local_time.weekday <= 5 &&
  context.local_time.hour >= 9 &&
  context.local_time.hour < 17
};

@outcome("Denied")
@reason("DAILY_CAP_EXCEEDED")
@says("One person's payouts may total 5,000.00 in 24 hours.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
when { context.totals.daily.greaterThan(decimal("5000.00")) };

// The count keeps a person who has both roles from approving alone.
@outcome("EscalationRecommended")
@reason("TWO_APPROVERS_REQUIRED")
@says("A payout above 1,000.00 needs one approver from finance and one lead.")
forbid (principal, action == Action::"propose", resource)
when { context.arguments.amount.greaterThan(decimal("1000.00")) }
unless { context.approvers >= 2 && context.approver_roles.containsAll(["finance", "lead"]) };

@outcome("AcknowledgmentRequired")
@reason("ACKNOWLEDGMENT_REQUIRED")
@says("An agent's payout above 19.99 needs your acknowledgment.")
forbid (principal, action == Action::"propose", resource)
when { context has agent && context.arguments.amount.greaterThan(decimal("19.99")) }
unless { context.acknowledged || context.approvers >= 2 };
