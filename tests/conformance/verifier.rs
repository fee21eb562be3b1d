//! The verifier must report each fault with its place, and accept every honest way of adding up.

use std::ops::Range;

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F16, F32, I32, S4};
use warpweft::verify::{Distribution, Method, Reference, Report, Setup, Trial};
use warpweft::{DataType, ErrorKind, Gemm, Matrix, Operation, Problem, f16};

use crate::support::*;

pub const METHODS: [Method; 2] = [Method::Full, Method::Randomised];

/// A way of adding up the products of two vectors.
type Sum = fn(&[f32], &[f32]) -> f32;

pub fn tests() -> Vec<Test> {
    tests![
        one_wrong_element_in_the_last_batch,
        one_wrong_integer,
        one_dropped_step_of_k,
        one_dropped_step_of_positive_numbers,
        two_swapped_tiles,
        one_unwritten_tile,
        small_integers_allow_no_error,
        softmax_through_16_bit_logits,
        honest_sums_raise_no_alarm,
        trials_start_poisoned_and_can_be_reset,
        distributions_are_followed,
        bad_requests_are_errors,
    ]
}

/// A correct run, whose result can then be spoilt.
struct Subject {
    a: Matrix,
    b: Matrix,
    output: DataType,
    softmax: bool,
    /// The batch, rows and columns of D.
    shape: [usize; 3],
    result: Vec<f32>,
}

impl Subject {
    /// A and B, which is stored `[N, K]`, hold f16 values drawn by `draw`.
    fn new(
        device: &Target,
        [batch, m, n, k]: [usize; 4],
        output: DataType,
        softmax: bool,
        draw: fn(&mut Rng) -> f32,
    ) -> Result<Self> {
        let mut random = Rng::with_seed(k as u64);
        let mut operand = |rows: usize| {
            floats(
                device,
                F16,
                &Vec::from_iter((0..batch * rows * k).map(|_| draw(&mut random))),
                [batch, rows, k],
            )
        };
        let mut subject = Self {
            a: operand(m)?,
            b: operand(n)?,
            output,
            softmax,
            shape: [batch, m, n],
            result: Vec::new(),
        };
        let mut d = poisoned(device, output, subject.shape)?;
        device.run(subject.gemm(&mut d))?;
        subject.result = read_floats(&d)?;
        subject.expect_pass(device)?;
        Ok(subject)
    }

    fn gemm<'a>(&'a self, d: &'a mut Matrix) -> Gemm<'a> {
        let gemm = Gemm::new(&self.a, self.b.t(), d);
        if self.softmax { gemm.softmax() } else { gemm }
    }

    fn reports(&self, device: &Target) -> Result<Vec<Report>> {
        let mut d = floats(device, self.output, &self.result, self.shape)?;
        let gemm = self.gemm(&mut d);
        let reference = Reference::capture(&gemm)?;
        METHODS.into_iter().map(|method| Ok(reference.check_by(&gemm, method)?)).collect()
    }

    fn expect_pass(&self, device: &Target) -> Result<()> {
        for report in self.reports(device)? {
            ensure!(report.passed() && report.worst_ratio() <= 1.0, "a false alarm: {report}");
        }
        Ok(())
    }

    /// Both methods must fail, and blame only places in this block.
    fn expect_fault(
        &self,
        device: &Target,
        batch: usize,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<()> {
        for (report, method) in self.reports(device)?.iter().zip(METHODS) {
            ensure!(!report.passed() && report.worst_ratio() > 1.0, "the fault was missed: {report}");
            assert_eq!(report.method(), method);
            for wrong in report.mismatches() {
                let inside =
                    wrong.batch == batch && rows.contains(&wrong.row) && columns.contains(&wrong.column);
                let place = format!("batch {batch}, row {}, column {}", wrong.row, wrong.column);
                ensure!(inside && report.to_string().contains(&place), "the wrong place: {report}");
            }
        }
        Ok(())
    }

    /// Replaces each element of a block of the first matrix, given its value, A's row and B's column.
    fn recompute(
        &mut self,
        rows: Range<usize>,
        columns: Range<usize>,
        new: impl Fn(f32, &[f32], &[f32]) -> f32,
    ) -> Result<()> {
        let (a, b, k) = (read_floats(&self.a)?, read_floats(&self.b)?, self.a.shape().columns);
        for (row, column) in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
            let element = &mut self.result[row * self.shape[2] + column];
            *element = new(*element, &a[row * k..][..k], &b[column * k..][..k]);
        }
        Ok(())
    }
}

fn centred(random: &mut Rng) -> f32 {
    2.0 * random.f32() - 1.0
}

fn small_integer(random: &mut Rng) -> f32 {
    random.i8(-3..=3).into()
}

fn sequential_sum(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}

/// A tensor core aligns a block of products and the running sum to the largest of them, keeping
/// `extra_bits` more than f32 does. It truncates each of them, and then their total.
fn tensor_core_sum(a: &[f32], b: &[f32], block: usize, extra_bits: i32) -> f32 {
    let last_place = |value: f64, bits: i32| 2f64.powi(value.abs().max(1e-30).log2().floor() as i32 - bits);
    let truncate = |value: f64, unit: f64| (value / unit).trunc() * unit;
    a.chunks(block).zip(b.chunks(block)).fold(0.0, |sum: f64, (a, b)| {
        let terms = || a.iter().zip(b).map(|(a, b)| f64::from(a * b)).chain([sum]);
        let unit = last_place(terms().map(f64::abs).fold(0.0, f64::max), 23 + extra_bits);
        let total = terms().map(|term| truncate(term, unit)).sum();
        truncate(total, last_place(total, 23))
    }) as f32
}

fn one_wrong_element_in_the_last_batch(device: &Target) -> Result<()> {
    for (output, softmax, error) in [(F32, false, 0.01), (BF16, false, 2.0), (BF16, true, 0.05)] {
        let mut subject = Subject::new(device, [3, 70, 600, 64], output, softmax, centred)?;
        subject.result[(2 * 70 + 41) * 600 + 517] += error;
        subject.expect_fault(device, 2, 41..42, 517..518)?;
    }
    Ok(())
}

fn one_wrong_integer(device: &Target) -> Result<()> {
    let bytes = Vec::from_iter((0..300 * 512).map(|at: u32| (at.wrapping_mul(2_654_435_761) >> 24) as u8));
    let (input, mut d) = (device.upload_bytes(&bytes, S4, [300, 1024])?, device.zeros(I32, [300, 300])?);
    device.run(Gemm::new(&input, input.t(), &mut d))?;
    let mut result = d.read::<i32>()?;
    result[123 * 300 + 299] += 1;
    d.write(&result)?;
    let gemm = Gemm::new(&input, input.t(), &mut d);
    for method in METHODS {
        let report = Reference::capture(&gemm)?.check_by(&gemm, method)?;
        let found =
            Vec::from_iter(report.mismatches().iter().map(|wrong| (wrong.row, wrong.column, wrong.bound)));
        assert_eq!((found, report.max_error()), (vec![(123, 299, 0.0)], 1.0));
    }
    Ok(())
}

fn without_a_step(sum: f32, a: &[f32], b: &[f32]) -> f32 {
    sum - sequential_sum(&a[4096..4112], &b[4096..4112])
}

fn one_dropped_step_of_k(device: &Target) -> Result<()> {
    for output in [BF16, F32] {
        let mut subject = Subject::new(device, [1, 40, 96, 28_672], output, false, centred)?;
        subject.recompute(8..24, 32..96, without_a_step)?;
        subject.expect_fault(device, 0, 8..24, 32..96)?;
    }
    Ok(())
}

/// Here a typical step is smaller than honest rounding may be, and only the largest ones show. The
/// full method finds them in one tile. The randomised one needs them in the rows that it samples.
fn one_dropped_step_of_positive_numbers(device: &Target) -> Result<()> {
    let mut subject = Subject::new(device, [1, 16, 384, 28_672], F32, false, Rng::f32)?;
    subject.recompute(0..16, 0..64, without_a_step)?;
    let full = &subject.reports(device)?[0];
    ensure!(!full.passed() && full.mismatches().iter().all(|wrong| wrong.column < 64), "{full}");
    subject.recompute(0..16, 64..384, without_a_step)?;
    subject.expect_fault(device, 0, 0..16, 0..384)
}

fn two_swapped_tiles(device: &Target) -> Result<()> {
    for softmax in [false, true] {
        let mut subject = Subject::new(device, [1, 256, 512, 32], BF16, softmax, centred)?;
        for row in subject.result.chunks_mut(512).skip(64).take(64) {
            row[128..256].rotate_left(64);
        }
        subject.expect_fault(device, 0, 64..128, 128..256)?;
    }
    Ok(())
}

fn one_unwritten_tile(device: &Target) -> Result<()> {
    for softmax in [false, true] {
        let mut subject = Subject::new(device, [1, 256, 512, 32], F16, softmax, centred)?;
        subject.recompute(100..102, 300..308, |_, _, _| f32::NAN)?;
        subject.expect_fault(device, 0, 100..102, 300..308)?;
    }
    Ok(())
}

fn small_integers_allow_no_error(device: &Target) -> Result<()> {
    let mut subject = Subject::new(device, [1, 2, 8, 28_672], F32, false, small_integer)?;
    subject.recompute(1..2, 5..6, |sum, _, _| sum.next_up())?;
    subject.expect_fault(device, 0, 1..2, 5..6)
}

fn softmax_through_16_bit_logits(device: &Target) -> Result<()> {
    let mut subject = Subject::new(device, [1, 2, 64, 256], F16, true, centred)?;
    subject.recompute(0..2, 0..64, |_, a, b| f16::from_f32(sequential_sum(a, b)).to_f32().exp())?;
    for row in subject.result.chunks_mut(64) {
        let total: f32 = row.iter().sum();
        row.iter_mut().for_each(|weight| *weight /= total);
    }
    subject.expect_fault(device, 0, 0..2, 0..64)
}

fn honest_sums_raise_no_alarm(device: &Target) -> Result<()> {
    let draws: [fn(&mut Rng) -> f32; 5] =
        [centred, Rng::f32, |_| 0.1, |_| 0.73, |random| centred(random) * 2f32.powi(random.i32(-6..6))];
    let ways: [Sum; 3] =
        [sequential_sum, |a, b| tensor_core_sum(a, b, 16, 2), |a, b| tensor_core_sum(a, b, 8, 1)];
    for (side, k) in [(8, 1), (30, 16), (16, 300), (6, 4096), (2, 131_072)] {
        for draw in draws {
            let mut subject = Subject::new(device, [1, side, side, k], F32, false, draw)?;
            for way in ways {
                subject.recompute(0..side, 0..side, |_, a, b| way(a, b))?;
                subject.expect_pass(device)?;
            }
        }
    }
    Ok(())
}

fn trials_start_poisoned_and_can_be_reset(device: &Target) -> Result<()> {
    for (operation, input) in [(Operation::Gemm, BF16), (Operation::Softmax, F16), (Operation::Int4, S4)] {
        let mut trial = Trial::new(device, &Problem::new(operation, input, [[2, 9, 11, 5]]), &Setup::new())?;
        device.run(trial.groups())?;
        assert!(METHODS.iter().all(|&method| trial.check_by(method).is_ok_and(|report| report.passed())));
        assert_eq!(trial.duplicate()?.check()?.mismatch_count(), 2 * 9 * 11);
        trial.reset()?;
        assert_eq!(trial.check()?.mismatch_count(), 2 * 9 * 11);
    }
    Ok(())
}

/// The expected values of a trial that was never run show what its inputs were.
fn distributions_are_followed(device: &Target) -> Result<()> {
    const K: usize = 1 << 16;
    let first_sum = |input, k, setup: Setup| -> Result<f64> {
        let operation = if input == S4 { Operation::Int4 } else { Operation::Gemm };
        Ok(Trial::new(device, &Problem::new(operation, input, [[1, 1, k]]), &setup)?.check()?.mismatches()[0]
            .expected)
    };
    let from = |distribution| Setup::new().distribution(distribution);
    for input in [F32, S4] {
        assert_eq!(
            first_sum(input, 3, from(Distribution::Sequential { start: 1.0, delta: 2.0 }))?,
            1.0 + 9.0 + 25.0
        );
    }
    for distribution in
        [Distribution::Uniform { min: 1.0, max: 3.0 }, Distribution::Gaussian { mean: 2.0, stddev: 0.5 }]
    {
        let mean_product = first_sum(F32, K, from(distribution))? / K as f64;
        ensure!((mean_product - 4.0).abs() < 0.1, "{distribution:?} gave products of {mean_product}");
    }
    let [first, again, other] = [1, 1, 2].map(|seed| first_sum(F32, 99, Setup::new().seed(seed)).ok());
    assert!(first == again && first != other);
    Ok(())
}

fn bad_requests_are_errors(device: &Target) -> Result<()> {
    let trial = |operation, input, setup: Setup| {
        Trial::new(device, &Problem::new(operation, input, [[2, 2, 2]]), &setup)
    };
    let backwards = Setup::new().distribution(Distribution::Uniform { min: 1.0, max: 0.0 });
    expect_error(trial(Operation::Gemm, F32, backwards), ErrorKind::InvalidArgument, "negative width")?;
    expect_error(
        trial(Operation::Gemm, F32, Setup::new().padding(usize::MAX)),
        ErrorKind::Overflow,
        "limit",
    )?;
    expect_error(
        trial(Operation::Gemm, F32, Setup::new().offset(usize::MAX)),
        ErrorKind::Overflow,
        "too large",
    )?;
    expect_error(trial(Operation::Int4, S4, Setup::new().beta(1.0)), ErrorKind::Unsupported, "beta")?;

    let (input, mut d) = (device.zeros(F32, [2, 2])?, device.zeros(F32, [2, 2])?);
    let reference = Reference::capture(Gemm::new(&input, &input, &mut d))?;
    expect_error(reference.check([]), ErrorKind::Shape, "1 groups")?;
    expect_error(
        reference.check(Gemm::new(&input, &input, d.view_mut().rows(..1)?)),
        ErrorKind::Shape,
        "[1, 2]",
    )
}
