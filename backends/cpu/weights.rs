//! Decodes 4-bit weights a panel at a time. [`WeightFormat`] describes their layout.

use std::ops::Range;

use super::operand::Operand;
use crate::element::DataType;
use crate::quant::{Codes, WeightFormat, Zeros, codes::values};

/// The codes in four words.
const CHUNK_CODES: usize = 32;
/// Groups are multiples of this many stored inputs, and rows of scales of this many outputs.
const MULTIPLE: usize = 16;

/// What goes with one layer's codes.
#[derive(Clone, Copy)]
pub(super) struct Decoder<'a> {
    pub format: WeightFormat,
    pub outputs: usize,
    pub scales: Operand<'a>,
    /// For each stored input, the column of A that it multiplies.
    pub order: Option<Operand<'a>>,
}

impl Decoder<'_> {
    /// Decodes a block of weights, and returns the panel's row and column strides.
    ///
    /// # Safety
    ///
    /// The block must lie inside the weights, start on a whole chunk, and not be empty.
    pub unsafe fn load_panel(
        &self,
        codes: Operand<'_>,
        inputs: Range<usize>,
        outputs: Range<usize>,
        panel: &mut Vec<f32>,
    ) -> [isize; 2] {
        let (depth, group_size) =
            (inputs.len().next_multiple_of(CHUNK_CODES), self.format.stored_group_size());
        panel.resize(depth * outputs.len(), 0.0);
        for (output, line) in outputs.zip(panel.chunks_exact_mut(depth)) {
            // SAFETY: lines of codes are padded to whole chunks.
            let packed = unsafe { codes.bytes(inputs.start, output, depth / 2) };
            for (chunk, targets) in packed.as_chunks().0.iter().zip(line.as_chunks_mut().0) {
                unpack(chunk, targets);
            }
            if self.format.codes == Codes::E2M1 {
                let values = values(DataType::E2M1);
                line.iter_mut().for_each(|code| *code = values[*code as usize]);
            }
            for (first, weights) in inputs.clone().step_by(MULTIPLE).zip(line.chunks_exact_mut(MULTIPLE)) {
                // SAFETY: the input is inside the weights, so its group has a row of scales.
                let [point, scale, offset] = unsafe { self.factors(first / group_size, output) };
                weights.iter_mut().for_each(|weight| *weight = (*weight - point) * scale + offset);
            }
        }
        [1, depth as isize]
    }

    /// The zero point, the scale and the offset.
    ///
    /// # Safety
    ///
    /// The group and the output must exist.
    unsafe fn factors(&self, group: usize, output: usize) -> [f32; 3] {
        let after_scales = self.outputs.next_multiple_of(MULTIPLE);
        // SAFETY: the group's row holds what the format says.
        unsafe {
            let scale = self.scales.element(group, output);
            match self.format.zeros {
                _ if self.format.codes == Codes::E2M1 => [0.0, scale, 0.0],
                Zeros::Symmetric => [8.0, scale, 0.0],
                Zeros::Points => {
                    [self.scales.bytes(group, after_scales, output + 1)[output].into(), scale, 0.0]
                }
                Zeros::Offsets => [0.0, scale, self.scales.element(group, after_scales + output)],
            }
        }
    }
}

fn unpack(chunk: &[u8; CHUNK_CODES / 2], codes: &mut [f32; CHUNK_CODES]) {
    for (t, &word) in chunk.as_chunks().0.iter().enumerate() {
        let nibble = |at: usize| (u32::from_le_bytes(word) >> (4 * at) & 0xF) as f32;
        for i in 0..4 {
            [codes[8 * i + 2 * t], codes[8 * i + 2 * t + 1]] = [nibble(i), nibble(i + 4)];
        }
    }
}
