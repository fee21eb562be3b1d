//! The kinds of work.

use std::fmt;

use super::Extents;

/// The kinds of work. Each runs on a list of groups; a plain or batched GEMM is a list of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Operation {
    /// `D = alpha A B + beta C` in floating point.
    Gemm,
    /// The row softmax of `alpha A B + beta C`.
    Softmax,
    /// The logarithm of [`Self::Softmax`].
    LogSoftmax,
    /// Each row of `alpha A B + beta C` reduced to the logarithm of the sum of its exponentials.
    LogSumExp,
    /// s4 times s4: exactly into i32, or scaled into floats.
    Int4,
    /// Float activations times quantised [`Weights`](crate::quant::Weights), of 4 bits or any other width.
    W4A16,
    /// [`Gemm::quantize_rows`](crate::Gemm::quantize_rows), whose N is 1.
    Quantize,
    /// [`Self::Gemm`] on [narrow floats](crate::DataType::is_narrow), with or without block scales.
    ///
    /// B has any narrow type, and A any narrow type, f16 or bf16. Both are K-major. The products of
    /// their values are summed in f32 for as long as neither [scale](crate::Scaling) changes, and
    /// each such sum is multiplied by the two scales. D is f16, bf16 or f32. If A is narrow, D may
    /// also be [narrow](crate::Gemm::d_scales) and row-major.
    Narrow,
}

impl Operation {
    pub(crate) const ALL: [Self; 8] = [
        Self::Gemm,
        Self::Softmax,
        Self::LogSoftmax,
        Self::LogSumExp,
        Self::Int4,
        Self::W4A16,
        Self::Quantize,
        Self::Narrow,
    ];

    /// Whether it normalises or reduces rows of logits.
    pub(crate) fn is_softmax(self) -> bool {
        matches!(self, Self::Softmax | Self::LogSoftmax | Self::LogSumExp)
    }

    /// The columns of D, apart from a picked logit.
    pub(crate) fn output_columns(self, extents: Extents) -> usize {
        match self {
            Self::LogSumExp => 1,
            Self::Quantize => extents.k,
            _ => extents.n,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gemm => "gemm",
            Self::Softmax => "softmax",
            Self::LogSoftmax => "logsoftmax",
            Self::LogSumExp => "logsumexp",
            Self::Int4 => "int4",
            Self::W4A16 => "w4a16",
            Self::Quantize => "quantize",
            Self::Narrow => "narrow",
        })
    }
}
