//! Multiplies codes of 4 to 6 bits by activations that are rounded to int8.
//!
//! A chunk of a line holds the codes of one block of activations. Neighbouring lines' chunks are transposed, so that each
//! lane is an output and adds up a whole block in integers, and they stay in registers while every row passes. The codes
//! stay unsigned. A group's zero point or offset multiplies the block's sum.
//!
//! Codes of 6 bits have a group for each span of a block, so their bytes are sorted by span first.

use std::array;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x16, u32x4};
use warpweft::quant::{Codes, WeightFormat, Zeros};

use super::super::super::runtime::{
    Floats, Instructions, Vectors, padded, pieces, prefetch, unrolled, vectorized,
};
use super::scalar::high_bits_of;
use super::{CHUNK_BYTES, Decoder, Factors, Later, SPAN, STRIP};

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
    let has_whole_blocks =
        !format.is_reordered() && format.group_size().is_none_or(|size| size.is_multiple_of(BLOCK));
    match format.codes() {
        Codes::Integers | Codes::E2M1 | Codes::Int5 => has_whole_blocks,
        codes => codes == Codes::Int6,
    }
}

/// Of one row.
#[derive(Clone, Copy, Default)]
struct Block {
    /// The bytes that meet the low half of each byte of a chunk, and those that meet the high half. Beside codes of 6 bits,
    /// those of the first span and of the second.
    codes: [[u32; WORDS]; 2],
    scale: f32,
    /// Of the codes, and of each span's.
    sum: f32,
    sums: [f32; 2],
}

impl Block {
    #[inline(always)]
    fn round<S: Simd>(simd: S, spans: [[f32; SPAN]; 2], by_spans: bool) -> Self {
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
        let [(a, b), (c, d)] = unrolled!(span => whole[span].split());
        let (b, c) = if by_spans { (c, b) } else { (b, c) };
        let (words, sums) =
            ((a & 0xFF | c << 8).narrow(b & 0xFF | d << 8), unrolled!(span => codes[span].reduce_sum()));
        Self { codes: bytemuck::cast(words.to_array()), scale, sum: sums[0] + sums[1], sums }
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

    pub fn set_row(&mut self, decoder: &Decoder<'_>, row: usize, values: &[f32]) {
        let by_spans = decoder.format.codes() == Codes::Int6;
        vectorized!(decoder.codes.vectors(), simd => for (blocks, values) in self.blocks.chunks_exact_mut(self.rows).zip(values.chunks(BLOCK)) {
            let values: [f32; BLOCK] = values.try_into().unwrap_or_else(|_| padded(values));
            blocks[row] = Block::round(simd, bytemuck::cast(values), by_spans);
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
                let (lines, later) = unsafe {
                    decoder.load_factors(inputs.clone(), strip.start, groups);
                    (
                        decoder.lines(inputs.clone(), strip.clone()),
                        decoder.share_of_next_band(inputs.clone(), strip.start),
                    )
                };
                let blocks = &blocks[inputs.start / BLOCK * *rows..];
                let part = Part { decoder, inputs, lines, later, groups, blocks };
                vectorized!(vectors, simd => match decoder.format.codes() {
                    Codes::Int6 => part.add_by_spans(simd, totals),
                    _ => part.add(simd, totals),
                }, else part.add_without_vectors(totals));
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
    lines: [&'a [u8]; STRIP],
    later: Later<'a>,
    groups: &'a [Factors],
    /// From the first input on.
    blocks: &'a [Block],
}

/// The next strip and a share of the next band are fetched as fast as this strip is read. In a burst, they would hold it up.
struct Ahead {
    of_lines: usize,
    of_band: usize,
    band_step: usize,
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

    /// The first word of one chunk of each lane's line, then the second, and so on.
    #[inline(always)]
    fn words<S: Instructions>(
        &self,
        simd: S,
        first: usize,
        chunk: usize,
        ahead: &mut Ahead,
    ) -> [S::u32s; WORDS] {
        unrolled!(for _quad in 0..S::u32s::LEN / 4 => {
            prefetch(self.lines[0], ahead.of_lines);
            prefetch(self.later.band, ahead.of_band);
            ahead.of_lines += 4 * CHUNK_BYTES;
            ahead.of_band += ahead.band_step;
        });
        let lines = &self.lines[first..][..S::u32s::LEN];
        // SAFETY: each line has every chunk of the inputs.
        transposed(
            simd,
            #[inline(always)]
            |lane| unsafe { *lines[lane].as_chunks().0.get_unchecked(chunk) },
        )
    }

    fn first_ahead(&self) -> Ahead {
        Ahead {
            of_lines: STRIP * self.decoder.layout.line_bytes + (STRIP - 1) * self.inputs.start / 2,
            of_band: self.later.bytes.start,
            band_step: self.later.bytes.len().div_ceil(STRIP / 4 * self.inputs.len().div_ceil(BLOCK)),
        }
    }

    #[inline(always)]
    fn add<S: Instructions>(&self, simd: S, totals: &mut [[f32; STRIP]]) {
        let (width, rows, kind) = (S::f32s::LEN, totals.len(), self.decoder.format.codes());
        let (Reading { unit, middle, has_offsets }, mut ahead) = (self.reading(), self.first_ahead());
        let table = S::u8s::block_splat(u8x16::simd_from(simd, E2M1_CODES));
        for first in (0..STRIP).step_by(width) {
            for (group, chunks) in self.groups() {
                let scales = S::f32s::from_slice(simd, &group.scales[first..][..width]) * unit;
                let zeros = match middle {
                    Some(middle) => S::f32s::splat(simd, middle),
                    None => S::f32s::from_slice(simd, &group.zeros[first..][..width]),
                };
                for chunk in chunks {
                    let words = self.words(simd, first, chunk, &mut ahead);
                    let mut codes: [[_; WORDS]; 2] = unrolled!(half => unrolled!(word => (words[word] >> (4 * half as u32) & 0x0F0F_0F0F).to_bytes()));
                    if kind == Codes::E2M1 {
                        codes = unrolled!(half => unrolled!(word => table.swizzle_dyn_within_blocks(codes[half][word])));
                    } else if kind == Codes::Int5 {
                        let high = S::u32s::from_slice(simd, &group.high_bits[first..][..width]);
                        codes = unrolled!(half => unrolled!(word => {
                            codes[half][word] | ((high >> (WORDS * half + word) as u32 & 0x0101_0101) << 4).to_bytes()
                        }));
                    }
                    for (block, totals) in self.blocks[chunk * rows..][..rows].iter().zip(&mut *totals) {
                        let halves: [_; 2] =
                            unrolled!(half => simd.byte_products::<5>(codes[half], block.codes[half]));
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

    /// [`Self::add`] for codes of 6 bits.
    #[inline(always)]
    fn add_by_spans<S: Instructions>(&self, simd: S, totals: &mut [[f32; STRIP]]) {
        let (width, rows, mut ahead) = (S::f32s::LEN, totals.len(), self.first_ahead());
        let middle = S::f32s::splat(simd, Codes::Int6.middle().into());
        for first in (0..STRIP).step_by(width) {
            // A last span that is missing meets only zeros.
            for (chunk, groups) in
                self.groups.chunks(2).map(|groups| [&groups[0], &groups[groups.len() - 1]]).enumerate()
            {
                let words = self.words(simd, first, chunk, &mut ahead);
                let codes: [[_; WORDS]; 2] = unrolled!(span => {
                    let high = S::u32s::from_slice(simd, &groups[span].high_bits[first..][..width]);
                    unrolled!(word => {
                        let low = words[word] >> (8 * span as u32);
                        let high = if word < 2 { high << (4 - 2 * word as u32) } else { high >> (2 * word as u32 - 4) };
                        (low & 0x000F_000F | low << 4 & 0x0F00_0F00 | high & 0x3030_3030).to_bytes()
                    })
                });
                let scales: [_; 2] =
                    unrolled!(span => S::f32s::from_slice(simd, &groups[span].scales[first..][..width]));
                for (block, totals) in self.blocks[chunk * rows..][..rows].iter().zip(&mut *totals) {
                    let sums: [_; 2] = unrolled!(span => {
                        let sums: S::f32s = simd.byte_products::<6>(codes[span], block.codes[span]).to_float();
                        (-middle).mul_add(block.sums[span], sums)
                    });
                    let (sums, totals) =
                        (sums[0].mul_add(scales[0], sums[1] * scales[1]), &mut totals[first..][..width]);
                    sums.mul_add(block.scale, S::f32s::from_slice(simd, totals)).store_slice(totals);
                }
            }
        }
    }

    /// The tests hold the others to it.
    fn add_without_vectors(&self, totals: &mut [[f32; STRIP]]) {
        let (rows, kind, size) = (totals.len(), self.decoder.format.codes(), self.decoder.group_size());
        let Reading { unit, middle, has_offsets } = self.reading();
        for (lane, start) in
            (0..STRIP).flat_map(|lane| (0..self.inputs.len()).step_by(SPAN).map(move |start| (lane, start)))
        {
            let group = &self.groups[(self.inputs.start % size + start) / size];
            let (scale, zero) = (group.scales[lane] * unit, middle.unwrap_or(group.zeros[lane]));
            let (chunk, span) = (&self.lines[lane][start / BLOCK * CHUNK_BYTES..], start % BLOCK / SPAN);
            let codes: [_; SPAN] = array::from_fn(|at| {
                let low = chunk[at % 8 * 2 + span] >> (at / 8 * 4) & 15;
                i32::from(match kind {
                    Codes::E2M1 => E2M1_CODES[usize::from(low)],
                    _ => low | high_bits_of(group.high_bits[lane], start + at, size, kind.bits() - 4) << 4,
                })
            });
            for (block, totals) in self.blocks[start / BLOCK * rows..].iter().zip(&mut *totals) {
                let bytes: [[[i8; 2]; 8]; 2] = bytemuck::cast(block.codes);
                let value = |at: usize| {
                    if kind == Codes::Int6 {
                        bytes[span][at % 8][at / 8]
                    } else {
                        bytes[at / 8][at % 8][span]
                    }
                };
                let sum: i32 = codes.iter().enumerate().map(|(at, code)| code * i32::from(value(at))).sum();
                let (sum, common) = (sum as f32, zero * block.sums[span]);
                totals[lane] +=
                    block.scale * if has_offsets { sum * scale + common } else { (sum - common) * scale };
            }
        }
    }
}

#[inline(always)]
fn transposed<S: Instructions>(simd: S, chunk: impl Fn(usize) -> [u8; CHUNK_BYTES]) -> [S::u32s; WORDS] {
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
    [early.0, early.1, late.0, late.1]
}
