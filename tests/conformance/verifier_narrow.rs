//! The verifier must allow what fp8 tensor cores lose, and still catch real faults.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{E2M1, E4M3, F32};
use warpweft::quant::{pack_narrow, unpack_narrow};
use warpweft::verify::{Method, Reference, Report};
use warpweft::{ErrorKind, Gemm, Scaling};

use crate::narrow::{BLOCKWISE, narrow};
use crate::support::*;
use crate::verifier::METHODS;

const M: usize = 12;
const N: usize = 64;
const K: usize = 7168;
const BLOCKS: usize = K / 128;

pub fn tests() -> Vec<Test> {
    tests![
        fp8_tensor_cores_pass,
        sums_that_are_never_promoted_fail,
        a_dropped_step_and_a_wrong_scale_fail,
        small_integers_allow_no_error,
        a_wrong_code_or_scale_of_d_fails,
    ]
}

/// What Hopper's instruction makes of a sum and 32 products: 13 bits below the largest term's first.
fn tensor_core(sum: f64, products: impl Iterator<Item = f64>) -> f64 {
    let cut = |value: f64, size: f64| {
        let unit = (size.max(1e-30).log2().floor() - 13.0).exp2();
        (value / unit).trunc() * unit
    };
    let terms = Vec::from_iter(products.chain([sum]));
    let largest = terms.iter().fold(0.0, |largest, term| term.abs().max(largest));
    let total: f64 = terms.iter().map(|&term| cut(term, largest)).sum();
    cut(total, total.abs())
}

/// Rows of A and of B in e4m3, and a scale for each 128 values of A.
#[derive(Clone)]
struct Inputs {
    a: Vec<f32>,
    b: Vec<f32>,
    scales: Vec<f32>,
}

impl Inputs {
    fn new(draw: fn(&mut Rng) -> f32, scale: fn(&mut Rng) -> f32) -> Result<Self> {
        let mut random = Rng::with_seed(3);
        let mut rounded = |rows| {
            let values = Vec::from_iter((0..rows * K).map(|_| draw(&mut random)));
            unpack_narrow(&pack_narrow(&values, E4M3, [rows, K])?, E4M3, [rows, K])
        };
        let (a, b) = (rounded(M)?, rounded(N)?);
        Ok(Self { a, b, scales: (0..M * BLOCKS).map(|_| scale(&mut random)).collect() })
    }

    /// The product by tensor cores, whose sums go to f32 after each `promotion` products.
    fn product(&self, promotion: usize) -> Vec<f32> {
        let element = |at: usize| {
            let (row, column) = (&self.a[at / N * K..][..K], &self.b[at % N * K..][..K]);
            let products = |start| (start..start + 32).map(|k: usize| f64::from(row[k] * column[k]));
            let part = |start: usize| {
                let sum = (start..start + promotion).step_by(32).map(products).fold(0.0, tensor_core);
                sum as f32 * self.scales[at / N * BLOCKS + start / 128]
            };
            (0..K).step_by(promotion).map(part).sum()
        };
        (0..M * N).map(element).collect()
    }

    fn judge(&self, device: &Target, method: Method, result: &[f32]) -> Result<Report> {
        let (a, b) = (narrow(device, E4M3, &self.a, [M, K])?, narrow(device, E4M3, &self.b, [N, K])?);
        let (scales, mut d) = (device.upload(&self.scales, [M, BLOCKS])?, device.upload(result, [M, N])?);
        let gemm = Gemm::new(&a, b.t(), &mut d).a_scales(&scales, BLOCKWISE[0]);
        Ok(Reference::capture(&gemm)?.check_by(&gemm, method)?)
    }

    fn expect(&self, device: &Target, passes: bool, result: &[f32]) -> Result<()> {
        for method in METHODS {
            let report = self.judge(device, method, result)?;
            ensure!(report.passed() == passes, "{report}");
        }
        Ok(())
    }
}

fn centred(random: &mut Rng) -> f32 {
    2.0 * random.f32() - 1.0
}

fn near_one(random: &mut Rng) -> f32 {
    1.0 + random.f32()
}

fn fp8_tensor_cores_pass(device: &Target) -> Result<()> {
    let spiky = |random: &mut Rng| centred(random).powi(9) * 400.0;
    for draw in [centred, Rng::f32, spiky] {
        let inputs = Inputs::new(draw, near_one)?;
        [32, 128]
            .into_iter()
            .try_for_each(|promotion| inputs.expect(device, true, &inputs.product(promotion)))?;
    }
    Ok(())
}

fn sums_that_are_never_promoted_fail(device: &Target) -> Result<()> {
    let inputs = Inputs::new(Rng::f32, |_| 1.0)?;
    inputs.expect(device, false, &inputs.product(K))
}

fn a_dropped_step_and_a_wrong_scale_fail(device: &Target) -> Result<()> {
    let inputs = Inputs::new(centred, near_one)?;
    let (mut dropped, mut misscaled) = (inputs.clone(), inputs.clone());
    dropped.a[5 * K + 4096..][..32].fill(0.0);
    misscaled.scales[5 * BLOCKS + 7] *= 2.0;
    [dropped, misscaled].iter().try_for_each(|faulty| inputs.expect(device, false, &faulty.product(128)))
}

fn small_integers_allow_no_error(device: &Target) -> Result<()> {
    let inputs =
        Inputs::new(|random| random.i8(-3..=3).into(), |random| if random.bool() { 0.5 } else { 0.25 })?;
    let mut result = inputs.product(128);
    inputs.expect(device, true, &result)?;
    result[M * N - 1] = result[M * N - 1].next_up();
    inputs.expect(device, false, &result)
}

fn a_wrong_code_or_scale_of_d_fails(device: &Target) -> Result<()> {
    let inputs = Inputs::new(centred, near_one)?;
    let (a, b) = (narrow(device, E2M1, &inputs.a, [M, K])?, narrow(device, E4M3, &inputs.b, [N, K])?);
    let mut whole = device.zeros(F32, [1, 1])?;
    for (scaling, spoil_scale) in [(Scaling::MX, false), (Scaling::MX, true), (Scaling::blocks(1, 16), true)]
    {
        let (mut d, mut scales) =
            (device.zeros(E2M1, [M, N])?, device.zeros(scaling.data_type, scaling.shape([M, N]))?);
        let mut gemm = Gemm::new(&a, b.t(), &mut d).d_scales(&mut scales, scaling, 3.0);
        let reference = Reference::capture(&gemm)?;
        device.run(&mut gemm)?;
        ensure!(reference.check(&gemm)?.passed());

        let misfit = Gemm::new(&a, b.t(), &mut d).d_scales(&mut whole, Scaling::blocks(M, N), 1.0);
        expect_error(reference.check(misfit), ErrorKind::Unsupported, "16 or 32")?;

        let spoilt = if spoil_scale { &mut scales } else { &mut d };
        let mut bytes = spoilt.read_bytes()?;
        bytes[if spoilt.data_type() == F32 { 2 } else { 0 }] ^= 1;
        spoilt.write_bytes(&bytes)?;
        let report = reference.check(Gemm::new(&a, b.t(), &mut d).d_scales(&mut scales, scaling, 3.0))?;
        let column = if spoil_scale { N } else { 0 };
        let is_blamed =
            report.mismatch_count() > 8 || report.mismatches().iter().any(|wrong| wrong.column == column);
        ensure!(is_blamed && report.mismatches().iter().all(|wrong| wrong.row == 0), "{report}");
    }
    Ok(())
}
