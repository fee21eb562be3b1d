//! Packed weights, a strip of outputs at a time. [`WeightLayout`] describes how they lie.

mod decode;
pub(super) mod int8;
mod scalar;

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use warpweft::DataType;
use warpweft::backend::{Section, WeightLayout};
use warpweft::quant::{WeightFormat, Zeros};

pub(super) use self::decode::Quad;
use super::super::runtime::{
    CACHE_LINE_BYTES, Instructions, LANES, Plane, QUAD, Vectors, pieces, prefetch, vectorized, widen_bf16,
};

/// Groups are multiples of this many stored inputs.
const SPAN: usize = LANES;
/// Lines are padded to a multiple of this many.
pub(super) const PIECE: usize = 2 * SPAN;
/// The outputs whose scales are fetched together.
pub(super) const STRIP: usize = LANES;
const CHUNK_BYTES: usize = 16;

/// One layer.
#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub format: WeightFormat,
    pub layout: WeightLayout,
    pub codes: Plane<'a>,
    pub bands: Plane<'a>,
    /// For each stored input, the column of A that it multiplies.
    pub order: Option<Plane<'a>>,
}

/// What one group has beside its codes, for each output of a strip.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Factors {
    scales: [f32; STRIP],
    /// Points or offsets, or zeros if the format has neither.
    zeros: [f32; STRIP],
    high_bits: [u32; STRIP],
}

impl Decoder<'_> {
    fn group_size(&self) -> usize {
        self.format.group_size().unwrap_or(1 << 30)
    }

    /// Calls `visit` on each four of the `outputs`, or fewer at their end, with their weights for the `inputs`.
    ///
    /// # Safety
    ///
    /// Both must lie inside the weights and not be empty. The inputs must start with a [block](WeightFormat::BLOCK), and
    /// the outputs with a strip.
    pub(super) unsafe fn each_quad(
        &self,
        inputs: Range<usize>,
        outputs: Range<usize>,
        groups: &mut Vec<Factors>,
        mut visit: impl FnMut(Range<usize>, &Quad<'_>),
    ) {
        let levels = decode::levels(self.format.codes());
        for strip in pieces(outputs, STRIP) {
            // SAFETY: the caller's promises.
            let later = unsafe {
                self.load_factors(inputs.clone(), strip.start, groups);
                self.share_of_next_band(inputs.clone(), strip.start)
            };
            for (number, quad) in pieces(strip, QUAD).enumerate() {
                let own = later.bytes.len() * number / (STRIP / QUAD)
                    ..later.bytes.len() * (number + 1) / (STRIP / QUAD);
                own.step_by(CACHE_LINE_BYTES).for_each(|at| prefetch(later.band, later.bytes.start + at));
                // SAFETY: as above.
                let lines = unsafe { self.lines(inputs.clone(), quad.clone()) };
                let (inputs, lane) = (inputs.clone(), quad.start % STRIP);
                visit(quad, &Quad { decoder: self, inputs, lines, groups, lane, levels });
            }
        }
    }

    /// Fills `target` with one output's weights, from the input `first` on.
    ///
    /// # Safety
    ///
    /// They must lie inside the weights and not be empty, and start with a [block](WeightFormat::BLOCK).
    pub unsafe fn load_line(&self, output: usize, first: usize, target: &mut [f32]) {
        let (outputs, length) = (output / STRIP * STRIP..output + 1, target.len().next_multiple_of(PIECE));
        let (mut panel, mut factors) = (vec![0.0; QUAD * length], [1.0; STRIP]);
        // SAFETY: the caller's promises, and the outputs start with a strip.
        unsafe {
            self.each_quad(first..first + target.len(), outputs.clone(), &mut Vec::new(), |quad, weights| {
                if quad.contains(&output) {
                    weights.store(&mut panel);
                }
            });
            self.apply_row_factors(outputs.clone(), &mut factors[..outputs.len()]);
        }
        for (target, weight) in target.iter_mut().zip(&panel[output % QUAD * length..]) {
            *target = weight * factors[output % STRIP];
        }
    }

    /// Multiplies row-major sums by the row factors of their outputs.
    ///
    /// # Safety
    ///
    /// As for [`Self::each_quad`].
    pub unsafe fn apply_row_factors(&self, outputs: Range<usize>, sums: &mut [f32]) {
        for strip in pieces(outputs.clone(), STRIP) {
            // SAFETY: the outputs exist.
            let factors = unsafe { self.strip(strip.start) }
                .rows::<f32>(self.layout.row_factors, 0)
                .next()
                .expect("there is one");
            for row in sums.chunks_exact_mut(outputs.len()) {
                row[strip.start - outputs.start..]
                    .iter_mut()
                    .zip(factors)
                    .for_each(|(sum, factor)| *sum *= factor);
            }
        }
    }

    /// The chunks that hold the `inputs` of up to `COUNT` outputs. The last stands in for those that are missing.
    ///
    /// # Safety
    ///
    /// As for [`Self::each_quad`].
    unsafe fn lines<const COUNT: usize>(
        &self,
        inputs: Range<usize>,
        outputs: Range<usize>,
    ) -> [&[u8]; COUNT] {
        let bits = self.layout.line_bits;
        let length = (inputs.len().next_multiple_of(PIECE) * bits / 8).next_multiple_of(CHUNK_BYTES);
        let last = (outputs.len() - 1) * self.layout.line_bytes;
        // SAFETY: lines follow each other, and are padded to whole pieces and chunks. B's elements are nibbles.
        let all = unsafe { self.codes.bytes(inputs.start * bits / 4, outputs.start, last + length) };
        std::array::from_fn(|line| &all[last.min(line * self.layout.line_bytes)..][..length])
    }

    /// # Safety
    ///
    /// `first` must be an output that is a multiple of [`STRIP`].
    unsafe fn strip(&self, first: usize) -> Strip<'_> {
        // SAFETY: a band is whole even where the outputs end.
        let band = unsafe { self.bands.bytes(first / WeightLayout::BAND, 0, self.layout.band_bytes) };
        Strip { band, first }
    }

    /// What a strip is to prefetch while it multiplies these inputs, so that the next band is there when its turn comes.
    ///
    /// # Safety
    ///
    /// As for [`Self::strip`].
    unsafe fn share_of_next_band(&self, inputs: Range<usize>, first: usize) -> Later<'_> {
        let WeightLayout { band_bytes, line_bytes, line_bits, .. } = self.layout;
        let (share, depth) = (band_bytes / (WeightLayout::BAND / STRIP), line_bytes * 8 / line_bits);
        let at = |input: usize| {
            band_bytes
                + first % WeightLayout::BAND / STRIP * share
                + (share as u64 * input as u64 / depth as u64) as usize
        };
        // SAFETY: the caller's promise.
        Later { band: unsafe { self.strip(first) }.band, bytes: at(inputs.start)..at(inputs.end) }
    }

    /// Fills `groups` with those that hold any of the `inputs`, for the strip from the output `first` on.
    ///
    /// # Safety
    ///
    /// As for [`Self::strip`].
    unsafe fn load_factors(&self, inputs: Range<usize>, first: usize, groups: &mut Vec<Factors>) {
        let WeightLayout { scale_type, scales, zeros, high_bits, scale_factors, offset_factors, .. } =
            self.layout;
        // SAFETY: the caller's promise.
        let (strip, size, kind) = (unsafe { self.strip(first) }, self.group_size(), self.format.zeros());
        let numbers = inputs.start / size..inputs.end.div_ceil(size);
        groups.resize(numbers.len(), Factors::default());
        // Block factors come with groups that divide a block.
        let blocks = (numbers.start * size / WeightFormat::BLOCK, (WeightFormat::BLOCK / size).max(1));
        vectorized!(self.codes.vectors(), simd => {
            strip.widen(simd, (scales, numbers.start), scale_type, groups.iter_mut().map(|group| &mut group.scales));
            strip.multiply(simd, scale_factors, blocks, groups, |group| &mut group.scales);
            match kind {
                Zeros::Symmetric => {}
                Zeros::Points => for (group, points) in groups.iter_mut().zip(strip.rows::<u8>(zeros, numbers.start)) {
                    group.zeros = points.map(f32::from);
                },
                _ => {
                    strip.widen(simd, (zeros, numbers.start), scale_type, groups.iter_mut().map(|group| &mut group.zeros));
                    strip.multiply(simd, offset_factors, blocks, groups, |group| &mut group.zeros);
                }
            }
            match high_bits.entry_bytes {
                0 => {}
                2 => for (group, bits) in groups.iter_mut().zip(strip.rows::<u16>(high_bits, numbers.start)) {
                    group.high_bits = bits.map(u32::from);
                },
                _ => for (group, bits) in groups.iter_mut().zip(strip.rows(high_bits, numbers.start)) {
                    group.high_bits = bits;
                },
            }
        })
    }
}

/// Some bytes past a band's end, counted from its start. They need not exist.
struct Later<'a> {
    band: &'a [u8],
    bytes: Range<usize>,
}

/// A strip's entries in its band.
struct Strip<'a> {
    band: &'a [u8],
    first: usize,
}

impl Strip<'_> {
    /// A section's rows from one on. They go on past its end.
    #[inline(always)]
    fn rows<T: bytemuck::Pod>(&self, section: Section, first_row: usize) -> impl Iterator<Item = [T; STRIP]> {
        let rows =
            self.band[section.position(first_row, 0)..].chunks_exact(size_of::<[T; WeightLayout::BAND]>());
        let own = self.first % WeightLayout::BAND / STRIP * size_of::<[T; STRIP]>();
        rows.map(move |row| bytemuck::pod_read_unaligned(&row[own..][..size_of::<[T; STRIP]>()]))
    }

    #[inline(always)]
    fn widen<'t, S: Instructions>(
        &self,
        simd: S,
        (section, first_row): (Section, usize),
        data_type: DataType,
        targets: impl Iterator<Item = &'t mut [f32; STRIP]>,
    ) {
        match data_type {
            DataType::F16 => {
                for (target, row) in targets.zip(self.rows(section, first_row)) {
                    *target = simd.widen_f16(row).into();
                }
            }
            DataType::BF16 => {
                for (target, row) in targets.zip(self.rows(section, first_row)) {
                    *target = widen_bf16(simd, row).into();
                }
            }
            _ => {
                for (target, row) in targets.zip(self.rows(section, first_row)) {
                    *target = row;
                }
            }
        }
    }

    /// Multiplies a part of each group by its block's factors, if there are any. The first group starts a block.
    #[inline(always)]
    fn multiply<S: Simd>(
        &self,
        simd: S,
        section: Section,
        (first_block, groups_in_a_block): (usize, usize),
        groups: &mut [Factors],
        part: fn(&mut Factors) -> &mut [f32; STRIP],
    ) {
        if section.entry_bytes > 0 {
            for (groups, factors) in
                groups.chunks_mut(groups_in_a_block).zip(self.rows::<f32>(section, first_block))
            {
                for values in groups.iter_mut().map(part) {
                    *values = (f32x16::simd_from(simd, *values) * f32x16::simd_from(simd, factors)).into();
                }
            }
        }
    }
}
