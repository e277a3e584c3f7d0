// Every call that the hook proposes waits for the agent's person. An import never overwrites this file.
// A file policy/NAME.cedar replaces it for operations/NAME.toml.

permit (principal, action == Action::"propose", resource);

@outcome("AcknowledgmentRequired")
@reason("ACKNOWLEDGMENT_REQUIRED")
@says("This call can change things, so it needs your acknowledgment.")
forbid (principal, action == Action::"propose", resource)
// To let some simple commands run without a review, uncomment this clause and edit its list.
// unless {
//   context has simple_command && !(context.arguments has options) &&
//   ["pwd", "ls", "git status"].contains(context.simple_command.line)
// }
unless { context.acknowledged };
