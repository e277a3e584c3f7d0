//! The types in which clients receive requests. They hold external reasons only. Every string that came from
//! a proposal, a resource or a person is untrusted, and must be shown through [`crate::text`].

mod detail;
mod identity;
mod list;
mod timeline;

pub use self::detail::*;
pub use self::identity::*;
pub use self::list::*;
pub use self::timeline::*;
pub use crate::connector::ToolMetadata;
pub(crate) use crate::store::PREVIEW_CHARACTERS;
pub use crate::store::Sort;
