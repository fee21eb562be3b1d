//! The arithmetic between a tile's sums and D, one row at a time.

/// A softmax row's maximum over one tile, and the sum of `exp(logit - maximum)` there.
pub(super) type Partial = [f32; 2];

/// Turns sums into `alpha * sum + beta * c`.
pub(super) fn scale_and_add(row: &mut [f32], alpha: f32, addend: Option<(f32, &[f32])>) {
    match addend {
        Some((beta, c)) => row.iter_mut().zip(c).for_each(|(sum, c)| *sum = alpha * *sum + beta * c),
        None => row.iter_mut().for_each(|sum| *sum *= alpha),
    }
}

/// Turns logits into `exp(logit - maximum)`, which is at most 1 and so loses little in 16 bits.
pub(super) fn exponentiate(logits: &mut [f32]) -> Partial {
    let maximum = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut sum = 0.0;
    for logit in logits {
        *logit = (*logit - shift(maximum)).exp();
        sum += f64::from(*logit);
    }
    [maximum, sum as f32]
}

/// The factor that turns each tile's exponentials into the row's probabilities.
pub(super) fn normalisers(partials: &[Partial]) -> impl Iterator<Item = f32> {
    let maximum = partials.iter().map(|&[maximum, _]| maximum).fold(f32::NEG_INFINITY, f32::max);
    let weight = move |local: f32| (f64::from(local) - f64::from(shift(maximum))).exp();
    let total: f64 = partials.iter().map(|&[local, sum]| weight(local) * f64::from(sum)).sum();
    partials.iter().map(move |&[local, _]| if total == 0.0 { 0.0 } else { (weight(local) / total) as f32 })
}

/// Subtracting the -inf of a fully masked row would make NaN of it.
fn shift(maximum: f32) -> f32 {
    if maximum == f32::NEG_INFINITY { 0.0 } else { maximum }
}
