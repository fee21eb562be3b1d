//! bf16 over its whole range, which wgpu's cooperative matrices must fit into f16's.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F32};
use warpweft::quant::{QuantizedWeights, WeightFormat};
use warpweft::{Device, Gemm, Matrix};

use crate::support::*;

const LINES: usize = 24;
const K: usize = 328;

pub fn tests() -> Vec<Test> {
    tests![lines_of_any_size_meet, so_do_weights, what_is_not_finite_stays_in_its_row]
}

fn on_matrices(target: &Target) -> Device {
    let has_them = target.kernels().iter().any(|kernel| kernel.family == "coop");
    target.with(|options| {
        options.kernels_matching(target.narrowed(if has_them { "coop*_64x64x64" } else { "" }))
    })
}

/// Lines whose sizes lie up to 2^`reach` either side of 1. If they `change`, some grow, shrink or start late.
fn lines(reach: i32, change: bool, random: &mut Rng) -> Vec<f32> {
    let mut value = |line: usize, place: usize| {
        let size = 2f32.powi(reach * (2 * line as i32 - LINES as i32) / LINES as i32);
        let factor = match (change, line % 4, place < K / 2) {
            (true, 1, true) | (true, 2, false) => 1e-7,
            (true, 3, true) => 0.0,
            _ => 1.0,
        };
        (random.f32() - 0.5) * size * factor
    };
    (0..LINES * K).map(|at| value(at / K, at % K)).collect()
}

fn turned(device: &Device, values: &[f32]) -> Result<Matrix> {
    floats(
        device,
        BF16,
        &Vec::from_iter((0..K * LINES).map(|at| values[at % LINES * K + at / LINES])),
        [K, LINES],
    )
}

fn lines_of_any_size_meet(target: &Target) -> Result<()> {
    let (device, mut random) = (on_matrices(target), Rng::with_seed(0));
    for (reaches, change) in [([100, 5], false), ([0, 0], true), ([5, 90], true), ([45, 45], true)] {
        let [a, b] = reaches.map(|reach| lines(reach, change, &mut random));
        let mut d = poisoned(&device, F32, [LINES, LINES])?;
        let rows = [floats(&device, BF16, &a, [LINES, K])?, floats(&device, BF16, &b, [LINES, K])?];
        run_checked(&device, Gemm::new(&rows[0], rows[1].t(), &mut d))?;
        run_checked(&device, Gemm::new(turned(&device, &a)?.t(), &turned(&device, &b)?, &mut d))?;
    }
    Ok(())
}

fn so_do_weights(target: &Target) -> Result<()> {
    let (device, mut random) = (on_matrices(target), Rng::with_seed(1));
    for (reaches, change) in [([90, 5], false), ([5, 80], true)] {
        let [x, layer] = reaches.map(|reach| lines(reach, change, &mut random));
        let layer = QuantizedWeights::quantize(&layer, [LINES, K], WeightFormat::grouped(32))?;
        let (x, weights) = (floats(&device, BF16, &x, [LINES, K])?, device.upload_weights(&[layer], BF16)?);
        run_checked(&device, Gemm::with_weights(&x, &weights, &mut poisoned(&device, F32, [LINES, LINES])?))?;
    }
    Ok(())
}

fn what_is_not_finite_stays_in_its_row(target: &Target) -> Result<()> {
    let (device, mut values) = (on_matrices(target), vec![1.0; 4 * K]);
    (values[K], values[3 * K - 1], values[3 * K + 200]) = (f32::NAN, f32::NEG_INFINITY, 1048576.0);
    let (a, b) = (floats(&device, BF16, &values, [4, K])?, filled(&device, BF16, 0.5, [1, K])?);
    let mut d = poisoned(&device, F32, [4, 1])?;
    device.run(Gemm::new(&a, b.t(), &mut d))?;
    let d = d.read::<f32>()?;
    ensure!(d[1].is_nan() && [d[0], d[2], d[3]] == [164.0, f32::NEG_INFINITY, 524_451.5], "it gave {d:?}");
    Ok(())
}
