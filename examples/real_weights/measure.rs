//! Verifying and timing one launch.

use std::time::Duration;

use anyhow::Result;
use warpweft::verify::{Reference, Report};
use warpweft::{Device, Gemm, Problem, Timing};

/// Each time is the median of this many measurements.
const REPLAYS: u32 = 5;
/// A GPU's launches are too short to be measured one at a time.
const GPU_CALLS: u32 = 20;

pub struct Measurement {
    pub report: Report,
    pub time: Duration,
    pub kernel: String,
}

pub fn measure(device: &Device, groups: &mut [Gemm<'_>]) -> Result<Measurement> {
    let reference = Reference::capture(&groups)?;
    let mut plan = device.plan(&Problem::of(&groups)?)?;
    plan.run(&mut *groups)?;
    let report = reference.check(&groups)?;
    let timing = Timing::new(if device.info().is_gpu { GPU_CALLS } else { 1 }, REPLAYS);
    let time = median(plan.time(&mut [groups], &timing)?);
    Ok(Measurement { report, time, kernel: plan.selection().kernel.to_string() })
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
