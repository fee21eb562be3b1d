//! How weights are scaled.

use std::fmt;

use super::Codes;
use crate::base::{Result, ensure};

/// What stands between a code and its scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Zeros {
    /// `(code - middle) * scale`, where the [middle](Codes::middle) of 4 bits is 8.
    #[default]
    Symmetric,
    /// `(code - point) * scale`.
    Points,
    /// `code * scale + offset`.
    Offsets,
}

/// The kind of a layer's [`Weights`](crate::quant::Weights), apart from their size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct WeightFormat {
    /// The inputs that share a scale.
    pub(crate) group_size: usize,
    /// What a code stands for.
    pub(crate) codes: Codes,
    /// What stands between a code and its scale.
    pub(crate) zeros: Zeros,
    /// Whether the inputs are stored in another order, which makes each group contiguous and a
    /// multiple of 16.
    pub(crate) reordered: bool,
    /// Whether the scales and offsets of each block share a factor.
    pub(crate) has_block_factors: bool,
}

impl WeightFormat {
    /// The inputs that share [block factors](Self::with_block_factors).
    pub const BLOCK: usize = 256;
    /// The least size of a group, other than a whole row.
    pub(crate) const MIN_GROUP_SIZE: usize = 16;
    /// The depth of a tensor-core instruction, within which the scale cannot change.
    const GROUP_MULTIPLE: usize = 16;
    /// Longer than any K of weights, and a multiple of every kernel's step.
    const WHOLE_ROW: usize = 1 << 30;

    /// Symmetric, with a scale for each `group_size` inputs of each output.
    pub fn grouped(group_size: usize) -> Self {
        let group_size = group_size.min(Self::WHOLE_ROW);
        Self {
            group_size,
            codes: Codes::Integers,
            zeros: Zeros::Symmetric,
            reordered: !group_size.is_multiple_of(Self::GROUP_MULTIPLE),
            has_block_factors: false,
        }
    }

    /// Symmetric, with one scale for each output.
    pub fn per_channel() -> Self {
        Self::grouped(Self::WHOLE_ROW)
    }

    /// MXFP4: e2m1 codes in groups of 32.
    pub fn mxfp4() -> Self {
        Self::grouped(32).with_codes(Codes::E2M1)
    }

    /// Sets what a code stands for.
    pub fn with_codes(self, codes: Codes) -> Self {
        Self { codes, ..self }
    }

    /// Sets what stands between a code and its scale.
    pub fn with_zeros(self, zeros: Zeros) -> Self {
        Self { zeros, ..self }
    }

    /// Stores the inputs in another order, as [named groups](crate::quant::QuantizedWeights::with_groups) need. A group
    /// size that is no multiple of 16 implies it.
    pub fn with_reordering(self) -> Self {
        Self { reordered: true, ..self }
    }

    /// Gives the scales of each [block](Self::BLOCK) a [common factor](crate::quant::QuantizedWeights::with_block_factors).
    pub fn with_block_factors(self) -> Self {
        Self { has_block_factors: true, ..self }
    }

    /// The inputs that share a scale, unless all of an output's do.
    pub fn group_size(self) -> Option<usize> {
        (self.group_size < Self::WHOLE_ROW).then_some(self.group_size)
    }

    /// What a code stands for.
    pub fn codes(self) -> Codes {
        self.codes
    }

    /// What stands between a code and its scale.
    pub fn zeros(self) -> Zeros {
        self.zeros
    }

    /// Whether the inputs are stored in another order.
    pub fn is_reordered(self) -> bool {
        self.reordered
    }

    pub(crate) fn validate(self) -> Result<()> {
        let (size, least) = (self.group_size, Self::MIN_GROUP_SIZE);
        ensure!(size >= least, InvalidArgument, "a group size of {size} is below the least, {least}");
        ensure!(
            !self.reordered || size < Self::WHOLE_ROW,
            InvalidArgument,
            "weights with one scale for each output are never reordered"
        );
        self.validate_codes()
    }

    /// Checks that the codes and the block factors allow these groups and zeros.
    pub(crate) fn validate_codes(self) -> Result<()> {
        let Self { codes, group_size, .. } = self;
        ensure!(
            codes.takes_zeros() || self.zeros == Zeros::Symmetric,
            Unsupported,
            "{codes} weights have no zero points or offsets"
        );
        if let Some(only) = codes.only_group_size() {
            ensure!(
                group_size == only && !self.reordered,
                Unsupported,
                "{codes} weights come in groups of {only} consecutive inputs, and these are {self}"
            );
        }
        ensure!(
            !self.has_block_factors || Self::BLOCK.is_multiple_of(group_size) && !self.reordered,
            Unsupported,
            "block factors need groups of consecutive inputs that divide {}, and these are {self}",
            Self::BLOCK
        );
        Ok(())
    }

    /// What every code loses, beside any zero points of its own.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub(crate) fn shared_point(self) -> u8 {
        if self.zeros == Zeros::Symmetric { self.codes.middle() } else { 0 }
    }

    /// The stored inputs that share a scale.
    pub(crate) fn stored_group_size(self) -> usize {
        self.group_size.clamp(1, Self::WHOLE_ROW).next_multiple_of(Self::GROUP_MULTIPLE)
    }

    /// The same, with the group size in stored inputs.
    pub(crate) fn as_stored(self) -> Self {
        Self { group_size: self.stored_group_size(), ..self }
    }

    /// The stored inputs of a layer that has `k`.
    pub(crate) fn stored_depth(self, k: usize) -> usize {
        match self.reordered {
            true if k > self.group_size => {
                k.div_ceil(self.group_size).saturating_mul(self.stored_group_size())
            }
            true => k.next_multiple_of(Self::GROUP_MULTIPLE),
            false => k,
        }
    }

    /// The same, but with one scale for each output if that is what it comes to for `k` inputs.
    pub(crate) fn simplified_for(self, k: usize) -> Self {
        if k <= self.group_size && self.codes.only_group_size().is_none() && !self.has_block_factors {
            Self { group_size: Self::WHOLE_ROW, reordered: false, ..self }
        } else {
            self
        }
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let codes =
            if self.codes == Codes::Integers { "codes".into() } else { format!("{} codes", self.codes) };
        match self.zeros {
            Zeros::Symmetric if self.codes.middle() > 0 => write!(f, "symmetric {codes}"),
            Zeros::Symmetric => write!(f, "{codes}"),
            Zeros::Points => write!(f, "{codes} with zero points"),
            Zeros::Offsets => write!(f, "{codes} with offsets"),
        }?;
        match self.group_size() {
            Some(size) if self.reordered => write!(f, " in reordered groups of {size}"),
            Some(size) if self.has_block_factors => write!(f, " in groups of {size} with block factors"),
            Some(size) => write!(f, " in groups of {size}"),
            None => write!(f, " with one scale for each output"),
        }
    }
}
