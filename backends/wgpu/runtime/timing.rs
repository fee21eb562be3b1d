//! Timing by the device's own clock.

use std::time::Duration;

use wgpu::BufferUsages;

use super::command::{self, Command};
use super::gpu::Gpu;
use crate::base::{ErrorKind, Result};

/// Runs batches of commands and waits for their duration. A clock that did not advance gives `None`.
pub fn time(gpu: &Gpu, batches: &[&[Command]]) -> Result<Option<Duration>> {
    let mut ticks = [0u64; 2];
    let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
    let queries = gpu.checked(ErrorKind::Device, || gpu.device.create_query_set(&descriptor))?;
    let resolved =
        gpu.allocate(size_of_val(&ticks) as u64, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
    command::submit(gpu, batches, Some(&queries))?;
    gpu.submit(|encoder| encoder.resolve_query_set(&queries, 0..2, &resolved, 0))?;
    pollster::block_on(gpu.read(&resolved, 0, bytemuck::cast_slice_mut(&mut ticks)))?;

    let [start, end] = ticks;
    let tick_ns = f64::from(gpu.queue.get_timestamp_period());
    Ok((end > start).then(|| Duration::from_nanos(((end - start) as f64 * tick_ns) as u64)))
}
