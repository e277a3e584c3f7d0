//! Tests of the escaping, layout and warnings of the `text` module.

mod decode;
mod properties;
mod rows;
mod rules;
mod vectors;
