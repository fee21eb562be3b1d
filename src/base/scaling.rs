//! How the values of a narrow operand share their scales.

use std::fmt;

use crate::base::{DataType, Result, Shape, ensure};

/// The blocks of an operand that share a scale, and the type of those scales.
///
/// A block is `length` consecutive values of each of `lines` lines. A line is a row of A, a column
/// of B (a row of a weight stored `[N, K]`) or a row of D. The last blocks may be partial. The
/// operand's true value is its element times its block's scale.
///
/// ```
/// # use warpweft::Scaling;
/// let (activations, weights) = (Scaling::blocks(1, 128), Scaling::blocks(128, 128));
/// assert_eq!(activations.shape([300, 1000]), [300, 8].into());
/// assert_eq!(weights.shape([300, 1000]), [3, 8].into());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Scaling {
    /// The type of the scales: f32, ue8m0 or e4m3.
    pub data_type: DataType,
    /// The lines in a block: along M for A and D, and along N for B.
    pub lines: usize,
    /// The values of a line in a block: along K for A and B, and along N for D.
    pub length: usize,
}

impl Scaling {
    /// A block's size along an axis that it covers, however long. Every power of two divides it.
    pub const WHOLE: usize = 1 << 31;
    /// One f32 for each matrix.
    pub const PER_TENSOR: Self = Self::blocks(Self::WHOLE, Self::WHOLE);
    /// One f32 for each row of A, or for each column of B.
    pub const PER_LINE: Self = Self::blocks(1, Self::WHOLE);
    /// The OCP's microscaling: a ue8m0 for each 32 values.
    pub const MX: Self = Self::blocks(1, 32).stored_as(DataType::UE8M0);
    /// An e4m3 for each 16 values. The format's global scales go into [alpha](crate::Gemm::alpha).
    pub const NVFP4: Self = Self::blocks(1, 16).stored_as(DataType::E4M3);

    /// The depth of a tensor-core instruction, within which a scale cannot change.
    const LENGTH_MULTIPLE: usize = 16;

    /// An f32 for each block. For A and B, `length` must be a multiple of 16 or cover all of K.
    pub const fn blocks(lines: usize, length: usize) -> Self {
        const fn capped(size: usize) -> usize {
            if size < Scaling::WHOLE { size } else { Scaling::WHOLE }
        }
        Self { data_type: DataType::F32, lines: capped(lines), length: capped(length) }
    }

    /// Sets the type of the scales.
    pub const fn stored_as(self, data_type: DataType) -> Self {
        Self { data_type, ..self }
    }

    /// The shape of the scales of an operand whose lines are the rows of `operand`.
    pub fn shape(self, operand: impl Into<Shape>) -> Shape {
        let Shape { batch, rows, columns } = operand.into();
        let count = |extent: usize, size: usize| match size {
            Self::WHOLE.. => 1,
            _ => extent.div_ceil(size.max(1)),
        };
        [batch, count(rows, self.lines), count(columns, self.length)].into()
    }

    /// The same scaling, with [`Self::WHOLE`] for each size that covers operands no larger than this.
    pub(crate) fn covering(self, [lines, length]: [usize; 2]) -> Self {
        let widened = |size, extent: usize| if size >= extent.max(2) { Self::WHOLE } else { size };
        let length = if self.length >= length { Self::WHOLE } else { self.length };
        Self { lines: widened(self.lines, lines), length, ..self }
    }

    /// As it displays, or `none`.
    pub(crate) fn spelling(scaling: Option<Self>) -> String {
        scaling.map_or("none".into(), |scaling| scaling.to_string())
    }

    /// Checks what holds for every operand.
    pub(crate) fn validate(self) -> Result<()> {
        let data_type = self.data_type;
        ensure!(
            matches!(data_type, DataType::F32 | DataType::UE8M0 | DataType::E4M3),
            Type,
            "scales must be f32, ue8m0 or e4m3, not {data_type}"
        );
        ensure!(self.lines > 0 && self.length > 0, InvalidArgument, "{self} has empty blocks");
        Ok(())
    }

    /// Checks the scaling of an A or a B of this depth.
    pub(crate) fn validate_input(self, k: usize) -> Result<()> {
        self.validate()?;
        ensure!(
            self.length.is_multiple_of(Self::LENGTH_MULTIPLE) || self.length >= k,
            InvalidArgument,
            "a block's length must be a multiple of {} or cover K = {k}, not be {}",
            Self::LENGTH_MULTIPLE,
            self.length
        );
        Ok(())
    }

    /// Checks the scaling of a D.
    pub(crate) fn validate_output(self) -> Result<()> {
        self.validate()?;
        ensure!(
            matches!([self.lines, self.length], [1, 16 | 32]),
            Unsupported,
            "D takes a scale for each 16 or 32 values of a row, not {self}"
        );
        Ok(())
    }
}

impl fmt::Display for Scaling {
    /// As `1x128:f32`, with `all` for a size that covers its axis.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [lines, length] = [self.lines, self.length]
            .map(|size| if size >= Self::WHOLE { "all".into() } else { size.to_string() });
        f.pad(&format!("{lines}x{length}:{}", self.data_type))
    }
}
