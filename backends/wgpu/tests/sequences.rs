//! A sequence is one submission, and holding its launches back changes no order.

use std::sync::atomic::Ordering;

use super::{gpu_of, open};
use crate::DataType::{F32, I32, S4};
use crate::backends::wgpu::runtime::tier::Tier;
use crate::{Device, Experts, Gate, Gemm, Matrix, Moe, Result, Routing, Scaling, Step, Steps, View, ViewMut};

/// The submissions that `work` makes, and the buffers and pipelines.
fn count(device: &Device, work: impl FnOnce() -> Result<()>) -> [usize; 2] {
    let counts =
        || [&gpu_of(device).submissions, &gpu_of(device).made].map(|count| count.load(Ordering::Relaxed));
    let before = counts();
    work().unwrap();
    std::array::from_fn(|at| counts()[at] - before[at])
}

fn scalar(device: &Device, value: f32) -> Matrix {
    device.upload(&[value], [1, 1]).unwrap()
}

/// Adds `alpha` times the square of `x` to `sum`, in each of `count` steps.
fn add_squares(steps: &mut Steps<'_>, count: usize, alpha: f32, x: &Matrix, sum: &mut Matrix) -> Result<()> {
    (0..count).try_for_each(|_| steps.push(Gemm::new(x, x, &mut *sum).alpha(alpha).accumulate(1.0)))
}

#[test]
fn a_run_is_one_submission_and_makes_nothing() {
    let device = Device::from_backend(open(Tier::Auto));
    let (gains, weight) =
        (device.upload(&[1.0f32; 8], [1, 8]).unwrap(), device.upload(&[0.875f32; 16], [2, 8]).unwrap());
    let block = |steps: &mut Steps<'_>, x: View<'_>, scales: ViewMut<'_>| {
        let rows = x.shape().rows;
        let (mut normed, mut y) = (steps.temporary(F32, x.shape())?, steps.temporary(F32, [rows, 2])?);
        let mut codes = steps.temporary(S4, [rows, 2])?;
        steps.push(Step::rms_norm(x, &gains, 1e-9, &mut normed))?;
        steps.push(Gemm::new(&normed, weight.t(), &mut y))?;
        steps.push(Step::quantize_rows(&y, &mut codes, scales, Scaling::PER_LINE))
    };
    let (x, mut scales) = (device.upload(&[3.0f32; 45], [5, 9]).unwrap(), device.zeros(F32, [5, 1]).unwrap());
    let aligned = device.upload(&[3.0f32; 40], [5, 8]).unwrap();
    let mut sequence = device.plan_sequence(|steps| block(steps, aligned.view(), scales.view_mut())).unwrap();
    // New rows and a new alignment rewrite every script.
    for (x, rows) in [(x.view().columns(1..).unwrap(), 2), (aligned.view(), 5)] {
        let run = || sequence.run(|steps| block(steps, x.rows(..rows)?, scales.view_mut().rows(..rows)?));
        assert_eq!(count(&device, run), [1, 0]);
        assert!(scales.read::<f32>().unwrap()[..rows].iter().all(|scale| (scale - 1.0).abs() < 1e-5));
    }
}

#[test]
fn recorded_steps_share_a_script_if_they_are_alike() {
    let device = Device::from_backend(open(Tier::Auto));
    let (x, mut sum) = (scalar(&device, 1.0), scalar(&device, 0.0));
    let describe = |steps: &mut Steps<'_>, [mut sum]: [ViewMut<'_>; 1]| {
        let add = |alpha| steps.push(Gemm::new(&x, &x, sum.reborrow()).alpha(alpha).accumulate(1.0));
        [1.0, 10.0, 1.0, 10.0, 1.0].into_iter().try_for_each(add)
    };
    let mut sequence = device.plan_sequence(|steps| describe(steps, [sum.view_mut()])).unwrap();
    assert_eq!(count(&device, || sequence.record([sum.view_mut()], describe)?.run()), [1, 2]);
    assert_eq!(sum.read::<f32>().unwrap(), [23.0]);
}

#[test]
fn what_comes_between_steps_keeps_its_place() {
    let device = &Device::from_backend(open(Tier::Auto));
    let (mut x, mut sum, mut copy) = (scalar(device, 2.0), scalar(device, 0.0), scalar(device, 0.0));
    let mut sequence = device.plan_sequence(|steps| add_squares(steps, 3, 1.0, &x, &mut sum)).unwrap();
    let run = sequence.run(|steps| {
        add_squares(steps, 1, 1.0, &x, &mut sum)?;
        x.write(&[3.0f32])?;
        add_squares(steps, 1, 1.0, &x, &mut sum)?;
        std::thread::scope(|scope| {
            scope.spawn(|| device.run(Gemm::new(&sum, &x, &mut copy))).join().unwrap()
        })?;
        add_squares(steps, 1, 1.0, &x, &mut sum)?;
        assert_eq!(sum.read::<f32>()?, [22.0]);
        Ok(())
    });
    assert_eq!(run.and_then(|()| copy.read::<f32>()), Ok(vec![39.0]));
}

#[test]
fn a_script_is_not_rewritten_under_a_launch_that_is_still_held() {
    let device = Device::from_backend(open(Tier::Auto));
    let (x, mut sum) = (scalar(&device, 1.0), scalar(&device, 0.0));
    let mut sequence = device.plan_sequence(|steps| add_squares(steps, 1, 1.0, &x, &mut sum)).unwrap();
    // Unwinding skips the flush at the end of the run.
    let abandon = |steps: &mut Steps<'_>| {
        add_squares(steps, 1, 1.0, &x, &mut sum)?;
        std::panic::resume_unwind(Box::new(()))
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| sequence.run(abandon))).is_err());
    sequence.run(|steps| add_squares(steps, 1, 10.0, &x, &mut sum)).unwrap();
    assert_eq!(sum.read::<f32>().unwrap(), [11.0]);
}

#[test]
fn a_long_run_is_still_cut_for_the_watchdog() {
    let mut backend = open(Tier::Auto);
    backend.runtime.bounds.submission_ns = 1.0;
    let device = Device::from_backend(backend);
    let (x, mut sum) = (scalar(&device, 1.0), scalar(&device, 0.0));
    let mut sequence = device.plan_sequence(|steps| add_squares(steps, 4, 1.0, &x, &mut sum)).unwrap();
    assert_eq!(count(&device, || sequence.run(|steps| add_squares(steps, 4, 1.0, &x, &mut sum))), [4, 0]);
    assert_eq!(sum.read::<f32>().unwrap(), [4.0]);
}

#[test]
fn threads_run_their_own_sequences_side_by_side() {
    let device = &Device::from_backend(open(Tier::Auto));
    let work = || {
        let (x, mut sum) = (scalar(device, 1.0), scalar(device, 0.0));
        let mut sequence = device.plan_sequence(|steps| add_squares(steps, 3, 1.0, &x, &mut sum)).unwrap();
        for round in 1..=40u8 {
            sequence.run(|steps| add_squares(steps, 3, round.into(), &x, &mut sum)).unwrap();
        }
        assert_eq!(sum.read::<f32>().unwrap(), [3.0 * 820.0]);
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
}

#[test]
fn a_layer_takes_three_dispatches_for_one_token_and_its_router_one() {
    let mut backend = open(Tier::Auto);
    // Each dispatch is then a submission, and none is cut.
    (backend.runtime.bounds.submission_ns, backend.runtime.bounds.compute_units) = (1.0, 64);
    let device = Device::from_backend(backend);
    let zeros = |data_type, shape: [usize; 3]| device.zeros(data_type, shape).unwrap();
    let (gate_up, down, x, mut y) =
        (zeros(F32, [4, 8, 4]), zeros(F32, [4, 4, 4]), zeros(F32, [1, 40, 4]), zeros(F32, [1, 40, 4]));
    let (ids, weights) = (zeros(I32, [1, 40, 1]), zeros(F32, [1, 40, 1]));
    let mut layer = |steps: &mut Steps<'_>, tokens: usize| {
        let [x, ids, weights] = [&x, &ids, &weights].map(|matrix| matrix.view().rows(..tokens).unwrap());
        steps.moe(Moe::chosen(
            x,
            ids,
            weights,
            Experts::gated(&gate_up, Gate::SWIGLU, &down),
            y.view_mut().rows(..tokens)?,
        ))
    };
    let mut sequence = device.plan_sequence(|steps| layer(steps, 40)).unwrap();
    assert_eq!(count(&device, || sequence.run(|steps| layer(steps, 1))), [3, 0]);

    let router = zeros(F32, [1, 4, 4]);
    let mut routed = |steps: &mut Steps<'_>| {
        let (experts, y) = (Experts::gated(&gate_up, Gate::SWIGLU, &down), y.view_mut().rows(..1)?);
        steps.moe(Moe::routed(x.view().rows(..1)?, &router, Routing::softmax(1), experts, y))
    };
    let mut sequence = device.plan_sequence(&mut routed).unwrap();
    assert_eq!(count(&device, || sequence.run(routed)), [4, 0]);
}
