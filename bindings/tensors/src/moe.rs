//! A mixture of experts, from given choices to their weighted sum.

use warpweft::{Activation, Experts, Gate, Moe, Projection, Result};

use crate::argument::Argument;
use crate::call::{Input, Operand, Operation, run};
use crate::layer::WeightArgument;
use crate::lent::Form;
use crate::{Tensor, Weight};

/// Sends each token of `x` `[..., H]` through the experts that `ids` `[..., top]` names, and adds their outputs by `weights`.
///
/// `gate_up` is `[E, 2I, H]` with the gates first, and `down` is `[E, H, I]`. An id of -1 is an empty slot.
pub fn moe<T: Tensor>(
    x: &T,
    [gate_up, down]: &[Weight<'_, T>; 2],
    weights: &T,
    ids: &T,
    activation: Activation,
) -> Result<T, T::Error> {
    let mut x = Argument::floats("x", x)?;
    let mut gate_up = WeightArgument::new("gate_up", gate_up, &x)?;
    let mut down = WeightArgument::new("down", down, &x)?;
    let (mut weights, mut ids) = (x.any_floats("weights", weights)?, x.indices("ids", ids)?);
    let ([hidden], [top]) = (x.last(1..=usize::MAX, "[..., H]")?, ids.last(1..=usize::MAX, "[..., top]")?);
    let [experts, both, _] = gate_up.extents("[E, 2I, H]")?;
    gate_up.expect_shape(&[experts, both.next_multiple_of(2), hidden])?;
    down.expect_shape(&[experts, hidden, both / 2])?;
    let shape = x.shape().to_vec();
    ids.expect_shape(&[&shape[..shape.len() - 1], &[top]].concat())?;
    weights.expect_shape(ids.shape())?;

    let [tokens, weights, ids] =
        [x.lend(Form::Rows)?, weights.lend(Form::Rows)?, ids.lend(Form::Rows)?].map(Input::Tensor);
    let (inputs, gate) = ([tokens, gate_up.lend()?, down.lend()?, weights, ids], Gate::new(activation));
    run(
        Operation::Moe(gate),
        &x,
        inputs,
        (&shape, Form::Rows),
        |steps, [x, gate_up, down, weights, ids], y| {
            let experts = Experts::gated(projection(gate_up)?, gate, projection(down)?);
            steps.moe(Moe::chosen(
                x.tensor().view()?,
                ids.tensor().view()?,
                weights.tensor().view()?,
                experts,
                y,
            ))
        },
    )
}

fn projection(operand: &Operand) -> Result<Projection<'_>> {
    match operand {
        Operand::Layer(layer) => {
            Ok(layer.bias.iter().fold(Projection::from(&layer.weights), Projection::biased))
        }
        _ => operand.tensor().view().map(Projection::from),
    }
}
