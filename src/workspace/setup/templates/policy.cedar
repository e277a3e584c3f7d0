// Without a matching `permit`, a request is not permitted. Otherwise the first matching `forbid`
// decides, except that a review gives way to any denial. With no match, the call is made.

// Narrow this, for instance with: when { principal.roles.contains("analyst") }
permit (principal, action == Action::"propose", resource);

@outcome("Denied")
@reason("TICKET_NOT_FOUND")
@says("There is no such ticket.")
forbid (principal, action == Action::"propose", resource)
unless { resource.found };

@outcome("Deferred")
@reason("CONTEXT_UNAVAILABLE")
@says("The ticket's state is not known.")
@continuation("await.ticket-state")
@shows_facts
forbid (principal, action == Action::"propose", resource)
unless { resource.facts has state };

@outcome("Denied")
@reason("TICKET_CLOSED")
@says("The ticket is closed.")
@shows_facts
forbid (principal, action == Action::"propose", resource)
when { resource.facts has state && resource.facts.state == "closed" };

@outcome("AcknowledgmentRequired")
@reason("ACKNOWLEDGMENT_REQUIRED")
@says("Comments on tickets need your acknowledgment.")
forbid (principal, action == Action::"propose", resource)
unless { context.acknowledged };
