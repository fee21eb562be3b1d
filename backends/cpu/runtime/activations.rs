//! The activations, and the gates that are made of them.

use warpweft::{Activation, Gate};

pub fn activated(activation: Activation, x: f32) -> f32 {
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::Relu => x,
        Activation::Gelu => x * normal_probability(x),
        // Half of one plus tanh is the logistic function of twice the argument.
        Activation::GeluTanh => times_logistic(x, x * (1.595_769_2 + 0.071_354_814 * x * x)),
        _ => times_logistic(x, x),
    }
}

/// Of a value below `x`, to within 2^-23, by formula 26.2.17 of Abramowitz and Stegun.
fn normal_probability(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.231_641_9 * x.abs());
    let series = [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8]
        .iter()
        .fold(0.0, |sum, term| (sum + term) * t);
    let tail = series * (-0.5 * x * x).exp();
    if x < 0.0 { tail } else { 1.0 - tail }
}

fn times_logistic(x: f32, logit: f32) -> f32 {
    x / (1.0 + (-logit).exp())
}

pub fn gated(function: Gate, gate: f32, up: f32) -> f32 {
    let Some(limit) = function.limit() else { return activated(function.activation(), gate) * up };
    let gate = gate.clamp(f32::NEG_INFINITY, limit);
    times_logistic(gate, Gate::CLAMPED_SLOPE * gate) * (up.clamp(-limit, limit) + 1.0)
}
