//! The review console. It talks only to a [`Client`](crate::gateway::Client).
//!
//! The core is a state machine that does no I/O and reads no clock. A driver supplies both:
//!
//! ```text
//! Input ─► update(&mut State) ─► Command::Call ─► Call::start(client) ─► Event::Response ─┐
//!   ▲      view(&State, &mut Buffer) ─► Event::Drawn ─────────────────────────────────────┤
//!   └─────────────────────────────────────────────────────────────────────────────────────┘
//! ```
//!
//! A driver sends [`Event::Resize`] and [`Event::Start`], draws after each key, reports each frame
//! as [`Event::Drawn`], and sends [`Event::Tick`] at `next_deadline`. Only `Drawn` events mark
//! rows as read and a prompt as displayed. `run` is the driver for a real terminal.

mod actions;
mod command;
mod diff;
mod document;
mod field;
mod form;
mod geometry;
mod input;
mod keys;
mod list_state;
mod open_request;
mod scene;
mod settings;
mod signer;
mod state;
mod summary_tab;
mod terminal;
mod update;
mod view;

pub(crate) use command::{Call, Command, Response};
pub(crate) use input::{Event, Key, Mouse};
pub(crate) use keys::Keymap;
pub(crate) use scene::{HostEvent, Menu, ModelPane, Scene};
pub(crate) use settings::{Bidi, Settings};
pub(crate) use signer::Signer;
pub(crate) use state::{Screen, State};
pub(crate) use view::RenderResult;

pub(crate) use terminal::{Terminal, TerminalError};

pub(crate) use command::InFlight;
pub(crate) use input::Input;
pub(crate) use state::next_deadline;
pub(crate) use terminal::{require_terminal, run};
pub(crate) use update::update;
pub(crate) use view::view;
