//! The operations, under the names that cutlass_profiler's users know.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};
use crate::problem::Operation;

/// An operation as the command line names it: in any letter case, with or without underscores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperationName {
    /// Many products in one launch.
    GroupedGemm,
    /// One product, or a batch. It shares the grouped kernels.
    Gemm,
    /// A product and its row softmax.
    GemmSoftmax,
    /// The exact product of s4 operands.
    Int4Gemm,
    /// 4-bit weights with 16-bit activations.
    W4A16Gemm,
}

impl OperationName {
    /// Every name.
    pub const ALL: [Self; 5] =
        [Self::GroupedGemm, Self::Gemm, Self::GemmSoftmax, Self::Int4Gemm, Self::W4A16Gemm];

    /// The operation of the kernels that serve it, or an error if there are none.
    pub fn operation(self) -> Result<Operation> {
        match self {
            Self::GroupedGemm | Self::Gemm => Ok(Operation::Gemm),
            Self::GemmSoftmax => Ok(Operation::Softmax),
            Self::Int4Gemm => Ok(Operation::Int4),
            Self::W4A16Gemm => Err(error!(Unsupported, "there are no {self} kernels")),
        }
    }

    /// The name in reports and in their file names.
    pub fn snake_case(self) -> &'static str {
        match self {
            Self::GroupedGemm => "grouped_gemm",
            Self::Gemm => "gemm",
            Self::GemmSoftmax => "gemm_softmax",
            Self::Int4Gemm => "int4_gemm",
            Self::W4A16Gemm => "w4a16_gemm",
        }
    }
}

impl fmt::Display for OperationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl FromStr for OperationName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let typed = text.trim().replace(['_', '-'], "");
        Self::ALL.into_iter().find(|name| name.to_string().eq_ignore_ascii_case(&typed)).ok_or_else(|| {
            let known = Self::ALL.map(|name| name.to_string()).join(", ");
            error!(InvalidArgument, "unknown operation '{text}'; the operations are {known}")
        })
    }
}
