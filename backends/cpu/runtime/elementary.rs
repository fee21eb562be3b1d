//! Functions with no branch or call, which the compiler turns into vectors wherever they are inlined.

use std::f32::consts::{FRAC_PI_2, LOG2_E};
use std::f64::consts::FRAC_2_PI;

use super::LANES;

/// Keeps [`LANES`] running values, which fixes the order of a sum whatever the vectors' width.
#[inline(always)]
pub fn reduce(values: &[f32], nothing: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let ((chunks, rest), mut lanes) = (values.as_chunks::<LANES>(), [nothing; LANES]);
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], chunk[lane]);
        }
    }
    rest.iter().copied().fold(across(lanes, &combine), &combine)
}

#[inline(always)]
fn across(mut lanes: [f32; LANES], combine: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

#[inline(always)]
pub fn add_multiple(sums: &mut [f32], factor: f32, terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

/// Of a number up to 0, to within three roundings. What would be subnormal is 0.
#[inline(always)]
pub fn exponential(x: f32) -> f32 {
    const LEAST: f32 = -87.0;
    /// Adding it leaves the nearest whole number in the lowest bits, already biased as an exponent.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    /// ln 2, of which the first part has so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let rounded = x * LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    let rest = x - twos * LN_2[0] - twos * LN_2[1];
    let terms = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = terms.iter().fold(1.0 / 5040.0, |sum, term| sum * rest + term);
    if x < LEAST { 0.0 } else { series * f32::from_bits(rounded.to_bits() << (f32::MANTISSA_DIGITS - 1)) }
}

/// Each to within 2^-22, for an angle up to 2^24.
#[inline(always)]
pub fn sine_and_cosine(angle: f32) -> (f32, f32) {
    /// Adding it leaves the nearest whole number in the lowest bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let quarters = f64::from(angle) * FRAC_2_PI;
    let rounded = quarters + ROUNDER;
    let (quadrant, x) = (rounded.to_bits() as u32, (quarters - (rounded - ROUNDER)) as f32 * FRAC_PI_2);
    let series = |last: f32, terms: [f32; 4]| terms.iter().fold(last, |sum, term| sum * (x * x) + term);
    let sine = x * series(1.0 / 362_880.0, [-1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0]);
    let cosine = series(1.0 / 40_320.0, [-1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0]);
    let (sine, cosine) = if quadrant & 1 == 0 { (sine, cosine) } else { (cosine, -sine) };
    if quadrant & 2 == 0 { (sine, cosine) } else { (-sine, -cosine) }
}

#[cfg(test)]
#[test]
fn the_exponential_is_within_three_roundings() {
    for x in (0..870_000).map(|step| step as f32 * -1e-4) {
        let error = f64::from(exponential(x)) / f64::from(x).exp() - 1.0;
        assert!(error.abs() <= 1.5 * f64::from(f32::EPSILON), "{x}: {error}");
    }
    assert_eq!([0.0, -88.0, f32::MIN, f32::NEG_INFINITY].map(exponential), [1.0, 0.0, 0.0, 0.0]);
    assert!(exponential(f32::NAN).is_nan());
}

#[cfg(test)]
#[test]
fn sines_and_cosines_are_as_good_far_from_0() {
    for angle in (-20_000..20_000).flat_map(|step| [1e-3, 0.37, 838.8].map(|unit| step as f32 * unit)) {
        let ((sine, cosine), exact) = (sine_and_cosine(angle), f64::from(angle).sin_cos());
        let error = (f64::from(sine) - exact.0).abs().max((f64::from(cosine) - exact.1).abs());
        assert!(error <= 2.0 * f64::from(f32::EPSILON), "{angle}: {error}");
    }
}
