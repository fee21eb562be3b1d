//! What becomes of a product's sums on their way to D.

use std::fmt;

use super::{Arithmetic, Capability, Gate, Problem};
use crate::base::{DataType, Result, Scaling, ensure, error};

/// A function that is [applied](crate::Gemm::activation) to each element of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x` times the normal distribution's probability of a value below `x`: PyTorch's `gelu`.
    Gelu,
    /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))`, as GPT-2 and Gemma approximate GELU.
    GeluTanh,
    /// `x / (1 + exp(-x))`.
    Silu,
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Relu => "relu",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu_tanh",
            Self::Silu => "silu",
        })
    }
}

impl Activation {
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub(crate) const ALL: [Self; 4] = [Self::Relu, Self::Gelu, Self::GeluTanh, Self::Silu];
}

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
    /// The type of the bias.
    pub bias: Option<DataType>,
    pub activation: Option<Activation>,
    pub gate: Option<Gate>,
    pub causal: bool,
    pub reduction: Option<Reduction>,
    /// Of the scales that are generated for a narrow D.
    pub scaling: Option<Scaling>,
    pub output: DataType,
}

impl Epilogue {
    /// The one that only rounds to D's type.
    pub fn plain(output: DataType) -> Self {
        Self {
            bias: None,
            activation: None,
            gate: None,
            causal: false,
            reduction: None,
            scaling: None,
            output,
        }
    }

    pub fn needs(&self) -> impl Iterator<Item = Capability> {
        [
            self.bias.map(|_| Capability::Bias),
            self.activation.map(Capability::Activation),
            self.gate.map(Gate::capability),
            self.scaling.map(|_| Capability::BlockScales),
        ]
        .into_iter()
        .flatten()
    }

    /// Words for the steps that a signature does not show. They are part of the tuning file's format.
    pub fn words(&self) -> Vec<String> {
        let activation = self.activation.map(|activation| activation.to_string());
        let bias = self.bias.map(|data_type| format!("bias={data_type}"));
        let gate = self.gate.map(|gate| gate.to_string());
        [bias, activation, gate, self.causal.then(|| "causal".into())].into_iter().flatten().collect()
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
        if let Some(data_type) = self.bias {
            ensure!(data_type.is_wide_float(), Type, "the bias must be f16, bf16 or f32, not {data_type}");
            self.expect_element_wise("a bias, other than as C,")?;
        }
        if let Some(activation) = self.activation {
            self.expect_element_wise(activation)?;
        }
        if let Some(gate) = self.gate {
            self.expect_element_wise("a gate")?;
            ensure!(
                self.activation.is_none(),
                Unsupported,
                "a gate has its own activation, and takes no other"
            );
            gate.validate()?;
        }
        Ok(())
    }

    fn expect_element_wise(&self, step: impl fmt::Display) -> Result<()> {
        if let Some(reduction) = self.reduction {
            return Err(error!(Unsupported, "{step} cannot be combined with a {reduction}"));
        }
        let output = self.output;
        ensure!(
            output.is_wide_float(),
            Unsupported,
            "{step} cannot be combined with a D of {output}; it takes f16, bf16 or f32"
        );
        Ok(())
    }
}

impl Problem {
    /// Plans for a [`Gemm::bias`](crate::Gemm::bias) of this type.
    pub fn bias(mut self, data_type: DataType) -> Self {
        self.spec.epilogue.bias = Some(data_type);
        self
    }

    /// Plans for [`Gemm::activation`](crate::Gemm::activation).
    pub fn activation(mut self, activation: Activation) -> Self {
        self.spec.epilogue.activation = Some(activation);
        self
    }

    /// Plans for [`Gemm::causal`](crate::Gemm::causal).
    pub fn causal(mut self) -> Self {
        self.spec.epilogue.causal = true;
        self
    }
}
