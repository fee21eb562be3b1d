//! Products: a [`GemmSpec`] says what kind, and a [`Problem`] adds the sizes.

mod capability;
mod epilogue;
mod extents;
mod gate;
mod gemm_spec;
mod operation;
mod picks;
mod problem;
mod scales;
mod signature;
mod sizes;

pub use capability::Capability;
pub use epilogue::*;
pub use extents::Extents;
pub(crate) use extents::each_group;
pub use gate::Gate;
pub(crate) use gemm_spec::{Arithmetic, GemmSpec};
pub use operation::Operation;
pub(crate) use picks::Picks;
pub use problem::Problem;
pub use signature::{Format, Signature};
pub use sizes::Sizes;
