//! A plain cudarc program that lends warpweft its context, stream and memory, and replays a
//! mixture-of-experts layer from a CUDA graph with new sizes.
//!
//! ```sh
//! cargo run --release --example cuda_interop
//! ```

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use warpweft::{DataType, Device, Gemm, Operation, Problem, Sizes, bf16};

const EXPERTS: usize = 2;
const TOKENS: usize = 8;
const N: usize = 256;
const K: usize = 128;

const BATCHES: usize = 250;
/// Few enough that the driver's queue never fills, which would make the host wait for the GPU.
const LAUNCHES_PER_BATCH: usize = 16;

fn main() -> Result<()> {
    // cudarc panics where there is no driver, so ask first.
    Device::open("cuda").context("this example needs an NVIDIA GPU")?;

    // The program's own context, stream and memory. Token t is all t + 1, and expert e all e + 1.
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let tokens = stream.clone_htod(&counting(TOKENS, K))?;
    let experts = stream.clone_htod(&counting(EXPERTS, N * K))?;
    let mut ends = stream.clone_htod(&[3, 8])?;
    let mut output = stream.alloc_zeros::<u16>(TOKENS * N)?;

    // SAFETY: the stream is the context's, and both are dropped after all that is made below.
    let device = unsafe { Device::from_cuda(context.cu_ctx().cast(), stream.cu_stream().cast()) }?;
    let problem =
        Problem::new(Operation::Gemm, DataType::BF16, [[EXPERTS, TOKENS, N, K]]).sizes(Sizes::RaggedRows);
    let words = device.select(&problem)?.workspace_bytes.div_ceil(size_of::<i32>()).max(1);
    let scratch = stream.alloc_zeros::<i32>(words)?;

    // SAFETY: each allocation holds its shape and outlives its matrix, and one stream orders every use.
    let (a, b, live_ends, mut d, workspace) = unsafe {
        (
            device.wrap_cuda(address(&tokens), DataType::BF16, [TOKENS, K])?,
            device.wrap_cuda(address(&experts), DataType::BF16, [EXPERTS, N, K])?,
            device.wrap_cuda(address(&ends), DataType::I32, [1, EXPERTS])?,
            device.wrap_cuda(address(&output), DataType::BF16, [TOKENS, N])?,
            device.wrap_cuda(address(&scratch), DataType::I32, [1, words])?,
        )
    };
    let mut plan = device.plan_in(&problem, workspace)?;
    println!("{} on {}", plan.selection().kernel, device.info());
    let mut launch = || plan.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(&live_ends));

    launch()?;
    check("launched", &output, [3, 5])?;

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    launch()?;
    let graph = stream.end_capture(CUgraphInstantiate_flags(0))?.context("the graph is empty")?;
    for rows in [[3, 5], [8, 0]] {
        stream.memcpy_htod(&[rows[0] as i32, (rows[0] + rows[1]) as i32], &mut ends)?;
        stream.memset_zeros(&mut output)?;
        graph.launch()?;
        check("replayed", &output, rows)?;
    }

    let time = median_host_time(&stream, launch)?;
    println!(
        "a planned launch takes {time:.2?} of host time, the median of {}",
        BATCHES * LAUNCHES_PER_BATCH
    );
    // The ends never come back to the host, so this is where a bad one would be reported.
    Ok(device.synchronize()?)
}

/// The bits of `length` ones, then of as many twos, and so on up to `last`.
fn counting(last: usize, length: usize) -> Vec<u16> {
    (1..=last).flat_map(|value| vec![bf16::from_f32(value as f32).to_bits(); length]).collect()
}

fn address<T>(memory: &CudaSlice<T>) -> u64 {
    memory.device_ptr(memory.stream()).0
}

/// Checks the output, given the rows of each expert.
fn check(how: &str, output: &CudaSlice<u16>, rows: [usize; EXPERTS]) -> Result<()> {
    let bits = output.stream().clone_dtoh(output)?;
    output.stream().synchronize()?;
    for (token, row) in bits.chunks(N).enumerate() {
        let expert = usize::from(token >= rows[0]);
        let expected = bf16::from_f32((K * (token + 1) * (expert + 1)) as f32);
        ensure!(
            row == [expected.to_bits(); N],
            "{how} with rows {rows:?}: row {token} is not all {expected}"
        );
    }
    println!("{how} with rows {rows:?}: correct");
    Ok(())
}

fn median_host_time(
    stream: &CudaStream,
    mut launch: impl FnMut() -> warpweft::Result<()>,
) -> Result<Duration> {
    let mut times = Vec::with_capacity(BATCHES * LAUNCHES_PER_BATCH);
    for _ in 0..BATCHES {
        for _ in 0..LAUNCHES_PER_BATCH {
            let start = Instant::now();
            launch()?;
            times.push(start.elapsed());
        }
        stream.synchronize()?;
    }
    times.sort();
    Ok(times[times.len() / 2])
}
