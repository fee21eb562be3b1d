//! The pass that derives the table from sizes on the device, and its report of bad ones.

use std::sync::Arc;

use wgpu::{Buffer, ComputePipeline};

use super::compiler::Compiler;
use super::gpu::Gpu;
use super::memory::STORAGE;
use super::operand::{Slot, Window};
use super::shader;
use crate::backend;
use crate::backend::schedule::{Group, bad_sizes};
use crate::backends::refusals::Refusals;
use crate::base::Result;
use crate::spec::Sizes;

/// `Fault` in `shaders/derive.wgsl`.
type Report = [u32; 3];

/// Where all of a device's runs report bad sizes.
pub(crate) struct Fault {
    report: Buffer,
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

/// `shaders/derive.wgsl`, with its table for one problem.
pub(crate) struct Deriver {
    pub pipeline: ComputePipeline,
    /// The live groups, which the later passes read in place of the capacity.
    pub table: Buffer,
    fault: Arc<Fault>,
}

impl Deriver {
    pub fn new(gpu: &Gpu, compiler: &Compiler, fault: &Arc<Fault>, rows: u32) -> Result<Self> {
        Ok(Self {
            pipeline: compiler.pipeline(gpu, shader::derive_source())?,
            table: gpu.allocate(u64::from(rows.max(1)) * size_of::<Group>() as u64, STORAGE)?,
            fault: fault.clone(),
        })
    }

    /// What to bind in the places of the operands. Those of C and the sides are not used.
    pub fn windows<'a>(&'a self, sizes: Window<'a>, derivation: Window<'a>) -> [Window<'a>; Slot::COUNT] {
        let [table, report] = [&self.table, &self.fault.report].map(Window::whole);
        let spare = || derivation.clone();
        [sizes, spare(), spare(), table, report, spare(), spare()]
    }
}
