// The policy of `send_email.toml`. Copy it to a workspace's `policy/` directory.
permit (principal, action == Action::"propose", resource);

@outcome("AcknowledgmentRequired")
@reason("ACKNOWLEDGMENT_REQUIRED")
@says("The recipient is outside example.com.")
forbid (principal, action == Action::"propose", resource)
unless { resource.id like "*@example.com" || context.acknowledged };
