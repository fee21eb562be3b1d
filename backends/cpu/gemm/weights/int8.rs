//! Multiplies 4-bit codes by activations that are rounded to int8.
//!
//! A chunk of a line holds the codes of one block of activations, so each lane of a vector adds up eight products
//! that share both scales. The codes stay unsigned. What a group's weights have in common is an offset, which
//! multiplies the block's sum.

use std::array;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x16, i32x16, u8x16};
use warpweft::quant::{Codes, WeightFormat, Zeros};

use super::super::super::runtime::{
    Instructions, LINES_AHEAD, QUAD, Vectors, add_across, padded, pieces, prefetch, unrolled, vectorized,
};
use super::{CHUNK_BYTES, Decoder, Factors, SPAN, STRIP};

/// The activations that share a scale.
const BLOCK: usize = 2 * CHUNK_BYTES;
const LARGEST: f32 = 127.0;
/// The blocks of the widest vector, to a multiple of which rows are padded.
const STEP_BLOCKS: usize = 4;
const STEP: usize = STEP_BLOCKS * BLOCK;
const STEP_BYTES: usize = STEP_BLOCKS * CHUNK_BYTES;
/// The inputs that are multiplied at once, so that a strip's codes and scales stay in the nearest cache.
const DEPTH: usize = 4096;
/// And the rows, which stay in the next.
const HEIGHT: usize = 64;

/// Each e2m1 is half of its entry here, less [`E2M1_POINT`].
const E2M1_CODES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
const E2M1_POINT: f32 = 12.0;

pub fn serves(format: WeightFormat) -> bool {
    matches!(format.codes(), Codes::Integers | Codes::E2M1)
        && !format.is_reordered()
        && format.group_size().is_none_or(|size| size.is_multiple_of(BLOCK))
}

/// Four blocks of a row, arranged as the codes that they meet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Step {
    /// For the low half of each byte of codes, and for the high half.
    codes: [[i8; STEP_BYTES]; 2],
    /// A block's scale stands once for each of its lanes.
    scales: [[f32; QUAD]; STEP_BLOCKS],
}

/// Some rows of A, rounded, and the memory for multiplying them.
#[derive(Default)]
pub struct Multiplier {
    rows: Rows,
    groups: Vec<Factors>,
    strip: Vec<StepFactors>,
}

#[derive(Default)]
struct Rows {
    count: usize,
    depth: usize,
    steps: Vec<Step>,
    /// Of each block's rounded values.
    sums: Vec<[f32; STEP_BLOCKS]>,
}

impl Multiplier {
    /// Drops its rows, for others of this length.
    pub fn start(&mut self, depth: usize) {
        (self.rows.count, self.rows.depth) = (0, depth);
        self.rows.steps.clear();
        self.rows.sums.clear();
    }

    pub fn push_row(&mut self, vectors: Vectors, row: &[f32]) {
        self.rows.count += 1;
        vectorized!(vectors, simd => for values in row.chunks(STEP) {
            let (mut step, mut sums) = (Step::zeroed(), [0.0; STEP_BLOCKS]);
            for (block, values) in values.chunks(BLOCK).enumerate() {
                let values: [f32; BLOCK] = values.try_into().unwrap_or_else(|_| padded(values));
                let (codes, scale, sum) = round(simd, bytemuck::cast(values));
                for (target, codes) in step.codes.iter_mut().zip(codes) {
                    target.as_chunks_mut().0[block] = codes;
                }
                (step.scales[block], sums[block]) = ([scale; QUAD], sum);
            }
            self.rows.steps.push(step);
            self.rows.sums.push(sums);
        })
    }

    /// Adds the products of its rows and the weights of some `outputs` to row-major `sums`.
    ///
    /// # Safety
    ///
    /// The rows must be as long as the weights' lines. The outputs are as for [`Decoder::each_quad`].
    pub unsafe fn add_products(&mut self, decoder: &Decoder<'_>, outputs: Range<usize>, sums: &mut [f32]) {
        let (Self { rows, groups, strip }, size) = (self, decoder.group_size());
        let vectors = decoder.codes.vectors();
        for inputs in pieces(0..rows.depth, DEPTH) {
            let steps = inputs.start / STEP..inputs.end.div_ceil(STEP);
            // The padding gets the last group, whose weights are finite.
            let group_of = |input: usize| input.min(inputs.end - 1) / size - inputs.start / size;
            let groups_of = |step: usize| {
                array::from_fn::<_, STEP_BLOCKS, _>(|block| group_of(step * STEP + block * BLOCK))
            };
            let groups_of_steps = Vec::from_iter(steps.clone().map(groups_of));
            strip.resize(steps.len(), StepFactors::default());
            for own_rows in pieces(0..rows.count, HEIGHT) {
                for own in pieces(outputs.clone(), STRIP) {
                    let quad = |quad: usize| (own.start + quad * QUAD).min(own.end - 1)..own.end;
                    // SAFETY: the caller's promises.
                    let lines = unsafe {
                        decoder.load_factors(inputs.clone(), own.start, groups);
                        array::from_fn(|number| decoder.lines(inputs.clone(), quad(number)))
                    };
                    vectorized!(vectors, simd => for (factors, numbers) in strip.iter_mut().zip(&groups_of_steps) {
                        *factors = StepFactors::new(simd, decoder.format, unrolled!(block => &groups[numbers[block]]));
                    });
                    let product = Product { decoder, rows, steps: steps.clone(), strip, lines };
                    let mut add = |row: usize, totals: [f32; STRIP]| {
                        let sums = &mut sums[row * outputs.len() + own.start - outputs.start..][..own.len()];
                        sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum += total);
                    };
                    vectorized!(vectors, simd => product.each_row(simd, own_rows.clone(), add), else {
                        own_rows.clone().for_each(|row| add(row, array::from_fn(|output| product.dot(row, output))))
                    });
                }
            }
        }
    }
}

/// A block's codes as they meet a chunk, their scale, and the sum of what they stand for.
#[inline(always)]
fn round<S: Simd>(simd: S, spans: [[f32; SPAN]; 2]) -> ([[i8; CHUNK_BYTES]; 2], f32, f32) {
    let spans: [_; 2] = unrolled!(span => f32x16::simd_from(simd, spans[span]));
    // Sizes order as their bits do, with NaN above infinity.
    let largest = f32::from_bits(spans[0].abs().to_bits().max(spans[1].abs().to_bits()).reduce_max());
    let scale = if largest.is_finite() { largest / LARGEST } else { f32::NAN };
    if scale.is_nan() || scale == 0.0 {
        return ([[0; CHUNK_BYTES]; 2], scale, scale);
    }
    let codes: [_; 2] = unrolled!(span => (spans[span] / scale).round_ties_even().clamp(-LARGEST, LARGEST));
    let whole: [i32x16<S>; 2] = unrolled!(span => codes[span].to_int());
    // A word's first byte holds codes of the first span, and its second byte those of the second.
    let (low, high) = (whole[0] & 0xFF | whole[1] << 8).split();
    (bytemuck::cast(low.narrow(high).to_array()), scale, (codes[0] + codes[1]).reduce_sum() * scale)
}

/// What a strip has for the four blocks of a step.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct StepFactors {
    /// For each quad, those of one block after another.
    scales: [[f32; STEP_BLOCKS * QUAD]; STRIP / QUAD],
    offsets: [[f32; STRIP]; STEP_BLOCKS],
}

impl StepFactors {
    #[inline(always)]
    fn new<S: Simd>(simd: S, format: WeightFormat, groups: [&Factors; STEP_BLOCKS]) -> Self {
        let (unit, middle) = if format.codes() == Codes::E2M1 { (0.5, E2M1_POINT) } else { (1.0, 8.0) };
        let scales: [_; STEP_BLOCKS] =
            unrolled!(block => f32x16::simd_from(simd, groups[block].scales) * unit);
        let offsets = match format.zeros() {
            Zeros::Symmetric => unrolled!(block => (scales[block] * -middle).into()),
            Zeros::Points => {
                unrolled!(block => (scales[block] * -f32x16::simd_from(simd, groups[block].zeros)).into())
            }
            _ => unrolled!(block => groups[block].zeros),
        };
        let scales = unrolled!(quad => {
            let [a, b, c, d]: [_; STEP_BLOCKS] = unrolled!(block => f32x4::from_slice(simd, &scales[block].as_slice()[QUAD * quad..][..QUAD]));
            a.combine(b).combine(c.combine(d)).into()
        });
        Self { scales, offsets }
    }
}

/// Some steps of all rows, by one strip.
struct Product<'a> {
    decoder: &'a Decoder<'a>,
    rows: &'a Rows,
    steps: Range<usize>,
    strip: &'a [StepFactors],
    lines: [[&'a [u8]; QUAD]; STRIP / QUAD],
}

impl Product<'_> {
    /// One sum, with no vector instructions. The tests hold the others to it.
    fn dot(&self, row: usize, output: usize) -> f32 {
        let (quad, line, is_e2m1) =
            (output / QUAD, output % QUAD, self.decoder.format.codes() == Codes::E2M1);
        let code = |nibble: u8| i32::from(if is_e2m1 { E2M1_CODES[usize::from(nibble)] } else { nibble });
        let (steps, sums) = (self.of_row(&self.rows.steps, row), self.of_row(&self.rows.sums, row));
        let of_block = |(number, chunk): (usize, &[u8])| {
            let (step, block) = (number / STEP_BLOCKS, number % STEP_BLOCKS);
            let [low, high] = steps[step].codes.each_ref().map(|codes| &codes[block * CHUNK_BYTES..]);
            let pairs = chunk.iter().zip(low.iter().zip(high));
            let products = pairs.map(|(byte, (&low, &high))| {
                code(byte & 15) * i32::from(low) + code(byte >> 4) * i32::from(high)
            });
            let StepFactors { scales, offsets } = &self.strip[step];
            let scale = scales[quad][block * QUAD + line] * steps[step].scales[block][0];
            products.sum::<i32>() as f32 * scale + offsets[block][output] * sums[step][block]
        };
        self.lines[quad][line].chunks(CHUNK_BYTES).enumerate().map(of_block).sum()
    }

    #[inline(always)]
    fn each_row<S: Instructions>(
        &self,
        simd: S,
        rows: Range<usize>,
        mut take: impl FnMut(usize, [f32; STRIP]),
    ) {
        let mut row = rows.start;
        while row < rows.end {
            row += match rows.end - row {
                3 | 5.. if S::REGISTERS >= 32 => self.batch::<S, 3>(simd, row, &mut take),
                2.. => self.batch::<S, 2>(simd, row, &mut take),
                _ => self.batch::<S, 1>(simd, row, &mut take),
            };
        }
    }

    fn of_row<'t, T>(&self, all: &'t [T], row: usize) -> &'t [T] {
        &all[row * self.rows.depth.div_ceil(STEP)..][self.steps.clone()]
    }

    /// Takes the rows from `first` on, whose sums for a quad all stay in registers. Returns their number.
    #[inline(always)]
    fn batch<S: Instructions, const ROWS: usize>(
        &self,
        simd: S,
        first: usize,
        take: &mut impl FnMut(usize, [f32; STRIP]),
    ) -> usize {
        let rows: [_; ROWS] = unrolled!(row => self.of_row(&self.rows.steps, first + row));
        let ahead = LINES_AHEAD * self.decoder.layout.line_bytes;
        let mut totals = [[0.0f32; STRIP]; ROWS];
        for (quad, lines) in self.lines.iter().enumerate() {
            let mut sums = [[S::f32s::splat(simd, 0.0); QUAD]; ROWS];
            let count = lines[0].len() / STEP_BYTES;
            let whole: [_; QUAD] = unrolled!(line => &lines[line].as_chunks::<STEP_BYTES>().0[..count]);
            let own: [_; ROWS] = unrolled!(row => &rows[row][..count]);
            for (step, factors) in self.strip[..count].iter().enumerate() {
                unrolled!(for line in 0..QUAD => prefetch(&whole[line][step], ahead));
                self.add_step(
                    simd,
                    &mut sums,
                    unrolled!(row => &own[row][step]),
                    unrolled!(line => &whole[line][step]),
                    &factors.scales[quad],
                );
            }
            if let Some(factors) = self.strip.get(count) {
                let rest: [[u8; STEP_BYTES]; QUAD] = lines.map(|line| padded(&line[count * STEP_BYTES..]));
                self.add_step(
                    simd,
                    &mut sums,
                    unrolled!(row => &rows[row][count]),
                    rest.each_ref(),
                    &factors.scales[quad],
                );
            }
            unrolled!(for row in 0..ROWS => cast_slice_mut(&mut totals[row])[quad] = add_across::<S>(sums[row]));
        }
        for (row, totals) in (first..).zip(totals) {
            take(row, (self.offsets_part(simd, row) + f32x16::simd_from(simd, totals)).into());
        }
        ROWS
    }

    #[inline(always)]
    fn add_step<S: Instructions, const ROWS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::f32s; QUAD]; ROWS],
        rows: [&Step; ROWS],
        lines: [&[u8; STEP_BYTES]; QUAD],
        scales: &[f32; STEP_BLOCKS * QUAD],
    ) {
        let is_e2m1 = self.decoder.format.codes() == Codes::E2M1;
        for vector in 0..STEP_BYTES / S::u8s::LEN {
            let bytes = vector * S::u8s::LEN..(vector + 1) * S::u8s::LEN;
            let lanes = bytes.start / 4..bytes.end / 4;
            let of_lines = S::f32s::from_slice(simd, &scales[lanes.clone()]);
            unrolled!(for line in 0..QUAD => {
                let packed = S::u8s::from_slice(simd, &lines[line][bytes.clone()]);
                let mut codes = [packed & 15, packed >> 4];
                if is_e2m1 {
                    let table = S::u8s::block_splat(u8x16::simd_from(simd, E2M1_CODES));
                    codes = unrolled!(half => table.swizzle_dyn_within_blocks(codes[half]));
                }
                let own_bytes = S::u32s::splat(simd, 0x0302_0100 + 0x0404_0404 * line as u32).to_bytes();
                let of_line = of_lines.swizzle_dyn_within_blocks(own_bytes);
                unrolled!(for row in 0..ROWS => {
                    let values = unrolled!(half => S::i8s::from_slice(simd, &rows[row].codes[half][bytes.clone()]));
                    let scale = of_line * S::f32s::from_slice(simd, &rows[row].scales.as_flattened()[lanes.clone()]);
                    sums[row][line] = scale.mul_add(simd.byte_products(codes, values).to_float::<S::f32s>(), sums[row][line]);
                });
            });
        }
    }

    #[inline(always)]
    fn offsets_part<S: Simd>(&self, simd: S, row: usize) -> f32x16<S> {
        let mut parts = [f32x16::splat(simd, 0.0); STEP_BLOCKS];
        for (StepFactors { offsets, .. }, sums) in self.strip.iter().zip(self.of_row(&self.rows.sums, row)) {
            parts = unrolled!(block => f32x16::simd_from(simd, offsets[block]).mul_add(sums[block], parts[block]));
        }
        (parts[0] + parts[1]) + (parts[2] + parts[3])
    }
}
