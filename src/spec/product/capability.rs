//! What a product may need of a kernel beyond its signature.

use std::fmt;

/// Something that a kernel [declares](crate::manifest::Kernel::capabilities) it can do.
///
/// A kernel serves a product whose signature it has, if it declares all that the product needs.
/// Whatever a later release adds is a capability too, so a kernel is never given what it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// It reads [sizes on the device](super::Sizes). See [`Launch::with_sizes`](crate::backend::Launch::with_sizes).
    SizesOnDevice,
    /// It takes its tiles from each [launch](crate::backend::Launch::tile), which in a
    /// [sequence](crate::Sequence) may have fewer rows than the plan.
    FewerRows,
    /// It [cuts K](crate::Options::splits) among blocks, and adds the parts in a fixed order.
    SplitK,
    /// It applies the [block scales](crate::backend::Product::scalings) of narrow floats.
    BlockScales,
    /// It decodes [weights](crate::backend::Product::weights) with these codes, which lie as
    /// [`WeightLayout`](crate::backend::WeightLayout) says.
    Weights(crate::spec::Codes),
    /// It adds [`Role::Bias`](crate::backend::Role::Bias).
    Bias,
    /// It applies this [activation](crate::Gemm::activation), which [`Selection::needs`](crate::manifest::Selection::needs) names.
    Activation(super::Activation),
    /// It applies a [gate](crate::backend::Product::gate) with this function, clamped or not, whose gates all come first.
    Gate(super::Activation),
    /// The same, where gates and ups take turns.
    InterleavedGate(super::Activation),
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SizesOnDevice => "sizes on the device",
            Self::FewerRows => "fewer rows than were planned",
            Self::SplitK => "K cut into parts",
            Self::BlockScales => "block scales",
            Self::Weights(codes) => return write!(f, "{codes} weights"),
            Self::Bias => "a bias",
            Self::Activation(activation) => return activation.fmt(f),
            Self::Gate(activation) => return write!(f, "a gate of {activation}"),
            Self::InterleavedGate(activation) => return write!(f, "an interleaved gate of {activation}"),
        })
    }
}
