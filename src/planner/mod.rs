//! Choosing a kernel for a problem: by the caller's options, by a tuning, or by the cost model.

mod cost;
mod failures;
mod options;
mod select;
mod tuning;

pub(crate) use failures::Failures;
pub use options::Options;
pub(crate) use select::select;
pub use tuning::Tuning;
