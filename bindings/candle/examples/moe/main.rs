//! Swaps a block of experts that is written in candle's own operations for warpweft's, and prints both times.
//!
//! `cargo run --release -p warpweft-candle --example moe`, with `--features cuda` for a GPU.

mod reference;

use std::time::{Duration, Instant};

use candle_core::{D, DType, Device, Result, Tensor};
use warpweft_candle::Activation;

/// Those of a layer of Granite 3.1 1B-A400M.
const EXPERTS: usize = 32;
const TOP: usize = 8;
const HIDDEN: usize = 1024;
const INNER: usize = 512;

const RUNS: u32 = 10;

/// The result of a first run, which may compile, and the mean time of some more.
fn timed(device: &Device, block: impl Fn() -> Result<Tensor>) -> Result<(Tensor, Duration)> {
    let result = block()?.to_dtype(DType::F32)?;
    device.synchronize()?;
    let start = Instant::now();
    (0..RUNS).try_for_each(|_| block().map(drop))?;
    device.synchronize()?;
    Ok((result, start.elapsed() / RUNS))
}

fn length(tensor: &Tensor) -> Result<f32> {
    tensor.sqr()?.sum_all()?.sqrt()?.to_scalar()
}

fn main() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    let data_type = device.bf16_default_to_f32();
    let random =
        |shape: &[usize], deviation: f32| Tensor::randn(0.0, deviation, shape, &device)?.to_dtype(data_type);
    let (gate_up, down) =
        (random(&[EXPERTS, 2 * INNER, HIDDEN], 0.03)?, random(&[EXPERTS, HIDDEN, INNER], 0.03)?);
    println!("{EXPERTS} experts in {}, on {:?}", data_type.as_str(), device.location());
    for tokens in [1, 32, 512] {
        let (x, scores) = (random(&[tokens, HIDDEN], 1.0)?, random(&[tokens, EXPERTS], 1.0)?.exp()?);
        let ids = scores.arg_sort_last_dim(false)?.narrow(D::Minus1, 0, TOP)?.contiguous()?;
        let weights = scores.gather(&ids, D::Minus1)?;

        let (theirs, before) = timed(&device, || reference::moe(&x, &gate_up, &down, &weights, &ids))?;
        let (ours, after) =
            timed(&device, || warpweft_candle::moe(&x, &gate_up, &down, &weights, &ids, Activation::Silu))?;
        let difference = length(&(ours - &theirs)?)? / length(&theirs)?;
        println!(
            "{tokens:>4} tokens: candle {before:>9.1?}, warpweft {after:>9.1?}; they differ by {difference:.0e}"
        );
    }
    Ok(())
}
