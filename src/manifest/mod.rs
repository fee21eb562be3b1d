//! The list of kernels, and the choice among them.

mod cost;
mod kernel;
mod select;

pub use cost::Cost;
pub use kernel::{Kernel, Level, Scratch};
pub(crate) use select::select;
pub use select::{Options, Selection};
