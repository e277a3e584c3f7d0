//! Scripts, lessons, the demo and drills. Each of them controls a [`Driver`], which runs the
//! production console and gateway in a `Sandbox`.
//!
//! ```text
//! Script ─► player ─┬─► Recording: snapshots, pictures, a Cast
//!              │    └─► Presenter ─┐
//!              ▼                   ├─► run: a real terminal, and real time
//!           Driver ◄──── Drill ────┘
//! ```
//!
//! A driver reads no clock, file or environment, so its output is deterministic.

mod cast;
mod config_edit;
mod drill;
mod driver;
mod error;
mod lessons;
mod live;
mod model;
mod player;
mod record_texts;
mod recording;
mod screen;
mod script;
mod simulator;
mod svg;

#[cfg(test)]
mod tests;

pub use cast::Cast;
pub use driver::Driver;
pub use error::Error;
pub use recording::{PlayError, Recording};
pub use script::{Script, ScriptError};
pub use simulator::Sent;

pub(crate) use drill::{Debrief, Drill};
pub(crate) use lessons::{LESSONS, parse_demo_script};
pub(crate) use live::{LiveError, Presenter, run};
pub(crate) use simulator::{Counters, Fault};
