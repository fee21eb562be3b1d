//! Dot products of a few rows with four lines at once.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x16, u16x16};
use half::f16;
use warpweft::DataType;

use super::vectors::{Instructions, prefetch, unrolled};
use super::{LANES, Vectors, vectorized};

/// The lines that are multiplied together, so that each vector of a row serves them all.
pub const QUAD: usize = 4;
/// While a line is read, the one so much later is fetched. The processor does not foresee jumps from line to line.
pub const LINES_AHEAD: usize = QUAD;

/// The dot product of each of the `rows` with each of the `lines`. All have one length.
pub fn dots<'a>(
    vectors: Vectors,
    rows: impl ExactSizeIterator<Item = &'a [f32]>,
    lines: [&[f32]; QUAD],
    take: impl FnMut(usize, [f32; QUAD]),
) {
    vectorized!(vectors, simd => in_batches(simd, rows, lines, take))
}

#[inline(always)]
fn in_batches<'a, S: Instructions>(
    simd: S,
    mut rows: impl ExactSizeIterator<Item = &'a [f32]>,
    lines: [&[f32]; QUAD],
    mut take: impl FnMut(usize, [f32; QUAD]),
) {
    let count = rows.len();
    while rows.len() > 0 {
        let first = count - rows.len();
        let take = |(row, sums)| take(first + row, sums);
        match rows.len() {
            4.. if S::REGISTERS >= 32 => {
                batch::<S, 4>(simd, &mut rows, lines).into_iter().enumerate().for_each(take)
            }
            2.. => batch::<S, 2>(simd, &mut rows, lines).into_iter().enumerate().for_each(take),
            _ => batch::<S, 1>(simd, &mut rows, lines).into_iter().enumerate().for_each(take),
        }
    }
}

/// Of the next rows, whose sums all stay in registers.
#[inline(always)]
fn batch<'a, S: Simd, const ROWS: usize>(
    simd: S,
    rows: &mut impl Iterator<Item = &'a [f32]>,
    lines: [&[f32]; QUAD],
) -> [[f32; QUAD]; ROWS] {
    let (length, width) = (lines[0].len(), S::f32s::LEN);
    let rows: [_; ROWS] = std::array::from_fn(|_| &rows.next().expect("they were counted")[..length]);
    let lines: [_; QUAD] = unrolled!(line => &lines[line][..length]);
    let mut sums = [[S::f32s::splat(simd, 0.0); QUAD]; ROWS];
    for at in (0..length / width).map(|vector| vector * width) {
        // SAFETY: all are as long, and these are whole vectors within that length.
        let load =
            |floats: &[f32]| unsafe { S::f32s::from_slice(simd, floats.get_unchecked(at..at + width)) };
        let factors: [_; QUAD] = unrolled!(line => load(lines[line]));
        sums = unrolled!(row => {
            let values = load(rows[row]);
            unrolled!(line => values.mul_add(factors[line], sums[row][line]))
        });
    }
    let mut totals: [_; ROWS] = unrolled!(row => add_across::<S>(sums[row]));
    for at in length / width * width..length {
        totals = unrolled!(row => unrolled!(line => totals[row][line] + rows[row][at] * lines[line][at]));
    }
    totals
}

/// The sum of each vector's lanes.
#[inline(always)]
fn add_across<S: Simd>([a, b, c, d]: [S::f32s; QUAD]) -> [f32; QUAD] {
    let (ac, bd) = (a.zip_low(c) + a.zip_high(c), b.zip_low(d) + b.zip_high(d));
    let all = ac.zip_low(bd) + ac.zip_high(bd);
    let mut totals = f32x4::splat(a.token(), 0.0);
    for quad in all.as_slice().as_chunks::<QUAD>().0 {
        totals += f32x4::simd_from(a.token(), *quad);
    }
    totals.into()
}

/// [`dots`] for one row, and lines of f16, bf16 or f32 that are widened as they are read. They lie so many
/// bytes apart.
pub fn dots_with_stored(
    vectors: Vectors,
    row: &[f32],
    data_type: DataType,
    lines: ([&[u8]; QUAD], usize),
) -> [f32; QUAD] {
    vectorized!(vectors, simd => match data_type {
        DataType::F16 => widening(simd, row, lines, #[inline(always)] |bytes: [u8; 2 * LANES]| {
            simd.widen_f16(bytemuck::cast::<_, [f16; LANES]>(bytes))
        }),
        DataType::BF16 => widening(simd, row, lines, #[inline(always)] |bytes: [u8; 2 * LANES]| {
            widen_bf16(simd, bytemuck::cast(bytes))
        }),
        _ => widening(simd, row, lines, #[inline(always)] |bytes: [u8; 4 * LANES]| {
            bytemuck::cast::<_, [f32; LANES]>(bytes).simd_into(simd)
        }),
    })
}

#[inline(always)]
pub fn widen_bf16<S: Simd>(simd: S, bits: [u16; LANES]) -> f32x16<S> {
    let (low, high) = u16x16::simd_from(simd, bits).widen();
    f32x16::from_bits(low.combine(high) << 16)
}

#[inline(always)]
fn widening<S: Simd, const BYTES: usize>(
    simd: S,
    row: &[f32],
    (lines, stride): ([&[u8]; QUAD], usize),
    widen: impl Fn([u8; BYTES]) -> f32x16<S>,
) -> [f32; QUAD] {
    let ((spans, rest), mut sums) = (row.as_chunks::<LANES>(), [f32x16::splat(simd, 0.0); QUAD]);
    let whole: [_; QUAD] = unrolled!(line => &lines[line].as_chunks::<BYTES>().0[..spans.len()]);
    for (span, &values) in spans.iter().enumerate() {
        sums = unrolled!(line => {
            prefetch(&whole[line][span], LINES_AHEAD * stride);
            widen(whole[line][span]).mul_add(values, sums[line])
        });
    }
    if !rest.is_empty() {
        let values: [f32; LANES] = padded(rest);
        sums =
            unrolled!(line => widen(padded(&lines[line][spans.len() * BYTES..])).mul_add(values, sums[line]));
    }
    unrolled!(line => sums[line].reduce_sum())
}

/// The elements, and then zeros.
pub fn padded<T: Copy + Default, const LENGTH: usize>(elements: &[T]) -> [T; LENGTH] {
    let mut whole = [T::default(); LENGTH];
    whole[..elements.len()].copy_from_slice(elements);
    whole
}
