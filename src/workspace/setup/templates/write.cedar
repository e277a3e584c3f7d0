// Every person and agent may propose this call, and it waits for that person or the agent's own.
// Once you edit this file, importing again leaves it alone.

permit (principal, action == Action::"propose", resource);

@outcome("AcknowledgmentRequired")
@reason("ACKNOWLEDGMENT_REQUIRED")
@says("This call can change things, so it needs your acknowledgment.")
forbid (principal, action == Action::"propose", resource)
unless { context.acknowledged };
