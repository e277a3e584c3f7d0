//! `context.now` and `context.local_time`.

use super::input_value::InputValue;
use crate::kernel::{Directory, Timestamp, WorkspaceTimeZone};

/// The attributes of `context` that depend on the time.
pub(super) const TIME_ATTRIBUTES: [&str; 2] = ["now", "local_time"];

/// The time of one policy evaluation.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct PolicyTime<'a> {
    now: Timestamp,
    zone: &'a WorkspaceTimeZone,
}

impl<'a> PolicyTime<'a> {
    pub fn new(now: Timestamp, directory: &'a Directory) -> Self {
        Self { now, zone: &directory.time_zone }
    }

    pub(super) fn convert_now(self) -> InputValue<'a> {
        InputValue::Datetime(self.now)
    }

    pub(super) fn convert_local_time(self) -> InputValue<'a> {
        let local = self.zone.convert(self.now);
        let fields = [
            ("weekday", local.weekday().to_monday_one_offset()),
            ("hour", local.hour()),
            ("minute", local.minute()),
        ];
        InputValue::Record(
            fields.map(|(name, value)| (name, InputValue::Long(value.into()))).into(),
        )
    }
}
