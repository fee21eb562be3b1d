//! Multiplies 4-bit codes by activations that are rounded to int8.
//!
//! A chunk of a line holds the codes of one block of activations. Neighbouring lines' chunks are transposed, so that each
//! lane is an output and adds up a whole block in integers, and they stay in registers while every row passes. The codes
//! stay unsigned. A group's zero point or offset multiplies the block's sum.

use std::array;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x16, u32x4};
use warpweft::quant::{Codes, WeightFormat, Zeros};

use super::super::super::runtime::{
    Floats, Instructions, Vectors, padded, pieces, prefetch, unrolled, vectorized,
};
use super::{CHUNK_BYTES, Decoder, Factors, SPAN, STRIP};

/// The activations that share a scale.
const BLOCK: usize = 2 * CHUNK_BYTES;
const LARGEST: f32 = 127.0;
const WORDS: usize = CHUNK_BYTES / 4;
/// The inputs that are multiplied at once, so that a strip's scales stay in the nearest cache.
const DEPTH: usize = 2048;

/// Each e2m1 is half of its entry here, less [`E2M1_POINT`].
const E2M1_CODES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
const E2M1_POINT: f32 = 12.0;

pub fn serves(format: WeightFormat) -> bool {
    matches!(format.codes(), Codes::Integers | Codes::E2M1)
        && !format.is_reordered()
        && format.group_size().is_none_or(|size| size.is_multiple_of(BLOCK))
}

/// Of one row.
#[derive(Clone, Copy, Default)]
struct Block {
    /// The bytes that meet the low half of each byte of a chunk, and those that meet the high half.
    codes: [[u32; WORDS]; 2],
    scale: f32,
    /// Of the codes.
    sum: f32,
}

impl Block {
    #[inline(always)]
    fn round<S: Simd>(simd: S, spans: [[f32; SPAN]; 2]) -> Self {
        let spans: [_; 2] = unrolled!(span => f32x16::simd_from(simd, spans[span]));
        // Sizes order as their bits do, with NaN above infinity.
        let largest = f32::from_bits(spans[0].abs().to_bits().max(spans[1].abs().to_bits()).reduce_max());
        let scale = if largest.is_finite() { largest / LARGEST } else { f32::NAN };
        if scale.is_nan() || scale == 0.0 {
            return Self { scale, ..Self::default() };
        }
        let codes: [_; 2] =
            unrolled!(span => (spans[span] / scale).round_ties_even().clamp(-LARGEST, LARGEST));
        let whole: [i32x16<S>; 2] = unrolled!(span => codes[span].to_int());
        // A 16-bit word's first byte holds codes of the first span, and its second byte those of the second.
        let (low, high) = (whole[0] & 0xFF | whole[1] << 8).split();
        Self {
            codes: bytemuck::cast(low.narrow(high).to_array()),
            scale,
            sum: (codes[0] + codes[1]).reduce_sum(),
        }
    }
}

/// Some rows of A, rounded, and the memory for multiplying them.
#[derive(Default)]
pub struct Multiplier {
    rows: usize,
    depth: usize,
    /// Every row's first block, then every row's second, and so on.
    blocks: Vec<Block>,
    groups: Vec<Factors>,
    /// A strip of each row.
    totals: Floats,
}

impl Multiplier {
    /// Makes room for other rows, each of which must then be set.
    pub fn start(&mut self, rows: usize, depth: usize) {
        (self.rows, self.depth) = (rows, depth);
        self.blocks.resize(rows * depth.div_ceil(BLOCK), Block::default());
    }

    pub fn set_row(&mut self, vectors: Vectors, row: usize, values: &[f32]) {
        vectorized!(vectors, simd => for (blocks, values) in self.blocks.chunks_exact_mut(self.rows).zip(values.chunks(BLOCK)) {
            let values: [f32; BLOCK] = values.try_into().unwrap_or_else(|_| padded(values));
            blocks[row] = Block::round(simd, bytemuck::cast(values));
        })
    }

    /// Fills row-major `sums` with the products of its rows and the weights of some `outputs`.
    ///
    /// # Safety
    ///
    /// The rows must be as long as the weights' lines. The outputs are as for [`Decoder::each_quad`].
    pub unsafe fn multiply(&mut self, decoder: &Decoder<'_>, outputs: Range<usize>, sums: &mut [f32]) {
        let (Self { rows, depth, blocks, groups, totals }, vectors) = (self, decoder.codes.vectors());
        for strip in pieces(outputs.clone(), STRIP) {
            let totals = totals.zeroed(*rows * STRIP).as_chunks_mut().0;
            for inputs in pieces(0..*depth, DEPTH) {
                // SAFETY: the caller's promises.
                let lines = unsafe {
                    decoder.load_factors(inputs.clone(), strip.start, groups);
                    decoder.lines(inputs.clone(), strip.clone()).map(|line| line.as_chunks().0)
                };
                let blocks = &blocks[inputs.start / BLOCK * *rows..];
                let part = Part { decoder, inputs, lines, groups, blocks };
                vectorized!(vectors, simd => part.add(simd, totals), else part.add_without_vectors(totals));
            }
            for (sums, totals) in sums.chunks_exact_mut(outputs.len()).zip(totals) {
                sums[strip.start - outputs.start..][..strip.len()].copy_from_slice(&totals[..strip.len()]);
            }
        }
    }
}

/// Some inputs of all rows, by one strip.
struct Part<'a> {
    decoder: &'a Decoder<'a>,
    inputs: Range<usize>,
    lines: [&'a [[u8; CHUNK_BYTES]]; STRIP],
    groups: &'a [Factors],
    /// From the first input on.
    blocks: &'a [Block],
}

/// How a format's codes, as bytes, stand for its weights.
struct Reading {
    /// It multiplies the scales.
    unit: f32,
    /// The zero point that all groups share, if they do.
    middle: Option<f32>,
    has_offsets: bool,
}

impl Part<'_> {
    /// Each group, with the chunks that it has here.
    #[inline(always)]
    fn groups(&self) -> impl Iterator<Item = (&Factors, Range<usize>)> {
        let (size, chunks) = (self.decoder.group_size() / BLOCK, self.inputs.len().div_ceil(BLOCK));
        let skipped = self.inputs.start / BLOCK % size;
        self.groups.iter().enumerate().map(move |(number, group)| {
            (group, (number * size).saturating_sub(skipped)..chunks.min((number + 1) * size - skipped))
        })
    }

    #[inline(always)]
    fn reading(&self) -> Reading {
        let (codes, zeros) = (self.decoder.format.codes(), self.decoder.format.zeros());
        let (unit, middle) =
            if codes == Codes::E2M1 { (0.5, E2M1_POINT) } else { (1.0, codes.middle().into()) };
        Reading {
            unit,
            middle: (zeros == Zeros::Symmetric).then_some(middle),
            has_offsets: zeros == Zeros::Offsets,
        }
    }

    #[inline(always)]
    fn add<S: Instructions>(&self, simd: S, totals: &mut [[f32; STRIP]]) {
        let (width, rows, is_e2m1) = (S::f32s::LEN, totals.len(), self.decoder.format.codes() == Codes::E2M1);
        let Reading { unit, middle, has_offsets } = self.reading();
        let table = S::u8s::block_splat(u8x16::simd_from(simd, E2M1_CODES));
        // The next strip is fetched from its start on, as fast as this one is read.
        let mut ahead = STRIP * self.decoder.layout.line_bytes + (STRIP - 1) * self.inputs.start / 2;
        for first in (0..STRIP).step_by(width) {
            let lines = &self.lines[first..][..width];
            for (group, chunks) in self.groups() {
                let scales = S::f32s::from_slice(simd, &group.scales[first..][..width]) * unit;
                let zeros = match middle {
                    Some(middle) => S::f32s::splat(simd, middle),
                    None => S::f32s::from_slice(simd, &group.zeros[first..][..width]),
                };
                for chunk in chunks {
                    unrolled!(for _quad in 0..width / 4 => {
                        prefetch(self.lines[0].as_flattened(), ahead);
                        ahead += 4 * CHUNK_BYTES;
                    });
                    // SAFETY: each line has every chunk of the inputs.
                    let words = transposed(
                        simd,
                        #[inline(always)]
                        |lane| unsafe { *lines[lane].get_unchecked(chunk) },
                    );
                    let mut codes: [[_; WORDS]; 2] =
                        [unrolled!(word => words[word] & 15), unrolled!(word => words[word] >> 4)];
                    if is_e2m1 {
                        codes = unrolled!(half => unrolled!(word => table.swizzle_dyn_within_blocks(codes[half][word])));
                    }
                    for (block, totals) in self.blocks[chunk * rows..][..rows].iter().zip(&mut *totals) {
                        let halves: [_; 2] =
                            unrolled!(half => simd.byte_products(codes[half], block.codes[half]));
                        let sums: S::f32s = (halves[0] + halves[1]).to_float();
                        // A point is taken off exactly, so that weights of 0 add nothing.
                        let sums = match has_offsets {
                            true => sums.mul_add(scales, zeros * block.sum),
                            false => (-zeros).mul_add(block.sum, sums) * scales,
                        };
                        let totals = &mut totals[first..][..width];
                        sums.mul_add(block.scale, S::f32s::from_slice(simd, totals)).store_slice(totals);
                    }
                }
            }
        }
    }

    /// The tests hold the others to it.
    fn add_without_vectors(&self, totals: &mut [[f32; STRIP]]) {
        let (rows, is_e2m1) = (totals.len(), self.decoder.format.codes() == Codes::E2M1);
        let Reading { unit, middle, has_offsets } = self.reading();
        let code = |nibble: u8| i16::from(if is_e2m1 { E2M1_CODES[usize::from(nibble)] } else { nibble });
        for (lane, line) in self.lines.iter().enumerate() {
            for (group, chunk) in
                self.groups().flat_map(|(group, chunks)| chunks.map(move |chunk| (group, chunk)))
            {
                let (scale, zero) = (group.scales[lane] * unit, middle.unwrap_or(group.zeros[lane]));
                let codes: [_; BLOCK] =
                    array::from_fn(|at| code(line[chunk][at % CHUNK_BYTES] >> (at / CHUNK_BYTES * 4) & 15));
                for (block, totals) in self.blocks[chunk * rows..].iter().zip(&mut *totals) {
                    let values: [i8; BLOCK] = bytemuck::cast(block.codes);
                    let sum: i32 = codes
                        .iter()
                        .zip(values)
                        .map(|(code, value)| i32::from(code * i16::from(value)))
                        .sum();
                    let (sum, common) = (sum as f32, zero * block.sum);
                    totals[lane] +=
                        block.scale * if has_offsets { sum * scale + common } else { (sum - common) * scale };
                }
            }
        }
    }
}

/// The first word of each lane's chunk, then the second, and so on.
#[inline(always)]
fn transposed<S: Instructions>(simd: S, chunk: impl Fn(usize) -> [u8; CHUNK_BYTES]) -> [S::u8s; WORDS] {
    let quads = S::u32s::from_fn(simd, |lane| (lane / WORDS) as u32);
    let [a, b, c, d] = unrolled!(place => {
        let mut joined = quads;
        unrolled!(for quad in 0..S::u32s::LEN / WORDS => {
            let words = u32x4::simd_from(simd, bytemuck::cast::<_, [u32; WORDS]>(chunk(quad * WORDS + place)));
            joined = quads.simd_eq(quad as u32).select(S::u32s::block_splat(words), joined);
        });
        joined
    });
    let (ac, bd) = (simd.zip_quads(a, c), simd.zip_quads(b, d));
    let (early, late) = (simd.zip_quads(ac.0, bd.0), simd.zip_quads(ac.1, bd.1));
    [early.0.to_bytes(), early.1.to_bytes(), late.0.to_bytes(), late.1.to_bytes()]
}
