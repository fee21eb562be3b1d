//! Tasks: the kernels that are not products.
//!
//! A task works on the rows of a batch of matrices, and one compiled task serves any number of them.
//! Its operands have contiguous rows, at any offset and with any strides, except where it says otherwise.

mod norm;
mod quantize;
pub(super) mod rope;

pub use norm::Norm;
pub use quantize::Quantize;
pub use rope::Rope;

use super::Role;
use crate::base::{DataType, Result, Shape, ensure};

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
}

/// What each kind of task says of itself.
pub(crate) trait Described {
    fn name(&self) -> &'static str;

    /// Checks its types and settings.
    fn validate(&self) -> Result<()>;

    /// Its operands, for a batch of matrices with this many rows.
    fn operands(&self, batch: usize, rows: usize) -> Vec<Needed>;
}

impl Task {
    pub(crate) fn described(&self) -> &dyn Described {
        match self {
            Self::Quantize(task) => task,
            Self::Norm(task) => task,
            Self::Rope(task) => task,
        }
    }
}

/// An operand that a task needs. One that it only reads may also be one matrix for the whole batch,
/// unless that is its input.
pub(crate) struct Needed {
    pub role: Role,
    pub data_type: DataType,
    pub shape: Shape,
    pub may_be_transposed: bool,
}

impl Needed {
    fn new(role: Role, data_type: DataType, shape: impl Into<Shape>) -> Self {
        Self { role, data_type, shape: shape.into(), may_be_transposed: false }
    }

    fn in_either_layout(self) -> Self {
        Self { may_be_transposed: true, ..self }
    }
}

fn expect_float(role: Role, data_type: DataType) -> Result<()> {
    ensure!(data_type.is_wide_float(), Type, "{role} must be f16, bf16 or f32, not {data_type}");
    Ok(())
}
