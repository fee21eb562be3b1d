//! The operations that are one product.

use warpweft::{Gemm, Result};

use crate::argument::Argument;
use crate::call::{Input, Operand, Operation, run};
use crate::layer::WeightArgument;
use crate::lent::Form;
use crate::{Tensor, Weight};

/// `x W^T + bias`, for `x` `[..., K]`, weights `[N, K]` and a `bias` `[N]` of any float type.
pub fn linear<T: Tensor>(x: &T, weight: &Weight<'_, T>, bias: Option<&T>) -> Result<T, T::Error> {
    let mut x = Argument::floats("x", x)?;
    let mut weight = WeightArgument::new("weight", weight, &x)?;
    let mut bias = bias.map(|bias| x.any_floats("bias", bias)).transpose()?;
    let ([k], [n, _]) = (x.last(1..=usize::MAX, "[..., K]")?, weight.extents("[N, K]")?);
    weight.expect_shape(&[n, k])?;
    bias.iter().try_for_each(|bias| bias.expect_shape(&[n]))?;

    let shape = [&x.shape()[..x.shape().len() - 1], &[n]].concat();
    let bias = bias.as_mut().map(|bias| bias.lend(Form::Rows)).transpose()?;
    let inputs = [Input::Tensor(x.lend(Form::Rows)?), weight.lend()?, bias.into()];
    run(Operation::Linear, &x, inputs, (&shape, Form::Rows), |steps, [x, weight, bias], y| {
        let x = x.tensor().view()?;
        let gemm = match weight {
            Operand::Layer(layer) => {
                layer.bias.iter().fold(Gemm::with_weights(x, &layer.weights, y), Gemm::bias)
            }
            _ => Gemm::new(x, weight.tensor().view()?.t(), y),
        };
        steps.push(if let Some(bias) = bias.given() { gemm.plus(1.0, bias.view()?) } else { gemm })
    })
}

/// A product for each of G groups, as PyTorch's `grouped_mm`. `offs` has one past each group's last index.
///
/// | `a` | `b` | Result | `offs` cuts |
/// | --- | --- | --- | --- |
/// | `[M, K]` | `[G, K, N]` | `[M, N]` | M |
/// | `[M, K]` | `[K, N]` | `[G, M, N]` | K |
/// | `[G, M, K]` | `[K, N]` | `[M, N]` | N |
/// | `[G, M, K]` | `[G, K, N]` | `[G, M, N]` | nothing, and must be absent |
pub fn grouped_mm<T: Tensor>(a: &T, b: &T, offs: Option<&T>) -> Result<T, T::Error> {
    let mut a = Argument::floats("a", a)?;
    let mut b = a.alike("b", b)?;
    let ([m, k], [_, n]) = (a.last(2..=3, "[M, K] or [G, M, K]")?, b.last(2..=3, "[K, N] or [G, K, N]")?);
    let axes = [a.shape().len(), b.shape().len()];
    let mut offs = offs.map(|offs| a.indices("offs", offs)).transpose()?;
    let groups = match (axes, &offs) {
        ([3, 3], None) | ([3, 2], Some(_)) => a.shape()[0],
        ([2, 3], Some(_)) => b.shape()[0],
        ([2, 2], Some(offs)) => offs.last::<1>(1..=1, "[G]")?[0],
        _ => return Err(error!(InvalidArgument, "offs must be given just when a or b has two axes").into()),
    };
    b.expect_shape(&[groups, k, n][3 - axes[1]..])?;
    offs.iter().try_for_each(|offs| offs.expect_shape(&[groups]))?;

    let shape = &[groups, m, n][usize::from(axes[0] != axes[1])..];
    let offs = offs.as_mut().map(|offs| offs.lend(Form::Rows)).transpose()?;
    let inputs =
        [Input::Tensor(a.lend(Form::Matrices)?), Input::Tensor(b.lend(Form::Matrices)?), offs.into()];
    run(Operation::Grouped(axes), &a, inputs, (shape, Form::Matrices), |steps, [a, b, offs], d| {
        let (a, b) = (a.tensor().view()?, b.tensor().view()?);
        steps.push(match axes {
            [2, 3] => Gemm::new(a, b, d).ragged_rows(offs.tensor().view()?),
            [2, 2] => Gemm::new(a, b, d).ragged_k(offs.tensor().view()?),
            [3, 2] => Gemm::new(b.t(), a.t(), d.t()).ragged_rows(offs.tensor().view()?),
            _ => Gemm::new(a, b, d),
        })
    })
}

/// `softmax(scale * a b)` along each row, for `a` `[..., M, K]` and `b` `[..., K, N]` or one `b` `[K, N]` for all.
///
/// If it `is_causal`, row i has only the columns up to `i + N - M`.
pub fn softmax_mm<T: Tensor>(a: &T, b: &T, scale: f32, is_causal: bool) -> Result<T, T::Error> {
    let mut a = Argument::floats("a", a)?;
    let mut b = a.alike("b", b)?;
    let ([m, k], [_, n]) = (a.last(2..=usize::MAX, "[..., M, K]")?, b.last(2..=usize::MAX, "[..., K, N]")?);
    let batch = &a.shape()[..a.shape().len() - 2];
    b.expect_shape(&[if b.shape().len() == 2 { &[] } else { batch }, &[k, n]].concat())?;
    ensure!(scale.is_finite(), InvalidArgument, "scale is {scale}, but must be finite");

    let shape = [batch, &[m, n]].concat();
    let inputs = [a.lend(Form::Matrices)?, b.lend(Form::Matrices)?].map(Input::Tensor);
    run(Operation::Softmax { is_causal }, &a, inputs, (&shape, Form::Matrices), |steps, [a, b], d| {
        let gemm = Gemm::new(a.tensor().view()?, b.tensor().view()?, d).alpha(scale).softmax();
        steps.push(if is_causal { gemm.causal() } else { gemm })
    })
}
