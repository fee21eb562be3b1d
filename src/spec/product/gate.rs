//! Gated linear units.

use std::fmt;

use super::{Activation, Capability, Problem};
use crate::base::{Result, ensure};

/// The function of a gated MLP, which makes one value of a *gate* `g` and an *up* `u`.
///
/// ```
/// # use warpweft::{Activation, Gate};
/// let (llama, gemma) = (Gate::SWIGLU, Gate::new(Activation::GeluTanh));
/// let gpt_oss = Gate::clamped_swiglu(7.0).interleaved();
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[must_use]
pub struct Gate {
    activation: Activation,
    /// As bits, so that problems can be compared and hashed.
    limit: Option<u32>,
    is_interleaved: bool,
}

impl Gate {
    /// `silu(g) * u`.
    pub const SWIGLU: Self = Self::new(Activation::Silu);
    /// What [`Self::clamped_swiglu`] multiplies the sigmoid's argument by.
    pub const CLAMPED_SLOPE: f32 = 1.702;

    /// `activation(g) * u`. With either GELU, that is GeGLU.
    pub const fn new(activation: Activation) -> Self {
        Self { activation, limit: None, is_interleaved: false }
    }

    /// gpt-oss's `g * sigmoid(1.702 g) * (u + 1)`, once `g` is at most `limit` and `u` is within it on both sides.
    pub const fn clamped_swiglu(limit: f32) -> Self {
        Self { limit: Some(limit.to_bits()), ..Self::SWIGLU }
    }

    /// Says that gates and ups take turns, starting with a gate. Otherwise all the gates come first.
    pub const fn interleaved(self) -> Self {
        Self { is_interleaved: true, ..self }
    }

    /// The function of the gate, which is SiLU if it is clamped.
    pub fn activation(self) -> Activation {
        self.activation
    }

    /// The limit of a [clamped](Self::clamped_swiglu) one.
    pub fn limit(self) -> Option<f32> {
        self.limit.map(f32::from_bits)
    }

    /// See [`Self::interleaved`].
    pub fn is_interleaved(self) -> bool {
        self.is_interleaved
    }

    /// The same function, for gates and ups that do not share a matrix.
    pub(crate) fn apart(self) -> Self {
        Self { is_interleaved: false, ..self }
    }

    pub(crate) fn capability(self) -> Capability {
        if self.is_interleaved {
            Capability::InterleavedGate(self.activation)
        } else {
            Capability::Gate(self.activation)
        }
    }

    pub(crate) fn validate(self) -> Result<()> {
        let Some(limit) = self.limit() else { return Ok(()) };
        ensure!(
            limit > 0.0 && limit.is_finite(),
            InvalidArgument,
            "a gate's limit must be positive and finite, not {limit}"
        );
        Ok(())
    }
}

/// A word of the tuning file's format.
impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gate={}", self.activation)?;
        self.limit().map_or(Ok(()), |limit| write!(f, ":{limit}"))?;
        f.write_str(if self.is_interleaved { ":interleaved" } else { "" })
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Problem {
    /// Plans for [`Gemm::gated`](crate::Gemm::gated). N counts both the gates and the ups.
    pub fn gated(mut self, gate: Gate) -> Self {
        self.spec.epilogue.gate = Some(gate);
        self
    }
}
