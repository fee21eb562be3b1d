//! Decodes packed weights a panel at a time. [`WeightLayout`] describes how they lie.

use std::array;
use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use warpweft::DataType;
use warpweft::backend::{Section, WeightLayout};
use warpweft::quant::{Codes, WeightFormat, Zeros};

use super::super::runtime::{Plane, pieces};

/// The inputs that are decoded at once. Lines are padded to a multiple.
const PIECE: usize = 32;
/// Groups are multiples of this many stored inputs.
const SPAN: usize = 16;
/// The outputs whose scales are fetched together.
pub(super) const LINES: usize = 16;

/// What goes with one layer's codes.
#[derive(Clone, Copy)]
pub(super) struct Decoder<'a> {
    pub format: WeightFormat,
    pub layout: WeightLayout,
    pub bands: Plane<'a>,
    /// For each stored input, the column of A that it multiplies.
    pub order: Option<Plane<'a>>,
}

/// For one span of some neighbouring outputs, a weight is `(value - point) * scale + offset`.
#[derive(Clone, Copy, Default)]
struct Factors {
    points: [f32; LINES],
    scales: [f32; LINES],
    offsets: [f32; LINES],
    high_bits: [u32; LINES],
}

impl Decoder<'_> {
    /// Decodes a block of weights, and returns the panel's row and column strides.
    ///
    /// # Safety
    ///
    /// The block must lie inside the weights and not be empty. Its inputs must start on a multiple of 64, and its
    /// outputs on one of [`LINES`].
    pub unsafe fn load_panel(
        &self,
        codes: Plane<'_>,
        inputs: Range<usize>,
        outputs: Range<usize>,
        panel: &mut Vec<f32>,
    ) -> [isize; 2] {
        let (depth, kind, bits) =
            (inputs.len().next_multiple_of(PIECE), self.format.codes(), self.layout.line_bits);
        panel.resize(depth * outputs.len(), 0.0);
        let table: [f32; 256] = match kind {
            Codes::E2M1 | Codes::NonLinear => {
                array::from_fn(|code| if code < 16 { kind.value(code as u32) } else { 0.0 })
            }
            _ => *warpweft::backend::codes::values(DataType::E4M3),
        };
        let look_up = |code: u16| table[usize::from(code as u8)];
        let mut spans = Vec::with_capacity(depth / SPAN);
        for (outputs, lines) in pieces(outputs, LINES).zip(panel.chunks_mut(LINES * depth)) {
            // SAFETY: the block is inside the weights.
            unsafe { self.load_factors(inputs.clone(), outputs.start, &mut spans) };
            spans.resize(depth / SPAN, Factors::default());
            for (lane, (output, weights)) in outputs.zip(lines.chunks_exact_mut(depth)).enumerate() {
                // SAFETY: lines are padded to whole pieces and chunks. B's elements are nibbles.
                let bytes = unsafe {
                    codes.bytes(inputs.start * bits / 4, output, (depth * bits / 8).next_multiple_of(16))
                };
                let line = Line { chunks: bytes.as_chunks().0, spans: &spans, lane };
                match kind {
                    Codes::Int2 => line.decode::<2, 0>(weights, f32::from),
                    Codes::Int3 => line.decode::<2, 1>(weights, f32::from),
                    Codes::Integers => line.decode::<4, 0>(weights, f32::from),
                    Codes::Int5 => line.decode::<4, 1>(weights, f32::from),
                    Codes::Int6 => line.decode::<4, 2>(weights, f32::from),
                    Codes::Int8 => line.decode::<8, 0>(weights, f32::from),
                    Codes::E4M3 => line.decode::<8, 0>(weights, look_up),
                    Codes::F16 => line.decode::<16, 0>(weights, widen_finite_f16),
                    Codes::BF16 => {
                        line.decode::<16, 0>(weights, |code| f32::from_bits(u32::from(code) << 16))
                    }
                    _ => line.decode::<4, 0>(weights, look_up),
                }
            }
        }
        [1, depth as isize]
    }

    /// Multiplies row-major sums by the row factors of their outputs.
    ///
    /// # Safety
    ///
    /// As for [`Self::load_panel`].
    pub unsafe fn apply_row_factors(&self, outputs: Range<usize>, sums: &mut [f32]) {
        // SAFETY: the outputs exist.
        let fetch = |first| unsafe { self.floats(self.layout.row_factors, DataType::F32, 0, first) };
        let factors = Vec::from_iter(outputs.clone().step_by(LINES).flat_map(fetch));
        for row in sums.chunks_exact_mut(outputs.len()) {
            row.iter_mut().zip(&factors).for_each(|(sum, factor)| *sum *= factor);
        }
    }

    /// Gives the factors of each span, for the outputs from `first` on.
    ///
    /// # Safety
    ///
    /// The inputs and that output must exist.
    unsafe fn load_factors(&self, inputs: Range<usize>, first: usize, spans: &mut Vec<Factors>) {
        let size = self.format.group_size().unwrap_or(usize::MAX);
        spans.clear();
        for group in inputs.start / size..inputs.end.div_ceil(size) {
            let end = inputs.end.min((group + 1) * size);
            // SAFETY: the group holds some of the inputs.
            let factors = unsafe { self.factors(group, group * size / WeightFormat::BLOCK, first) };
            spans.resize((end - inputs.start).div_ceil(SPAN), factors);
        }
    }

    /// # Safety
    ///
    /// The group, its block and the output `first` must exist.
    unsafe fn factors(&self, group: usize, block: usize, first: usize) -> Factors {
        let WeightLayout { scale_type, scales, zeros, high_bits, scale_factors, offset_factors, .. } =
            self.layout;
        // SAFETY: the sections have these rows.
        unsafe {
            let scaled = |section, factors: Section| {
                let values = self.floats(section, scale_type, group, first);
                if factors.entry_bytes == 0 {
                    return values;
                }
                let factors = self.floats(factors, DataType::F32, block, first);
                array::from_fn(|lane| values[lane] * factors[lane])
            };
            let mut factors = Factors { scales: scaled(scales, scale_factors), ..Factors::default() };
            match self.format.zeros() {
                Zeros::Symmetric => factors.points.fill(self.format.codes().middle().into()),
                Zeros::Points => factors.points = self.entries::<u8>(zeros, group, first).map(f32::from),
                _ => factors.offsets = scaled(zeros, offset_factors),
            }
            match high_bits.entry_bytes {
                0 => {}
                2 => factors.high_bits = self.entries::<u16>(high_bits, group, first).map(u32::from),
                _ => factors.high_bits = self.entries(high_bits, group, first),
            }
            factors
        }
    }

    /// # Safety
    ///
    /// As for [`Self::entries`].
    unsafe fn floats(&self, section: Section, data_type: DataType, row: usize, first: usize) -> [f32; LINES] {
        let mut floats = [0.0; LINES];
        // SAFETY: the caller vouches for the entries.
        unsafe {
            match data_type {
                DataType::F16 => self.entries::<f16>(section, row, first).convert_to_f32_slice(&mut floats),
                DataType::BF16 => {
                    floats = self
                        .entries::<bf16>(section, row, first)
                        .map(|value| f32::from_bits(u32::from(value.to_bits()) << 16))
                }
                _ => floats = self.entries(section, row, first),
            }
        }
        floats
    }

    /// # Safety
    ///
    /// The section must have this row of `T`, and `first` must be an output that is a multiple of [`LINES`].
    unsafe fn entries<T: bytemuck::Pod>(&self, section: Section, row: usize, first: usize) -> [T; LINES] {
        let word = section.position(row, first) / size_of::<u32>();
        // SAFETY: a band is whole even where the outputs end.
        bytemuck::pod_read_unaligned(unsafe {
            self.bands.bytes(first / WeightLayout::BAND, word, size_of::<[T; LINES]>())
        })
    }
}

/// An f16's exponent and mantissa, moved to their places in an f32, are its value times 2^-112.
fn widen_finite_f16(code: u16) -> f32 {
    let moved = (i32::from(code as i16) << 13) as u32 & 0x8FFF_E000;
    f32::from_bits(moved) * f32::from_bits((127 + 112) << 23)
}

/// A stretch of one output's codes.
struct Line<'a> {
    chunks: &'a [[u8; 16]],
    spans: &'a [Factors],
    lane: usize,
}

impl Line<'_> {
    /// For codes with `LOW` bits in the line and `HIGH` beside the scales.
    fn decode<const LOW: usize, const HIGH: usize>(
        &self,
        weights: &mut [f32],
        value: impl Fn(u16) -> f32 + Copy,
    ) {
        for (index, weights) in weights.as_chunks_mut().0.iter_mut().enumerate() {
            self.decode_piece::<LOW, HIGH>(index, weights, value);
        }
    }

    /// A field of a chunk's eight words is eight consecutive codes, which suits SIMD.
    // Inlined, it is vectorised across pieces instead, at half the speed.
    #[inline(never)]
    fn decode_piece<const LOW: usize, const HIGH: usize>(
        &self,
        index: usize,
        weights: &mut [f32; PIECE],
        value: impl Fn(u16) -> f32,
    ) {
        // The runs of eight that share an entry of high bits, and the width of half of one.
        let runs = if (LOW, HIGH) == (4, 1) { 4 } else { 2 };
        let half = runs * 4 * HIGH;
        let spans = &self.spans.as_chunks::<2>().0[index];
        for (run, weights) in weights.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let (span, bit) = (&spans[run / 2], (4 * index + run) * LOW);
            let words = bytemuck::cast::<_, [u16; 8]>(self.chunks[bit / 16]).map(u16::from_le);
            let [point, scale, offset] =
                [&span.points, &span.scales, &span.offsets].map(|all| all[self.lane % LINES]);
            let high = span.high_bits[self.lane % LINES] >> (run % runs * 4 * HIGH);
            *weights = array::from_fn(|at| {
                let low = words[at] >> (bit % 16) & u16::MAX >> (16 - LOW);
                let high = (high >> (at % 2 * half + at / 2 * HIGH) & ((1 << HIGH) - 1)) << LOW;
                (value(low | high as u16) - point) * scale + offset
            });
        }
    }
}
