//! Turns four lines of codes into weights. Each span of a line becomes one vector.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u16x8, u32x16};
use warpweft::quant::{Codes, Zeros};

use super::super::super::runtime::{
    Instructions, LANES, LINES_AHEAD, QUAD, Vectors, prefetch, unrolled, vectorized,
};
use super::{CHUNK_BYTES, Decoder, Factors, PIECE, SPAN};

/// Some inputs of four neighbouring outputs.
pub struct Quad<'a> {
    pub(super) decoder: &'a Decoder<'a>,
    pub(super) inputs: Range<usize>,
    pub(super) lines: [&'a [u8]; QUAD],
    /// Those that hold any of the inputs, and the first output's place in each.
    pub(super) groups: &'a [Factors],
    pub(super) lane: usize,
    pub(super) levels: Option<[f32; LANES]>,
}

/// The values of codes that lie wholly in their line and fit a table. A shorter code's table repeats.
pub(super) fn levels(codes: Codes) -> Option<[f32; LANES]> {
    matches!(codes.bits(), 2 | 4)
        .then(|| std::array::from_fn(|code| codes.value(code as u32 % (1 << codes.bits()))))
}

impl Quad<'_> {
    /// The length of a line of weights, with its padding.
    pub fn length(&self) -> usize {
        self.inputs.len().next_multiple_of(PIECE)
    }

    /// Each line's dot product with a row of that length, unless there are no vectors to hold the weights meanwhile.
    pub fn dots(&self, row: &[f32]) -> Option<[f32; QUAD]> {
        let row = &row.as_chunks::<SPAN>().0[..self.length() / SPAN];
        vectorized!(self.decoder.codes.vectors(), simd => {
            let mut sums = [zero_sums(simd); QUAD];
            self.each_span(simd, #[inline(always)] |span, weights| {
                // SAFETY: the row has each span.
                let values = unsafe { *row.get_unchecked(span) };
                sums = unrolled!(line => add_products(weights[line], values, sums[line]));
            });
            Some(unrolled!(line => sums[line].reduce_sum()))
        }, else None)
    }

    /// Fills the panel with the four lines of weights.
    pub fn store(&self, panel: &mut [f32]) {
        let length = self.length() / SPAN;
        let targets = &mut panel.as_chunks_mut::<SPAN>().0[..QUAD * length];
        vectorized!(self.decoder.codes.vectors(), simd => self.each_span(simd, #[inline(always)] |span, weights| {
            // SAFETY: the panel has each span of each line.
            unrolled!(for line in 0..QUAD => *unsafe { targets.get_unchecked_mut(line * length + span) } = weights[line].into());
        }), else self.store_without_vectors(panel))
    }

    #[inline(always)]
    fn each_span<S: Instructions>(&self, simd: S, take: impl FnMut(usize, [f32x16<S>; QUAD])) {
        let (codes, size) = (self.decoder.format.codes(), self.decoder.group_size());
        let (levels, has_whole_pieces) =
            (self.levels.map(|levels| Levels(levels.simd_into(simd))), size.is_multiple_of(PIECE));
        let (converts, has_points) =
            (has_whole_pieces && !S::LOOKS_UP_AT_ONCE, self.decoder.format.zeros() == Zeros::Points);
        match (levels, codes) {
            (_, Codes::Integers) if converts && has_points => self.decode::<S, 4, 2>(simd, Whole::<4>, take),
            (_, Codes::Integers) if converts => self.decode::<S, 4, 2>(simd, NibblesWithoutPoints, take),
            (Some(levels), Codes::Int2) => self.decode::<S, 2, 1>(simd, levels, take),
            (Some(levels), _) if has_whole_pieces => self.decode::<S, 4, 2>(simd, levels, take),
            (Some(levels), _) => self.decode::<S, 4, 1>(simd, levels, take),
            (_, Codes::Int3) => self.decode::<S, 2, 1>(simd, InTwoParts::<2, 1, 16>, take),
            (_, Codes::Int5) => self.decode::<S, 4, 2>(simd, InTwoParts::<4, 1, 32>, take),
            (_, Codes::Int6) => self.decode::<S, 4, 1>(simd, InTwoParts::<4, 2, 16>, take),
            (_, Codes::Int8) => self.decode::<S, 8, 1>(simd, Whole::<8>, take),
            (_, Codes::E4M3) => self.decode::<S, 8, 1>(simd, Floats::<4, 3>, take),
            (_, Codes::F16) => self.decode::<S, 16, 1>(simd, Floats::<5, 10>, take),
            _ => self.decode::<S, 16, 1>(simd, Floats::<8, 7>, take),
        }
    }

    /// For lines with so many `BITS` of each code, whose groups are whole turns of so many `SPANS`.
    #[inline(always)]
    fn decode<S: Simd, const BITS: usize, const SPANS: usize>(
        &self,
        simd: S,
        meaning: impl Meaning<S>,
        mut take: impl FnMut(usize, [f32x16<S>; QUAD]),
    ) {
        let (format, size, lane) =
            (self.decoder.format, self.decoder.group_size(), self.lane % LANES / QUAD * QUAD);
        let (has_points, middle) = (format.zeros() == Zeros::Points, f32::from(format.codes().middle()));
        let point = if format.zeros() == Zeros::Symmetric { middle } else { 0.0 };
        let (ahead, turns) = (LINES_AHEAD * self.decoder.layout.line_bytes, self.length() / (SPANS * SPAN));
        let chunks: [_; QUAD] = unrolled!(line => &self.lines[line].as_chunks::<CHUNK_BYTES>().0[..(self.length() * BITS).div_ceil(128)]);
        // Each half of a span is one field of a chunk's eight words.
        let shifts: [_; 4] =
            unrolled!(span => u32x16::from_fn(simd, |lane| ((2 * span + lane / 8) * BITS % 16) as u32));
        let (mut turn, mut end) = (0, (size - self.inputs.start % size) / (SPANS * SPAN));
        for factors in self.groups {
            let zeros = &factors.zeros[lane..];
            let groups: [_; QUAD] = match has_points {
                true => {
                    unrolled!(line => meaning.group(Group::new(simd, factors, lane + line, zeros[line], 0.0)))
                }
                false => {
                    unrolled!(line => meaning.group(Group::new(simd, factors, lane + line, point, zeros[line])))
                }
            };
            while turn < end.min(turns) {
                let chunk = turn * SPANS * BITS / 8;
                prefetch(self.lines[turn % QUAD], ahead + chunk * CHUNK_BYTES);
                // SAFETY: the lines have the chunks of each turn.
                let words: [_; QUAD] = unrolled!(line => unsafe {
                    widen_words(simd, *chunks[line].get_unchecked(chunk), *chunks[line].get_unchecked(chunk + BITS / 16))
                });
                unrolled!(for own in 0..SPANS => {
                    // The mask spares the compiler from allowing for a shift past the end.
                    let (span, shift) = (turn * SPANS + own, shifts[(turn * SPANS + own) % (8 / BITS).max(1)] & 15);
                    take(span, unrolled!(line => meaning.weights(groups[line], span, words[line] >> shift)));
                });
                turn += 1;
            }
            end += size / (SPANS * SPAN);
        }
    }
}

#[inline(always)]
fn zero_sums<S: Simd>(simd: S) -> S::f32s {
    S::f32s::splat(simd, 0.0)
}

/// The sums are one of the processor's own vectors, since wider ones would leave their registers.
#[inline(always)]
fn add_products<S: Simd>(weights: f32x16<S>, values: [f32; SPAN], mut sums: S::f32s) -> S::f32s {
    let (simd, width) = (weights.token(), S::f32s::LEN);
    unrolled!(for part in 0..SPAN / width => {
        let own = part * width..(part + 1) * width;
        let weights = S::f32s::from_slice(simd, &weights.as_slice()[own.clone()]);
        sums = weights.mul_add(S::f32s::from_slice(simd, &values[own]), sums);
    });
    sums
}

#[inline(always)]
fn widen_words<S: Simd>(simd: S, first: [u8; CHUNK_BYTES], second: [u8; CHUNK_BYTES]) -> u32x16<S> {
    let (first, second): ([u16; 8], [u16; 8]) = (bytemuck::cast(first), bytemuck::cast(second));
    let (low, high) = u16x8::simd_from(simd, first).combine(second).widen();
    low.combine(high)
}

/// One output's part of the [`Factors`].
#[derive(Clone, Copy)]
struct Group<S: Simd> {
    point: f32x16<S>,
    scale: f32x16<S>,
    offset: f32x16<S>,
    high_bits: u32x16<S>,
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    fn new(simd: S, factors: &Factors, lane: usize, point: f32, offset: f32) -> Self {
        Self {
            point: point.simd_into(simd),
            scale: factors.scales[lane].simd_into(simd),
            offset: offset.simd_into(simd),
            high_bits: factors.high_bits[lane].simd_into(simd),
        }
    }

    #[inline(always)]
    fn weigh(self, values: f32x16<S>) -> f32x16<S> {
        (values - self.point).mul_add(self.scale, self.offset)
    }
}

/// How a kind of code becomes a weight.
trait Meaning<S: Simd>: Copy {
    /// Does what can be done once for a whole group.
    #[inline(always)]
    fn group(self, group: Group<S>) -> Group<S> {
        group
    }

    /// Each of the `fields` has its code in its lowest bits, and later codes above.
    fn weights(self, group: Group<S>, span: usize, fields: u32x16<S>) -> f32x16<S>;
}

/// A group's scale becomes the table of its weights.
#[derive(Clone, Copy)]
struct Levels<S: Simd>(f32x16<S>);

impl<S: Instructions> Meaning<S> for Levels<S> {
    #[inline(always)]
    fn group(self, group: Group<S>) -> Group<S> {
        Group { scale: group.weigh(self.0), ..group }
    }

    #[inline(always)]
    fn weights(self, group: Group<S>, _: usize, fields: u32x16<S>) -> f32x16<S> {
        fields.token().look_up(group.scale, fields)
    }
}

/// Integers that lie wholly in the line.
#[derive(Clone, Copy)]
struct Whole<const BITS: u32>;

impl<S: Simd, const BITS: u32> Meaning<S> for Whole<BITS> {
    #[inline(always)]
    fn weights(self, group: Group<S>, _: usize, fields: u32x16<S>) -> f32x16<S> {
        group.weigh((fields & ((1 << BITS) - 1)).cast_signed().to_float())
    }
}

/// A middle is a power of two, so it joins the offset exactly and saves a subtraction.
#[derive(Clone, Copy)]
struct NibblesWithoutPoints;

impl<S: Simd> Meaning<S> for NibblesWithoutPoints {
    #[inline(always)]
    fn group(self, group: Group<S>) -> Group<S> {
        Group { offset: (-group.point).mul_add(group.scale, group.offset), ..group }
    }

    #[inline(always)]
    fn weights(self, group: Group<S>, _: usize, fields: u32x16<S>) -> f32x16<S> {
        (fields & 15).cast_signed().to_float::<f32x16<S>>().mul_add(group.scale, group.offset)
    }
}

/// Integers with `LOW` bits in the line and `HIGH` beside the scales, in groups of `SIZE`.
#[derive(Clone, Copy)]
struct InTwoParts<const LOW: u32, const HIGH: u32, const SIZE: usize>;

impl<S: Simd, const LOW: u32, const HIGH: u32, const SIZE: usize> Meaning<S> for InTwoParts<LOW, HIGH, SIZE> {
    #[inline(always)]
    fn weights(self, group: Group<S>, span: usize, fields: u32x16<S>) -> f32x16<S> {
        let place = |input: usize| (input % 2 * SIZE / 2 + input / 2) as u32 * HIGH;
        let places = u32x16::from_fn(fields.token(), |lane| place((span * SPAN + lane) % SIZE));
        let high = (group.high_bits >> places & ((1 << HIGH) - 1)) << LOW;
        group.weigh((fields & ((1 << LOW) - 1) | high).cast_signed().to_float())
    }
}

/// Finite floats with so many bits of exponent and of mantissa.
#[derive(Clone, Copy)]
struct Floats<const EXPONENT: u32, const MANTISSA: u32>;

impl<S: Simd, const EXPONENT: u32, const MANTISSA: u32> Meaning<S> for Floats<EXPONENT, MANTISSA> {
    #[inline(always)]
    fn weights(self, group: Group<S>, _: usize, fields: u32x16<S>) -> f32x16<S> {
        const SIGN: u32 = 1 << 31;
        let (code, rebias) = (fields << (31 - EXPONENT - MANTISSA), (128 - (1 << (EXPONENT - 1))) << 23);
        let normal = f32x16::from_bits(((code & !SIGN) >> (8 - EXPONENT)) + rebias);
        // A subnormal code has no leading one, and only for it is this less. It takes no subnormal f32, which is slow.
        let size = normal.min(normal + normal - 2.0 * f32::from_bits(rebias));
        f32x16::from_bits(size.to_bits() | code & SIGN) * group.scale
    }
}
