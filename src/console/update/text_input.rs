//! Text input for the filter, the decline reason and forms.

use super::to_command;
use crate::console::command::ClientRequest;
use crate::console::field::Field;
use crate::console::form::{Control, Form, FormKind, wrap_index};
use crate::console::geometry::compute_text_area_geometry;
use crate::console::keys::Action;
use crate::console::state::{Modal, Screen, State};
use crate::console::{Command, Key};
use crate::gateway::{Anchor, OperationView};

impl State {
    pub(super) fn handle_text_key(&mut self, key: Key) -> Vec<Command> {
        match (&mut self.modal, key) {
            (Some(Modal::Filter(_)), Key::Enter) => self.modal = None,
            (Some(Modal::Filter(_)), Key::Up) => self.scroll_by(-1),
            (Some(Modal::Filter(_)), Key::Down) => self.scroll_by(1),
            (Some(Modal::Search { .. }), Key::Enter) => self.modal = None,
            (Some(Modal::Search { .. }), Key::Up) => self.jump_to_match(-1),
            (Some(Modal::Search { .. }), Key::Down) => self.jump_to_match(1),
            (Some(Modal::Decline { .. }), Key::Enter) => return self.submit_decline(),
            (_, Key::Ctrl(_) | Key::Alt(_))
                if !Field::is_editing_key(key) && key != Key::Ctrl('j') =>
            {
                self.show_unbound_key_hint(key)
            }
            (Some(Modal::Form(_)), _) => self.handle_form_key(key),
            _ => self.update_focused_field(|field| field.handle_key(key)),
        }
        Vec::new()
    }

    pub(super) fn handle_paste(&mut self, text: &str) {
        match self.screen() {
            Screen::Code => self.reject_paste_at_prompt(),
            Screen::Menu => {}
            // Terminals send a pasted newline as CR.
            _ => self.update_focused_field(|field| {
                field.insert(&text.replace("\r\n", "\n").replace('\r', "\n"))
            }),
        }
    }

    /// Applies `change` to the focused text field, if there is one.
    fn update_focused_field(&mut self, change: impl FnOnce(&mut Field)) {
        match &mut self.modal {
            Some(Modal::Filter(field)) => {
                change(field);
                let filter = field.text.clone();
                self.set_filter(filter.trim());
            }
            Some(Modal::Search { field, start_offset }) => {
                change(field);
                let (query, start_offset) = (field.text.clone(), *start_offset);
                self.set_search_query(&query, start_offset);
            }
            Some(Modal::Decline { reason, .. }) => change(reason),
            Some(Modal::Form(form)) if !form.is_submitting => {
                if let Some(Control::Line { field, .. } | Control::Text(field)) =
                    form.focused_control_mut()
                {
                    let length = field.text.len();
                    change(field);
                    form.is_modified |= length != field.text.len();
                }
            }
            _ => {}
        }
    }

    pub(super) fn set_filter(&mut self, filter: &str) {
        let list = self.active_list_mut();
        if list.filter != filter {
            list.filter = filter.into();
            list.jump_to(Anchor::Start);
        }
    }

    pub(super) fn show_decline_prompt(&mut self) {
        let targets = match self.current_row() {
            Some(row) if self.open_request.is_some() || self.marked.is_empty() => {
                [(row.request_id, row.resource.clone())].into()
            }
            _ => self.marked.clone(),
        };
        self.show_modal(Modal::Decline { targets, reason: Field::new(&self.unsent_reason) });
    }

    fn submit_decline(&mut self) -> Vec<Command> {
        if let Err(reason) = self.check_not_blocked(Action::Decline) {
            self.show_error(reason);
            return Vec::new();
        }
        let is_guard_over = self.is_type_ahead_guard_over();
        let Some(Modal::Decline { targets, reason }) = self.modal.take_if(|_| is_guard_over) else {
            return Vec::new();
        };
        self.declined_count = 0;
        self.unsent_reason.clone_from(&reason.text);
        self.marked.retain(|id, _| !targets.contains_key(id));
        let requests =
            targets.into_keys().map(|id| ClientRequest::Decline(id, reason.text.clone()));
        requests
            .map(|request| {
                if self.open_request.is_some() {
                    self.send_answer(request)
                } else {
                    to_command(request)
                }
            })
            .collect()
    }

    pub(super) fn show_edit_form(&mut self) {
        let Some((request, row)) = self.open_request.as_ref().zip(self.current_row()) else {
            return;
        };
        let Some((name, text)) = request.editable_text() else { return };
        self.show_modal(Modal::Form(Box::new(Form::for_edit(
            request.id,
            &row.resource,
            name,
            text,
        ))));
    }

    /// Opens the new-request form. It prefers an operation with a text argument, and then the
    /// current row's operation, in which case the resource is prefilled.
    pub(super) fn show_new_request_form(&mut self) {
        let operations: Vec<&OperationView> = self.write_operations().collect();
        let row = self.current_row();
        let is_current =
            |operation: &OperationView| row.is_some_and(|row| row.tool == operation.tool);
        let ranked = operations.iter().enumerate();
        let best = ranked.min_by_key(|(_, operation)| {
            (operation.text_argument.is_none(), !is_current(operation))
        });
        let Some((selected_index, operation)) = best else { return };
        let resource = row.filter(|_| is_current(operation)).map_or("", |row| &row.resource);
        if let Some(form) = Form::for_new_request(&operations, selected_index, resource, self.now) {
            self.show_modal(Modal::Form(Box::new(form)));
        }
    }

    fn editable_form_mut(&mut self) -> Option<&mut Form> {
        match &mut self.modal {
            Some(Modal::Form(form)) if !form.is_submitting => Some(form),
            _ => None,
        }
    }

    fn handle_form_key(&mut self, key: Key) {
        let (terminal_width, page_height) =
            (self.width, self.last_frame.viewport_height.cast_signed());
        let measure_width =
            |field: &_| compute_text_area_geometry(terminal_width, field).content_width;
        let Some(form) = self.editable_form_mut() else { return };
        let delta =
            if matches!(key, Key::Up | Key::PageUp | Key::Left | Key::BackTab) { -1 } else { 1 };
        match (form.focused_control_mut(), key) {
            (Some(Control::Text(_)), Key::Enter | Key::Ctrl('j')) => {
                self.update_focused_field(|field| field.insert("\n"))
            }
            (Some(Control::Text(field)), Key::PageUp | Key::PageDown) => {
                field.move_rows(delta * page_height, measure_width(field));
            }
            (Some(Control::Text(field)), Key::Up | Key::Down) => {
                if !field.move_rows(delta, measure_width(field)) && key == Key::Up {
                    form.move_focus(delta);
                }
            }
            (_, Key::Tab | Key::BackTab | Key::Enter | Key::Up | Key::Down) => {
                form.move_focus(delta)
            }
            (
                Some(Control::Choice { options, selected_index }),
                Key::Left | Key::Right | Key::Char(' '),
            ) => {
                *selected_index = wrap_index(*selected_index, delta, options.len());
                let selected_index = *selected_index;
                if form.focus == 0 && matches!(form.kind, FormKind::New { .. }) {
                    self.change_operation(selected_index);
                }
            }
            _ => self.update_focused_field(|field| field.handle_key(key)),
        }
    }

    /// Rebuilds the form for another operation, keeping the multi-line text if both operations have
    /// one.
    fn change_operation(&mut self, selected_index: usize) {
        let new_form = Form::for_new_request(
            &self.write_operations().collect::<Vec<_>>(),
            selected_index,
            "",
            self.now,
        );
        let Some((mut new_form, form)) = new_form.zip(self.editable_form_mut()) else { return };
        if let Some((new, old)) = new_form.text_field_mut().zip(form.text_field_mut()) {
            std::mem::swap(new, old);
        }
        *form = Form { focus: 0, is_modified: form.is_modified, ..new_form };
    }

    pub(super) fn submit_form(&mut self) -> Option<Command> {
        let form = self.editable_form_mut()?;
        form.is_submitting = true;
        form.build_request().map(to_command)
    }

    pub(super) fn request_external_editor(&mut self) -> Option<Command> {
        Some(Command::Edit(self.editable_form_mut()?.text_field_mut()?.text.clone()))
    }

    /// Applies the external editor's result. One trailing newline is removed unless the original
    /// had one, because most editors append it.
    pub(super) fn handle_editor_result(&mut self, result: Result<String, String>) {
        let edited = match result {
            Ok(edited) => edited,
            Err(reason) => return self.show_error(reason),
        };
        let Some(form) = self.editable_form_mut() else { return };
        let Some(field) = form.text_field_mut() else { return };
        let without_newline = edited.strip_suffix("\r\n").or(edited.strip_suffix('\n'));
        let trimmed = without_newline.filter(|_| !field.text.ends_with('\n'));
        let text = trimmed.unwrap_or(&edited);
        let is_changed = text != field.text;
        *field = Field::new(text);
        form.is_modified |= is_changed;
        form.focus = form.entries.len() - 1;
        if trimmed.is_some() {
            self.show_notice("The line end that your editor put last was left out.");
        }
    }
}
