//! Device memory, and copies to and from it.

use std::ffi::c_void;
use std::sync::Arc;

use super::driver::{Context, check, output};
use super::sys::{self, Status};
use crate::base::{Result, ensure, error};

/// Device memory. Dropping it frees it once the work queued so far is done.
pub struct Memory {
    pub address: u64,
    bytes: usize,
    owned: bool,
    context: Arc<Context>,
}

impl Memory {
    pub fn zeroed(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let capacity = context.memory_bytes()?;
        ensure!(bytes <= capacity, OutOfMemory, "{bytes} bytes do not fit the GPU's {capacity}");
        context.free_unfreed()?;
        context.with(|| {
            // The memory would belong to the graph, and exist only once that has been launched.
            ensure!(
                !context.is_capturing()?,
                InvalidArgument,
                "nothing can be allocated while the stream is being captured; allocate and plan before"
            );
            // SAFETY: the context is current, and the stream is its own.
            let address = output(0, &format!("to allocate {bytes} bytes"), |address| unsafe {
                match context.pooled {
                    true => sys::cuMemAllocAsync(address, bytes, context.stream),
                    false => sys::cuMemAlloc_v2(address, bytes),
                }
            })?;
            let memory = Self { address, bytes, owned: true, context: context.clone() };
            // SAFETY: exactly the new allocation is set.
            check(unsafe { sys::cuMemsetD8Async(address, 0, bytes, context.stream) }, "to clear memory")?;
            Ok(memory)
        })
    }

    /// The caller's memory, which is never freed here.
    pub fn borrowed(context: &Arc<Context>, address: u64, bytes: usize) -> Self {
        Self { address, bytes, owned: false, context: context.clone() }
    }

    pub fn write(&self, offset: usize, source: &[u8]) -> Result<()> {
        let target = self.range(offset, source.len())?;
        self.copy(|stream| {
            // SAFETY: the range was checked, and `copy` waits while `source` is still borrowed.
            unsafe { sys::cuMemcpyHtoDAsync_v2(target, source.as_ptr().cast(), source.len(), stream) }
        })
    }

    pub fn read(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        let source = self.range(offset, target.len())?;
        self.copy(|stream| {
            // SAFETY: the range was checked, and `copy` waits while `target` is still borrowed.
            unsafe {
                sys::cuMemcpyDtoHAsync_v2(target.as_mut_ptr().cast::<c_void>(), source, target.len(), stream)
            }
        })
    }

    fn copy(&self, queue: impl FnOnce(sys::CUstream) -> Status) -> Result<()> {
        self.context.with(|| check(queue(self.context.stream), "to copy memory"))?;
        self.context.synchronize()
    }

    fn range(&self, offset: usize, length: usize) -> Result<u64> {
        let inside = offset.checked_add(length).is_some_and(|end| end <= self.bytes);
        let outside = || error!(Shape, "{length} bytes at {offset} lie outside a buffer of {}", self.bytes);
        inside.then(|| self.address + offset as u64).ok_or_else(outside)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the allocation is ours, and nothing can name it from now on.
            let _ = unsafe { self.context.free(self.address) };
        }
    }
}
