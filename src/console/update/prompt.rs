//! The acknowledgment prompt, which is the only way to acknowledge a request. It asks for the code,
//! or for [`ConfirmationMethod::Key`] only for Enter.

use crate::console::command::ClientRequest;
use crate::console::keys::{Action, REQUEST};
use crate::console::open_request::OpenRequest;
use crate::console::signer::SignatureRequest;
use crate::console::state::{CodeInput, Modal, Screen, State, TypedDigit};
use crate::console::{Command, Key};
use crate::kernel::{ConfirmationMethod, Reply, Timestamp};

/// More digits than a code has are accepted, so that a held key produces a wrong code instead of
/// completing it.
const MAX_DIGITS: usize = 8;

/// A code whose digits all arrive within this time is treated as pasted, even without bracketed
/// paste.
const PASTE_THRESHOLD_MILLIS: i64 = 10;

const TYPE_AHEAD_MESSAGE: &str =
    "Digits typed ahead of the prompt do not count. Nothing ran. Type the code.";

impl State {
    /// Handles the acknowledge key. From the outcome or evidence screen, a request with unread
    /// content shows that content and no prompt.
    pub(super) fn request_code_prompt(&mut self) {
        let was_on_screen = self.main_screen() == Screen::Review;
        self.show_pane(false);
        let Some(request) = &mut self.open_request else { return };
        let is_read = request
            .document
            .as_ref()
            .is_some_and(|document| document.first_unread_row(&(0..0)).is_none());
        (request.is_prompt_pending, request.expects_code) = (was_on_screen || is_read, true);
        self.show_prompt_if_ready();
    }

    /// Shows the pending prompt once a challenge is available. If rows are unread, shows an error
    /// instead.
    pub(super) fn show_prompt_if_ready(&mut self) {
        let Some(OpenRequest {
            is_prompt_pending: is_pending @ true,
            challenge: Some(_),
            document: Some(document),
            scroll_offset,
            ..
        }) = &mut self.open_request
        else {
            return;
        };
        *is_pending = false;
        let Some(row) = document.first_unread_row(&(0..0)) else {
            return self.show_modal(Modal::Code(CodeInput::default()));
        };
        let scroll_action =
            if row < document.offset_to_row(*scroll_offset) { Action::Up } else { Action::Down };
        let (row, row_count, key) =
            (row + 1, document.row_count(), self.settings.keys.label(scroll_action));
        self.show_error(format!(
            "Not yet: row {row} of {row_count} is unread. Scroll to it with {key}."
        ));
    }

    pub(super) fn handle_code_key(&mut self, key: Key) -> Option<Command> {
        let (is_guard_over, now) = (self.is_type_ahead_guard_over(), self.now);
        let Some(Modal::Code(input)) = &mut self.modal else { return None };
        match key {
            Key::Char(_) if !is_guard_over => input.has_early_digit = true,
            Key::Enter if !is_guard_over && input.has_early_digit => {
                self.show_error(TYPE_AHEAD_MESSAGE)
            }
            _ if !is_guard_over => {}
            Key::Char(c)
                if input.digits.len() < MAX_DIGITS
                    && let Some(ascii) = key.to_ascii_digit() =>
            {
                input.digits.push(TypedDigit { ascii, was_ascii: c == ascii, typed_at: now });
            }
            Key::Backspace => drop(input.digits.pop()),
            Key::Enter => {
                let input = std::mem::take(input);
                return self.submit_code(&input);
            }
            _ => {}
        }
        None
    }

    fn submit_code(
        &mut self,
        CodeInput { digits, has_early_digit }: &CodeInput,
    ) -> Option<Command> {
        self.check_action(Action::Acknowledge).ok()?;
        let expected_code = self.code()?;
        let code: String = digits.iter().map(|digit| digit.ascii).collect();
        if *has_early_digit && code.len() < expected_code.len() {
            self.show_error(TYPE_AHEAD_MESSAGE);
            return None;
        }
        let (first, last) = (digits.first()?.typed_at, digits.last()?.typed_at);
        // An input method commits all of its digits at once. The prompt shows ASCII digits, so
        // those of another script were not copied from it.
        let is_pasted = last.0.saturating_sub(first.0) < PASTE_THRESHOLD_MILLIS
            && self.last_stall.is_none_or(|(stalled_at, _)| stalled_at != first)
            && digits.iter().any(|digit| digit.was_ascii);
        if code != expected_code {
            self.show_error("That is not the code. Nothing ran. Type it again.");
        } else if is_pasted {
            self.reject_paste_at_prompt();
        } else {
            return self.send_acknowledgment(code);
        }
        None
    }

    /// Handles Enter or an unbound key at the prompt for [`ConfirmationMethod::Key`].
    ///
    /// Rejected input closes the prompt. So neither the repeats of a held Enter nor the line end of
    /// stray text can acknowledge later.
    pub(super) fn handle_key_prompt_input(&mut self, key: Key) -> Option<Command> {
        if self.settings.keys.find_action(REQUEST, key) == Some(Action::Acknowledge) {
            // Restart the type-ahead guard, so that it lasts as long as the key repeats.
            self.modal_shown_at = None;
        } else if key != Key::Enter {
            self.cancel_key_prompt("Only Enter confirms");
        } else if !self.was_type_ahead_guard_over_at(self.compute_earliest_key_time()) {
            self.cancel_key_prompt("Enter came too soon");
        } else {
            return self.send_acknowledgment(String::new());
        }
        None
    }

    /// Returns the earliest time at which the current key can have been pressed.
    fn compute_earliest_key_time(&self) -> Timestamp {
        let stall = self.last_stall.filter(|(stalled_at, _)| *stalled_at == self.now);
        let millis = stall.map_or(0, |(_, duration)| duration.as_millis());
        Timestamp(self.now.0.saturating_sub(millis.try_into().unwrap_or(i64::MAX)))
    }

    pub(super) fn cancel_key_prompt(&mut self, cause: &str) {
        self.modal = None;
        let key = self.settings.keys.label(Action::Acknowledge);
        self.show_error(format!("{cause}. Nothing ran. Press {key} again."));
    }

    /// Sends the reply to the open request's challenge, unless a row is unread.
    fn send_acknowledgment(&mut self, code: String) -> Option<Command> {
        self.check_action(Action::Acknowledge).ok()?;
        let request = self.open_request.as_ref()?;
        let (challenge, document) = (request.challenge.as_ref()?, request.document.as_ref()?);
        if document.first_unread_row(&(0..0)).is_some() {
            return None;
        }
        let (acknowledgment_id, digest) = (challenge.acknowledgment_id, document.digest);
        let mut signature_request = None;
        if let Some(signing) = &challenge.signing {
            let (shown, reviewer) = (self.detail()?, &self.identity.as_ref()?.id);
            let statement = signing.compute_statement(shown, acknowledgment_id, reviewer);
            let is_drawn = shown.content.as_ref().is_some_and(|content| content.digest() == digest);
            let Some(statement) = statement.filter(|_| is_drawn) else {
                self.cancel_key_prompt(
                    "The gateway asks you to sign something other than what is shown",
                );
                return None;
            };
            let keys = signing.keys.iter().map(|key| key.0.clone()).collect();
            signature_request =
                Some(Box::new(SignatureRequest { statement, keys, is_required: signing.required }));
        }
        let reply = Reply { acknowledgment_id, digest, code };
        let client_request = ClientRequest::Acknowledge(request.id, reply, signature_request);
        self.notice = None;
        Some(self.send_answer(client_request))
    }

    pub(super) fn reject_paste_at_prompt(&mut self) {
        match self.confirmation() {
            ConfirmationMethod::Code => {
                self.show_error("A pasted code does not count. Nothing ran. Type it.");
            }
            ConfirmationMethod::Key => self.cancel_key_prompt("A paste does not count"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::console::Settings;
    use crate::gateway::{Detail, Prompt};
    use crate::kernel::AcknowledgmentId;
    use crate::training::{Driver, Error};

    #[test]
    fn a_warning_in_the_document_overrides_the_key_method_of_the_challenge() -> Result<(), Error> {
        let mut driver = Driver::new(1)?;
        driver.note("case-509", "Refund approved.")?;
        driver.press("Enter")?;
        let challenge = Prompt {
            acknowledgment_id: AcknowledgmentId(1),
            code: "4821".into(),
            confirmation: ConfirmationMethod::Key,
            expires: Timestamp(i64::MAX),
            signing: None,
        };
        let detail =
            Detail { challenge: Some(challenge), ..driver.state().detail().unwrap().clone() };
        for (warning_count, expected_code) in [(0, None), (1, Some("4821"))] {
            let mut request = OpenRequest::new(detail.row.request_id);
            request.apply_detail(
                detail.clone().into(),
                driver.state().layout_options,
                Timestamp(0),
            );
            request.document.as_mut().unwrap().warning_count = warning_count;
            let mut state = State::new(Settings::default());
            (state.open_request, state.modal) =
                (Some(request), Some(Modal::Code(CodeInput::default())));
            assert_eq!(state.code(), expected_code);
        }
        Ok(())
    }
}
