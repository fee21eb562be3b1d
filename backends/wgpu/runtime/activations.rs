//! The parts that products and tasks share for activations and gates.

use super::shader::{Shader, constant, files, float, number};
use crate::spec::{Activation, Gate};

/// Defines `activate_four`.
pub fn activation(chosen: Activation) -> Shader {
    sloped(chosen, 1.0)
}

/// Defines `gate_four`.
pub fn gate(gate: Gate) -> Shader {
    let slope = if gate.limit().is_some() { Gate::CLAMPED_SLOPE } else { 1.0 };
    sloped(gate.activation(), slope)
        + constant("IS_CLAMPED", gate.limit().is_some())
        + float("LIMIT", gate.limit().unwrap_or(1.0))
        + files!("common/gate")
}

fn sloped(chosen: Activation, slope: f32) -> Shader {
    let names = Activation::ALL.map(|each| number(each.to_string().to_uppercase(), each as u32));
    names.into_iter().sum::<Shader>()
        + number("ACTIVATION", chosen as u32)
        + float("SLOPE", slope)
        + files!("common/activation")
}
