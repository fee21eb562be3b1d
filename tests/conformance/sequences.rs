//! Planning a list of steps once, and running it with other operands and fewer rows.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F32, S4};
use warpweft::ErrorKind::{InvalidArgument, Shape};
use warpweft::quant::pack_s4;
use warpweft::{DataType, Device, Gemm, Matrix, Pairing, Step, Steps, View, ViewMut};

use crate::support::*;

const CAPACITY: usize = 300;
const WIDTH: usize = 256;

pub fn tests() -> Vec<Test> {
    tests![
        a_block_runs_with_any_number_of_rows,
        quantised_and_ragged_steps_take_fewer_rows,
        temporaries_share_memory_by_lifetime,
        reads_within_a_run_see_the_steps_before,
        runs_unlike_the_plan_are_refused,
        borrowed_bytes_are_read_and_never_written,
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![the_cpu_keeps_borrowed_bytes_and_copies_none]
}

/// Small whole numbers, whose sums are exact in any order.
fn whole_numbers(device: &Device, shape: [usize; 2], seed: u64) -> Result<Matrix> {
    let mut random = Rng::with_seed(seed);
    floats(device, BF16, &Vec::from_iter((0..shape[0] * shape[1]).map(|_| random.i8(-2..=2).into())), shape)
}

fn a_block_runs_with_any_number_of_rows(device: &Target) -> Result<()> {
    let (weight, gains) = (whole_numbers(device, [WIDTH, WIDTH], 1)?, whole_numbers(device, [1, WIDTH], 2)?);
    let frequencies = device.upload(&[0.01f32; 32], [1, 32])?;
    let positions = device.upload(&Vec::from_iter(0..CAPACITY as i32), [1, CAPACITY])?;
    let block = |steps: &mut Steps<'_>, x: View<'_>, y: ViewMut<'_>| {
        let (mut queries, positions) =
            (steps.temporary(F32, x.shape())?, positions.view().columns(..x.shape().rows)?);
        steps.push(Gemm::new(x, weight.t(), &mut queries))?;
        steps.push(Step::rope(
            queries.view_mut().split_heads(4)?,
            &frequencies,
            positions,
            Pairing::Halves,
        ))?;
        steps.push(Step::rms_norm(&queries, &gains, 1e-6, y))
    };
    let (x, mut y) =
        (whole_numbers(device, [CAPACITY, WIDTH], 3)?, filled(device, F32, -1.0, [CAPACITY, WIDTH])?);
    let mut sequence = device.plan_sequence(|steps| block(steps, x.view(), y.view_mut()))?;
    expect(&y, &[-1.0; CAPACITY * WIDTH])?;

    for rows in [CAPACITY, 1, 0, 129, 17] {
        let x = whole_numbers(device, [rows, WIDTH], rows as u64)?;
        y.write(&[-1.0f32; CAPACITY * WIDTH])?;
        sequence.run(|steps| block(steps, x.view(), y.view_mut().rows(..rows)?))?;

        let (mut queries, mut expected) = (device.zeros(F32, x.shape())?, device.zeros(F32, x.shape())?);
        device.run(Gemm::new(&x, weight.t(), &mut queries))?;
        let heads = queries.view_mut().split_heads(4)?;
        device.run_step(Step::rope(
            heads,
            &frequencies,
            positions.view().columns(..rows)?,
            Pairing::Halves,
        ))?;
        device.run_step(Step::rms_norm(&queries, &gains, 1e-6, &mut expected))?;
        expect(&y, &[expected.read::<f32>()?, vec![-1.0; (CAPACITY - rows) * WIDTH]].concat())?;
    }
    Ok(())
}

fn quantised_and_ragged_steps_take_fewer_rows(device: &Target) -> Result<()> {
    let codes = [vec![1; 8 * WIDTH], vec![2; 8 * WIDTH]].concat();
    let experts = device.upload_bytes(&pack_s4(&codes, [2, 8, WIDTH])?, S4, [2, 8, WIDTH])?;
    let layer = |steps: &mut Steps<'_>, x: View<'_>, ends: &Matrix, y: ViewMut<'_>| {
        let (mut codes, mut scales) =
            (steps.temporary(S4, x.shape())?, steps.temporary(F32, [x.shape().rows, 1])?);
        steps.push(Gemm::quantize_rows(x, &mut codes, &mut scales))?;
        steps.push(Gemm::new(&codes, experts.t(), y).row_scales(&scales).ragged_rows(ends))
    };
    let (x, mut y) = (filled(device, BF16, 14.0, [CAPACITY, WIDTH])?, poisoned(device, F32, [CAPACITY, 8])?);
    let ends = device.upload(&[0, 0], [1, 2])?;
    let mut sequence = device.plan_sequence(|steps| layer(steps, x.view(), &ends, y.view_mut()))?;
    for [first, second, rest] in [[200, 99, 1], [2, 3, 2]] {
        let (rows, ends) =
            (first + second + rest, device.upload(&[first as i32, (first + second) as i32], [1, 2])?);
        sequence.run(|steps| layer(steps, x.view().rows(..rows)?, &ends, y.view_mut().rows(..rows)?))?;
        let sum = 14.0 * WIDTH as f32;
        expect_near(
            y.view().rows(..rows)?,
            &runs([(sum, 8 * first), (2.0 * sum, 8 * second), (0.0, 8 * rest)]),
            1e-6,
        )?;
    }
    Ok(())
}

/// Doubles `x` so many times, through a temporary for each.
fn doubling(
    steps: &mut Steps<'_>,
    times: usize,
    identity: &Matrix,
    x: View<'_>,
    y: ViewMut<'_>,
) -> warpweft::Result<()> {
    let mut last: Option<Matrix> = None;
    for _ in 1..times {
        let mut next = steps.temporary(F32, x.shape())?;
        steps.push(Gemm::new(last.as_ref().map_or(x, Matrix::view), identity.t(), &mut next).alpha(2.0))?;
        last = Some(next);
    }
    steps.push(Gemm::new(last.as_ref().map_or(x, Matrix::view), identity.t(), y).alpha(2.0))
}

/// The identity, an `x` of ones, and a `y`, each with rows of 4.
fn operands(device: &Device, rows: usize) -> Result<[Matrix; 3]> {
    let identity = device.upload(&Vec::from_iter((0..16).map(|at| f32::from(at % 5 == 0))), [4, 4])?;
    Ok([identity, filled(device, F32, 1.0, [rows, 4])?, poisoned(device, F32, [rows, 4])?])
}

fn temporaries_share_memory_by_lifetime(device: &Target) -> Result<()> {
    let [identity, x, mut y] = operands(device, 1024)?;
    let mut plan =
        |times| device.plan_sequence(|steps| doubling(steps, times, &identity, x.view(), y.view_mut()));
    let (alone, mut sequence) = (plan(1)?, plan(10)?);
    assert_eq!(sequence.byte_len() - alone.byte_len(), 2 * 1024 * 4 * size_of::<f32>());
    sequence.run(|steps| doubling(steps, 10, &identity, x.view(), y.view_mut()))?;
    expect(&y, &[1024.0; 4096])
}

fn reads_within_a_run_see_the_steps_before(device: &Target) -> Result<()> {
    let [identity, mut x, mut y] = operands(device, 1)?;
    let mut sequence = device.plan_sequence(|steps| {
        (0..2).try_for_each(|_| steps.push(Gemm::new(&x, identity.t(), &mut y).accumulate(1.0)))
    })?;
    y.write(&[0.0f32; 4])?;
    sequence.run(|steps| {
        steps.push(Gemm::new(&x, identity.t(), &mut y).accumulate(1.0))?;
        x.write(&[10.0f32; 4])?;
        steps.push(Gemm::new(&x, identity.t(), &mut y).accumulate(1.0))?;
        y.read::<f32>().map(|found| assert_eq!(found, [11.0; 4]))
    })?;
    Ok(())
}

fn runs_unlike_the_plan_are_refused(device: &Target) -> Result<()> {
    let ([identity, x, mut y], [_, tall, mut tall_y]) = (operands(device, 4)?, operands(device, 5)?);
    let mut sequence = device.plan_sequence(|steps| doubling(steps, 2, &identity, x.view(), y.view_mut()))?;
    let mut run = |times, x: &Matrix, y: &mut Matrix| {
        sequence.run(|steps| doubling(steps, times, &identity, x.view(), y.view_mut()))
    };
    expect_error(run(1, &x, &mut y), InvalidArgument, "has 2 steps, but the run has 1")?;
    expect_error(run(3, &x, &mut y), InvalidArgument, "planned with only 1 temporaries")?;
    expect_error(run(2, &tall, &mut tall_y), Shape, "temporary 0 takes 80 bytes, but only 64")?;
    expect_error(
        run(1, &tall, &mut tall_y),
        Shape,
        "step 0: the plan is for 4x4x4, but the operands are 5x4x4",
    )?;
    let norm = sequence.run(|steps| steps.push(Step::rms_norm(&x, x.view().rows(..1)?, 1e-6, &mut y)));
    expect_error(norm, InvalidArgument, "was planned as a product")?;

    let mut kept = None;
    let keeping = sequence.run(|steps| steps.temporary(F32, [4, 4]).map(|temporary| kept = Some(temporary)));
    expect_error(keeping, InvalidArgument, "but the run has 0")?;
    let mut run =
        |y: &mut Matrix| sequence.run(|steps| doubling(steps, 2, &identity, x.view(), y.view_mut()));
    expect_error(run(&mut y), InvalidArgument, "kept longer")?;
    drop(kept);
    run(&mut y)?;
    expect(&y, &[4.0; 16])
}

fn borrowed_bytes_are_read_and_never_written(device: &Target) -> Result<()> {
    let [identity, x, mut y] = operands(device, 4)?;
    let mut lent = device.borrow_bytes([3.0f32; 16].map(f32::to_le_bytes).concat(), F32, [4, 4])?;
    device.run(Gemm::new(&lent, identity.t(), &mut y))?;
    expect(&y, &[3.0; 16])?;
    expect_error(lent.write(&[0.0f32; 16]), InvalidArgument, "cannot be written")?;
    expect_error(
        device.run(Gemm::new(&x, identity.t(), &mut lent)),
        InvalidArgument,
        "D: a matrix of borrowed bytes",
    )?;
    expect_error(
        device.run_step(Step::rms_norm(&x, x.view().rows(..1)?, 1.0, &mut lent)),
        InvalidArgument,
        "borrowed",
    )?;
    expect_error(device.borrow_bytes([0; 6], F32, [1, 2]), Shape, "takes 8 bytes")?;
    expect(&lent, &[3.0; 16])
}

fn the_cpu_keeps_borrowed_bytes_and_copies_none(device: &Target) -> Result<()> {
    /// Part of a file that several matrices share.
    struct Slice(std::sync::Arc<[u32]>, std::ops::Range<usize>);

    impl AsRef<[u8]> for Slice {
        fn as_ref(&self) -> &[u8] {
            &bytemuck::cast_slice(&self.0)[self.1.clone()]
        }
    }

    let file = std::sync::Arc::<[u32]>::from([0x3F80_3F80; 4]);
    let borrow = |bytes| device.borrow_bytes(Slice(file.clone(), bytes), DataType::BF16, [1, 3]);
    let holders = || std::sync::Arc::strong_count(&file) - 1;
    let (aligned, odd) = (borrow(2..8)?, borrow(1..7)?);
    ensure!(holders() == 1, "only the aligned bytes are borrowed, but {} hold the file", holders());
    expect(&aligned, &[1.0; 3])?;
    assert_eq!(odd.read_bytes()?, [0x3F, 0x80].repeat(3));
    drop(aligned);
    assert_eq!(holders(), 0);
    Ok(())
}
