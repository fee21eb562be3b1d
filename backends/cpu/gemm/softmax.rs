//! The arithmetic of softmax in pieces. A span is the part of a row that one tile holds. Its logits
//! are first taken relative to the span's maximum, and later adjusted to the whole row.

/// What a span leaves in the workspace.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Partial {
    maximum: f32,
    /// The sum of `exp(logit - maximum)`, until [`Scale::combine`] replaces it with the span's adjustment.
    pub sum: f32,
}

/// Whether a row becomes probabilities or their logarithms.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    Linear,
    Logarithmic,
}

impl Scale {
    /// Takes logits relative to their maximum, after which they lose little in 16 bits.
    pub fn reduce(self, logits: &mut [f32]) -> Partial {
        let maximum = largest(logits.iter().copied());
        let mut sum = 0.0;
        for logit in logits {
            let exponent = *logit - shift(maximum);
            let power = exponent.exp();
            *logit = if self == Self::Linear { power } else { exponent };
            sum += f64::from(power);
        }
        Partial { maximum, sum: sum as f32 }
    }

    /// Turns the sums of one row's spans into their adjustments.
    pub fn combine(self, spans: &mut [Partial]) {
        let (maximum, total) = whole_row(spans);
        for span in spans {
            let exponent = f64::from(span.maximum) - maximum;
            span.sum = match self {
                _ if total == 0.0 => 0.0,
                Self::Linear => (exponent.exp() / total) as f32,
                Self::Logarithmic => (exponent - total.ln()) as f32,
            };
        }
    }

    pub fn adjust(self, values: &mut [f32], adjustment: f32) {
        match self {
            Self::Linear => values.iter_mut().for_each(|value| *value *= adjustment),
            Self::Logarithmic => values.iter_mut().for_each(|value| *value += adjustment),
        }
    }
}

pub(super) fn logsumexp(spans: &[Partial]) -> f32 {
    let (maximum, total) = whole_row(spans);
    (maximum + total.ln()) as f32
}

/// A row's maximum, and its sum of `exp(logit - maximum)`.
fn whole_row(spans: &[Partial]) -> (f64, f64) {
    let maximum = f64::from(shift(largest(spans.iter().map(|span| span.maximum))));
    let share = |span: &Partial| (f64::from(span.maximum) - maximum).exp() * f64::from(span.sum);
    (maximum, spans.iter().map(share).sum())
}

fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(f32::NEG_INFINITY, f32::max)
}

/// Subtracting the -inf of a fully masked row would make NaN of it.
fn shift(maximum: f32) -> f32 {
    if maximum == f32::NEG_INFINITY { 0.0 } else { maximum }
}
