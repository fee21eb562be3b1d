//! How a device reports runs that it refused for their sizes or indices.

use wgpu::Buffer;

use super::gpu::Gpu;
use super::memory::STORAGE;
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

    /// Reports bad sizes after a wait, in which a buffer may have been `read`.
    pub async fn check(&self, gpu: &Gpu, read: Option<&backend::Buffer>) -> Result<()> {
        if let Some(runs) = self.refusals.unchecked_runs() {
            let mut report = Report::default();
            gpu.read(&self.report, 0, bytemuck::cast_slice_mut(&mut report)).await?;
            let [count, cause, place] = report;
            self.refusals.note(runs, count, || refusal(cause, place));
        }
        self.refusals.tell(read)
    }
}
