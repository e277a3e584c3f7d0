//! Countersign: a model proposes, a person countersigns, the host acts once.
//!
//! To embed the gateway, open a [`workspace::Workspace`] and call a [`gateway::Client`], as
//! `examples/embed.rs` does. To drive the console in memory, use a [`training::Driver`].

mod api;
pub mod cli;
pub mod connector;
mod console;
pub mod gateway;
mod hook;
pub mod kernel;
mod logging;
mod runtime;
mod store;
#[cfg(test)]
mod tests;
pub mod text;
pub mod training;
pub mod workspace;

// Lets `src/tests` share files with the integration tests, which import from `countersign`.
#[cfg(test)]
extern crate self as countersign;
// `src/tests/gateway` imports these modules from the crate root.
#[cfg(test)]
use tests::{
    gateway::{fixture, payouts, simulation, spy},
    support,
};

/// Not part of the API: the items that this package's integration tests and doctests need.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::{Remote, RemoteError};
    pub use crate::kernel::challenge::Answer;
    pub use crate::kernel::decision::{Decision, Permit};
    pub use crate::kernel::grant::Grant;
    pub use crate::kernel::ids::IdGenerator;
    pub use crate::kernel::keys::Keyring;
    pub use crate::kernel::subschemas::{includes_type, visit_subschemas};

    /// Sweeps every request of `gateway`, and waits until the work that this starts has finished.
    pub fn sweep_gateway(gateway: &crate::gateway::Gateway) -> Result<(), crate::gateway::Error> {
        gateway.sweep().wait()
    }
}
