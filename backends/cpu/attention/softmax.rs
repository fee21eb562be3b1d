//! The running softmax of a row, written so that the compiler turns its loops into vectors.

use super::super::runtime::{exponential, reduce};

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
