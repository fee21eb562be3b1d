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
    /// It decodes 4-bit [weights](crate::backend::Product::weights), which lie in three arrays.
    ///
    /// - **B** has a line of codes for each output, padded to whole chunks of 32. A chunk is four
    ///   words. In word `t`, nibbles `i` and `i + 4` hold inputs `8i + 2t` and `8i + 2t + 1`, so one
    ///   mask yields a pair that a tensor core wants together.
    /// - **The scales** have a row for each group, in A's type. With N rounded up to 16, a row is
    ///   N scales, then N one-byte zero points or N offsets if there are any.
    /// - **The order**, if they are reordered, names for each stored input the column of A that it
    ///   multiplies, or is -1 for padding. K counts stored inputs.
    Weights,
    /// It adds [`Role::Bias`](crate::backend::Role::Bias).
    Bias,
    /// It applies this [activation](crate::Gemm::activation), which [`Selection::needs`](crate::manifest::Selection::needs) names.
    Activation(super::Activation),
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SizesOnDevice => "sizes on the device",
            Self::FewerRows => "fewer rows than were planned",
            Self::SplitK => "K cut into parts",
            Self::BlockScales => "block scales",
            Self::Weights => "4-bit weights",
            Self::Bias => "a bias",
            Self::Activation(activation) => return activation.fmt(f),
        })
    }
}
