//! Choosing a kernel for a problem: by the caller's options, by a tuning, or by the cost model.

mod cost;
mod cuts;
mod failures;
mod options;
mod select;
mod tuning;

#[cfg(feature = "cli")]
pub(crate) use cost::Run;
pub(crate) use cost::task_ns;
#[cfg(feature = "cli")]
pub(crate) use cuts::cuts;
pub(crate) use failures::Failures;
pub use options::Options;
pub(crate) use select::select;
pub use tuning::Tuning;
