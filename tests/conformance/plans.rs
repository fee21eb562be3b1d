//! Selecting, planning once and running many times.

use std::thread;

use anyhow::{Result, ensure};
use warpweft::DataType::{BF16, F32, S4};
use warpweft::verify::{Setup, Trial};
use warpweft::{Device, ErrorKind, Gemm, Layout, Operation, Problem, Timing};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        gemm_reruns_on_new_operands,
        softmax_reruns_on_new_operands,
        int4_reruns_on_new_operands,
        queued_runs_keep_their_own_operands,
        same_bits_every_time,
        same_bits_every_time_from_a_split_k,
        same_bits_every_time_from_stream_k,
        same_bits_every_time_from_softmax,
        selection_matches_the_plan,
        selection_says_why_not,
        workspace_is_small,
        timing_runs_every_copy,
        threads_share_a_device,
    ]
}

const GROUPS: [[usize; 3]; 3] = [[70, 300, 256], [0, 8, 32], [5, 40, 1024]];

fn reruns(device: &Target, problem: &Problem, last: Setup) -> Result<()> {
    let mut plan = device.plan(problem)?;
    let moved = Setup::new().seed(1).padding(32).offset(64).d_layout(Layout::ColumnMajor);
    for setup in [Setup::new(), moved, last.seed(2).separate_buffers()] {
        let mut trial = Trial::new(device, problem, &setup)?;
        plan.run(trial.groups())?;
        expect_correct(&trial)?;
    }
    Ok(())
}

fn gemm_reruns_on_new_operands(device: &Target) -> Result<()> {
    reruns(device, &Problem::new(Operation::Gemm, BF16, GROUPS), Setup::new().alpha(0.5).beta(2.0))
}

fn softmax_reruns_on_new_operands(device: &Target) -> Result<()> {
    reruns(device, &Problem::new(Operation::Softmax, BF16, GROUPS), Setup::new().alpha(0.125).beta(1.0))
}

fn int4_reruns_on_new_operands(device: &Target) -> Result<()> {
    reruns(device, &Problem::new(Operation::Int4, S4, GROUPS), Setup::new())
}

/// Nothing waits between the runs, so a table that was overwritten too early would show.
fn queued_runs_keep_their_own_operands(device: &Target) -> Result<()> {
    let problem = Problem::new(Operation::Gemm, BF16, GROUPS);
    let mut plan = device.plan(&problem)?;
    let setups = (1..12u8).map(|run| Setup::new().alpha(run.into()).offset(8 * usize::from(run)));
    let mut trials =
        setups.map(|setup| Trial::new(device, &problem, &setup)).collect::<Result<Vec<_>, _>>()?;
    trials.iter_mut().try_for_each(|trial| plan.run(trial.groups()))?;
    drop(plan);
    trials.iter().try_for_each(expect_correct)
}

fn repeats_its_bits(device: &Device, softmax: bool, runs: usize) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(100);
    let mut operand = |rows: usize| {
        let values = Vec::from_iter((0..rows * 1024).map(|_| random.f32() - 0.5));
        floats(device, BF16, &values, [rows, 1024])
    };
    let (a, b) = (operand(1)?, operand(512)?);
    let run = || -> Result<_> {
        let mut d = poisoned(device, F32, [1, 512])?;
        let gemm = Gemm::new(&a, b.t(), &mut d);
        device.run(if softmax { gemm.softmax() } else { gemm })?;
        Ok(d.read::<f32>()?)
    };
    let first = run()?;
    for number in 1..runs {
        ensure!(run()? == first, "run {number} differs from the first");
    }
    Ok(())
}

fn same_bits_every_time(device: &Target) -> Result<()> {
    repeats_its_bits(device, false, 100)
}

fn same_bits_every_time_from_a_split_k(device: &Target) -> Result<()> {
    ensure!(device.can_split_k(), Skipped("its kernels do not split K".into()));
    repeats_its_bits(&device.with(|options| options.splits(4)), false, 100)
}

fn same_bits_every_time_from_stream_k(device: &Target) -> Result<()> {
    ensure!(
        device.kernels().iter().any(|kernel| kernel.streams_k()),
        Skipped("its kernels do not stream K".into())
    );
    repeats_its_bits(&device.with(|options| options.stream_k(true)), false, 100)
}

fn same_bits_every_time_from_softmax(device: &Target) -> Result<()> {
    repeats_its_bits(device, true, 10)
}

fn selection_matches_the_plan(device: &Target) -> Result<()> {
    let problem = Problem::new(Operation::Softmax, BF16, GROUPS);
    let selection = device.select(&problem)?;
    assert_eq!(selection.kernel.signature, problem.signature());
    assert!(device.kernels().contains(&selection.kernel));
    assert_eq!(device.plan(&problem)?.selection(), &selection);
    Ok(())
}

fn selection_says_why_not(device: &Target) -> Result<()> {
    use ErrorKind::{InvalidArgument, Shape, Type, Unsupported};
    let [gemm, int4] = [(Operation::Gemm, BF16), (Operation::Int4, S4)]
        .map(|(kind, input)| Problem::new(kind, input, GROUPS));
    expect_error(
        device.with(|options| options.kernels_matching("no*such")).select(&gemm),
        Unsupported,
        "'no*such'",
    )?;
    expect_error(device.with(|options| options.swizzle(0)).select(&gemm), InvalidArgument, "swizzle")?;
    expect_error(device.with(|options| options.splits(17)).select(&gemm), InvalidArgument, "not 17")?;
    expect_error(device.select(&gemm.clone().alignment(3)), InvalidArgument, "power of two")?;
    expect_error(device.select(&gemm.d_type(S4)), Type, "bf16 to s4")?;
    expect_error(device.select(&int4.layouts(Layout::RowMajor, Layout::RowMajor)), Shape, "packed along K")
}

/// Logits must not be parked in the workspace, and a plain GEMM's must not grow with D.
fn workspace_is_small(device: &Target) -> Result<()> {
    const SIDE: usize = 8192;
    let bytes = |operation| device.select(&Problem::new(operation, BF16, [[SIDE, SIDE, 128]]));
    let [gemm, softmax] =
        [bytes(Operation::Gemm)?, bytes(Operation::Softmax)?].map(|found| found.workspace_bytes);
    ensure!(gemm <= 1 << 20, "a GEMM takes {gemm} bytes");
    ensure!(softmax <= SIDE * SIDE / 2, "a softmax takes {softmax} bytes");
    Ok(())
}

fn timing_runs_every_copy(device: &Target) -> Result<()> {
    let problem = Problem::new(Operation::Gemm, BF16, GROUPS);
    let first = Trial::new(device, &problem, &Setup::new())?;
    let mut trials = [first.duplicate()?, first];
    let times = device.plan(&problem)?.time(&mut trials.each_mut().map(Trial::groups), &Timing::new(2, 3))?;
    ensure!(times.len() == 3 && times.iter().all(|time| !time.is_zero()), "the times are {times:?}");
    trials.iter().try_for_each(expect_correct)
}

fn threads_share_a_device(device: &Target) -> Result<()> {
    let problem = &Problem::new(Operation::Gemm, BF16, GROUPS);
    let work = |seed| {
        let mut trial = Trial::new(device, problem, &Setup::new().seed(seed))?;
        (0..3).try_for_each(|_| device.run(trial.groups()))?;
        expect_correct(&trial)
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|seed| scope.spawn(move || work(seed)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}
