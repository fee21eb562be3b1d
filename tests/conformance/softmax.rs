//! Inputs that have broken other libraries' softmax.

use anyhow::{Result, ensure};
use warpweft::DataType::{BF16, F16, F32};
use warpweft::verify::{Distribution, Setup};
use warpweft::{Gemm, Matrix, Operation, Problem};

use crate::support::*;

const MASKED: f32 = f32::NEG_INFINITY;
/// A few units in f32's last place. Zeros must still be exact.
const CLOSE: f32 = 1e-6;

pub fn tests() -> Vec<Test> {
    tests![
        fully_masked_row,
        very_negative_logits,
        masked_tiles,
        logits_past_the_range_of_f16,
        wide_rows,
        infinity_in_the_mask,
        nan_stays_in_its_row,
        logits_never_pass_through_16_bits,
        subnormal_f16_probabilities,
        k_of_zero_gives_even_rows,
    ]
}

/// The softmax of `logits`, which arrive as C beside a product of zero.
fn softmax_of(device: &Target, logits: &[f32], [m, n]: [usize; 2]) -> Result<Matrix> {
    let (a, b) = (device.zeros(BF16, [m, 8])?, device.zeros(BF16, [n, 8])?);
    let (c, mut d) = (device.upload(logits, [m, n])?, poisoned(device, F32, [m, n])?);
    device.run(Gemm::new(&a, b.t(), &mut d).plus(1.0, &c).softmax())?;
    Ok(d)
}

fn fully_masked_row(device: &Target) -> Result<()> {
    for n in [2, 1000] {
        let d = softmax_of(device, &[vec![MASKED; n], vec![0.0; n]].concat(), [2, n])?;
        expect_near(&d, &[vec![0.0; n], vec![1.0 / n as f32; n]].concat(), CLOSE)?;
    }
    Ok(())
}

fn very_negative_logits(device: &Target) -> Result<()> {
    expect_near(&softmax_of(device, &[-20_000.0; 2], [1, 2])?, &[0.5; 2], CLOSE)
}

fn masked_tiles(device: &Target) -> Result<()> {
    let (mut logits, mut one_hot) = ([MASKED; 4096], [0.0; 4096]);
    (logits[4095], one_hot[4095]) = (-3.0, 1.0);
    expect_near(&softmax_of(device, &logits, [1, 4096])?, &one_hot, CLOSE)
}

fn logits_past_the_range_of_f16(device: &Target) -> Result<()> {
    let forties = filled(device, F16, 40.0, [4, 64])?;
    let mut d = poisoned(device, F16, [4, 4])?;
    device.run(Gemm::new(&forties, forties.t(), &mut d).softmax())?;
    expect(&d, &[0.25; 16])
}

fn wide_rows(device: &Target) -> Result<()> {
    const N: usize = 102_400;
    expect_near(&softmax_of(device, &vec![0.0; N], [1, N])?, &vec![1.0 / N as f32; N], CLOSE)
}

fn infinity_in_the_mask(device: &Target) -> Result<()> {
    let (a, b) = (filled(device, F32, 1.0, [1, 1])?, filled(device, F32, 1.0, [2, 1])?);
    for mask_type in FLOATS {
        let (mask, mut d) =
            (floats(device, mask_type, &[0.0, MASKED], [1, 2])?, poisoned(device, F32, [1, 2])?);
        device.run(Gemm::new(&a, b.t(), &mut d).alpha(2.0).plus(1.0, &mask).softmax())?;
        expect_near(&d, &[1.0, 0.0], CLOSE)?;
    }
    Ok(())
}

fn nan_stays_in_its_row(device: &Target) -> Result<()> {
    const N: usize = 600;
    let mut logits = [0.0; 3 * N];
    logits[N + 300] = f32::NAN;
    let d = softmax_of(device, &logits, [3, N])?;
    ensure!(read_floats(&d)?[N + 300].is_nan(), "the NaN vanished");
    [0, 2].into_iter().try_for_each(|row| expect_near(d.view().rows(row..=row)?, &[1.0 / N as f32; N], CLOSE))
}

/// The logits are near 256 and about 1 apart, so bf16 would round them all together.
fn logits_never_pass_through_16_bits(device: &Target) -> Result<()> {
    let setup = Setup::new().distribution(Distribution::Gaussian { mean: 2.0, stddev: 0.06 });
    verify(device, &Problem::new(Operation::Softmax, BF16, [[40, 1100, 64]]), &setup).map(drop)
}

fn subnormal_f16_probabilities(device: &Target) -> Result<()> {
    verify(device, &Problem::new(Operation::Softmax, F16, [[3, 50_257, 16]]), &Setup::new()).map(drop)
}

fn k_of_zero_gives_even_rows(device: &Target) -> Result<()> {
    let problem = Problem::new(Operation::Softmax, BF16, [[3, 300, 0], [0, 5, 8], [4, 0, 8], [2, 1, 8]]);
    verify(device, &problem, &Setup::new()).map(drop)
}
