//! Filtering of the queue and History.
//!
//! A request passes three tests, each slower and more exact than the one before: the Bloom filter
//! of its block, a search of its undecoded columns, and a comparison with its [`SearchFields`].
//! Access is checked last. The first two tests never reject a request that the third would accept.
//!
//! [`SearchFields`]: fields::SearchFields

mod bloom;
mod fields;
mod filter;
mod index;
mod matcher;
mod normalize;
mod scan;

pub(super) use fields::{select_answerer, select_status_label};
pub(crate) use filter::Filter;
pub(super) use index::index_block;
pub(crate) use matcher::ROW_TIME_FORMAT;
pub(super) use scan::Search;
