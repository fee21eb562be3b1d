//! The option that rounds activations to int8. Backends that ignore it must pass too.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F32};
use warpweft::ErrorKind::Unsupported;
use warpweft::quant::{Codes, QuantizedWeights, WeightFormat, Weights, Zeros};
use warpweft::verify::{Reference, Setup, Trial};
use warpweft::{Device, Gate, Gemm, Matrix, Operation, Problem, Sizes};

use crate::support::*;
use crate::weights::format;

pub fn tests() -> Vec<Test> {
    tests![
        activations_that_int8_holds_lose_nothing,
        every_format_at_any_size,
        it_rounds_as_documented_and_only_if_allowed,
        a_block_that_is_not_finite_spoils_only_its_row,
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![only_weights_take_the_setup]
}

fn allowing(target: &Target, pattern: &str) -> Device {
    target.with(|options| options.int8_activations(true).kernels_matching(target.narrowed(pattern)))
}

/// A handle for each tile that always rounds.
fn rounding(target: &Target) -> Result<Vec<Device>> {
    let patterns: &[_] = match target.info().backend {
        "cpu" => &[""],
        "wgpu" if target.kernels().iter().any(|kernel| kernel.family == "dot4") => {
            &["dot4*_64x64", "dot4*_16x256"]
        }
        _ => bail!(Skipped("it does not round activations".into())),
    };
    Ok(patterns.iter().map(|pattern| allowing(target, pattern)).collect())
}

fn activations_that_int8_holds_lose_nothing(target: &Target) -> Result<()> {
    let problem = Problem::new(Operation::W4A16, BF16, [[3, 70, 256]]);
    verify(&allowing(target, ""), &problem, &Setup::new().int8_activations()).map(drop)
}

fn every_format_at_any_size(target: &Target) -> Result<()> {
    let (devices, setup) = (rounding(target)?, Setup::new().int8_activations());
    let six_bits = format(16, Zeros::Symmetric, false).with_codes(Codes::Int6);
    let mut formats = vec![
        format(32, Zeros::Symmetric, false),
        format(32, Zeros::Offsets, false).with_block_factors(),
        format(96, Zeros::Points, false),
        format(usize::MAX, Zeros::Points, false),
    ];
    if target.info().backend == "cpu" {
        // The last two stay in f32.
        formats.extend([
            WeightFormat::mxfp4(),
            format(32, Zeros::Offsets, false).with_codes(Codes::Int5).with_block_factors(),
            format(32, Zeros::Symmetric, false).with_codes(Codes::Int5),
            six_bits.with_block_factors(),
            format(48, Zeros::Symmetric, false),
            format(64, Zeros::Offsets, true),
        ]);
    }
    for ((format, input), device) in
        formats.into_iter().zip(FLOATS.into_iter().cycle()).zip(devices.iter().cycle())
    {
        let of =
            |groups: &[[usize; 4]]| Problem::new(Operation::W4A16, input, groups.to_vec()).weights(format);
        for problem in [
            of(&[[1, 1, 200, 4352], [2, 7, 19, 256], [1, 7, 19, 512], [1, 2, 3, 0]]),
            of(&[[1, 70, 296, 768]]).gated(Gate::SWIGLU),
            of(&[[5, 23, 66, 256]]).sizes(Sizes::RaggedRows),
        ] {
            verify(device, &problem, &setup)?;
        }
    }
    for (k, device) in [1usize, 31, 33, 100, 160, 4097].into_iter().zip(devices.iter().cycle()) {
        let aligned = setup.clone().padding(k.next_multiple_of(4) - k);
        let problem = Problem::new(Operation::W4A16, F32, [[3, 17, k]]);
        verify(device, &problem, &aligned)?;
        if target.info().backend == "cpu" {
            verify(device, &problem.weights(six_bits), &aligned)?;
        }
    }
    Ok(())
}

const N: usize = 24;
const K: usize = 200;

fn operands(device: &Device, format: WeightFormat) -> Result<(Vec<f32>, Weights, Matrix)> {
    let mut random = Rng::with_seed(0);
    let layer =
        QuantizedWeights::quantize(&Vec::from_iter((0..N * K).map(|_| random.f32() - 0.3)), [N, K], format)?;
    let values = Vec::from_iter((0..3 * K).map(|at| (random.f32() - 0.4) * (at / 32) as f32));
    Ok((values, device.upload_weights(&[layer], F32)?, device.zeros(F32, [3, N])?))
}

fn it_rounds_as_documented_and_only_if_allowed(target: &Target) -> Result<()> {
    rounds_beside(target, format(32, Zeros::Offsets, false))?;
    if target.info().backend == "cpu" {
        rounds_beside(target, format(32, Zeros::Offsets, false).with_codes(Codes::Int5))?;
        rounds_beside(target, format(16, Zeros::Symmetric, false).with_codes(Codes::Int6))?;
    }
    Ok(())
}

fn rounds_beside(target: &Target, format: WeightFormat) -> Result<()> {
    let (values, weights, mut y) = operands(target, format)?;
    let rounded = values.chunks(K).flat_map(|row| row.chunks(32)).flat_map(|block| {
        let scale = block.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs())) / 127.0;
        block.iter().map(move |value| (value / scale).round_ties_even() * scale)
    });
    let (x, rounded) = (target.upload(&values, [3, K])?, target.upload(&Vec::from_iter(rounded), [3, K])?);
    let reference = Reference::capture(Gemm::with_weights(&rounded, &weights, &mut y))?;
    for (device, rounds) in [(rounding(target)?.remove(0), true), (target.with(|options| options), false)] {
        device.run(Gemm::with_weights(&x, &weights, &mut y))?;
        let report = reference.check(Gemm::with_weights(&rounded, &weights, &mut y))?;
        ensure!(report.passed() == rounds, "beside {format}, with the option {rounds}: {report}");
    }
    Ok(())
}

fn a_block_that_is_not_finite_spoils_only_its_row(target: &Target) -> Result<()> {
    let (mut values, weights, mut y) = operands(target, format(32, Zeros::Offsets, false))?;
    (values[40], values[3 * K - 1]) = (f32::INFINITY, f32::NAN);
    rounding(target)?[0].run(Gemm::with_weights(&target.upload(&values, [3, K])?, &weights, &mut y))?;
    assert_eq!(
        Vec::from_iter(y.read::<f32>()?.iter().map(|y| y.is_nan())),
        [[true; N], [false; N], [true; N]].concat()
    );
    Ok(())
}

fn only_weights_take_the_setup(target: &Target) -> Result<()> {
    let trial =
        Trial::new(target, &Problem::new(Operation::Gemm, F32, [[1; 3]]), &Setup::new().int8_activations());
    expect_error(trial, Unsupported, "int8 activations are for quantised weights")
}
