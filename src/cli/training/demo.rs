//! `demo`.

use super::{ExitStatus, Failure, is_color_enabled, require_terminal};
use crate::training::{self, Presenter};

pub(super) fn run() -> Result<ExitStatus, Failure> {
    require_terminal("The demo", "`countersign --help` lists the commands for scripts.")?;
    training::run(&mut Presenter::new(training::parse_demo_script()?, is_color_enabled())?)?;
    Ok(ExitStatus::Done)
}
