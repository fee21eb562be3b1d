//! The pass that derives the table from sizes on the device, and its report of bad ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use wgpu::{Buffer, ComputePipeline};

use super::compiler::Compiler;
use super::gpu::Gpu;
use super::memory::STORAGE;
use super::operand::{Slot, Window};
use super::shader;
use crate::backends::listeners::Listeners;
use crate::error::Result;
use crate::schedule::{Group, bad_sizes};
use crate::sizes::Sizes;

/// `Fault` in `shaders/derive.wgsl`.
type Report = [u32; 3];

/// Where all of a device's runs report bad sizes.
pub(super) struct Fault {
    report: Buffer,
    pub listeners: Listeners,
    /// The submitted runs that may have written it, and how many of those a wait has seen to the end.
    /// While they are equal, a wait is spared the read.
    submitted: AtomicU64,
    checked: AtomicU64,
    /// Whether a run went to the caller's encoder, which may be submitted at any time.
    pub is_always_watched: AtomicBool,
}

impl Fault {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            report: gpu.allocate(size_of::<Report>() as u64, STORAGE)?,
            listeners: Listeners::default(),
            submitted: 0.into(),
            checked: 0.into(),
            is_always_watched: false.into(),
        })
    }

    /// To be called after submitting a run that derives its table.
    pub fn watch(&self) {
        self.submitted.fetch_add(1, SeqCst);
    }

    /// Reports a fault of a submitted run, once to each of its listeners.
    pub async fn check(&self, gpu: &Gpu) -> Result<()> {
        let submitted = self.submitted.load(SeqCst);
        let may_have_changed = submitted > self.checked.load(SeqCst) || self.is_always_watched.load(SeqCst);
        if !may_have_changed && !self.listeners.has_joined() {
            return Ok(());
        }
        let mut report = Report::default();
        gpu.read(&self.report, 0, bytemuck::cast_slice_mut(&mut report)).await?;
        self.checked.fetch_max(submitted, SeqCst);
        let [count, form, group] = report;
        if self.listeners.is_news(count) { Err(bad_sizes(Sizes::from_number(form), group)) } else { Ok(()) }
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
