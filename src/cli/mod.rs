//! What the `warpweft` command and the examples are made of. It may change in any release.

mod comparison;
mod job;
mod output;
mod probe;
mod tensors;

pub use comparison::{Comparison, Workload};
pub use job::{Inputs, Job, JobKind, Uploaded};
pub use output::{AtomicFile, note, print};
pub use probe::{BACKEND_VARIABLE, open_device, quiet_headless_mesa};
pub use tensors::{Tensor, TensorFile};
