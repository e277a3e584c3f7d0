//! Tests of the driver, the script language and the scripted model.

mod driver;
mod model;
mod scripts;
