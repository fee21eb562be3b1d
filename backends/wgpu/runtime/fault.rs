//! How a device reports runs that it refused for their sizes.

use wgpu::Buffer;

use super::gpu::Gpu;
use super::memory::STORAGE;
use crate::backend;
use crate::backend::schedule::bad_sizes;
use crate::backends::refusals::Refusals;
use crate::base::Result;
use crate::spec::Sizes;

/// `Fault` in `shaders/gemm/derive.wgsl`.
type Report = [u32; 3];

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
            let [count, form, group] = report;
            self.refusals.note(runs, count, || bad_sizes(Sizes::from_number(form), group));
        }
        self.refusals.tell(read)
    }
}
