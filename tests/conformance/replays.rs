//! Recording a sequence's run, and repeating it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use anyhow::Result;
use warpweft::DataType::{F32, I32};
use warpweft::ErrorKind::{InvalidArgument, Shape};
use warpweft::{Gemm, Matrix, Step, Steps, ViewMut};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_replay_follows_its_inputs_and_keeps_its_state,
        a_replay_keeps_the_memory_of_a_dropped_matrix,
        a_bad_index_in_a_replay_is_told_once,
        a_replay_is_doubted_as_a_run_is,
        a_run_unlike_the_plan_is_not_recorded,
    ]
}

/// Adds the row of `table` that `row` names to `sums`, and twice that row to `doubles`, in one grouped launch.
fn add_row(
    steps: &mut Steps<'_>,
    [table, identity]: [&Matrix; 2],
    [row, sums, doubles]: [ViewMut<'_>; 3],
) -> warpweft::Result<()> {
    let mut x = steps.temporary(F32, [1, 4])?;
    steps.push(Step::gather_rows(table, &row, &mut x))?;
    let add = |target| Gemm::new(&x, identity.t(), target).accumulate(1.0);
    steps.push(vec![add(sums), add(doubles).alpha(2.0)])
}

/// A table whose row r is all `r + 1`, the identity, and the operands of [`add_row`].
fn matrices(device: &Target) -> Result<([Matrix; 2], [Matrix; 3])> {
    let table = device.upload(&runs([(1.0, 4), (2.0, 4), (3.0, 4)]), [3, 4])?;
    let identity = device.upload(&Vec::from_iter((0..16).map(|at| f32::from(at % 5 == 0))), [4, 4])?;
    Ok((
        [table, identity],
        [device.zeros(I32, [1, 1])?, device.zeros(F32, [1, 4])?, device.zeros(F32, [1, 4])?],
    ))
}

fn lend(operands: &mut [Matrix; 3]) -> [ViewMut<'_>; 3] {
    operands.each_mut().map(Matrix::view_mut)
}

fn a_replay_follows_its_inputs_and_keeps_its_state(device: &Target) -> Result<()> {
    let ((weights, mut operands), (_, mut others)) = (matrices(device)?, matrices(device)?);
    let describe =
        |steps: &mut Steps<'_>, operands: [ViewMut<'_>; 3]| add_row(steps, weights.each_ref(), operands);
    let mut sequence = device.plan_sequence(|steps| describe(steps, lend(&mut operands)))?;
    for _ in 0..2 {
        sequence.run(|steps| describe(steps, lend(&mut others)))?;
        let mut replay = sequence.record(lend(&mut operands), describe)?;
        for row in [2, 0, 2] {
            replay.operands()[0].write(&[row])?;
            replay.run()?;
        }
        replay.run()?;
    }
    expect(&operands[1], &[20.0; 4]).and(expect(&operands[2], &[40.0; 4]))?;
    expect(&others[1], &[2.0; 4]).and(expect(&others[2], &[4.0; 4]))
}

fn a_replay_keeps_the_memory_of_a_dropped_matrix(device: &Target) -> Result<()> {
    let ([_, identity], mut operands) = matrices(device)?;
    let describe = |steps: &mut Steps<'_>, operands: [ViewMut<'_>; 3]| {
        add_row(steps, [&device.upload(&[5.0f32; 4], [1, 4])?, &identity], operands)
    };
    let mut sequence = device.plan_sequence(|steps| describe(steps, lend(&mut operands)))?;
    let mut replay = sequence.record(lend(&mut operands), describe)?;
    let _in_its_place = (0..8).map(|_| filled(device, F32, -1.0, [1, 4])).collect::<Result<Vec<_>>>()?;
    replay.run()?;
    drop(replay);
    expect(&operands[1], &[5.0; 4])
}

fn a_bad_index_in_a_replay_is_told_once(device: &Target) -> Result<()> {
    let device = &device.alone()?;
    let (weights, mut operands) = matrices(device)?;
    let describe =
        |steps: &mut Steps<'_>, operands: [ViewMut<'_>; 3]| add_row(steps, weights.each_ref(), operands);
    let mut sequence = device.plan_sequence(|steps| describe(steps, lend(&mut operands)))?;
    let mut replay = sequence.record(lend(&mut operands), describe)?;
    let mut step = |row: i32| {
        replay.operands()[0].write(&[row])?;
        replay.run().and_then(|()| replay.operands()[1].read::<f32>())
    };
    assert_eq!(step(0)?, [1.0; 4]);
    expect_error(step(3), InvalidArgument, "past the last row")?;
    assert_eq!(step(1)?, [3.0; 4]);
    Ok(())
}

fn a_replay_is_doubted_as_a_run_is(device: &Target) -> Result<()> {
    let device = &device.alone()?;
    let ((weights, mut operands), (_, mut others)) = (matrices(device)?, matrices(device)?);
    let describe =
        |steps: &mut Steps<'_>, operands: [ViewMut<'_>; 3]| add_row(steps, weights.each_ref(), operands);
    let mut sequence = device.plan_sequence(|steps| describe(steps, lend(&mut operands)))?;
    let another_waits = || thread::scope(|scope| scope.spawn(|| device.synchronize()).join().unwrap());
    sequence.record(lend(&mut others), describe)?.run().and_then(|()| device.synchronize())?;
    let mut replay = sequence.record(lend(&mut operands), describe)?;
    replay.run().and_then(|()| device.synchronize())?;
    replay.operands()[0].write(&[3])?;
    let queued = replay.run();
    let _may_hear_first = another_waits();
    expect_error(queued.and_then(|()| device.synchronize()), InvalidArgument, "past the last row")?;
    thread::scope(|scope| scope.spawn(|| expect(&others[1], &[1.0; 4])).join().unwrap())
}

fn a_run_unlike_the_plan_is_not_recorded(device: &Target) -> Result<()> {
    let (weights, mut operands) = matrices(device)?;
    let describe =
        |steps: &mut Steps<'_>, operands: [ViewMut<'_>; 3]| add_row(steps, weights.each_ref(), operands);
    let mut sequence = device.plan_sequence(|steps| describe(steps, lend(&mut operands)))?;
    let [row, sums, doubles] = lend(&mut operands);
    expect_error(sequence.record([row, sums.columns(..3)?, doubles], describe), Shape, "step 1")?;
    expect_error(sequence.record([], |_, []| Ok(())), InvalidArgument, "has 2 steps, but the run has 0")?;
    let panics = || sequence.record([], |_, []| resume_unwind(Box::new(()))).is_ok();
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    drop(sequence.record(lend(&mut operands), describe)?);
    expect(&operands[1], &[0.0; 4])?;
    sequence.run(|steps| describe(steps, lend(&mut operands)))?;
    expect(&operands[1], &[1.0; 4])
}
