//! The table of groups in device memory, rewritten only when it changes.

use std::sync::Arc;

use bytemuck::Zeroable;

use crate::backend::schedule::Group;
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::cuda::runtime::module::{Function, Queue};
use crate::backends::cuda::runtime::stream::Stream;
use crate::base::Result;

const ROWS_PER_LAUNCH: usize = 18;

/// The argument of `kernels/gemm/write_table.cu`.
#[derive(Zeroable)]
#[repr(C)]
struct TableRows {
    rows: [Group; ROWS_PER_LAUNCH],
    target: u64,
    count: u64,
}

pub struct Table {
    memory: Memory,
    write: Function,
    /// What the memory holds once the queued work has run.
    resident: Vec<Group>,
    /// A graph of the caller's may overwrite the table at any time, so every run must write it.
    was_captured: bool,
}

impl Table {
    pub fn new(stream: &Arc<Stream>, write: Function, rows: usize) -> Result<Self> {
        let memory = Memory::zeroed(stream, rows * size_of::<Group>())?;
        Ok(Self { memory, write, resident: Vec::with_capacity(rows), was_captured: false })
    }

    pub fn address(&self) -> u64 {
        self.memory.address
    }

    /// Queues whatever makes the device hold `rows`.
    ///
    /// # Safety
    ///
    /// The context must be current, and `rows` no longer than the table was made for.
    pub unsafe fn update(&mut self, queue: Queue, is_captured: bool, rows: &[Group]) -> Result<()> {
        self.was_captured |= is_captured;
        if self.was_captured
            || bytemuck::cast_slice::<_, u8>(rows) != bytemuck::cast_slice::<_, u8>(&self.resident)
        {
            self.forget();
            for (index, chunk) in rows.chunks(ROWS_PER_LAUNCH).enumerate() {
                let target = self.memory.address + (index * size_of::<[Group; ROWS_PER_LAUNCH]>()) as u64;
                let mut batch = TableRows { target, count: chunk.len() as u64, ..TableRows::zeroed() };
                batch.rows[..chunk.len()].copy_from_slice(chunk);
                // SAFETY: the caller's promises keep the target inside the memory.
                unsafe { self.write.launch(queue, 1, &batch) }?;
            }
            self.resident.extend_from_slice(rows);
        }
        Ok(())
    }

    /// Makes the next update write, for when queued writes may never run.
    pub fn forget(&mut self) {
        self.resident.clear();
    }
}
