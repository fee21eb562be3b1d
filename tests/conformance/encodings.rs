//! Every kind of weight code, beside each type of activations.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F16, F32};
use warpweft::ErrorKind::{InvalidArgument, Type, Unsupported};
use warpweft::quant::{Codes, QuantizedWeights, WeightFormat, Zeros};
use warpweft::verify::{Distribution, Setup};
use warpweft::{DataType, Gemm, Matrix, Operation, Problem, Sizes};

use crate::formats::nearest_format;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        tiny_and_huge_scales_survive_f16,
        large_activations_beside_offsets_stay_finite,
        factors_are_not_rounded,
        wide_floats_become_a_plain_matrix,
    ];
    for activations in [F16, BF16, F32] {
        tests.extend(Codes::all().filter(|codes| codes.are_packed_beside(activations)).map(|codes| {
            Test::new(format!("encodings::{codes}_beside_{activations}"), move |target| {
                every_code_has_its_value(target, codes, activations)?;
                random_problems(target, codes, activations)
            })
        }));
    }
    tests
}

pub fn host_tests() -> Vec<Test> {
    tests![k_quants_take_little_more_than_their_files, refusals]
}

/// Rows of activations times a layer, into f32. The reference must agree.
fn product(device: &Target, activations: DataType, x: &[f32], layer: &QuantizedWeights) -> Result<Matrix> {
    let ([n, k], weights) = (layer.shape(), device.upload_weights(std::slice::from_ref(layer), activations)?);
    let (x, mut y) =
        (floats(device, activations, x, [x.len() / k, k])?, poisoned(device, F32, [x.len() / k, n])?);
    run_checked(device, Gemm::with_weights(&x, &weights, &mut y))?;
    Ok(y)
}

/// Each code meets each place of a chunk, in the one row that is not zeros.
fn every_code_has_its_value(device: &Target, codes: Codes, activations: DataType) -> Result<()> {
    const K: usize = 64;
    let (n, count) = (1usize << codes.bits().min(8), 1u32 << codes.bits());
    let code = |at: usize| {
        // Of 16-bit floats, a spread of the normal ones.
        let code = ((at / K + at % K) as u32 * if count > 256 { 251 } else { 1 }) % count;
        let value = codes.value(code);
        if value.is_normal() && (1e-30..1e30).contains(&value.abs()) { code } else { 0 }
    };
    let bytes = match codes.bits() {
        4 => Vec::from_iter((0..n * K).step_by(2).map(|at| (code(at) | code(at + 1) << 4) as u8)),
        16 => Vec::from_iter((0..n * K).flat_map(|at| (code(at) as u16).to_le_bytes())),
        _ => Vec::from_iter((0..n * K).map(|at| code(at) as u8)),
    };
    let size = nearest_format(codes, 32, Zeros::Symmetric).group_size().unwrap_or(K);
    let layer = QuantizedWeights::from_codes(codes, bytes, vec![0.5; n * K / size], [n, K], size)?;
    let identity = Vec::from_iter((0..K * K).map(|at| f32::from(at / K == at % K)));
    let expected = (0..n * K).map(|at| (codes.value(code(at)) - f32::from(codes.middle())) / 2.0);
    let expected = Vec::from_iter(expected);
    ensure!(layer.dequantize() == expected, "the host reads other weights");
    expect(product(device, activations, &identity, &layer)?.t(), &expected)
}

fn random_problems(target: &Target, codes: Codes, activations: DataType) -> Result<()> {
    let mut random = Rng::with_seed(codes.bits() as u64);
    let rounds = [
        (1, 32, Zeros::Offsets, Sizes::Host, 1056),
        (9, 128, Zeros::Points, Sizes::RaggedRows, 584),
        (3, 96, Zeros::Symmetric, Sizes::Host, 296),
        (70, 32, Zeros::Offsets, Sizes::RaggedRows, 512),
        (2, 32, Zeros::Points, Sizes::Host, 24),
    ];
    for (round, (rows, size, zeros, sizes, k)) in rounds.into_iter().enumerate() {
        let format = nearest_format(codes, size, zeros);
        let format = if zeros == Zeros::Offsets { format.with_block_factors() } else { format };
        let problem = Problem::new(Operation::W4A16, activations, [[3, rows, random.usize(65..200), k]]);
        let setup = Setup::new().seed(random.u64(..)).beta(0.5);
        let setup = if round % 2 == 1 { setup.distribution(Distribution::SmallIntegers) } else { setup };
        verify(target, &problem.d_type(F32).weights(format).sizes(sizes), &setup)?;
    }
    Ok(())
}

fn nines(scales: Vec<f32>) -> Result<QuantizedWeights> {
    let n = scales.len();
    Ok(QuantizedWeights::new(vec![0x99; n * 16], scales, [n, 32], 32)?)
}

fn tiny_and_huge_scales_survive_f16(device: &Target) -> Result<()> {
    let y = product(device, F16, &[1000.0; 32], &nines(vec![2e-8, 1.0, 1e9, 1e-25, 0.0])?)?;
    expect_near(&y, &[6.4e-4, 32e3, 32e12, 32e-22, 0.0], 1e-3)
}

fn large_activations_beside_offsets_stay_finite(device: &Target) -> Result<()> {
    let layer = nines(vec![1.0])?.with_offsets(vec![-8.0])?;
    expect(&product(device, F16, &[3000.0; 32], &layer)?, &[96_000.0])
}

fn factors_are_not_rounded(device: &Target) -> Result<()> {
    let factor = 1.0 + 1.0 / 4096.0;
    let by_row = nines(vec![1.0; 2])?.with_row_factors(vec![factor, -2.0])?;
    expect(&product(device, BF16, &[1.0; 32], &by_row)?, &[32.0 * factor, -64.0])?;
    let by_block = nines(vec![63.0])?.with_offsets(vec![5.0])?.with_block_factors(vec![[factor, -2.0]])?;
    expect_near(&product(device, F32, &[1.0; 32], &by_block)?, &[32.0 * (9.0 * 63.0 * factor - 10.0)], 1e-6)
}

fn wide_floats_become_a_plain_matrix(device: &Target) -> Result<()> {
    let values = Vec::from_iter((0..3 * 40).map(|at| (at % 7) as f32 - 2.5));
    let sums = Vec::from_iter(values.chunks(40).map(|row| row.iter().sum::<f32>()));
    for (codes, activations) in
        [(Codes::BF16, BF16), (Codes::F16, BF16), (Codes::F32, BF16), (Codes::F32, F32)]
    {
        let layer =
            QuantizedWeights::quantize(&values, [3, 40], WeightFormat::per_channel().with_codes(codes))?;
        let weights = device.upload_weights(&[layer], activations)?;
        assert_eq!(weights.byte_len(), values.len() * activations.bits() / 8);
        let (x, mut y) = (filled(device, activations, 1.0, [1, 40])?, poisoned(device, activations, [1, 3])?);
        let problem = Problem::new(Operation::W4A16, activations, [[1, 3, 40]]).weights(weights.format());
        device.plan(&problem)?.run(Gemm::with_weights(&x, &weights, &mut y))?;
        expect(&y, &sums)?;
        let other = filled(device, F16, 1.0, [1, 40])?;
        expect_error(device.run(Gemm::with_weights(&other, &weights, &mut y)), Type, "packed for")?;
    }
    Ok(())
}

fn k_quants_take_little_more_than_their_files(device: &Target) -> Result<()> {
    let [n, k] = [512, 512];
    for (codes, file_bits) in [(Codes::Integers, 4.5), (Codes::Int5, 5.5), (Codes::Int6, 6.5625)] {
        let layer =
            QuantizedWeights::quantize(&vec![0.0; n * k], [n, k], nearest_format(codes, 32, Zeros::Offsets))?;
        let layer = [layer.with_block_factors(vec![[1.0; 2]; n * k / WeightFormat::BLOCK])?];
        for activations in [F16, BF16, F32] {
            let bits = 8.0 * device.upload_weights(&layer, activations)?.byte_len() as f64 / (n * k) as f64;
            ensure!(bits <= 1.2 * file_bits, "{codes} beside {activations} takes {bits} bits a weight");
        }
    }
    Ok(())
}

fn refusals(device: &Target) -> Result<()> {
    let layer =
        |codes, bytes: Vec<u8>, size| QuantizedWeights::from_codes(codes, bytes, vec![1.0], [1, 2], size);
    expect_error(layer(Codes::Int6, vec![0, 64], 16), InvalidArgument, "code [0, 1] is 64")?;
    expect_error(layer(Codes::E4M3, vec![0xFF, 0], 16), InvalidArgument, "code [0, 0] is NaN")?;
    expect_error(layer(Codes::F16, vec![0, 0, 0, 0x7C], 16), InvalidArgument, "code [0, 1] is inf")?;
    expect_error(layer(Codes::Int5, vec![0; 2], 16), Unsupported, "groups of 32")?;
    expect_error(layer(Codes::Int3, vec![0; 2], 16)?.with_offsets(vec![0.0]), Unsupported, "no zero points")?;
    expect_error(layer(Codes::Int2, vec![0; 2], 16)?.with_zero_points(vec![5]), InvalidArgument, "0 to 4")?;
    expect_error(
        layer(Codes::Int8, vec![0; 2], 48)?.with_block_factors(vec![[1.0; 2]]),
        Unsupported,
        "divide 256",
    )?;
    for activations in [F16, BF16, F32] {
        let by_row = nines(vec![1.0])?.with_row_factors(vec![f32::INFINITY])?;
        let by_block = nines(vec![1.0])?.with_block_factors(vec![[f32::NAN, 1.0]])?;
        for layer in [nines(vec![f32::NAN])?, nines(vec![3e38])?, by_row, by_block] {
            expect_error(device.upload_weights(&[layer], activations), InvalidArgument, "not finite")?;
        }
    }
    let wide =
        QuantizedWeights::quantize(&[1.0, 1e6], [1, 2], WeightFormat::per_channel().with_codes(Codes::BF16))?;
    expect_error(device.upload_weights(&[wide], F16), InvalidArgument, "which f16 cannot hold")
}
