//! Tests of the live sessions, which are not part of the public API.

mod drills;
mod presenter;
mod session_ext;
