//! How a device reports runs that it refused for their sizes or indices.

use wgpu::Buffer;

use super::gpu::Gpu;
use super::memory::{Reading, STORAGE};
use super::shader::{Binding, Shader, files};
use crate::backend;
use crate::backends::refusals::{Refusals, refusal};
use crate::base::Result;

/// `Fault` in `shaders/common/fault.wgsl`.
type Report = [u32; 3];

pub const FAULT: Binding = Binding::Written(5);

/// Defines `refuse`.
pub fn reporter() -> Shader {
    files!("common/fault").binds([FAULT])
}

/// Where all of a device's runs report bad sizes.
pub struct Fault {
    pub report: Buffer,
    pub refusals: Refusals,
}

impl Fault {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { report: gpu.allocate(size_of::<Report>() as u64, STORAGE)?, refusals: Refusals::default() })
    }

    /// Waits for queued work, perhaps to `read` a buffer, and reports bad sizes. The report comes in the same copy.
    pub async fn wait(&self, gpu: &Gpu, read: Option<(&backend::Buffer, Reading<'_>)>) -> Result<()> {
        let (runs, mut report, (buffer, reading)) =
            (self.refusals.unchecked_runs(), Report::default(), read.unzip());
        let of_report =
            Reading { buffer: &self.report, offset: 0, target: bytemuck::cast_slice_mut(&mut report) };
        gpu.read_all(reading.into_iter().chain(runs.and(Some(of_report))).collect()).await?;
        if let (Some(runs), [count, cause, place]) = (runs, report) {
            self.refusals.note(runs, count, || refusal(cause, place));
        }
        self.refusals.tell(buffer)
    }
}
