//! The external programs that the console runs: the user's editor and notify command.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

use super::poller::Poller;
use crate::kernel::RequestId;

/// Opens `text` in `$VISUAL`, `$EDITOR` or `vi`, and returns the edited text. The temporary file is
/// readable only by the user, and is deleted afterwards.
pub(super) fn edit_text(text: &str, poller: &Poller) -> Result<String, String> {
    let candidates = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok());
    let editor =
        candidates.into_iter().find(|editor| !editor.trim().is_empty()).unwrap_or("vi".into());
    run_editor(&editor, text, poller).map_err(|cause| {
        format!("The editor `{editor}` failed: {cause}. Your text is unchanged. Set $EDITOR, or write here.")
    })
}

fn run_editor(editor: &str, text: &str, poller: &Poller) -> io::Result<String> {
    use std::os::unix::fs::PermissionsExt;
    // A private directory also protects the editor's swap and backup files.
    let permissions = std::fs::Permissions::from_mode(0o700);
    let directory =
        tempfile::Builder::new().prefix("countersign-").permissions(permissions).tempdir()?;
    let mut file =
        tempfile::Builder::new().prefix("note-").suffix(".txt").tempfile_in(&directory)?;
    file.write_all(text.as_bytes())?;
    // `editor` can include arguments, so a shell parses it. The path is passed as `$1`, so it needs
    // no quoting.
    let script = format!("{editor} \"$1\"");
    let mut child = Command::new("sh").args(["-c", &script, "sh"]).arg(file.path()).spawn()?;
    let status = loop {
        if poller.is_terminating() {
            child.kill()?;
        }
        match child.try_wait()? {
            Some(status) => break status,
            None => poller.wait_for_wake(None)?,
        }
    };
    poller.take_interrupt();
    if !status.success() {
        return Err(io::Error::other(format!("it ended with {status}")));
    }
    io::read_to_string(crate::text::transcode_to_utf8(std::fs::File::open(file.path())?))
}

/// Runs the notify command, one process at a time, so that a burst of requests does not start a
/// burst of processes.
#[derive(Default)]
pub(super) struct Notifier {
    running_child: Option<Child>,
    pub pending_ids: Vec<RequestId>,
}

impl Notifier {
    /// The maximum number of request ids on one command line.
    const MAX_BATCH_SIZE: usize = 256;

    /// Starts `command` with the pending ids, unless the previous process is still running.
    pub fn notify_pending(&mut self, command: &[String]) -> Result<(), String> {
        self.running_child.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        if self.running_child.is_some() || self.pending_ids.is_empty() {
            return Ok(());
        }
        let ids = self.pending_ids.drain(..self.pending_ids.len().min(Self::MAX_BATCH_SIZE));
        let Some((program, arguments)) = command.split_first() else { return Ok(()) };
        let mut command = Command::new(program);
        command.args(arguments).args(ids.map(|id| id.to_string()));
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        self.running_child = Some(child.map_err(|cause| {
            format!(
                "The notifier `{program}` did not start: {cause}. Check `notify` under [console]."
            )
        })?);
        Ok(())
    }
}
