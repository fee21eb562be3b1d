//! A word of host memory in which kernels report bad sizes or indices, so that checking it needs no copy.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use super::driver::{Context, output};
use super::sys;
use crate::backends::refusals::{Refusals, refusal};
use crate::base::Result;
use crate::base::blocking::lock;

/// 0, or the cause of a [`refusal`] in the high half and its place in the low half.
pub struct Fault {
    /// With unified addressing, the host and the device use the same address.
    pub address: u64,
    /// How many times the word was found set.
    count: Mutex<u32>,
    context: Arc<Context>,
}

impl Fault {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: the context is current.
        let allocate =
            |word| unsafe { sys::cuMemHostAlloc(word, size_of::<u64>(), sys::MEMHOSTALLOC_DEVICEMAP) };
        let word = context.beside_captures(|| output(null_mut(), "to allocate pinned memory", allocate))?;
        let fault = Self { address: word as u64, count: Mutex::default(), context: context.clone() };
        fault.take();
        Ok(fault)
    }

    /// Notes a fault of the `runs` that have finished.
    pub fn collect(&self, runs: u64, refusals: &Refusals) {
        let mut count = lock(&self.count);
        let word = self.take();
        *count = count.saturating_add((word != 0).into());
        refusals.note(runs, *count, || refusal((word >> 32) as u32, word as u32));
    }

    fn take(&self) -> u64 {
        // SAFETY: the word is aligned and lives as long as `self`, and the host only uses it atomically.
        let word = unsafe { std::sync::atomic::AtomicU64::from_ptr(self.address as *mut u64) };
        word.swap(0, std::sync::atomic::Ordering::AcqRel)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and the kernels that could write it have finished.
        self.context.once_idle(|| unsafe { sys::cuMemFreeHost(self.address as *mut _) });
    }
}
