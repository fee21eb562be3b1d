//! What becomes of a product's sums on their way to D.

use std::fmt;

use super::{Arithmetic, Capability, Problem};
use crate::base::{DataType, Result, Scaling, ensure};

/// What is done across each row of logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    Softmax,
    LogSoftmax,
    LogSumExp,
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::LogSumExp { "logsumexp" } else { "softmax" })
    }
}

/// The steps after `alpha A B + beta C`, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Epilogue {
    pub causal: bool,
    pub reduction: Option<Reduction>,
    /// Of the scales that are generated for a narrow D.
    pub scaling: Option<Scaling>,
    pub output: DataType,
}

impl Epilogue {
    /// The one that only rounds to D's type.
    pub fn plain(output: DataType) -> Self {
        Self { causal: false, reduction: None, scaling: None, output }
    }

    pub fn needs(&self) -> impl Iterator<Item = Capability> {
        self.scaling.map(|_| Capability::BlockScales).into_iter()
    }

    /// Words for the steps that a signature does not show. They are part of the tuning file's format.
    pub fn words(&self) -> Vec<String> {
        Vec::from_iter(self.causal.then(|| "causal".into()))
    }

    /// Refuses steps that cannot be combined, with each other or with such a product.
    pub(super) fn validate(&self, arithmetic: Arithmetic) -> Result<()> {
        if let Some(reduction) = self.reduction {
            ensure!(
                arithmetic == Arithmetic::Floats,
                Unsupported,
                "a {reduction} cannot be combined with {arithmetic}; it takes inputs of f16, bf16 or f32"
            );
        }
        ensure!(
            self.reduction.is_some() || !self.causal,
            Unsupported,
            "a causal mask is for softmax, and cannot be combined with a plain product"
        );
        Ok(())
    }
}

impl Problem {
    /// Plans for [`Gemm::causal`](crate::Gemm::causal).
    pub fn causal(mut self) -> Self {
        self.spec.epilogue.causal = true;
        self
    }
}
