//! The conformance suite's cases that lean on what a shader compiler does with infinity and with 16-bit stores.

use serde_json::Value;
use warpweft::{Device, Gemm, f16};

use crate::{Outcome, verdict};

const MASKED: f32 = f32::NEG_INFINITY;

pub async fn rows(device: &Device) -> Vec<Value> {
    let mut last_of_many = vec![MASKED; 4096];
    last_of_many[4095] = 1.0;
    let one_hot = Vec::from_iter(last_of_many.iter().map(|logit| logit.max(0.0)));
    let cases = [
        ("a fully masked row", softmax(device, &[MASKED; 2], &[0.0; 2]).await),
        ("very negative logits", softmax(device, &[-20_000.0; 2], &[0.5; 2]).await),
        ("infinity in a mask", softmax(device, &[0.0, MASKED], &[1.0, 0.0]).await),
        ("masked tiles", softmax(device, &last_of_many, &one_hot).await),
        ("packed 16-bit stores", packed_stores(device).await),
    ];
    cases.into_iter().map(|(name, outcome)| verdict(name, "hard case", outcome)).collect()
}

/// The softmax of one row, whose logits are 2 plus `mask`.
async fn softmax(device: &Device, mask: &[f32], expected: &[f32]) -> Outcome {
    let row = |values: &[f32]| device.upload(values, [1, values.len()]);
    let (one, ones, mask) = (row(&[1.0])?, row(&vec![1.0; mask.len()])?, row(mask)?);
    let mut d = row(&vec![f32::NAN; expected.len()])?;
    device.run(Gemm::new(&one, &ones, &mut d).alpha(2.0).plus(1.0, &mask).softmax())?;
    expect(d.read_async().await?, expected)
}

/// A 3x3 view of f16 shares words with its neighbours, which must survive.
async fn packed_stores(device: &Device) -> Outcome {
    let ones = device.upload(&[f16::ONE; 3 * 33], [3, 33])?;
    let mut d = device.upload(&[f16::NEG_ONE; 25], [5, 5])?;
    device.run(Gemm::new(&ones, ones.t(), d.view_mut().rows(1..4)?.columns(1..4)?))?;
    let (edge, middle) = ([-1.0; 5], [-1.0, 33.0, 33.0, 33.0, -1.0]);
    let found = d.read_async::<f16>().await?.into_iter().map(f32::from).collect();
    expect(found, &[edge, middle, middle, middle, edge].concat())
}

pub fn expect(found: Vec<f32>, expected: &[f32]) -> Outcome {
    let is_near = |(found, expected): (&f32, &f32)| (found - expected).abs() <= 1e-6 * expected.abs();
    match found.iter().zip(expected).position(|pair| !is_near(pair)) {
        None => Ok(()),
        Some(index) => Err(format!("element {index} is {}, not {}", found[index], expected[index]).into()),
    }
}
