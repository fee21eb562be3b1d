//! What users call: devices, matrices, products, tasks, and the plans and sequences that run them.

mod binder;
mod compiled;
mod device;
mod gemm;
mod heads;
mod interop;
mod matrix;
mod plan;
mod planned;
mod quant;
mod sequence;
mod step;
mod view;
mod view_copies;

pub(crate) use binder::check_task;
pub use device::Device;
pub use gemm::Gemm;
pub use heads::{Heads, HeadsMut};
pub use matrix::Matrix;
pub use plan::Plan;
pub use quant::*;
pub use sequence::{Replay, Sequence, Steps};
pub(crate) use step::StepRef;
pub use step::{Attention, Lengths, Step};
pub use view::{View, ViewMut};
