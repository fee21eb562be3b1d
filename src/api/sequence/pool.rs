//! A sequence's memory: one workspace, and buffers that temporaries take in turn.

use std::sync::Arc;

use crate::api::{Device, StepRef};
use crate::backend::Buffer;
use crate::backends::Footprint;
use crate::base::Result;

pub(super) struct Pool {
    /// Shared by the steps, which run one after another.
    pub workspace: Pooled,
    /// Each is a buffer of its own, since WebGPU cannot bind one as both an input and an output.
    pub temporaries: Vec<Pooled>,
    /// While a run is being recorded, its operands so far.
    pub kept: Option<Footprint>,
}

/// While a sequence is being planned, it has a size but no memory.
pub(super) struct Pooled {
    pub buffer: Arc<Buffer>,
    pub bytes: usize,
}

impl Pooled {
    fn without_memory(bytes: usize) -> Self {
        Self { buffer: Arc::new(Buffer::new(())), bytes }
    }

    pub fn is_free(&self) -> bool {
        Arc::strong_count(&self.buffer) == 1
    }

    pub fn grow_to(&mut self, bytes: usize) {
        self.bytes = self.bytes.max(bytes);
    }
}

impl Pool {
    pub fn new() -> Self {
        Self { workspace: Pooled::without_memory(0), temporaries: Vec::new(), kept: None }
    }

    /// The index of the free buffer that is nearest in size, or else of a new one. It then holds so many bytes.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let free = self.temporaries.iter().enumerate().filter(|(_, pooled)| pooled.is_free());
        let nearest = free.min_by_key(|(_, pooled)| (pooled.bytes < bytes, pooled.bytes.abs_diff(bytes)));
        let index = nearest.map_or(self.temporaries.len(), |(index, _)| index);
        match self.temporaries.get_mut(index) {
            Some(pooled) => pooled.grow_to(bytes),
            None => self.temporaries.push(Pooled::without_memory(bytes)),
        }
        index
    }

    pub fn keep_operands(&mut self, step: StepRef<'_, '_>) {
        let Some(kept) = &mut self.kept else { return };
        let is_own = |buffer| self.temporaries.iter().any(|pooled| Arc::ptr_eq(&pooled.buffer, buffer));
        let buffers = step.views().into_iter().map(|(role, view)| (role, &view.matrix.buffer));
        kept.extend(buffers.map(|(role, buffer)| (role, (!is_own(buffer)).then(|| buffer.clone()))));
    }

    pub fn release(&mut self) {
        for pooled in self.temporaries.iter_mut().chain([&mut self.workspace]) {
            *pooled = Pooled::without_memory(pooled.bytes);
        }
    }

    pub fn allocate(&mut self, device: &Device) -> Result<()> {
        self.workspace.buffer = device.allocate_for("the workspace", self.workspace.bytes)?;
        for Pooled { buffer, bytes } in &mut self.temporaries {
            *buffer = device.allocate_for("a temporary", *bytes)?;
        }
        Ok(())
    }

    pub fn byte_len(&self) -> usize {
        self.workspace.bytes + self.temporaries.iter().map(|pooled| pooled.bytes).sum::<usize>()
    }
}
