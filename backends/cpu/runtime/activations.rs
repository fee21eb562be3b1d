//! The activations, and the gates that are made of them.

use warpweft::{Activation, Gate};

use super::{Vectors, exponential, vectorized};

pub fn activate(vectors: Vectors, activation: Activation, values: &mut [f32]) {
    vectorized!(vectors, _ => match activation {
        Activation::Relu => replace_each(values, |x| if x < 0.0 { 0.0 } else { x }),
        Activation::Gelu => replace_each(values, #[inline(always)] |x| x * normal_probability(x)),
        // Half of one plus tanh is the logistic function of twice the argument.
        Activation::GeluTanh => {
            replace_each(values, #[inline(always)] |x| x * logistic(x * (1.595_769_2 + 0.071_354_814 * x * x)))
        }
        _ => replace_each(values, #[inline(always)] |x| x * logistic(x)),
    })
}

/// Turns the `gates` into the results.
pub fn apply_gate(vectors: Vectors, function: Gate, gates: &mut [f32], ups: &[f32]) {
    let Some(limit) = function.limit() else {
        activate(vectors, function.activation(), gates);
        return gates.iter_mut().zip(ups).for_each(|(gate, up)| *gate *= up);
    };
    vectorized!(vectors, _ => for (result, up) in gates.iter_mut().zip(ups) {
        let gate = result.clamp(f32::NEG_INFINITY, limit);
        *result = gate * logistic(Gate::CLAMPED_SLOPE * gate) * (up.clamp(-limit, limit) + 1.0);
    })
}

/// Parts gates and ups that take turns.
pub fn split_pairs(pairs: &[f32], gates: &mut [f32], ups: &mut [f32]) {
    for ((gate, up), pair) in gates.iter_mut().zip(ups).zip(pairs.as_chunks().0) {
        [*gate, *up] = *pair;
    }
}

#[inline(always)]
fn replace_each(values: &mut [f32], function: impl Fn(f32) -> f32) {
    for value in values {
        *value = function(*value);
    }
}

/// Of a value below `x`, to within 2^-23, by formula 26.2.17 of Abramowitz and Stegun.
#[inline(always)]
fn normal_probability(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.231_641_9 * x.abs());
    let series = [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8]
        .iter()
        .fold(0.0, |sum, term| (sum + term) * t);
    let tail = series * exponential(-0.5 * x * x);
    if x < 0.0 { tail } else { 1.0 - tail }
}

#[inline(always)]
fn logistic(x: f32) -> f32 {
    let decay = exponential(-x.abs());
    (if x < 0.0 { decay } else { 1.0 }) / (1.0 + decay)
}
