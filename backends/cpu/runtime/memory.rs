//! Host memory that many threads write at once, counted against what the machine can hold.

use std::alloc::{self, Layout};
use std::fs;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use warpweft::{Error, ErrorKind, Result};

use super::Vectors;

/// What every backend promises.
const ALIGNMENT: usize = 16;

/// The value of a `name: value` line in one of Linux's status files.
pub fn system_field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().into())
}

/// What `ulimit -v` and `ulimit -d` allow.
fn process_limit() -> Option<u64> {
    let limits = fs::read_to_string("/proc/self/limits").ok()?;
    let soft_limit = |name| limits.split_once(name)?.1.split_whitespace().next()?.parse().ok();
    ["Max address space", "Max data size"].into_iter().filter_map(soft_limit).min()
}

/// The bytes in use. Linux grants more than it has, and kills the process that then touches them.
pub struct Ledger {
    capacity: Option<u64>,
    used: AtomicU64,
}

impl Ledger {
    pub fn of_this_machine() -> Self {
        let installed = system_field("/proc/meminfo", "MemTotal")
            .and_then(|field| field.strip_suffix(" kB")?.parse::<u64>().ok())
            .map(|kibibytes| kibibytes << 10);
        let container_limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
            .into_iter()
            .filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
        Self {
            capacity: container_limits.chain(installed).chain(process_limit()).min(),
            used: AtomicU64::new(0),
        }
    }

    pub fn capacity(&self) -> Option<u64> {
        self.capacity
    }

    fn reserve(&self, bytes: u64) -> Result<()> {
        let capacity = self.capacity.unwrap_or(u64::MAX);
        let grow = |used: u64| used.checked_add(bytes).filter(|&total| total <= capacity);
        self.used.fetch_update(Relaxed, Relaxed, grow).map(drop).map_err(|used| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("cannot allocate {bytes} bytes: the host has {capacity}, with {used} in use"),
            )
        })
    }

    fn release(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

enum Owner {
    /// It was allocated here, and counts against the ledger.
    Ledger(Arc<Ledger>, Layout),
    Caller {
        _keeps_the_bytes: Option<Arc<dyn Send + Sync>>,
    },
}

/// Bytes that are only ever reached through raw pointers.
pub struct Allocation {
    start: NonNull<u8>,
    size: usize,
    owner: Owner,
    /// Those of its device.
    pub vectors: Vectors,
    /// Reading a view copies its gaps too, which another thread's launch may be writing. So stores,
    /// which never overlap each other, share this lock, and a read takes it alone.
    stores: RwLock<()>,
}

// SAFETY: the allocation or its owner holds the bytes, which belong to no thread.
unsafe impl Send for Allocation {}
// SAFETY: the one safe access is `read`, which shuts out every store.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub fn zeroed(ledger: &Arc<Ledger>, bytes: usize, vectors: Vectors) -> Result<Self> {
        let refusal =
            || Error::new(ErrorKind::OutOfMemory, format!("the host cannot allocate {bytes} bytes"));
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| refusal())?;
        ledger.reserve(layout.size() as u64)?;
        // SAFETY: the size is not zero.
        let Some(start) = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }) else {
            ledger.release(layout.size() as u64);
            return Err(refusal());
        };
        Ok(Self {
            start,
            size: layout.size(),
            owner: Owner::Ledger(ledger.clone(), layout),
            vectors,
            stores: RwLock::new(()),
        })
    }

    /// # Safety
    ///
    /// The bytes must be valid for all that is read or written through the result, which keeps any `owner`.
    pub unsafe fn borrowed(
        bytes: NonNull<[u8]>,
        owner: Option<Arc<dyn Send + Sync>>,
        vectors: Vectors,
    ) -> Self {
        let owner = Owner::Caller { _keeps_the_bytes: owner };
        Self { start: bytes.cast(), size: bytes.len(), owner, vectors, stores: RwLock::new(()) }
    }

    /// The address of element `index`, if the memory holds elements of type `T`.
    pub fn at<T>(&self, index: usize) -> *mut T {
        debug_assert!(index * size_of::<T>() < self.size);
        self.start.as_ptr().cast::<T>().wrapping_add(index)
    }

    /// Must be held while storing. Holding it across a call into rayon could deadlock.
    pub fn storing(&self) -> RwLockReadGuard<'_, ()> {
        self.stores.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        self.expect_room(offset, target.len())?;
        let _alone = self.stores.write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the range lies inside the memory, and the lock keeps stores out of it.
        unsafe {
            ptr::copy_nonoverlapping(self.start.as_ptr().add(offset), target.as_mut_ptr(), target.len())
        };
        Ok(())
    }

    /// # Safety
    ///
    /// No launch and no other write may be using the range.
    pub unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.expect_room(offset, bytes.len())?;
        let _storing = self.storing();
        // SAFETY: the range lies inside the memory, and the lock keeps reads out of it.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start.as_ptr().add(offset), bytes.len()) };
        Ok(())
    }

    fn expect_room(&self, offset: usize, length: usize) -> Result<()> {
        let size = self.size;
        if offset.saturating_add(length) > size {
            let message = format!("{length} bytes from byte {offset} pass the end of a buffer of {size}");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Owner::Ledger(ledger, layout) = &self.owner {
            // SAFETY: `zeroed` allocated the memory with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), *layout) };
            ledger.release(self.size as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_that_fit_only_one_at_a_time_are_refused_together() {
        let ledger = Arc::new(Ledger { capacity: Some(1000), used: AtomicU64::new(0) });
        let allocate = || Allocation::zeroed(&ledger, 640, Vectors::available()[0]);
        let first = allocate().unwrap();
        assert_eq!(allocate().err().unwrap().kind(), ErrorKind::OutOfMemory);
        drop(first);
        assert!(allocate().is_ok());
    }
}
