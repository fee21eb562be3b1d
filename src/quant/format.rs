//! How 4-bit weights are scaled, and how they lie in device memory.

use super::QuantizedWeights;
use crate::error::{Result, ensure};

/// What the four bits of a weight stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codes {
    /// An integer from 0 to 15, which [`Zeros`] turns into a weight.
    #[default]
    Integers,
    /// A value of [`DataType::E2M1`](crate::DataType::E2M1), as in MXFP4 and NVFP4. The weight is
    /// `value * scale`, and the zeros are [`Zeros::Symmetric`].
    E2M1,
}

impl Codes {
    pub(super) fn expect_zeros(self, zeros: Zeros) -> Result<()> {
        ensure!(
            self == Self::Integers || zeros == Zeros::Symmetric,
            Unsupported,
            "e2m1 weights have no zero points or offsets"
        );
        Ok(())
    }
}

/// What stands between a code and its scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Zeros {
    /// `(code - 8) * scale`.
    #[default]
    Symmetric,
    /// `(code - point) * scale`.
    Points,
    /// `code * scale + offset`.
    Offsets,
}

/// The kind of a layer's 4-bit [`Weights`](super::Weights), apart from their size.
///
/// # In device memory
///
/// Backends find three arrays, which exist only there and may change between releases.
///
/// - **Codes**, as B: a line for each output, padded to whole chunks of 32 codes. A chunk is four
///   words. In word `t`, nibbles `i` and `i + 4` hold inputs `8i + 2t` and `8i + 2t + 1`, so one
///   mask yields a pair that a tensor core wants together.
/// - **Scales**, as B's side: a row for each group, in A's type. With N rounded up to 16, a row is
///   N scales, then N one-byte zero points or N offsets if there are any.
/// - **Order**, as A's side, if `reordered`: for each stored input, the column of A that it
///   multiplies, or -1 for padding. The table's K counts stored inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct WeightFormat {
    /// The inputs that share a scale.
    pub group_size: usize,
    /// What a code stands for.
    pub codes: Codes,
    /// What stands between a code and its scale.
    pub zeros: Zeros,
    /// Whether the inputs are stored in another order, which makes each group contiguous and a
    /// multiple of 16.
    pub reordered: bool,
}

impl WeightFormat {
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

    pub(crate) fn validate(self) -> Result<()> {
        let (size, least) = (self.group_size, QuantizedWeights::MIN_GROUP_SIZE);
        ensure!(size >= least, InvalidArgument, "a group size of {size} is below the least, {least}");
        ensure!(
            self.reordered || self.stored_group_size() == size,
            InvalidArgument,
            "weights in groups of {size} are always reordered"
        );
        ensure!(
            !self.reordered || size < Self::WHOLE_ROW,
            InvalidArgument,
            "weights with one scale for each output are never reordered"
        );
        self.codes.expect_zeros(self.zeros)
    }

    /// The bytes of scales, and of zero points or offsets, for one output of `k` inputs.
    #[cfg(feature = "cli")]
    pub(crate) fn side_bytes(self, k: usize) -> usize {
        let per_group = match self.zeros {
            Zeros::Symmetric => 2,
            Zeros::Points => 3,
            Zeros::Offsets => 4,
        };
        k.div_ceil(self.group_size.max(1)).saturating_mul(per_group)
    }

    /// The stored inputs that share a scale.
    pub fn stored_group_size(self) -> usize {
        self.group_size.clamp(1, Self::WHOLE_ROW).next_multiple_of(Self::GROUP_MULTIPLE)
    }

    /// The stored inputs of a layer that has `k`.
    pub(crate) fn stored_depth(self, k: usize) -> usize {
        if self.reordered { k.div_ceil(self.group_size).saturating_mul(self.stored_group_size()) } else { k }
    }
}
