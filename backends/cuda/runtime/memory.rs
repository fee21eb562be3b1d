//! Device memory, and copies to and from it.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use super::driver::{check, output};
use super::stream::Stream;
use super::sys::{self, Status};
use super::timeline::Timeline;
use crate::base::blocking::lock;
use crate::base::{Result, ensure, error};

/// Device memory. Dropping it frees it once the work queued so far is done, on every stream that used it.
pub struct Memory {
    pub address: u64,
    bytes: usize,
    owned: bool,
    sharing: Mutex<Sharing>,
    /// Where it is allocated, copied and freed. It is dropped last, since the guests' events need its context.
    home: Arc<Stream>,
}

#[derive(Default)]
struct Sharing {
    /// The other streams that have used it.
    guests: Vec<Arc<Timeline>>,
    /// Whether its allocation and clearing may still be queued.
    is_new: bool,
}

impl Memory {
    pub fn zeroed(stream: &Arc<Stream>, bytes: usize) -> Result<Self> {
        let (context, capacity) = (&stream.context, stream.context.memory_bytes);
        ensure!(bytes <= capacity, OutOfMemory, "{bytes} bytes do not fit the GPU's {capacity}");
        stream.free_unfreed()?;
        context.beside_captures(|| {
            // The memory would belong to the graph, and exist only once that has been launched.
            if stream.is_capturing()? {
                return Self::zeroed_by_deputy(stream, bytes);
            }
            // SAFETY: the context is current, and the stream is its own.
            let address = output(0, &format!("to allocate {bytes} bytes"), |address| unsafe {
                match context.pooled {
                    true => sys::cuMemAllocAsync(address, bytes, stream.handle()),
                    false => sys::cuMemAlloc_v2(address, bytes),
                }
            })?;
            let sharing = Mutex::new(Sharing { guests: Vec::new(), is_new: true });
            let memory = Self { address, bytes, owned: true, home: stream.clone(), sharing };
            // SAFETY: exactly the new allocation is set, on a stream that lives.
            unsafe {
                check(sys::cuMemsetD8Async(address, 0, bytes, stream.handle()), "to clear memory")?;
                // By the time that another stream needs this, a capture may have begun, which allows no recording.
                stream.timeline.allocated.record(stream.handle())?;
            }
            Ok(memory)
        })
    }

    fn zeroed_by_deputy(stream: &Stream, bytes: usize) -> Result<Self> {
        let advice = "nothing can be allocated while the stream is being captured; allocate and plan before";
        let deputy = stream.deputy.as_ref().ok_or_else(|| error!(InvalidArgument, "{advice}"))?;
        let memory = Self::zeroed(deputy, bytes)?;
        deputy.synchronize()?;
        memory.admit(stream).map(|()| memory)
    }

    /// The caller's memory, which is never freed here.
    pub fn borrowed(stream: &Arc<Stream>, address: u64, bytes: usize) -> Self {
        Self { address, bytes, owned: false, home: stream.clone(), sharing: Mutex::default() }
    }

    /// Makes it ready for the later work of a stream, which its copies and its freeing will then wait for.
    pub fn admit(&self, stream: &Stream) -> Result<()> {
        let is_its = |timeline: &Arc<Timeline>| Arc::ptr_eq(timeline, &stream.timeline);
        if is_its(&self.home.timeline) {
            return Ok(());
        }
        let mut sharing = lock(&self.sharing);
        if !sharing.guests.iter().any(is_its) {
            if sharing.is_new {
                stream.context.beside_captures(|| stream.follow(&self.home.timeline.allocated))?;
            }
            sharing.guests.push(stream.timeline.clone());
        }
        Ok(())
    }

    /// The streams that have used it, all of which a copy waits for.
    pub fn users(&self) -> Vec<Arc<Timeline>> {
        [&lock(&self.sharing).guests[..], std::slice::from_ref(&self.home.timeline)].concat()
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
        let (home, guests) = (&self.home, lock(&self.sharing).guests.clone());
        home.context.beside_captures(|| {
            guests.iter().try_for_each(|guest| guest.end()?.wait())?;
            check(queue(home.handle()), "to copy memory")
        })?;
        home.synchronize()?;
        lock(&self.sharing).is_new = false;
        Ok(())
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
            let _ = unsafe { self.home.free(self.address, self.users()) };
        }
    }
}
