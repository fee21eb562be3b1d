//! The Rust side of `host_time.py`: prints the microseconds that each of its calls takes the host, once it is planned.

use std::time::Instant;

use warpweft::{Attention, DataType, Device, Experts, Gate, Gemm, Moe, Result, Steps};

const ROUNDS: usize = 41;
const CALLS: u32 = 100;

fn time(device: &Device, name: &str, mut describe: impl FnMut(&mut Steps<'_>) -> Result<()>) -> Result<()> {
    let (mut sequence, mut times) = (device.plan_sequence(&mut describe)?, Vec::new());
    for _ in 0..ROUNDS {
        device.synchronize()?;
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| sequence.run(&mut describe))?;
        times.push(start.elapsed() / CALLS);
    }
    times.sort();
    println!("{name} {}", times[ROUNDS / 2].as_secs_f64() * 1e6);
    Ok(())
}

fn main() -> Result<()> {
    let device = &Device::auto()?;
    let zeros = |shape: [usize; 3]| device.zeros(DataType::BF16, shape);
    let (x, weight, stack) = (zeros([1, 2, 32])?, zeros([1, 32, 32])?, zeros([2, 32, 32])?);
    let (gate_up, shares, heads) = (zeros([2, 64, 32])?, zeros([1, 2, 1])?, zeros([1, 2, 32])?);
    let (offs, ids, mut y) =
        (device.upload(&[1, 2], [1, 2])?, device.upload(&[0, 1], [2, 1])?, zeros([1, 2, 32])?);
    let experts = Experts::gated(&gate_up, Gate::SWIGLU, &stack);
    time(device, "linear", |steps| steps.push(Gemm::new(&x, weight.t(), &mut y)))?;
    time(device, "grouped_mm", |steps| steps.push(Gemm::new(&x, &stack, &mut y).ragged_rows(&offs)))?;
    time(device, "softmax_mm", |steps| steps.push(Gemm::new(&x, &weight, &mut y).softmax()))?;
    time(device, "moe", |steps| steps.moe(Moe::chosen(&x, &ids, &shares, experts, &mut y)))?;
    time(device, "attention", |steps| steps.push(Attention::new(&heads, &heads, &heads, &mut y)))
}
