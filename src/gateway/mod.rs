//! The one workflow that every ingress and every operation takes.
//!
//! The engine processes its inputs in batches: it loads the rows that they need, computes every
//! transition in memory, and commits once. Only then does it send responses and start connector
//! calls. The engine and the sweeper have no threads or timers: a [`Gateway`] drives them on threads,
//! and a `Stepper` drives them manually. Front ends see only a [`Client`].

mod access;
mod assignment;
pub(crate) mod audit;
mod auditor;
mod call;
mod call_limits;
mod caller;
mod catalog;
mod client;
mod config;
mod connector_permits;
mod context;
mod cursor;
mod dependencies;
mod dispatch;
mod early_read;
mod engine;
mod error;
mod evaluation;
mod events;
mod fair_queue;
mod feed;
mod handle;
mod inbox;
mod local;
mod messages;
mod metrics;
mod notifier;
mod opened_review;
mod outcome;
mod pending;
mod pipeline;
mod prepare;
mod queries;
mod readers;
pub(crate) mod report;
pub(crate) mod restore;
mod row_summary;
mod running;
mod search;
mod signing;
mod stepper;
mod submission;
mod supervision;
mod sweep;
mod texts;
mod timeline;
mod views;

pub use client::Client;
pub use error::Error;
pub use local::Local;
pub use pending::{Pending, Responder};
pub use report::{PersonAction, PersonActionKind, ReportPage, ReportQuery, ReportRow};
pub use running::Gateway;
pub use signing::Signing;
pub use views::*;

pub(crate) use call::{Call, CallKind};
pub(crate) use config::{Config, ConfigLoadError, ConfigSource, DisabledOperation};
#[cfg(test)]
pub(crate) use dependencies::Clock;
pub(crate) use dependencies::{GatewayDependencies, Liveness};
pub(crate) use events::Events;
pub(crate) use notifier::Notifier;
pub(crate) use outcome::read_outcome;
pub(crate) use pipeline::ProposalPipeline;
pub(crate) use search::{Filter, ROW_TIME_FORMAT};
pub(crate) use stepper::{CommitFault, Stepper};
pub(crate) use supervision::set_fatal_error_handler;

#[cfg(test)]
pub(crate) use messages::CallResult;
#[cfg(test)]
pub(crate) use stepper::BackendCalls;
