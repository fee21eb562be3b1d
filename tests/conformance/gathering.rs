//! Taking the rows that a list names, alone and as a product's A.

use anyhow::Result;
use warpweft::DataType::{BF16, E4M3, F16, F32, I32};
use warpweft::ErrorKind::{InvalidArgument, Shape, Type, Unsupported};
use warpweft::verify::Setup;
use warpweft::{Gate, Gemm, Operation, Options, Problem, Sizes, Step};

use crate::embedded::{Embedded, check, each_layout};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        random_rows,
        a_row_past_the_input_is_an_error,
        products_of_known_rows,
        random_products,
        kernels_that_gather
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![refusals]
}

fn random_rows(device: &Target) -> Result<()> {
    each_layout(|[_, rows, columns], gap, data_type, random| {
        let height = random.usize(1..=rows + 3);
        let x = Embedded::new(device, data_type, [1, height, columns], gap, random)?;
        let list =
            device.upload(&Vec::from_iter((0..rows).map(|_| random.i32(-2..height as i32))), [1, rows])?;
        let mut y = Embedded::new(device, data_type, [1, rows, columns], gap, random)?;
        check!(device, Step::gather_rows(x.view(), &list, y.view_mut()))?;
        y.expect_gaps_unchanged()
    })
}

fn a_row_past_the_input_is_an_error(target: &Target) -> Result<()> {
    let device = &target.alone()?;
    for (height, bad) in [(2, 2), (2, i32::MAX), (0, 0)] {
        let (x, rows) = (filled(device, F32, 1.0, [height, 8])?, device.upload(&[i32::MIN, bad], [1, 2])?);
        let mut y = poisoned(device, F32, [2, 8])?;
        let run = device.run_step(Step::gather_rows(&x, &rows, &mut y));
        expect_error(run.and(device.synchronize()), InvalidArgument, "entry 1")?;
        expect(&y, &[0.0; 16])?;
    }
    Ok(())
}

fn products_of_known_rows(device: &Target) -> Result<()> {
    let tokens = floats(device, BF16, &runs([(1.0, 8), (f32::NAN, 8), (3.0, 8)]), [3, 8])?;
    let experts = floats(device, BF16, &runs([(1.0, 64), (2.0, 64)]), [2, 8, 8])?;
    let (rows, ends) = (device.upload(&[2, 0, 2, -1, 0], [1, 5])?, device.upload(&[2, 4], [1, 2])?);
    let mut y = poisoned(device, BF16, [5, 8])?;
    run_checked(device, Gemm::new(&tokens, experts.t(), &mut y).gathered_rows(&rows).ragged_rows(&ends))?;
    expect(&y, &runs([(24.0, 8), (8.0, 8), (48.0, 8), (0.0, 16)]))
}

fn random_products(device: &Target) -> Result<()> {
    for (problem, setup) in [
        (Problem::new(Operation::Gemm, BF16, [[3, 150, 72, 64]]).sizes(Sizes::RaggedRows), Setup::new()),
        (Problem::new(Operation::Gemm, F16, [[33, 70, 41]]), Setup::new().beta(0.5)),
        (Problem::new(Operation::W4A16, BF16, [[200, 136, 128]]), Setup::new()),
        (Problem::new(Operation::Gemm, BF16, [[0, 8, 8]]), Setup::new()),
    ] {
        verify(device, &problem.gathered_rows(), &setup)?;
    }
    Ok(())
}

/// Each tile, on whole and cut steps of K, and then on tokens that are unaligned, missing or past the end.
fn kernels_that_gather(target: &Target) -> Result<()> {
    let gated = |group| Problem::new(Operation::Gemm, BF16, [group]).gated(Gate::SWIGLU).gathered_rows();
    for tile in ["64x64x", "128x128x", "256x128x"] {
        let pattern = target.narrowed(&format!("_gathering_*_{tile}"));
        let device = &target.alone()?.with_options(Options::new().kernels_matching(pattern));
        if device.select(&gated([1, 8, 16, 8])).is_err() {
            return Err(Skipped("its kernels leave gathering to a task".into()).into());
        }
        verify(device, &gated([1, 300, 144, 64]), &Setup::new())?;
        // Its many groups give a block a second tile, in few enough steps for a sanitizer.
        verify(device, &gated([90, 1200, 272, 200]).sizes(Sizes::RaggedRows), &Setup::new())?;
        verify(device, &gated([2, 300, 16, 840]).sizes(Sizes::RaggedRows), &Setup::new())?;

        let tokens = floats(device, BF16, &runs([(0.125, 73), (f32::NAN, 73), (0.25, 73)]), [3, 73])?;
        let (weights, mut y) = (filled(device, BF16, 4.0, [16, 72])?, poisoned(device, BF16, [4, 8])?);
        let rows = device.upload(&[2, -1, 0, 3], [1, 4])?;
        let gemm = Gemm::new(tokens.view().columns(1..)?, weights.t(), &mut y).gathered_rows(&rows);
        expect_error(
            device.run(gemm.gated(Gate::SWIGLU)).and(device.synchronize()),
            InvalidArgument,
            "entry 3",
        )?;
        expect(&y, &runs([(5184.0, 8), (0.0, 8), (1296.0, 8), (0.0, 8)]))?;
    }
    Ok(())
}

fn refusals(device: &Target) -> Result<()> {
    let (x, rows, mut y) =
        (device.zeros(F32, [4, 4])?, device.zeros(I32, [1, 3])?, device.zeros(F32, [3, 4])?);
    let (other, floats) = (device.zeros(F16, [4, 4])?, x.view().rows(..1)?.columns(..3)?);
    expect_error(device.run_step(Step::gather_rows(&x, floats, &mut y)), Type, "must be s32")?;
    expect_error(device.run_step(Step::gather_rows(&other, &rows, &mut y)), Type, "must be f16")?;
    let shorter = rows.view().columns(1..)?;
    expect_error(device.run_step(Step::gather_rows(&x, shorter, &mut y)), Shape, "must be [3, 1]")?;
    expect_error(device.run(Gemm::new(&x, &x, &mut y).gathered_rows(shorter)), Shape, "has 2 rows")?;
    expect_error(device.run(Gemm::new(x.t(), &x, &mut y).gathered_rows(&rows)), Shape, "must be row-major")?;

    let plan = |problem: Problem| device.plan(&problem.gathered_rows());
    expect_error(plan(Problem::new(Operation::Narrow, E4M3, [[8; 3]])), Type, "not e4m3")?;
    expect_error(plan(Problem::new(Operation::Gemm, F32, [[8; 3]; 2])), Unsupported, "one Gemm")?;
    let masked = Problem::new(Operation::Gemm, F32, [[2, 8, 8, 8]]).sizes(Sizes::MaskedRows);
    expect_error(plan(masked), Unsupported, "cannot be combined")
}
