//! The `warpweft` command.

mod atomic_file;
pub mod bench;
mod command;
mod comparison;
mod emit;
pub mod filter;
mod flags;
mod interrupts;
mod job;
mod model_config;
mod operation;
mod output;
mod probe;
pub mod profile;
mod saved_tensors;
mod scalings;
mod spreadsheet;
mod tensors;
mod text;
mod timer;
mod work;

pub use atomic_file::AtomicFile;
pub use command::main;
pub use comparison::{Comparison, Workload};
pub use emit::emit;
pub use flags::{finite, parse_arguments};
pub use job::{AttentionJob, Job, JobKind, LayerArgs, LogitArgs, MoeJob, NarrowArgs, RouterArgs};
pub use model_config::{ConfigArgs, as_bad_input};
pub use operation::{OperationName, SoftmaxMode};
pub use output::{exit_status, note, print, progress_bar};
pub use probe::{BACKEND_VARIABLE, BackendName, open_device, quiet_headless_mesa, show_warnings};
pub use saved_tensors::{SavedTensor, save_tensors};
pub use scalings::{InputScalings, ScalingFlag};
pub use spreadsheet::csv_lines;
pub use tensors::{Tensor, TensorFile};
pub use text::{read_lines, read_text};
