//! The int4 GEMM from floats to floats: quantising rows, and scaling the sums.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F32, I32, S4};
use warpweft::ErrorKind::{Shape, Type, Unsupported};
use warpweft::quant::{pack_s4, unpack_s4};
use warpweft::verify::{Distribution, Setup};
use warpweft::{Gemm, Operation, Problem, Sizes};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_layer_from_floats_to_floats,
        rows_that_are_zero_or_not_finite,
        random_rows,
        rows_past_the_last_expert_ignore_their_scales,
        random_experts,
        refusals,
    ]
}

fn a_layer_from_floats_to_floats(device: &Target) -> Result<()> {
    let x = floats(device, BF16, &[3.5, -1.1, 0.4, -14.0, 4.5, 0.0], [2, 3])?;
    let (mut codes, mut scales) = (device.zeros(S4, [2, 3])?, poisoned(device, F32, [2, 1])?);
    device.run(Gemm::quantize_rows(&x, &mut codes, &mut scales))?;
    let weight = device.upload_bytes(&pack_s4(&[1, 2, 3, -8, 0, 7], [2, 3])?, S4, [2, 3])?;
    let (column_scales, bias) =
        (device.upload(&[1.0f32, 0.25], [1, 2])?, device.upload(&[10.0f32, 0.0], [1, 2])?);
    let mut y = poisoned(device, F32, [2, 2])?;
    let gemm = Gemm::new(&codes, weight.t(), &mut y).row_scales(&scales).column_scales(&column_scales);
    run_checked(device, gemm.plus(1.0, &bias))?;
    assert_eq!(unpack_s4(&codes.read_bytes()?, [2, 3])?, [7, -2, 1, -7, 2, 0]);
    expect_near(&y, &[13.0, -6.125, 4.0, 28.0], 1e-6)
}

fn rows_that_are_zero_or_not_finite(device: &Target) -> Result<()> {
    const K: usize = 1001;
    let mut x = runs([(0.0, K), (1.0, 2 * K), (7.0, K)]);
    (x[2 * K - 1], x[2 * K + 500]) = (f32::NAN, f32::NEG_INFINITY);
    FLOATS.into_iter().try_for_each(|input| {
        let mut codes = device.upload_bytes(&[0x33; 4 * K.div_ceil(2)], S4, [4, K])?;
        let mut scales = filled(device, F32, -1.0, [4, 1])?;
        device.run(Gemm::quantize_rows(&floats(device, input, &x, [4, K])?, &mut codes, &mut scales))?;
        let (codes, scales) = (unpack_s4(&codes.read_bytes()?, [4, K])?, scales.read::<f32>()?);
        let is_right =
            scales[0] == 0.0 && scales[1].is_nan() && scales[2].is_nan() && (scales[3] - 1.0).abs() < 1e-6;
        ensure!(is_right, "the scales of {input} are {scales:?}");
        ensure!(codes[..K] == [0; K] && codes[3 * K..] == [7; K], "the codes of {input} are wrong");
        Ok(())
    })
}

fn random_rows(device: &Target) -> Result<()> {
    let mut random = Rng::with_seed(7);
    for (round, longest) in [1, 9, 40, 300, 1100, 9000].into_iter().enumerate() {
        let mut group = || [random.usize(1..3), random.usize(..40), 1, random.usize(longest / 2..=longest)];
        let problem = Problem::new(Operation::Quantize, FLOATS[round % 3], [group(), group()]);
        let setup = Setup::new().seed(random.u64(..)).padding(random.usize(..4)).offset(random.usize(..4));
        verify(device, &problem, &setup)?;
        verify(device, &problem, &setup.distribution(Distribution::SmallIntegers))?;
    }
    Ok(())
}

/// Quantising rows that no expert owns may well have left NaN scales.
fn rows_past_the_last_expert_ignore_their_scales(device: &Target) -> Result<()> {
    let (a, b) = (device.upload_bytes(&[1; 3], S4, [3, 1])?, device.upload_bytes(&[2, 3], S4, [2, 1, 1])?);
    let (ends, mut d) = (device.upload(&[0, 2], [1, 2])?, poisoned(device, F32, [3, 1])?);
    let (rows, columns) =
        (device.upload(&[1.0, 2.0, f32::NAN], [3, 1])?, device.upload(&[f32::NAN, 0.5], [2, 1, 1])?);
    device.run(Gemm::new(&a, b.t(), &mut d).row_scales(&rows).column_scales(&columns).ragged_rows(&ends))?;
    expect(&d, &[1.5, 3.0, 0.0])
}

fn random_experts(device: &Target) -> Result<()> {
    let mut random = Rng::with_seed(44);
    for (round, rows) in [9, 40, 300, 700].into_iter().enumerate() {
        let capacity = [6, rows, random.usize(1..300), 32 * random.usize(1..20)];
        let form = if round == 1 { Sizes::MaskedRows } else { Sizes::RaggedRows };
        let problem = Problem::new(Operation::Int4, S4, [capacity]).d_type(BF16).sizes(form);
        let setup = Setup::new()
            .seed(random.u64(..))
            .int4_scales([true; 2])
            .beta(1.0)
            .repeated_c([false, true, false]);
        verify(device, &problem, &setup)?;
        verify(device, &problem, &setup.distribution(Distribution::SmallIntegers))?;
    }
    Ok(())
}

fn refusals(device: &Target) -> Result<()> {
    let (a, b, x) = (device.zeros(S4, [2, 8])?, device.zeros(S4, [3, 8])?, device.zeros(F32, [2, 8])?);
    let (mut d, mut exact) = (device.zeros(F32, [2, 3])?, device.zeros(I32, [2, 3])?);
    let (mut rows, columns) = (device.zeros(F32, [2, 1])?, device.zeros(F32, [1, 3])?);
    expect_error(
        device.run(Gemm::new(&a, b.t(), &mut d).row_scales(&columns)),
        Shape,
        "row scales is [1, 3]",
    )?;
    expect_error(
        device.run(Gemm::new(&a, b.t(), &mut d).column_scales(&rows)),
        Shape,
        "column scales is [2, 1]",
    )?;
    let narrow = device.zeros(BF16, [2, 1])?;
    expect_error(device.run(Gemm::new(&a, b.t(), &mut d).row_scales(&narrow)), Type, "must be f32")?;
    expect_error(device.run(Gemm::new(&a, b.t(), &mut exact).row_scales(&rows)), Unsupported, "float D")?;
    let mut square = device.zeros(F32, [2, 2])?;
    expect_error(device.run(Gemm::new(&x, x.t(), &mut square).row_scales(&rows)), Unsupported, "for s4")?;
    let too_deep = Problem::new(Operation::Int4, S4, [[1, 1, 1 << 25]]).d_type(F32);
    expect_error(device.select(&too_deep), warpweft::ErrorKind::Overflow, "i32")?;

    let [mut codes, mut short] = [device.zeros(S4, [2, 8])?, device.zeros(S4, [2, 6])?];
    expect_error(device.run(Gemm::quantize_rows(&x, &mut short, &mut rows)), Shape, "8 columns")?;
    expect_error(
        device.run(Gemm::quantize_rows(&x, &mut codes, &mut device.zeros(F32, [1, 1])?)),
        Shape,
        "scales",
    )?;
    expect_error(
        device.run(Gemm::quantize_rows(&x, &mut codes, &mut rows).alpha(2.0)),
        Unsupported,
        "no alpha",
    )?;
    let mut turned = device.zeros(S4, [8, 2])?;
    expect_error(device.run(Gemm::quantize_rows(&x, turned.view_mut().t(), &mut rows)), Shape, "row-major")?;
    expect_error(device.run(Gemm::quantize_rows(&x, &mut d, &mut rows)), Type, "to s4")
}
