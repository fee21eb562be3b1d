//! Where packed weights lie on a device.

use super::{WeightFormat, Zeros};
use crate::base::DataType;

/// Where the parts of one layer's packed weights lie on a device. A later release may change it.
///
/// - **B** has a line for each output, with the low [`line_bits`](Self::line_bits) of every code. Its type is s4
///   whatever their width. A line is made of 16-byte chunks. Read as eight 16-bit words, a chunk holds its input
///   `8i + j` in field `i` of word `j`, so one mask on 32 bits yields a pair that a tensor core wants together.
/// - **[`Role::WeightScales`](crate::backend::Role::WeightScales)** has a row of 32-bit words for each *band* of
///   [`Self::BAND`] outputs. The [sections](Section) below lie in it one after another.
/// - **[`Role::WeightOrder`](crate::backend::Role::WeightOrder)**, if they are reordered, names for each stored
///   input the column of A that it multiplies, or is -1 for padding. K counts stored inputs.
///
/// A weight is `(value - point) * scale + offset`, once any block factors have multiplied the scale and the
/// offset. The row factor multiplies the output's sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightLayout {
    /// 2, 4, 8 or 16.
    pub line_bits: usize,
    /// The length of a line, with its padding of zeros.
    pub line_bytes: usize,
    /// The type of scales and offsets: that of the activations, or f16 beside block factors.
    pub scale_type: DataType,
    /// One row of f32.
    pub row_factors: Section,
    /// A row of f32 for each [block](WeightFormat::BLOCK), if the format has block factors and the activations
    /// are f32. For 16-bit activations, the scales and offsets have already been multiplied by them.
    pub scale_factors: Section,
    /// The same for offsets.
    pub offset_factors: Section,
    /// A row for each group.
    pub scales: Section,
    /// A row for each group, with the bits of its codes that are not in the line. An entry's low half has those of
    /// the even inputs in order, and its high half those of the odd ones.
    pub high_bits: Section,
    /// A row for each group, of one-byte zero points or of offsets.
    pub zeros: Section,
    /// The length of all sections.
    pub band_bytes: usize,
}

/// Rows with an entry for each output of a band.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Section {
    /// Its first byte in the band.
    pub start: usize,
    /// The size of an entry, which is 0 if the weights have no such section.
    pub entry_bytes: usize,
}

impl Section {
    /// The first byte of an output's entry, in that output's band.
    pub fn position(self, row: usize, output: usize) -> usize {
        self.start + (row * WeightLayout::BAND + output % WeightLayout::BAND) * self.entry_bytes
    }
}

impl WeightLayout {
    /// The outputs whose scales lie together.
    pub const BAND: usize = 64;
    pub(crate) const CHUNK_BYTES: usize = 16;
    /// The inputs that a thread may decode at once, to a multiple of which lines are padded.
    const PIECE: usize = 32;

    /// Of a layer with `depth` stored inputs.
    pub fn new(format: WeightFormat, activations: DataType, depth: usize) -> Self {
        let (codes, size) = (format.codes, format.stored_group_size());
        let has_factors = format.has_block_factors && activations == DataType::F32;
        let scale_type = if has_factors { DataType::F16 } else { activations };
        // With whole blocks of rows, a kernel fetches those of a step at once, also at the end of K.
        let groups = match depth.div_ceil(size) {
            0 | 1 => 1,
            groups => groups.next_multiple_of((WeightFormat::BLOCK / size).max(1)),
        };
        let blocks = depth.div_ceil(WeightFormat::BLOCK).max(1);
        let factor_bytes = if has_factors { size_of::<f32>() } else { 0 };
        let (zero_bytes, offset_factor_bytes) = match format.zeros {
            Zeros::Symmetric => (0, 0),
            Zeros::Points => (1, 0),
            Zeros::Offsets => (scale_type.bytes(1), factor_bytes),
        };
        let mut band_bytes = 0usize;
        let mut section = |rows: usize, entry_bytes: usize| {
            let start = band_bytes;
            band_bytes = start.saturating_add(rows.saturating_mul(Self::BAND * entry_bytes));
            Section { start, entry_bytes }
        };
        let piece_bytes = Self::PIECE * codes.line_bits() / 8;
        Self {
            line_bits: codes.line_bits(),
            line_bytes: (depth.div_ceil(Self::PIECE) * piece_bytes).next_multiple_of(Self::CHUNK_BYTES),
            scale_type,
            row_factors: section(1, size_of::<f32>()),
            scale_factors: section(blocks, factor_bytes),
            offset_factors: section(blocks, offset_factor_bytes),
            scales: section(groups, scale_type.bytes(1)),
            high_bits: section(groups, codes.only_group_size().unwrap_or(0) * codes.high_bits() / 8),
            // Last, so that zero points which make no difference can be left unread.
            zeros: section(groups, zero_bytes),
            band_bytes,
        }
    }

    /// In the order in which they lie.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub(crate) fn sections(&self) -> [Section; 6] {
        [self.row_factors, self.scale_factors, self.offset_factors, self.scales, self.high_bits, self.zeros]
    }
}
