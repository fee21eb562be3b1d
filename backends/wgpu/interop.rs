//! What the API calls to work on another program's device, in its buffers and in its encoder.

use std::any::Any;

use super::Wgpu;
use super::runtime::bounds::VECTOR_BYTES;
use super::runtime::gpu::Gpu;
use super::runtime::memory::Memory;
use super::runtime::runner::Runner;
use super::runtime::{adapter, command};
use crate::backend::{Buffer, Launch, Program};
use crate::base::{ErrorKind, Geometry, Result, ensure};

/// The backend on a device that somebody else opened.
pub fn adopt(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Wgpu> {
    check_limits(&device.limits())?;
    Wgpu::new(adapter::adopt(Gpu::borrow(device.clone(), queue.clone())))
}

/// A range of somebody else's buffer, as the memory of a matrix.
pub fn wrap(range: wgpu::BufferSlice<'_>, geometry: &Geometry) -> Result<Buffer> {
    let (buffer, offset, given) = (range.buffer().clone(), range.offset(), range.size());
    ensure!(
        buffer.usage().contains(wgpu::BufferUsages::STORAGE),
        InvalidArgument,
        "the buffer lacks the STORAGE usage"
    );
    ensure!(
        offset.is_multiple_of(VECTOR_BYTES),
        InvalidArgument,
        "the range starts at byte {offset}, which is not a multiple of {VECTOR_BYTES}; \
             wrap an earlier one and take a region"
    );
    let needed = (geometry.byte_span().end.max(1) as u64).next_multiple_of(VECTOR_BYTES);
    ensure!(
        needed <= given,
        Shape,
        "{} of {} takes {needed} bytes when padded to {VECTOR_BYTES}, but the range has {given}",
        geometry.shape,
        geometry.data_type
    );
    Ok(Buffer::new(Memory { buffer, offset }))
}

/// Records one launch of a product or a task, or gives `None` for another backend's program.
pub fn record(
    program: &mut dyn Program,
    launch: &Launch<'_>,
    encoder: &mut wgpu::CommandEncoder,
) -> Option<Result<()>> {
    let runner = (program as &mut dyn Any).downcast_mut::<Runner>()?;
    Some(runner.record(launch).and_then(|commands| {
        let record =
            || runner.runtime.gpu.checked(ErrorKind::Device, || command::record(encoder, &commands, None));
        runner.runtime.fault.refusals.track(&[*launch], true, record)
    }))
}

/// Names a limit that the shaders need and the device was opened without.
fn check_limits(given: &wgpu::Limits) -> Result<()> {
    let needed = wgpu::Limits::default();
    macro_rules! check {
        ($($limit:ident),+) => {$(ensure!(
            given.$limit >= needed.$limit,
            Unavailable,
            "the wgpu device was opened with {} = {}, but the shaders need WebGPU's default of {}",
            stringify!($limit),
            given.$limit,
            needed.$limit
        );)+};
    }
    check!(
        max_storage_buffers_per_shader_stage,
        max_compute_workgroup_storage_size,
        max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x
    );
    Ok(())
}
