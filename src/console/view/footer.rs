//! The footer row, which lists the available keys.

use super::canvas::{Canvas, add_margin};
use super::form;
use super::line::{Line, trusted_line};
use super::theme::Tone;
use crate::console::document::Document;
use crate::console::keys::Action;
use crate::console::state::{Screen, State};
use crate::text::View;

pub(super) fn render_key_hint(key: &str, label: &str) -> Line {
    trusted_line(key, Tone::Accent).append_spaces(1).append_untrusted(label, 40, Tone::Plain)
}

/// Renders key hints in priority order. Hints that do not fit are omitted; the help page lists
/// them.
pub(super) fn render_footer(canvas: &Canvas) -> Line {
    let state = canvas.state;
    if state.scene.has_keyboard {
        return Line::default();
    }
    let hint = |action| {
        let (key, label) = state.settings.keys.hint(action);
        render_key_hint(&key, find_label_override(state, action).unwrap_or(label))
    };
    let (fixed_hints, actions, pinned_actions) = select_footer_items(canvas);
    let join = |line: Line, item: Line| {
        if line.is_empty() { item } else { line.append_spaces(2).append(item) }
    };
    let right = pinned_actions.iter().copied().map(hint).fold(Line::default(), join);
    let is_available = |action: &Action| {
        state.check_action(*action).is_ok()
            && state.settings.keys.primary_key(*action).is_some_and(|key| !state.is_scene_key(key))
    };
    let available_hints = actions.iter().copied().filter(is_available).map(hint);
    let available_width = canvas.inner_width().saturating_sub(right.width() + 2);
    let fit = |line: Line, item: Line| {
        if line.width() + 2 + item.width() <= available_width { join(line, item) } else { line }
    };
    add_margin(
        fixed_hints
            .into_iter()
            .chain(available_hints)
            .fold(Line::default(), fit)
            .append_right_aligned(right, canvas.inner_width()),
    )
}

fn find_label_override(state: &State, action: Action) -> Option<&'static str> {
    Some(match (action, state.screen()) {
        (Action::Acknowledge, Screen::Outcome | Screen::Evidence) => "review again",
        (Action::Timeline, Screen::Outcome) => "content",
        (Action::Exact, _) if state.layout_options.view == View::Exact => "readable",
        (Action::Next, Screen::Outcome) => "next request",
        (Action::Folds, _) if state.document().is_some_and(Document::is_expanded) => "fold",
        (Action::NextMatch, _) => "next match",
        (Action::Back, Screen::Review) if state.search_scope() != 0 => "end search",
        (Action::Reads, _) if state.history.hides_reads => "show reads",
        (Action::Reads, _) => "hide reads",
        (Action::Summary, Screen::Summary) => "reload",
        (Action::Editor, _) => "$EDITOR",
        (Action::Decline, Screen::Queue | Screen::History) if !state.marked.is_empty() => {
            "decline marked"
        }
        (Action::Back, Screen::Queue | Screen::History | Screen::Filter) => "clear",
        (
            Action::Back,
            Screen::Code | Screen::Decline | Screen::Form | Screen::Menu | Screen::Search,
        ) => "cancel",
        _ => return None,
    })
}

/// Returns the current screen's fixed hints, the actions to show if they are available, and the
/// actions that are always shown.
fn select_footer_items(canvas: &Canvas) -> (Vec<Line>, &'static [Action], &'static [Action]) {
    use Action::*;
    let state = canvas.state;
    let keys = &state.settings.keys;
    let arrows = |label| render_key_hint(&(keys.label(Up) + &keys.label(Down)), label);
    let scroll =
        || (canvas.drawn.max_scroll_index > 0).then(|| arrows("scroll")).into_iter().collect();
    let enter = |label| vec![render_key_hint("Enter", label)];
    match state.screen() {
        Screen::Queue | Screen::History => {
            let has_filter_or_marks =
                !(state.marked.is_empty() && state.active_list().filter.is_empty());
            let pinned_actions: &[_] =
                if has_filter_or_marks { &[Back, Help] } else { &[Help, Quit] };
            (Vec::new(), &[Open, Decline, New, Filter, Sort, Reads, Mark, Resource], pinned_actions)
        }
        Screen::Review if has_unread_rows(canvas) => (
            vec![arrows("read on")],
            &[NextMatch, Decline, Edit, Settle, Folds, Exact, Warning, Search, Resource],
            &[Help, Back],
        ),
        Screen::Review => (
            Vec::new(),
            &[
                Acknowledge,
                NextMatch,
                Settle,
                Decline,
                Edit,
                Folds,
                Exact,
                Resource,
                Warning,
                Timeline,
                Next,
                Search,
            ],
            &[Help, Back],
        ),
        Screen::Outcome => {
            (scroll(), &[Acknowledge, Settle, Next, Timeline, Evidence, Resource], &[Help, Back])
        }
        Screen::Evidence => (scroll(), &[Next, Previous, Timeline], &[Help, Back]),
        Screen::Summary => (scroll(), &[Period, Summary], &[Help, Quit]),
        Screen::Code => (enter("acknowledge"), &[], &[Back]),
        Screen::Decline => (enter("decline"), &[], &[Back]),
        Screen::Filter => {
            ([enter("keep"), vec![render_key_hint("↑↓", "select")]].concat(), &[], &[Back])
        }
        Screen::Form => (form::render_key_hints(state), &[Editor], &[Back]),
        Screen::Menu => ([vec![arrows("select")], enter("choose")].concat(), &[], &[Back]),
        Screen::Search => {
            ([enter("keep"), vec![render_key_hint("↑↓", "match")]].concat(), &[], &[Back])
        }
        Screen::Resource | Screen::Help => (scroll(), &[], &[Back]),
    }
}

fn has_unread_rows(canvas: &Canvas) -> bool {
    let document = canvas.state.open_request.as_ref().and_then(|request| request.document.as_ref());
    let visible = canvas.drawn.content.as_ref().map_or(0..0, |content| content.2.clone());
    document.is_some_and(|document| document.first_unread_row(&visible).is_some())
}
