//! Tasks: the kernels that are not products.
//!
//! A task works on the rows of a batch of matrices, and one compiled task serves any number of them.
//! Its operands have contiguous rows, at any offset and with any strides, except where it says otherwise.

mod argmax;
mod attention;
mod choose;
mod combine;
mod gather;
mod gating;
mod lookup;
mod norm;
mod quantize;
pub(super) mod rope;
pub(super) mod route;
#[cfg(all(test, any(feature = "cuda", feature = "wgpu")))]
pub(crate) mod samples;
mod sort;

pub use argmax::Argmax;
pub use attention::{Append, Attend, Batching, Listed};
pub use choose::Choose;
pub use combine::Combine;
pub use gather::Gather;
pub use gating::Gating;
pub use lookup::Lookup;
pub use norm::Norm;
pub use quantize::Quantize;
pub use rope::Rope;
pub use route::Route;
pub use sort::{LocalExperts, Sort};

use super::Role;
use crate::base::{DataType, Error, Geometry, Result, Shape, ensure, error};

/// The most experts that one device routes among or holds. A token's scores must fit in workgroup memory.
pub const MOST_EXPERTS: usize = 2048;

/// What [`Backend::compile_task`](crate::backend::Backend::compile_task) is asked for.
///
/// An option that a later release adds will be a variant of its own, so that no backend can overlook it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Task {
    /// See [`Step::quantize_rows`](crate::Step::quantize_rows).
    Quantize(Quantize),
    /// See [`Step::rms_norm`](crate::Step::rms_norm).
    Norm(Norm),
    /// See [`Step::rope`](crate::Step::rope).
    Rope(Rope),
    /// See [`Step::route`](crate::Step::route).
    Route(Route),
    /// See [`Step::gather_rows`](crate::Step::gather_rows).
    Gather(Gather),
    /// See [`Step::gate`](crate::Step::gate).
    Gating(Gating),
    /// The first step of a [mixture of experts](crate::Moe) that has its choices.
    Sort(Sort),
    /// Its last step.
    Combine(Combine),
    /// What comes before those, if it has a router and few tokens.
    Choose(Choose),
    /// See [`Attention`](crate::Attention).
    Attend(Attend),
    /// See [`Step::append`](crate::Step::append).
    Append(Append),
    /// See [`Step::look_up`](crate::Step::look_up).
    Lookup(Lookup),
    /// See [`Step::argmax`](crate::Step::argmax).
    Argmax(Argmax),
}

/// What each kind of task says of itself.
pub(crate) trait Described {
    fn name(&self) -> &'static str;

    /// Checks its types and settings.
    fn validate(&self) -> Result<()>;

    /// Its operands, for a batch of matrices with this many rows.
    fn operands(&self, batch: usize, rows: usize) -> Vec<Needed>;

    /// Checks the operands that it lists with [any shape](Needed::any_shape).
    fn check_shapes(&self, _: &Given<'_>) -> Result<()> {
        Ok(())
    }
}

/// Where each operand that a task lists lies.
pub(crate) type Given<'a> = dyn Fn(Role) -> Geometry + 'a;

impl Task {
    pub(crate) fn described(&self) -> &dyn Described {
        match self {
            Self::Quantize(task) => task,
            Self::Norm(task) => task,
            Self::Rope(task) => task,
            Self::Route(task) => task,
            Self::Gather(task) => task,
            Self::Gating(task) => task,
            Self::Sort(task) => task,
            Self::Combine(task) => task,
            Self::Choose(task) => task,
            Self::Attend(task) => task,
            Self::Append(task) => task,
            Self::Lookup(task) => task,
            Self::Argmax(task) => task,
        }
    }

    pub(crate) fn unknown_to(&self, backend: &str) -> Error {
        error!(Unsupported, "the {backend} backend has no kernel for {}", self.described().name())
    }
}

/// An operand that a task needs. One that it only reads may also be one matrix for the whole batch,
/// unless that is its input.
pub(crate) struct Needed {
    pub role: Role,
    pub data_type: DataType,
    pub shape: Option<Shape>,
    pub may_be_transposed: bool,
    pub has_any_height: bool,
}

impl Needed {
    fn new(role: Role, data_type: DataType, shape: impl Into<Shape>) -> Self {
        Self { shape: Some(shape.into()), ..Self::any_shape(role, data_type) }
    }

    fn any_shape(role: Role, data_type: DataType) -> Self {
        Self { role, data_type, shape: None, may_be_transposed: false, has_any_height: false }
    }

    fn in_either_layout(self) -> Self {
        Self { may_be_transposed: true, ..self }
    }

    fn of_any_height(self) -> Self {
        Self { has_any_height: true, ..self }
    }
}

fn expect_float(role: Role, data_type: DataType) -> Result<()> {
    ensure!(data_type.is_wide_float(), Type, "{role} must be f16, bf16 or f32, not {data_type}");
    Ok(())
}

fn expect_experts(count: usize) -> Result<()> {
    ensure!(count > 0, Shape, "there are no experts");
    ensure!(count <= MOST_EXPERTS, Unsupported, "{count} experts pass the limit of {MOST_EXPERTS}");
    Ok(())
}
