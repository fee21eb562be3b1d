//! Handles on several streams of one context.

use anyhow::{Result, ensure};
use warpweft::DataType::{BF16, F32};
use warpweft::{Device, ErrorKind, Gemm, Matrix, Operation, Options, Plan, Problem, Sizes};

use super::Engine;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        handles_share_matrices_and_options,
        a_new_matrix_is_ready_on_any_stream,
        the_host_waits_for_every_stream_that_used_a_matrix,
        memory_is_freed_after_every_stream_that_used_it,
        a_stream_may_be_destroyed_before_what_it_used,
        bad_sizes_reach_readers_on_other_streams,
        work_beside_a_capture_leaves_it_whole,
        a_graph_may_span_two_streams,
    ]
}

impl Engine {
    /// A handle to the same device on a new stream.
    fn beside(&self) -> Result<Self> {
        let stream = self.stream.context().new_stream()?;
        // SAFETY: each test drops its engines last, and an engine drops its device before its stream.
        let device = unsafe { self.device.on_cuda_stream(stream.cu_stream().cast()) }?;
        Ok(Self { device: Target::new(&device, ""), stream })
    }
}

/// Work that holds a stream up for much longer than the host takes to run ahead of it.
struct Delay {
    plan: Plan,
    operands: [Matrix; 2],
}

impl Delay {
    const SIZE: usize = 4096;

    fn new(device: &Device) -> Result<Self> {
        let square = || device.zeros(F32, [Self::SIZE; 2]);
        let plan = device.plan(&Problem::new(Operation::Gemm, F32, [[Self::SIZE; 3]]))?;
        Ok(Self { plan, operands: [square()?, square()?] })
    }

    fn queue(&mut self) -> Result<()> {
        let [a, d] = &mut self.operands;
        Ok((0..8).try_for_each(|_| self.plan.run(Gemm::new(&*a, a.t(), &mut *d)))?)
    }
}

/// Squares an 8 by 8 matrix. It has run once, so that no later run waits for its kernel to load.
fn squaring(device: &Device) -> Result<impl FnMut(&Matrix, &mut Matrix) -> warpweft::Result<()> + use<>> {
    let mut plan = device.plan(&Problem::new(Operation::Gemm, BF16, [[8; 3]]))?;
    let mut square = move |a: &Matrix, d: &mut Matrix| plan.run(Gemm::new(a, a.t(), d));
    square(&device.zeros(BF16, [8, 8])?, &mut device.zeros(BF16, [8, 8])?)?;
    Ok(square)
}

fn handles_share_matrices_and_options(target: &Target) -> Result<()> {
    let first = Engine::new(target)?;
    let second = first.beside()?;
    let (ones, mut d) = (filled(&first.device, BF16, 1.0, [8, 8])?, poisoned(&second.device, BF16, [8, 8])?);
    for (engine, alpha) in [(&first, 1.0), (&second, 2.0)] {
        engine.device.run(Gemm::new(&ones, ones.t(), &mut d).alpha(alpha))?;
        expect(&d, &[8.0 * alpha; 64])?;
    }
    let choosy = target.with_options(Options::new().kernels_matching("_mma_gemm*_64x64x"));
    // SAFETY: the stream is of the primary context, and outlives the handle.
    let choosy = unsafe { choosy.on_cuda_stream(second.stream.cu_stream().cast()) }?;
    ensure!(choosy.select(&Problem::new(Operation::Gemm, BF16, [[4096; 3]]))?.kernel.tile[0] == 64);
    expect_error(choosy.run(Gemm::new(&ones, ones.t(), &mut d)), ErrorKind::WrongDevice, "opened apart")
}

fn a_new_matrix_is_ready_on_any_stream(target: &Target) -> Result<()> {
    let first = Engine::new(target)?;
    let second = first.beside()?;
    let (mut delay, mut square) = (Delay::new(&first.device)?, squaring(&second.device)?);
    let ones = filled(&first.device, BF16, 1.0, [8, 8])?;
    delay.queue()?;
    let mut d = first.device.zeros(BF16, [8, 8])?;
    square(&ones, &mut d)?;
    expect(&d, &[8.0; 64])
}

fn the_host_waits_for_every_stream_that_used_a_matrix(target: &Target) -> Result<()> {
    let first = Engine::new(target)?;
    let second = first.beside()?;
    let (mut delay, mut square) = (Delay::new(&second.device)?, squaring(&second.device)?);
    let (mut a, mut d) = (filled(&first.device, BF16, 1.0, [8, 8])?, poisoned(&first.device, BF16, [8, 8])?);
    delay.queue()?;
    square(&a, &mut d)?;
    a.write(&[warpweft::bf16::from_f32(2.0); 64])?;
    expect(&d, &[8.0; 64])?;
    delay.queue()?;
    square(&a, &mut d)?;
    expect(&d, &[32.0; 64])
}

fn memory_is_freed_after_every_stream_that_used_it(target: &Target) -> Result<()> {
    let first = Engine::new(target)?;
    let second = first.beside()?;
    let (mut delay, mut square) = (Delay::new(&second.device)?, squaring(&second.device)?);
    let (ones, mut d) = (filled(&first.device, BF16, 1.0, [8, 8])?, poisoned(&second.device, BF16, [8, 8])?);
    delay.queue()?;
    square(&ones, &mut d)?;
    drop(ones);
    let _successors = (0..16).map(|_| first.device.zeros(BF16, [8, 8])).collect::<Result<Vec<_>, _>>()?;
    expect(&d, &[8.0; 64])
}

fn a_stream_may_be_destroyed_before_what_it_used(target: &Target) -> Result<()> {
    let first = Engine::new(target)?;
    let (ones, mut d) = (filled(&first.device, BF16, 1.0, [8, 8])?, poisoned(&first.device, BF16, [8, 8])?);
    for alpha in [1.0, 2.0, 3.0] {
        {
            let second = first.beside()?;
            Delay::new(&second.device)?.queue()?;
            second.device.run(Gemm::new(&ones, ones.t(), &mut d).alpha(alpha))?;
        }
        expect(&d, &[8.0 * alpha; 64])?;
    }
    Ok(())
}

fn bad_sizes_reach_readers_on_other_streams(target: &Target) -> Result<()> {
    let first = Engine::new(target)?;
    let second = first.beside()?;
    let (device, mut delay) = (&*first.device, Delay::new(&second.device)?);
    let (a, b) = (filled(device, BF16, 1.0, [8, 8])?, filled(device, BF16, 1.0, [2, 8, 8])?);
    let (ends, mut d) = (device.upload(&[5, 3], [1, 2])?, poisoned(device, BF16, [8, 8])?);
    let mut plan =
        second.device.plan(&Problem::new(Operation::Gemm, BF16, [[2, 8, 8, 8]]).sizes(Sizes::RaggedRows))?;
    delay.queue()?;
    plan.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(&ends))?;
    // On a thread of its own, since it is told once if the run happens to be over.
    let elsewhere = |wait: &(dyn Fn() -> warpweft::Result<()> + Sync)| {
        std::thread::scope(|scope| scope.spawn(wait).join().expect("a thread panicked"))
    };
    let _ = elsewhere(&|| device.synchronize());
    for _ in 0..2 {
        expect_error(elsewhere(&|| d.read_bytes().map(drop)), ErrorKind::InvalidArgument, "group 1")?;
    }
    expect_error(second.device.synchronize(), ErrorKind::InvalidArgument, "group 1")?;
    Ok(second.device.synchronize()?)
}

fn work_beside_a_capture_leaves_it_whole(target: &Target) -> Result<()> {
    let first = Engine::new(target)?;
    let second = first.beside()?;
    let (device, mut square) = (&first.device, squaring(&second.device)?);
    let (spare, mut scratch) = (filled(device, BF16, 1.0, [8, 8])?, device.zeros(BF16, [8, 8])?);
    square(&spare, &mut scratch)?;
    let (ones, mut d) = (filled(device, BF16, 1.0, [8, 8])?, device.zeros(BF16, [8, 8])?);
    let mut refusal = Ok(Vec::new());
    let graph = second.capture(|| {
        drop(spare);
        assert_eq!(device.upload(&[7], [1, 1])?.read::<i32>()?, [7]);
        // SAFETY: the stream outlives the handle.
        drop(unsafe { device.on_cuda_stream(second.stream.cu_stream().cast()) }?);
        refusal = scratch.read_bytes();
        square(&ones, &mut d)
    })?;
    expect_error(refusal, ErrorKind::InvalidArgument, "being captured")?;
    graph.launch()?;
    expect(&d, &[8.0; 64])
}

fn a_graph_may_span_two_streams(target: &Target) -> Result<()> {
    let first = Engine::new(target)?;
    let second = first.beside()?;
    let (device, mut here, mut there) = (&first.device, squaring(&first.device)?, squaring(&second.device)?);
    let ones = filled(device, BF16, 1.0, [8, 8])?;
    let (mut between, mut d) = (device.zeros(BF16, [8, 8])?, device.zeros(BF16, [8, 8])?);
    let graph = first.capture(|| {
        here(&ones, &mut between)?;
        second.stream.join(&first.stream).expect("the fork");
        there(&between, &mut d)?;
        first.stream.join(&second.stream).expect("the join");
        Ok(())
    })?;
    graph.launch()?;
    expect(&d, &[512.0; 64])
}
