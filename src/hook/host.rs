//! The supported hosts, and how each one's tools are governed.

/// A coding agent that runs hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Host {
    /// Claude Code
    ClaudeCode,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
}

/// A class of tools that share one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolKind {
    Shell,
    Write,
    Edit,
    Patch,
    /// Any other tool that is not known to be read-only.
    Other,
}

impl ToolKind {
    /// The part of the operation's name that follows the host's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shell => "shell",
            Self::Write => "write",
            Self::Edit => "edit",
            Self::Patch => "patch",
            Self::Other => "tool",
        }
    }

    /// The argument that a reviewer may edit. It has the same name in the host's tool input.
    pub(super) fn editable_argument(self) -> Option<&'static str> {
        match self {
            Self::Shell => Some("command"),
            Self::Write => Some("content"),
            Self::Edit => Some("new_string"),
            Self::Patch | Self::Other => None,
        }
    }
}

impl Host {
    /// The value of `HOST` on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// The name of the event that precedes a tool call.
    pub(super) fn before_event(self) -> &'static str {
        match self {
            Self::ClaudeCode | Self::Codex => "PreToolUse",
            Self::Gemini => "BeforeTool",
        }
    }

    /// The names of the events that follow a tool call.
    pub(super) fn after_events(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &["PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["PostToolUse"],
            Self::Gemini => &["AfterTool"],
        }
    }

    /// The kind of each operation that an import writes.
    pub fn list_tool_kinds(self) -> impl Iterator<Item = ToolKind> {
        self.governed_tools().iter().map(|(_, kind)| *kind).chain([ToolKind::Other])
    }

    /// Returns `None` if `tool_name` is read-only.
    pub(super) fn classify_tool(self, tool_name: &str) -> Option<ToolKind> {
        let governed = self.governed_tools().iter().find(|(name, _)| *name == tool_name);
        let kind = governed.map_or(ToolKind::Other, |(_, kind)| *kind);
        (!self.read_only_tools().contains(&tool_name)).then_some(kind)
    }

    fn governed_tools(self) -> &'static [(&'static str, ToolKind)] {
        use ToolKind::{Edit, Patch, Shell, Write};
        match self {
            Self::ClaudeCode => &[("Bash", Shell), ("Write", Write), ("Edit", Edit)],
            Self::Codex => &[("Bash", Shell), ("apply_patch", Patch)],
            Self::Gemini => {
                &[("run_shell_command", Shell), ("write_file", Write), ("replace", Edit)]
            }
        }
    }

    /// The tools that only read, or that change only the conversation's own plan.
    fn read_only_tools(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &[
                "AskUserQuestion",
                "CronList",
                "EnterPlanMode",
                "ExitPlanMode",
                "Glob",
                "Grep",
                "ListAgents",
                "ListMcpResourcesTool",
                "Read",
                "ReadMcpResourceTool",
                "TaskCreate",
                "TaskGet",
                "TaskList",
                "TaskUpdate",
                "TodoWrite",
                "ToolSearch",
                "WebFetch",
                "WebSearch",
            ],
            Self::Codex => &[
                "list_agent_models",
                "list_mcp_resource_templates",
                "list_mcp_resources",
                "read_mcp_resource",
                "request_user_input",
                "tool_search",
                "update_plan",
                "view_image",
            ],
            Self::Gemini => &[
                "ask_user",
                "complete_task",
                "enter_plan_mode",
                "exit_plan_mode",
                "get_internal_docs",
                "glob",
                "google_web_search",
                "grep_search",
                "list_background_processes",
                "list_directory",
                "list_mcp_resources",
                "read_background_output",
                "read_file",
                "read_many_files",
                "read_mcp_resource",
                "search_file_content",
                "update_topic",
                "web_fetch",
                "write_todos",
            ],
        }
    }
}
