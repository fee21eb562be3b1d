//! What the `warpweft` command and the examples are made of. It may change in any release.

pub mod bench;
mod comparison;
mod emit;
pub mod filter;
mod flags;
mod job;
mod operation;
mod output;
mod probe;
pub mod profile;
mod scalings;
mod tensors;
mod text;

pub use comparison::{Comparison, Workload};
pub use emit::{Contents, emit};
pub use flags::{finite, parse_arguments, respell_flags};
pub use job::{Inputs, Job, JobKind, LayerArgs, NarrowArgs, Uploaded};
pub use operation::{OperationName, SoftmaxMode};
pub use output::{AtomicFile, exit_status, note, print};
pub use probe::{BACKEND_VARIABLE, open_device, quiet_headless_mesa};
pub use scalings::{InputScalings, ScalingFlag};
pub use tensors::{Tensor, TensorFile};
pub use text::{read_lines, read_text};
