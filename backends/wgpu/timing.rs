//! Timing by the device's own clock.

use std::time::Duration;

use wgpu::BufferUsages;

use super::gpu::Gpu;
use crate::error::{ErrorKind, Result};

/// Runs one compute pass and waits for its duration. A clock that did not advance gives `None`.
pub(super) fn time_pass(
    gpu: &Gpu,
    record: impl FnOnce(&mut wgpu::ComputePass<'_>),
) -> Result<Option<Duration>> {
    let mut ticks = [0u64; 2];
    let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
    let queries = gpu.checked(ErrorKind::Device, || gpu.device.create_query_set(&descriptor))?;
    let resolved =
        gpu.allocate(size_of_val(&ticks) as u64, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
    gpu.submit(|encoder| {
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set: &queries,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        });
        record(
            &mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes }),
        );
        encoder.resolve_query_set(&queries, 0..2, &resolved, 0);
    })?;
    pollster::block_on(gpu.read(&resolved, 0, bytemuck::cast_slice_mut(&mut ticks)))?;

    let [start, end] = ticks;
    let tick_ns = f64::from(gpu.queue.get_timestamp_period());
    Ok((end > start).then(|| Duration::from_nanos(((end - start) as f64 * tick_ns) as u64)))
}
