//! The operations, under the names that cutlass_profiler's users know.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;

use crate::base::{Error, Result, error};
use crate::spec::Operation;

/// An operation as the command line names it: in any letter case, with or without underscores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperationName {
    /// Many products in one launch.
    GroupedGemm,
    /// One product, or a batch. It shares the grouped kernels.
    Gemm,
    /// A product and its row softmax, log-softmax or logsumexp.
    GemmSoftmax,
    /// The product of s4 operands, and the quantiser that makes them.
    Int4Gemm,
    /// 4-bit weights with 16-bit activations.
    W4A16Gemm,
    /// A narrow product with an f32 scale for each block.
    BlockwiseGemm,
    /// A narrow product with a narrow scale for each short run of values.
    BlockScaledGemm,
}

impl OperationName {
    /// Every name.
    pub const ALL: [Self; 7] = [
        Self::GroupedGemm,
        Self::Gemm,
        Self::GemmSoftmax,
        Self::Int4Gemm,
        Self::W4A16Gemm,
        Self::BlockwiseGemm,
        Self::BlockScaledGemm,
    ];

    /// The operations of the kernels that serve it, with the usual one first.
    pub fn operations(self) -> &'static [Operation] {
        match self {
            Self::GroupedGemm | Self::Gemm => &[Operation::Gemm, Operation::Narrow],
            Self::GemmSoftmax => &[Operation::Softmax, Operation::LogSoftmax, Operation::LogSumExp],
            Self::Int4Gemm => &[Operation::Int4, Operation::Quantize],
            Self::W4A16Gemm => &[Operation::W4A16],
            Self::BlockwiseGemm | Self::BlockScaledGemm => &[Operation::Narrow],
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
            Self::BlockwiseGemm => "blockwise_gemm",
            Self::BlockScaledGemm => "block_scaled_gemm",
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
            error!(InvalidArgument, "unknown operation '{text}'; there are kernels only for {known}")
        })
    }
}

/// What is made of each row of logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SoftmaxMode {
    /// The probabilities
    Softmax,
    /// Their logarithms
    #[value(name = "log_softmax", aliases = ["log-softmax", "logsoftmax"])]
    LogSoftmax,
    /// The logarithm of the sum of the row's exponentials
    Logsumexp,
}

impl SoftmaxMode {
    pub(super) fn operation(self) -> Operation {
        match self {
            Self::Softmax => Operation::Softmax,
            Self::LogSoftmax => Operation::LogSoftmax,
            Self::Logsumexp => Operation::LogSumExp,
        }
    }

    /// The name of the mode that is this operation, if one is.
    pub(super) fn name_of(operation: Operation) -> Option<String> {
        let mode = Self::value_variants().iter().find(|mode| mode.operation() == operation)?;
        Some(mode.to_possible_value()?.get_name().into())
    }
}
