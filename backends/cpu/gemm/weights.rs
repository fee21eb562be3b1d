//! Decodes 4-bit weights a panel at a time. `Capability::Weights` describes their layout.

use std::ops::Range;

use warpweft::DataType;
use warpweft::backend::codes::values;
use warpweft::quant::{Codes, WeightFormat, Zeros};

use super::super::runtime::{Plane, pieces};

/// The codes in four words.
const CHUNK_CODES: usize = 32;
/// Groups are multiples of this many stored inputs, and rows of scales of this many outputs.
const MULTIPLE: usize = 16;
/// The outputs whose scales are fetched together.
const LINES: usize = 16;

/// What goes with one layer's codes.
#[derive(Clone, Copy)]
pub(super) struct Decoder<'a> {
    pub format: WeightFormat,
    pub outputs: usize,
    pub scales: Plane<'a>,
    /// For each stored input, the column of A that it multiplies.
    pub order: Option<Plane<'a>>,
}

impl Decoder<'_> {
    /// Decodes a block of weights, and returns the panel's row and column strides.
    ///
    /// # Safety
    ///
    /// The block must lie inside the weights, start on a whole chunk, and not be empty.
    pub unsafe fn load_panel(
        &self,
        codes: Plane<'_>,
        inputs: Range<usize>,
        outputs: Range<usize>,
        panel: &mut Vec<f32>,
    ) -> [isize; 2] {
        let depth = inputs.len().next_multiple_of(CHUNK_CODES);
        panel.resize(depth * outputs.len(), 0.0);
        let e2m1 = (self.format.codes() == Codes::E2M1).then(|| values(DataType::E2M1));
        let mut factors = Vec::with_capacity(depth / MULTIPLE);
        for (outputs, lines) in pieces(outputs, LINES).zip(panel.chunks_mut(LINES * depth)) {
            // SAFETY: the block is inside the weights.
            unsafe { self.load_factors(inputs.clone(), outputs.clone(), &mut factors) };
            factors.resize(depth / MULTIPLE, Factors::default());
            for (index, (output, line)) in outputs.zip(lines.chunks_exact_mut(depth)).enumerate() {
                // SAFETY: lines of codes are padded to whole chunks.
                let chunks = unsafe { codes.bytes(inputs.start, output, depth / 2) }.as_chunks().0;
                for ((chunk, weights), factors) in
                    chunks.iter().zip(line.as_chunks_mut().0).zip(factors.as_chunks::<2>().0)
                {
                    let factors = factors.each_ref().map(|span| [span.scales[index], span.offsets[index]]);
                    match e2m1 {
                        Some(values) => decode(chunk, factors, weights, |code| values[usize::from(code)]),
                        None => decode(chunk, factors, weights, f32::from),
                    }
                }
            }
        }
        [1, depth as isize]
    }

    /// Gives the factors of each span of [`MULTIPLE`] inputs.
    ///
    /// # Safety
    ///
    /// The inputs and the outputs must exist, and there must be 1 to [`LINES`] outputs.
    unsafe fn load_factors(&self, inputs: Range<usize>, outputs: Range<usize>, spans: &mut Vec<Factors>) {
        let size = self.format.group_size().unwrap_or(usize::MAX);
        spans.clear();
        for group in inputs.start / size..inputs.end.div_ceil(size) {
            let end = inputs.end.min((group + 1) * size);
            // SAFETY: the group holds some of the inputs.
            spans.resize((end - inputs.start).div_ceil(MULTIPLE), unsafe {
                self.factors(group, outputs.clone())
            });
        }
    }

    /// # Safety
    ///
    /// As for [`Self::load_factors`], and the group must exist.
    unsafe fn factors(&self, group: usize, outputs: Range<usize>) -> Factors {
        let after_scales = self.outputs.next_multiple_of(MULTIPLE);
        let mut factors = Factors::default();
        let (scales, offsets) = (&mut factors.scales[..outputs.len()], &mut factors.offsets[..outputs.len()]);
        // SAFETY: the group's row holds what the format says.
        unsafe {
            self.scales.load(group, outputs.start, scales);
            // A code or a zero point times a 16-bit scale is exact in f32, so a point can become an offset.
            match self.format.zeros() {
                _ if self.format.codes() == Codes::E2M1 => {}
                Zeros::Symmetric => {
                    offsets.iter_mut().zip(scales).for_each(|(offset, scale)| *offset = -8.0 * *scale)
                }
                Zeros::Points => {
                    let points = &self.scales.bytes(group, after_scales, outputs.end)[outputs];
                    for ((offset, scale), &point) in offsets.iter_mut().zip(scales).zip(points) {
                        *offset = -f32::from(point) * *scale;
                    }
                }
                _ => self.scales.load(group, after_scales + outputs.start, offsets),
            }
        }
        factors
    }
}

/// For each of some neighbouring outputs, a weight is `value * scale + offset`.
#[derive(Clone, Copy, Default)]
struct Factors {
    scales: [f32; LINES],
    offsets: [f32; LINES],
}

/// Read as eight 16-bit words, a chunk has code `8i + j` in nibble `i` of word `j`, which suits SIMD.
// Inlined, it is vectorised across chunks instead, at half the speed.
#[inline(never)]
fn decode(
    chunk: &[u8; CHUNK_CODES / 2],
    factors: [[f32; 2]; 2],
    weights: &mut [f32; CHUNK_CODES],
    value: impl Fn(u16) -> f32,
) {
    let words = bytemuck::cast::<_, [u16; 8]>(*chunk).map(u16::from_le);
    for (i, weights) in weights.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let [scale, offset] = factors[i / 2];
        *weights = words.map(|word| value(word >> (4 * i) & 0xF) * scale + offset);
    }
}
