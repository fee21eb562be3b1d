//! The running softmax of a row, written so that the compiler turns its loops into vectors.

use std::f32::consts::LOG2_E;

use super::vectors::reduce;

/// What a row has seen so far.
#[derive(Clone, Copy)]
pub struct Running {
    pub peak: f32,
    /// The sum of `exp(logit - peak)`.
    pub total: f32,
}

impl Running {
    pub const EMPTY: Self = Self { peak: f32::NEG_INFINITY, total: 0.0 };

    /// Moves on to a peak of at least `peak`, and with it the `sums` that it has weighed.
    #[inline(always)]
    pub fn raise(&mut self, peak: f32, sums: &mut [f32]) {
        if peak > self.peak {
            let factor = exponential(self.peak - peak);
            sums.iter_mut().for_each(|sum| *sum *= factor);
            *self = Self { peak, total: self.total * factor };
        }
    }

    /// The weight of a logit that is no higher than the peak.
    #[inline(always)]
    pub fn weigh(self, logit: f32) -> f32 {
        // Minus infinity less itself would be NaN.
        exponential(logit - self.peak.max(f32::MIN))
    }

    /// Turns more logits into their weights.
    #[inline(always)]
    pub fn take(&mut self, logits: &mut [f32], sums: &mut [f32]) {
        self.raise(
            reduce(logits, f32::NEG_INFINITY, |high, logit| if logit > high { logit } else { high }),
            sums,
        );
        let now = *self;
        for logit in &mut *logits {
            *logit = now.weigh(*logit);
        }
        self.total += reduce(logits, 0.0, |total, weight| total + weight);
    }
}

/// `cap * tanh(logit / cap)`.
#[inline(always)]
pub fn capped(logit: f32, cap: f32) -> f32 {
    let decay = exponential(-2.0 * (logit / cap).abs());
    (cap * (1.0 - decay) / (1.0 + decay)).copysign(logit)
}

/// Of a number up to 0, to within three roundings. What would be subnormal is 0.
#[inline(always)]
fn exponential(x: f32) -> f32 {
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
