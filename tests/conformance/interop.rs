//! Running in a caller's CUDA context, on its stream and memory, and in its graphs.

use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaGraph, CudaStream, DevicePtr};
use warpweft::DataType::{BF16, E4M3, F32, I32, S4};
use warpweft::verify::{Setup, Trial};
use warpweft::{
    Attention, Device, ErrorKind, Gemm, Lengths, Matrix, Operation, Pairing, Problem, Scaling, Sizes, Step,
    Steps,
};

use crate::moe::layer::{Held, Maker};
use crate::support::*;

mod streams;

pub fn tests() -> Vec<Test> {
    let own = tests![
        a_graph_replays_with_new_rows,
        a_graph_keeps_its_groups_while_the_plan_runs_others,
        nothing_is_allocated_in_a_graph,
        a_matrix_may_be_dropped_during_a_capture,
        threads_may_share_a_workspace,
        an_empty_list_of_sizes_may_be_null,
        wrapped_memory_is_used_in_place,
        bad_addresses_are_refused,
        a_graph_replays_a_sequence,
        a_graph_replays_a_layer_with_other_choices,
        a_graph_replays_attention_as_its_cache_grows,
    ];
    own.into_iter().chain(streams::tests()).collect()
}

/// A caller with its own stream, and a device on that stream.
struct Engine {
    device: Target,
    stream: Arc<CudaStream>,
}

impl Engine {
    fn new(target: &Target) -> Result<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: one stream orders every use of the engine's memory. With tracking, making the
        // stream would synchronise the context, which breaks another test's capture.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        // SAFETY: the stream keeps its context alive, and each test drops its engine last.
        let device = unsafe { Device::from_cuda(context.cu_ctx().cast(), stream.cu_stream().cast()) }?;
        Ok(Self { device: target.on(&device), stream })
    }

    fn capture(&self, run: impl FnOnce() -> warpweft::Result<()>) -> Result<CudaGraph> {
        self.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let recorded = run();
        let graph = self.stream.end_capture(CUgraphInstantiate_flags(0));
        recorded?;
        graph?.context("the graph is empty")
    }
}

fn a_graph_replays_with_new_rows(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let device = &engine.device;
    let (a, b) =
        (filled(device, BF16, 1.0, [8, 8])?, floats(device, BF16, &runs([(1.0, 64), (2.0, 64)]), [2, 8, 8])?);
    let (mut ends, mut d) = (device.upload(&[3, 8], [1, 2])?, poisoned(device, BF16, [8, 8])?);
    let mut plan =
        device.plan(&Problem::new(Operation::Gemm, BF16, [[2, 8, 8, 8]]).sizes(Sizes::RaggedRows))?;
    let graph = engine.capture(|| plan.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(&ends)))?;
    ensure!(read_floats(&d)?.iter().all(|value| value.is_nan()), "the run escaped the capture");
    for [first, second] in [[3, 5], [8, 0], [0, 2]] {
        ends.write(&[first as i32, (first + second) as i32])?;
        graph.launch()?;
        let expected = runs([(8.0, 8 * first), (16.0, 8 * second), (0.0, 8 * (8 - first - second))]);
        expect(&d, &expected)?;
    }

    let before = read_floats(&d)?;
    ends.write(&[5, 3])?;
    graph.launch()?;
    expect_error(device.synchronize(), ErrorKind::InvalidArgument, "group 1")?;
    expect(&d, &before)
}

fn a_graph_replays_a_sequence(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let (device, blocks) = (&engine.device, Scaling::blocks(1, 128));
    let (gains, frequencies) = (filled(device, BF16, 7.0, [1, 256])?, device.upload(&[0.5f32], [1, 1])?);
    let weight = crate::narrow::narrow(device, E4M3, &[1.0; 8 * 256], [8, 256])?;
    let layer = |steps: &mut Steps<'_>, x: &Matrix, positions: &Matrix, y: &mut Matrix| {
        let (mut normed, mut codes) = (steps.temporary(BF16, [3, 256])?, steps.temporary(E4M3, [3, 256])?);
        let mut scales = steps.temporary(F32, [3, 2])?;
        steps.push(Step::rms_norm(x, &gains, 1e-9, &mut normed))?;
        steps.push(Step::quantize_rows(&normed, &mut codes, &mut scales, blocks))?;
        steps.push(Gemm::new(&codes, weight.t(), &mut *y).a_scales(&scales, blocks))?;
        steps.push(Step::rope(y, &frequencies, positions, Pairing::Halves))
    };
    let (mut x, mut positions) = (device.zeros(F32, [3, 256])?, device.zeros(I32, [3, 1])?);
    let mut y = poisoned(device, F32, [3, 8])?;
    let mut sequence = device.plan_sequence(|steps| layer(steps, &x, &positions, &mut y))?;
    let graph = engine.capture(|| sequence.run(|steps| layer(steps, &x, &positions, &mut y)))?;
    ensure!(read_floats(&y)?.iter().all(|value| value.is_nan()), "the run escaped the capture");
    for (value, position) in [(3.0f32, 0), (-0.25, 4), (8.0, 7)] {
        x.write(&[value; 3 * 256])?;
        positions.write(&[position; 3])?;
        graph.launch()?;
        let (sum, (sine, cosine)) = (value.signum() * 7.0 * 256.0, (0.5 * position as f32).sin_cos());
        let row = runs([(sum * (cosine - sine), 1), (sum * (sine + cosine), 1), (sum, 6)]);
        expect_near(&y, &row.repeat(3), 1e-5)?;
    }
    Ok(())
}

fn a_graph_replays_a_layer_with_other_choices(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let mut maker = Maker::new(&engine.device, BF16);
    let layer = maker.layer([6, 128, 64], [Held::Plain; 2])?;
    for count in crate::moe::COUNTS {
        let mut tokens = maker.tokens(count, 128, 2, 6)?;
        let mut sequence = engine.device.plan_sequence(|steps| steps.moe(tokens.through(layer.experts())))?;
        let graph = engine.capture(|| sequence.run(|steps| steps.moe(tokens.through(layer.experts()))))?;
        for _ in 0..3 {
            tokens.ids.write_bytes(&maker.tokens(count, 128, 2, 6)?.ids.read_bytes()?)?;
            graph.launch()?;
            tokens.check(layer.experts(), |_| Ok(()))?;
        }
    }
    Ok(())
}

/// With equal logits, the output is the mean of the numbers of the tokens so far.
fn a_graph_replays_attention_as_its_cache_grows(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let device = &engine.device;
    let (query, keys) = (device.zeros(F32, [1, 8])?, device.zeros(F32, [3000, 8])?);
    let numbers = device.upload(&Vec::from_iter((0..3000 * 8).map(|at| (at / 8) as f32)), [3000, 8])?;
    let (mut length, mut y) = (device.upload(&[0], [1, 1])?, poisoned(device, F32, [1, 8])?);
    let mut layer = |steps: &mut Steps<'_>| {
        steps.push(Attention::new(&query, &keys, &numbers, &mut y).lengths(Lengths::new().keys(&length)))
    };
    let mut sequence = device.plan_sequence(&mut layer)?;
    let graph = engine.capture(|| sequence.run(&mut layer))?;
    for tokens in [1, 70, 3000] {
        length.write(&[tokens])?;
        graph.launch()?;
        expect_near(&y, &[(tokens - 1) as f32 / 2.0; 8], 1e-5)?;
    }
    Ok(())
}

/// The graph and the plain runs share one table on the device, so each must write its own.
fn a_graph_keeps_its_groups_while_the_plan_runs_others(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let (device, problem) =
        (&engine.device, Problem::new(Operation::Gemm, BF16, [[70, 304, 256], [0, 8, 32], [5, 40, 1024]]));
    let mut captured = Trial::new(device, &problem, &Setup::new())?;
    let mut other =
        Trial::new(device, &problem, &Setup::new().seed(1).alpha(2.0).padding(8).separate_buffers())?;
    let mut plan = device.plan(&problem)?;
    plan.run(captured.groups())?;
    let graph = engine.capture(|| plan.run(captured.groups()))?;
    for _ in 0..3 {
        captured.reset()?;
        other.reset()?;
        plan.run(other.groups())?;
        graph.launch()?;
        expect_correct(&captured).context("the replay")?;
        expect_correct(&other).context("the run between replays")?;
    }
    Ok(())
}

/// A plan that the device kept would otherwise hold memory which only the graph can bring to life.
fn nothing_is_allocated_in_a_graph(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let device = &engine.device;
    let (ones, mut d) = (filled(device, BF16, 1.0, [8, 8])?, poisoned(device, BF16, [8, 8])?);
    let captured = engine.capture(|| device.run(Gemm::new(&ones, ones.t(), &mut d)));
    let refusal = captured.err().context("the run was captured")?.downcast()?;
    expect_error::<()>(Err(refusal), ErrorKind::InvalidArgument, "being captured")?;
    device.run(Gemm::new(&ones, ones.t(), &mut d))?;
    expect(&d, &[8.0; 64])
}

fn a_matrix_may_be_dropped_during_a_capture(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let device = &engine.device;
    let (ones, mut d) = (filled(device, BF16, 1.0, [8, 8])?, poisoned(device, BF16, [8, 8])?);
    let (spare, mut plan) =
        (device.zeros(F32, [8, 8])?, device.plan(&Problem::new(Operation::Gemm, BF16, [[8; 3]]))?);
    let graph = engine.capture(|| {
        drop(spare);
        plan.run(Gemm::new(&ones, ones.t(), &mut d))
    })?;
    graph.launch()?;
    expect(&d, &[8.0; 64])
}

/// One pass leaves A in the workspace for the next.
fn threads_may_share_a_workspace(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let (device, problem) = (&engine.device, Problem::new(Operation::Int4, S4, [[64, 64, 256]]));
    let bytes = device.select(&problem)?.workspace_bytes.max(4);
    let memory = engine.stream.alloc_zeros::<u8>(bytes)?;
    let start = memory.device_ptr(&engine.stream).0;
    let work = |seed| {
        // SAFETY: `memory` outlives the plan, and the stream runs one plan at a time.
        let mut plan = device.plan_in(&problem, unsafe { device.wrap_cuda(start, I32, [1, bytes / 4]) }?)?;
        let trial = Trial::new(device, &problem, &Setup::new().seed(seed))?;
        let mut trials = (0..200).map(|_| trial.duplicate()).collect::<Result<Vec<_>, _>>()?;
        trials.iter_mut().try_for_each(|trial| plan.run(trial.groups()))?;
        trials.iter().try_for_each(expect_correct)
    };
    std::thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|seed| scope.spawn(move || work(seed)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

fn an_empty_list_of_sizes_may_be_null(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let device = &engine.device;
    let (a, b) = (filled(device, BF16, 1.0, [8, 8])?, device.zeros(BF16, [0, 8, 8])?);
    // SAFETY: it holds no element.
    let (ends, mut d) = (unsafe { device.wrap_cuda(0, I32, [1, 0]) }?, poisoned(device, BF16, [8, 8])?);
    device.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(&ends))?;
    expect(&d, &[0.0; 64])
}

fn wrapped_memory_is_used_in_place(target: &Target) -> Result<()> {
    let engine = Engine::new(target)?;
    let (device, stream) = (&engine.device, &engine.stream);
    let memory = stream.clone_htod(&runs([(2.0, 16), (-1.0, 32)]))?;
    let start = memory.device_ptr(stream).0;
    // SAFETY: they are the first two thirds of `memory`, which outlives them.
    let (a, mut d) =
        unsafe { (device.wrap_cuda(start, F32, [4, 4])?, device.wrap_cuda(start + 64, F32, [4, 4])?) };
    device.run(Gemm::new(&a, a.t(), &mut d))?;
    drop((a, d));
    let found = stream.clone_dtoh(&memory)?;
    stream.synchronize()?;
    assert_eq!(found, runs([(2.0, 16), (16.0, 16), (-1.0, 16)]));
    Ok(())
}

fn bad_addresses_are_refused(target: &Target) -> Result<()> {
    use ErrorKind::{InvalidArgument, WrongDevice};
    let engine = Engine::new(target)?;
    let memory = engine.stream.alloc_zeros::<i32>(64)?;
    let start = memory.device_ptr(&engine.stream).0;
    // SAFETY: each call is refused before it uses its handle or address.
    unsafe {
        expect_error(Device::from_cuda(null_mut(), null_mut()), InvalidArgument, "null")?;
        expect_error(engine.device.wrap_cuda(0, I32, [4, 4]), InvalidArgument, "null")?;
        expect_error(engine.device.wrap_cuda(start + 4, I32, [4, 4]), InvalidArgument, "multiple of 16")?;
        expect_error(Device::open("cpu")?.on_cuda_stream(null_mut()), WrongDevice, "a CUDA stream")?;
        expect_error(Device::open("cpu")?.wrap_cuda(start, I32, [4, 4]), WrongDevice, "CUDA memory")
    }
}
