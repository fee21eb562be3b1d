//! Heavy and long use of every backend. The tests run one at a time, since they measure the process.
//!
//! A software adapter gets a twentieth of the launches and plans, unless `WARPWEFT_TEST_EVERYTHING` is set.

#[path = "../common/machine.rs"]
mod machine;
mod memory;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::{Arguments, Completion};
use warpweft::DataType::{BF16, F32, S4};
use warpweft::verify::{Setup, Trial};
use warpweft::{Device, ErrorKind, Gemm, Operation, Problem, Sizes};

use memory::Usage;

type Test = fn(&Device) -> Result<Completion>;

const TESTS: [(&str, Test); 6] = [
    ("eight_threads_share_a_device", eight_threads_share_a_device),
    ("launches_keep_memory_flat", launches_keep_memory_flat),
    ("plans_keep_memory_flat", plans_keep_memory_flat),
    ("a_planted_leak_is_seen", a_planted_leak_is_seen),
    ("ten_times_the_work_costs_in_proportion", ten_times_the_work_costs_in_proportion),
    ("a_full_device_recovers", a_full_device_recovers),
];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for &backend in Device::backend_names() {
        let device = Device::open(backend);
        let is_required = machine::must_open(backend);
        for (name, test) in TESTS {
            let device = device.clone();
            trials.push(libtest_mimic::Trial::ignorable_test(format!("{backend}::{name}"), move || {
                match device {
                    Err(error) if !is_required => Ok(Completion::ignored_with(error)),
                    device => test(&device?).map_err(|error| format!("{error:#}").into()),
                }
            }));
        }
    }
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit_code()
}

fn is_software_adapter(device: &Device) -> bool {
    device.info().backend == "wgpu" && !device.info().is_gpu
}

fn scaled(device: &Device, count: usize) -> usize {
    if is_software_adapter(device) && env::var_os("WARPWEFT_TEST_EVERYTHING").is_none() {
        count / 20
    } else {
        count
    }
}

fn expect_correct(trial: &Trial) -> Result<()> {
    let report = trial.check()?;
    ensure!(report.passed(), "{report}");
    Ok(())
}

fn eight_threads_share_a_device(device: &Device) -> Result<Completion> {
    let problems = [
        Problem::new(Operation::Gemm, BF16, [[40, 64, 64], [0, 8, 8], [33, 40, 128]]),
        Problem::new(Operation::Gemm, BF16, [[3, 120, 64, 64]]).sizes(Sizes::RaggedRows),
        Problem::new(Operation::Softmax, BF16, [[40, 64, 64]]),
        Problem::new(Operation::Int4, S4, [[40, 64, 128]]),
    ];
    let work = |thread: usize| {
        (thread..thread + scaled(device, 80)).try_for_each(|round| {
            let problem = &problems[round % problems.len()];
            let mut trial = Trial::new(device, problem, &Setup::new().seed((8 * round + thread) as u64))?;
            match thread % 2 {
                0 => device.run(trial.groups())?,
                _ => device.plan(problem)?.run(trial.groups())?,
            }
            expect_correct(&trial).with_context(|| format!("thread {thread} on {problem:?}"))
        })
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..8).map(|thread| scope.spawn(move || work(thread))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })?;
    Ok(Completion::Completed)
}

/// Takes `count` steps after a warm-up, and checks the memory before anything has waited for them.
fn keeps_memory_flat(
    device: &Device,
    count: usize,
    mut step: impl FnMut(usize) -> Result<()>,
) -> Result<Completion> {
    (0..count / 10).try_for_each(&mut step)?;
    let Some(before) = Usage::now(device) else { return Ok(Completion::ignored_with("it needs Linux")) };
    (0..count).try_for_each(&mut step)?;
    let growth = Usage::now(device).context("the memory in use")?.since(before);
    print!("{count} took {growth} more: ");
    ensure!(growth.is_flat(), "{count} of them took {growth} more");
    Ok(Completion::Completed)
}

fn launches_keep_memory_flat(device: &Device) -> Result<Completion> {
    let (one, end) = (device.upload(&[1.0f32, 0.0, 0.0, 0.0], [1, 4])?, device.upload(&[1], [1, 1])?);
    let mut totals = device.zeros(F32, [1, 2])?;
    let mut plan = device.plan(&Problem::new(Operation::Gemm, F32, [[1, 1, 4]]).sizes(Sizes::RaggedRows))?;
    let mut expected = [0.0; 2];
    // Each launch differs from the last in its scalar and its output.
    let outcome = keeps_memory_flat(device, scaled(device, 100_000), |launch| {
        let (column, alpha) = (launch % 2, (launch % 3) as f32);
        expected[column] += alpha;
        let total = totals.view_mut().columns(column..=column)?;
        Ok(plan.run(Gemm::new(&one, one.t(), total).alpha(alpha).accumulate(1.0).ragged_rows(&end))?)
    })?;
    assert_eq!(totals.read::<f32>()?, expected);
    Ok(outcome)
}

fn plans_keep_memory_flat(device: &Device) -> Result<Completion> {
    let mut total = device.zeros(F32, [1, 1])?;
    let mut expected = 0.0;
    // More shapes than a device keeps plans for.
    let outcome = keeps_memory_flat(device, scaled(device, 10_000), |number| {
        let k = 4 * (1 + number % 40);
        let ones = device.upload(&vec![1.0f32; k], [1, k])?;
        expected += k as f32;
        let gemm = Gemm::new(&ones, ones.t(), &mut total).accumulate(1.0);
        Ok(if number % 80 < 40 { device.run(gemm) } else { device.plan(&Problem::of(&gemm)?)?.run(gemm) }?)
    })?;
    assert_eq!(total.read::<f32>()?, [expected]);
    Ok(outcome)
}

fn a_planted_leak_is_seen(device: &Device) -> Result<Completion> {
    let (ones, mut leaked) = (vec![1.0f32; 1 << 18], Vec::new());
    let outcome = keeps_memory_flat(device, 500, |_| {
        leaked.push(device.upload(&ones, [1, ones.len()])?);
        Ok(())
    });
    match outcome {
        Err(error) if error.to_string().starts_with("500 of them took") => Ok(Completion::Completed),
        Ok(Completion::Completed) => bail!("a leak of 500 MiB went unseen"),
        other => other,
    }
}

/// The least time that planning and running takes, and the workspace.
fn cost(device: &Device, problem: &Problem) -> Result<(Duration, usize)> {
    let mut trial = Trial::new(device, problem, &Setup::new())?;
    let mut time = || {
        let start = Instant::now();
        device.plan(problem)?.run(trial.groups())?;
        device.synchronize().map(|()| start.elapsed())
    };
    let least = time()?.min(time()?).min(time()?);
    expect_correct(&trial)?;
    Ok((least, device.select(problem)?.workspace_bytes))
}

fn ten_times_the_work_costs_in_proportion(device: &Device) -> Result<Completion> {
    /// Makes a problem whose work is in proportion to the argument.
    type Sizing = fn(usize) -> Problem;
    let on_a_gpu: [(&str, Sizing); 6] = [
        ("groups", |scale| Problem::new(Operation::Gemm, BF16, vec![[64; 3]; 2000 * scale])),
        ("experts", |scale| {
            Problem::new(Operation::Gemm, BF16, [[2000 * scale, 128_000 * scale, 64, 64]])
                .sizes(Sizes::RaggedRows)
        }),
        ("rows", |scale| Problem::new(Operation::Gemm, BF16, [[8192 * scale, 2048, 2048]])),
        ("depth", |scale| Problem::new(Operation::Gemm, BF16, [[2048, 2048, 8192 * scale]])),
        ("softmax columns", |scale| Problem::new(Operation::Softmax, BF16, [[512, 32_768 * scale, 256]])),
        ("int4 rows", |scale| Problem::new(Operation::Int4, S4, [[4096 * scale, 2048, 8192]])),
    ];
    let on_the_host: [(&str, Sizing); 3] = [
        ("groups", |scale| Problem::new(Operation::Gemm, BF16, vec![[40, 64, 64]; 20 * scale])),
        ("experts", |scale| {
            Problem::new(Operation::Gemm, BF16, [[20 * scale, 800 * scale, 64, 64]]).sizes(Sizes::RaggedRows)
        }),
        ("softmax rows", |scale| Problem::new(Operation::Softmax, BF16, [[1024 * scale, 64, 64]])),
    ];
    for (name, problem) in if device.info().is_gpu { &on_a_gpu[..] } else { &on_the_host } {
        let ((time, bytes), (more_time, more_bytes)) =
            (cost(device, &problem(1))?, cost(device, &problem(10))?);
        let ratio = more_time.div_duration_f64(time);
        print!("{name} {ratio:.1}x, ");
        // Quadratic work would take a hundred times as long. The rest of the margin is for a busy machine.
        ensure!(ratio < 40.0, "ten times the {name} took {more_time:?}, after {time:?}");
        ensure!(
            more_bytes <= 11 * bytes + (8 << 20),
            "ten times the {name} took {more_bytes} bytes, after {bytes}"
        );
    }
    Ok(Completion::Completed)
}

fn a_full_device_recovers(device: &Device) -> Result<Completion> {
    if device.info().memory_bytes.is_none() && Usage::now(device).is_none_or(|usage| usage.gpu.is_none()) {
        return Ok(Completion::ignored_with(
            "this device's memory may be the host's, which has no safe limit",
        ));
    }
    let problem = Problem::new(Operation::Gemm, BF16, [[40, 64, 64]]);
    let (mut trial, mut plan) = (Trial::new(device, &problem, &Setup::new())?, device.plan(&problem)?);
    let mut counts = Vec::new();
    for _ in 0..2 {
        let mut hoard = Vec::new();
        let quarter_gibibytes = iter::repeat_with(|| device.zeros(F32, [1 << 13, 1 << 13]));
        let refusal =
            quarter_gibibytes.take(1 << 14).find_map(|matrix| matrix.map(|held| hoard.push(held)).err());
        let refusal = refusal.context("4 TiB were granted")?;
        ensure!(refusal.kind() == ErrorKind::OutOfMemory, "{:?}: {refusal}", refusal.kind());
        // What was planned before still runs.
        plan.run(trial.groups())?;
        counts.push(hoard.len());
    }
    print!("{counts:?} quarters of a GiB: ");
    ensure!(counts[1] + 1 >= counts[0], "the device held {counts:?} matrices in turn");
    expect_correct(&trial)?;
    let mut fresh = Trial::new(device, &problem, &Setup::new().seed(1))?;
    device.run(fresh.groups())?;
    expect_correct(&fresh).map(|()| Completion::Completed)
}
