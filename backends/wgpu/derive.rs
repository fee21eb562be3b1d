//! The pass that derives the table from sizes on the device, and its report of bad ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wgpu::{Buffer, ComputePipeline};

use super::compiler::Compiler;
use super::gpu::Gpu;
use super::memory::STORAGE;
use super::operand::{Slot, Window};
use super::shader;
use crate::backend::{Group, bad_sizes};
use crate::error::Result;
use crate::sizes::Sizes;

/// A [`Sizes`], or 0 if all is well, and the first bad group.
type Report = [u32; 2];
const REPORT_BYTES: u64 = size_of::<Report>() as u64;

/// Where all of a device's runs report bad sizes.
pub(super) struct Fault {
    pub report: Buffer,
    /// Whether a run may have written it. If not, a wait is spared the read.
    is_watched: AtomicBool,
    /// Whether a run went to the caller's encoder, which may be submitted at any time.
    pub is_always_watched: AtomicBool,
}

impl Fault {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let report = gpu.allocate(REPORT_BYTES, STORAGE)?;
        Ok(Self { report, is_watched: false.into(), is_always_watched: false.into() })
    }

    /// To be called after submitting a run that derives its table.
    pub fn watch(&self) {
        self.is_watched.store(true, Ordering::Release);
    }

    /// Reports a fault of a submitted run, once.
    pub async fn check(&self, gpu: &Gpu) -> Result<()> {
        if !self.is_watched.swap(false, Ordering::AcqRel) && !self.is_always_watched.load(Ordering::Acquire) {
            return Ok(());
        }
        // In one submission, so that no other thread's run comes between the copy and the clearing.
        let taken = gpu.allocate(REPORT_BYTES, STORAGE)?;
        gpu.submit(|encoder| {
            encoder.copy_buffer_to_buffer(&self.report, 0, &taken, 0, REPORT_BYTES);
            encoder.clear_buffer(&self.report, 0, None);
        })?;
        let mut report = Report::default();
        gpu.read(&taken, 0, bytemuck::cast_slice_mut(&mut report)).await?;
        match report {
            [0, _] => Ok(()),
            [form, group] => Err(bad_sizes(Sizes::from_number(form), group)),
        }
    }
}

/// `shaders/derive.wgsl`, with its table for one problem.
pub(super) struct Deriver {
    pub pipeline: ComputePipeline,
    /// The live groups, which the later passes read in place of the capacity.
    pub table: Buffer,
    pub fault: Arc<Fault>,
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
