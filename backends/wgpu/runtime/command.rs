//! Recording dispatches, and submitting them in batches that no watchdog minds.

use wgpu::{BindGroup, CommandBuffer, CommandEncoder, ComputePassTimestampWrites, ComputePipeline, QuerySet};

use super::gpu::Gpu;
use crate::base::{ErrorKind, Result};

/// A dispatch that is ready to record.
///
/// It is not kept between launches, where it would hold the memory of matrices that were dropped.
#[derive(Clone)]
pub struct Command {
    pub pipeline: ComputePipeline,
    pub bindings: BindGroup,
    pub grid: [u32; 2],
    pub estimated_ns: f64,
}

/// Records one compute pass.
pub fn record(
    encoder: &mut CommandEncoder,
    commands: &[Command],
    timestamp_writes: Option<ComputePassTimestampWrites<'_>>,
) {
    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
    for Command { pipeline, bindings, grid: [x, y], .. } in commands {
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, bindings, &[]);
        pass.dispatch_workgroups(*x, *y, 1);
    }
}

/// The longest runs of commands that each take at most `most_ns`, or are a single command.
pub fn batches(commands: &[Command], most_ns: f64) -> Vec<&[Command]> {
    let mut total_ns = 0.0;
    let goes_on = |last: &Command, next: &Command| {
        total_ns += last.estimated_ns;
        let fits = total_ns + next.estimated_ns <= most_ns;
        total_ns = if fits { total_ns } else { 0.0 };
        fits
    };
    commands.chunk_by(goes_on).collect()
}

/// Submits each batch on its own. All are encoded first, so that the device never waits for the host between them.
pub fn submit(gpu: &Gpu, batches: &[&[Command]]) -> Result<()> {
    enqueue(gpu, encode(gpu, batches, None)?)
}

/// A `clock` gets the times of the first batch's start and the last one's end.
pub fn encode(gpu: &Gpu, batches: &[&[Command]], clock: Option<&QuerySet>) -> Result<Vec<CommandBuffer>> {
    let encode = |(index, batch): (usize, &&[Command])| {
        let (is_first, is_last) = (index == 0, index + 1 == batches.len());
        let timestamps = clock.filter(|_| is_first || is_last).map(|query_set| ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: is_first.then_some(0),
            end_of_pass_write_index: is_last.then_some(1),
        });
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        record(&mut encoder, batch, timestamps);
        encoder.finish()
    };
    gpu.checked(ErrorKind::Device, || batches.iter().enumerate().map(encode).collect())
}

pub fn enqueue(gpu: &Gpu, encoded: Vec<CommandBuffer>) -> Result<()> {
    gpu.checked(ErrorKind::Device, || encoded.into_iter().for_each(|batch| gpu.enqueue(batch)))
}
