//! The tasks and the element-wise steps of an epilogue, whose shaders are not among a device's kernels.

use serde_json::Value;
use warpweft::{Activation, DataType, Device, Experts, Gate, Gemm, Moe, Pairing, Routing, Scaling, Step};

use crate::hard_cases::expect;
use crate::{Outcome, verdict};

/// One length for the aligned shaders, and one for the others.
const LENGTHS: [usize; 2] = [16, 6];

pub async fn rows(device: &Device) -> Vec<Value> {
    let mut rows = vec![verdict("a bias and an activation", "epilogue", bias_and_gelu(device).await)];
    for length in LENGTHS {
        let cases = [
            ("RMSNorm", norm(device, length).await),
            ("rotary embedding", rope(device, length).await),
            ("quantising to fp8", quantize(device, length).await),
            ("a gate", gate(device, length).await),
            ("a mixture of experts", mixture(device, length).await),
        ];
        rows.extend(cases.map(|(name, outcome)| verdict(name, &format!("{length} columns"), outcome)));
    }
    rows
}

async fn bias_and_gelu(device: &Device) -> Outcome {
    let row = |values: &[f32]| device.upload(values, [1, values.len()]);
    let (one, ones, bias, mut d) = (row(&[1.0])?, row(&[1.0; 2])?, row(&[-1.0, 19.0])?, row(&[f32::NAN; 2])?);
    device.run(Gemm::new(&one, &ones, &mut d).bias(&bias).activation(Activation::Gelu))?;
    expect(d.read_async().await?, &[0.0, 20.0])
}

async fn norm(device: &Device, length: usize) -> Outcome {
    let row = |value: f32| device.upload(&vec![value; length], [1, length]);
    let (x, mut residual, gains, mut y) = (row(1.0)?, row(3.0)?, row(5.0)?, row(f32::NAN)?);
    device.run_step(Step::add_rms_norm(&x, &mut residual, &gains, 1e-12, &mut y))?;
    expect(y.read_async().await?, &vec![5.0; length])
}

async fn rope(device: &Device, length: usize) -> Outcome {
    let pairs = length / 2;
    let mut x = device.upload(&[1.0f32, 0.0].repeat(pairs), [1, length])?;
    let (frequencies, position) =
        (device.upload(&vec![0.5f32; pairs], [1, pairs])?, device.upload(&[2], [1, 1])?);
    device.run_step(Step::rope(&mut x, &frequencies, &position, Pairing::Neighbours))?;
    expect(x.read_async().await?, &[1f32.cos(), 1f32.sin()].repeat(pairs))
}

async fn quantize(device: &Device, length: usize) -> Outcome {
    let x = device.upload(&vec![896.0f32; length], [1, length])?;
    let (mut codes, mut scale) =
        (device.zeros(DataType::E4M3, [1, length])?, device.zeros(DataType::F32, [1, 1])?);
    device.run_step(Step::quantize_rows(&x, &mut codes, &mut scale, Scaling::PER_LINE))?;
    expect(scale.read_async().await?, &[2.0])
}

async fn gate(device: &Device, length: usize) -> Outcome {
    let row = |value: f32| device.upload(&vec![value; length], [1, length]);
    let (gates, ups, mut y) = (row(50.0)?, row(-9.0)?, row(f32::NAN)?);
    device.run_step(Step::gate(&gates, &ups, Gate::clamped_swiglu(20.0), &mut y))?;
    expect(y.read_async().await?, &vec![-160.0; length])
}

/// One token is not sorted by its experts, and many are.
async fn mixture(device: &Device, length: usize) -> Outcome {
    let ones = |shape: [usize; 3]| device.upload(&vec![1.0f32; shape.iter().product()], shape);
    let (router, gate_up, down) = (ones([1, 3, length])?, ones([3, 8, length])?, ones([3, length, 4])?);
    let (routing, relu) = (Routing::softmax(2).renormalized(), Gate::new(Activation::Relu));
    for (tokens, gate) in [(1, relu), (200, relu), (200, relu.interleaved())] {
        let (x, mut y) = (ones([1, tokens, length])?, device.zeros(DataType::F32, [tokens, length])?);
        device.run_moe(Moe::routed(&x, &router, routing, Experts::gated(&gate_up, gate, &down), &mut y))?;
        expect(y.read_async().await?, &vec![(4 * length * length) as f32; tokens * length])?;
    }
    Ok(())
}
