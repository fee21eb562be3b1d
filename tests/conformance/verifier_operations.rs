//! The verifier must be as strict with weights, scales, masks and logarithms as with a plain GEMM.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F16, F32, S4};
use warpweft::quant::{QuantizedWeights, Zeros};
use warpweft::verify::{Method, Reference, Setup, Trial};
use warpweft::{ErrorKind, Gemm, Matrix, Operation, Problem, Signature, bf16};

use crate::properties::problem_of;
use crate::support::*;
use crate::verifier::METHODS;
use crate::weights::{format, random_layer};

const M: usize = 70;
const N: usize = 600;
const K: usize = 96;

pub fn tests() -> Vec<Test> {
    tests![
        one_wrong_product_of_weights,
        weights_may_be_rounded_or_not,
        one_wrong_scaled_sum,
        one_wrong_logarithm,
        every_signature_passes_only_once_it_has_run,
        setups_that_do_not_apply_are_errors,
    ]
}

fn centred(device: &Target, shape: [usize; 2]) -> Result<Matrix> {
    let mut random = Rng::with_seed(shape[0] as u64);
    floats(device, F16, &Vec::from_iter((0..shape[0] * shape[1]).map(|_| random.f32() - 0.5)), shape)
}

/// Both methods must pass a run into an f32 D, and blame just the one element that is then spoilt.
fn expect_blame<Inputs>(
    device: &Target,
    inputs: &Inputs,
    gemm: impl for<'a> Fn(&'a Inputs, &'a mut Matrix) -> Gemm<'a>,
    columns: usize,
    place @ [row, column]: [usize; 2],
    spoil: fn(f32) -> f32,
) -> Result<()> {
    let mut d = poisoned(device, F32, [M, columns])?;
    let reference = Reference::capture(gemm(inputs, &mut d))?;
    device.run(gemm(inputs, &mut d))?;
    for wrong in [vec![], vec![place]] {
        for method in METHODS {
            let report = reference.check_by(gemm(inputs, &mut d), method)?;
            let blamed = report.mismatches().iter().map(|wrong| [wrong.row, wrong.column]);
            ensure!(blamed.eq(wrong.iter().copied()), "expected faults at {wrong:?}: {report}");
        }
        let mut result = d.read::<f32>()?;
        result[row * columns + column] = spoil(result[row * columns + column]);
        d.write(&result)?;
    }
    Ok(())
}

fn one_wrong_product_of_weights(device: &Target) -> Result<()> {
    for format in [format(32, Zeros::Points, true), format(24, Zeros::Offsets, false)] {
        let weights = device.upload_weights(&[random_layer([N, K], format, &mut Rng::with_seed(2))?], F16)?;
        let inputs = (centred(device, [M, K])?, weights);
        expect_blame(
            device,
            &inputs,
            |(x, w), d| Gemm::with_weights(x, w, d),
            N,
            [41, 517],
            |sum| sum + 0.1,
        )?;
        // Integers times eighths add up exactly.
        let inputs = (filled(device, F16, 3.0, [M, K])?, inputs.1);
        expect_blame(device, &inputs, |(x, w), d| Gemm::with_weights(x, w, d), N, [M - 1, 5], f32::next_up)?;
    }
    Ok(())
}

/// Seven times this scale needs more bits than bf16 has.
fn weights_may_be_rounded_or_not(device: &Target) -> Result<()> {
    const SCALE: f32 = 1.0 + 1.0 / 128.0;
    let weights = device.upload_weights(&[QuantizedWeights::new(vec![15], vec![SCALE], [1, 1], 1)?], BF16)?;
    let (x, rounded) = (filled(device, BF16, 1.0, [M, 1])?, bf16::from_f32(7.0 * SCALE).to_f32());
    for (value, passes) in [(7.0 * SCALE, true), (rounded, true), (rounded + 1e-4, false), (7.05, false)] {
        let mut d = filled(device, F32, value, [M, 1])?;
        let gemm = Gemm::with_weights(&x, &weights, &mut d);
        for method in METHODS {
            let report = Reference::capture(&gemm)?.check_by(&gemm, method)?;
            ensure!(report.passed() == passes, "for {value}: {report}");
        }
    }
    Ok(())
}

fn one_wrong_scaled_sum(device: &Target) -> Result<()> {
    let mut random = Rng::with_seed(3);
    let mut codes =
        |rows| device.upload_bytes(&Vec::from_iter((0..rows * K / 2).map(|_| random.u8(..))), S4, [rows, K]);
    let inputs = [codes(M)?, codes(N)?, filled(device, F32, 0.3, [M, 1])?, filled(device, F32, 0.7, [1, N])?];
    fn scaled<'a>([a, b, rows, columns]: &'a [Matrix; 4], d: &'a mut Matrix) -> Gemm<'a> {
        Gemm::new(a, b.t(), d).row_scales(rows).column_scales(columns)
    }
    expect_blame(device, &inputs, scaled, N, [41, 517], |sum| sum + 0.01)
}

fn one_wrong_logarithm(device: &Target) -> Result<()> {
    let inputs = [centred(device, [M, K])?, centred(device, [N, K])?, device.upload(&[300; M], [M, 1])?];
    fn causal<'a>([a, b, _]: &'a [Matrix; 3], d: &'a mut Matrix) -> Gemm<'a> {
        Gemm::new(a, b.t(), d).log_softmax().causal()
    }
    fn picking<'a>([a, b, picks]: &'a [Matrix; 3], d: &'a mut Matrix) -> Gemm<'a> {
        Gemm::new(a, b.t(), d).logsumexp_picking(picks)
    }
    expect_blame(device, &inputs, causal, N, [41, 517], |value| value + 0.1)?;
    expect_blame(device, &inputs, causal, N, [41, 41 + N - M + 1], |_| -6.0)?;
    expect_blame(device, &inputs, picking, 2, [41, 1], |value| value + 1e-3)?;
    expect_blame(device, &inputs, picking, 2, [41, 0], |_| f32::NAN)?;
    expect_blame(device, &inputs, picking, 2, [M - 1, 0], |value| value + 1e-3)
}

fn every_signature_passes_only_once_it_has_run(device: &Target) -> Result<()> {
    for signature in Signature::all() {
        let n = if signature.operation == Operation::Quantize { 1 } else { 11 };
        let mut trial = Trial::new(device, &problem_of(signature, [[2, 9, n, 37]]), &Setup::new())?;
        let (reference, idle) = (Reference::capture(trial.groups())?, trial.duplicate()?);
        device.run(trial.groups())?;
        let screened = reference.check_by(trial.groups(), Method::Randomised)?;
        for report in [trial.check()?, trial.check_against(&idle)?, screened] {
            ensure!(report.passed(), "{signature}: {report}");
        }
        ensure!(!idle.check_against(&trial)?.passed(), "{signature} passed beside a peer without a run");
        trial.reset()?;
        let (wrong, least) = (trial.check()?.mismatch_count(), 2 * 9);
        ensure!(wrong >= least, "{signature} has only {wrong} wrong elements before a run");
    }
    Ok(())
}

fn setups_that_do_not_apply_are_errors(device: &Target) -> Result<()> {
    [
        (Operation::Int4, S4, Setup::new().int4_scales([true, false]), "into floats"),
        (Operation::Softmax, F16, Setup::new().picking(), "only logsumexp"),
        (Operation::LogSumExp, F16, Setup::new().beta(1.0).in_place(), "no logits"),
        (Operation::Quantize, F16, Setup::new().alpha(2.0), "no alpha"),
    ]
    .into_iter()
    .try_for_each(|(operation, input, setup, words)| {
        let problem = Problem::new(operation, input, [[2, 1, 2]]);
        expect_error(Trial::new(device, &problem, &setup), ErrorKind::Unsupported, words)
    })
}
