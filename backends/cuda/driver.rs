//! Owning wrappers around the CUDA driver's handles. Each call makes its context current only for
//! its own duration, so the caller's thread is left as it was.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

use super::library;
use crate::error::{Error, ErrorKind, Result, ensure, error};

/// CUDA 12.0 brought tensor maps and cluster launches, whose symbols cudarc would panic without.
const OLDEST_DRIVER: Version = Version(12, 0);

/// A CUDA release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub i32, pub i32);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Turns a driver status into an error that says what was being done.
pub fn check(status: CUresult, doing: &str) -> Result<()> {
    status.result().map_err(|failure| describe(failure, doing))
}

pub fn describe(failure: DriverError, doing: &str) -> Error {
    let kind = match failure.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ => ErrorKind::Device,
    };
    let cause = failure.error_string().map_or("unknown error".into(), CStr::to_string_lossy);
    Error::new(kind, format!("CUDA failed {doing}: {cause} ({:?})", failure.0))
}

/// Calls a driver function that returns a plain value through a pointer.
pub fn output<T: Copy>(mut value: T, doing: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    check(call(&raw mut value), doing)?;
    Ok(value)
}

/// A device's primary context, and the stream that is the backend's queue.
pub struct Context {
    handle: sys::CUcontext,
    device: sys::CUdevice,
    pub stream: sys::CUstream,
    pub driver: Version,
    /// Whether allocations can be ordered by the stream, so that freeing one does not wait.
    pooled: bool,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Loads and initialises the driver, and returns its version.
pub fn initialize() -> Result<Version> {
    ensure!(
        library::load(&["cuda", "nvcuda"]),
        Unavailable,
        "the NVIDIA driver (libcuda) was not found; install it to use an NVIDIA GPU"
    );
    // SAFETY: the library is loaded, and every version has this function.
    let number = output(0, "to report its version", |number| unsafe { sys::cuDriverGetVersion(number) })?;
    let version = Version(number / 1000, number % 1000 / 10);
    ensure!(
        version >= OLDEST_DRIVER,
        Unavailable,
        "the NVIDIA driver supports CUDA {version}; update it to one for {OLDEST_DRIVER} or later"
    );
    result::init().map_err(|failure| describe(failure, "to start"))?;
    Ok(version)
}

impl Context {
    /// Opens the first visible device.
    pub fn open(driver: Version) -> Result<Self> {
        let device = result::device::get(0).map_err(|failure| describe(failure, "to find a device"))?;
        // SAFETY: `device` came from the driver.
        let handle = unsafe { result::primary_ctx::retain(device) }
            .map_err(|failure| describe(failure, "to create a context"))?;
        let mut context = Self { handle, device, stream: null_mut(), driver, pooled: false };
        context.pooled = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
        context.stream = context.with(create_stream)?;
        Ok(context)
    }

    /// Runs `calls` with the context current.
    pub fn with<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context lives as long as `self`.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.handle) }, "to enter its context")?;
        let outcome = calls();
        // SAFETY: this pops the context pushed above.
        let popped =
            output(null_mut(), "to leave its context", |old| unsafe { sys::cuCtxPopCurrent_v2(old) });
        outcome.and_then(|value| popped.map(|_| value))
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<u32> {
        // SAFETY: the device is valid.
        let value = unsafe { result::device::get_attribute(self.device, attribute) };
        value.map(|value| value as u32).map_err(|failure| describe(failure, "to describe the device"))
    }

    pub fn name(&self) -> Result<String> {
        result::device::get_name(self.device).map_err(|failure| describe(failure, "to name the device"))
    }

    pub fn memory_bytes(&self) -> Result<usize> {
        // SAFETY: the device is valid.
        unsafe { result::device::total_mem(self.device) }
            .map_err(|failure| describe(failure, "to size its memory"))
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.with(|| check(unsafe { sys::cuStreamSynchronize(self.stream) }, "in queued work"))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.stream.is_null() {
            // SAFETY: the stream is ours. The driver lets its queued work finish.
            let _ = self
                .synchronize()
                .and(self.with(|| check(unsafe { sys::cuStreamDestroy_v2(self.stream) }, "")));
        }
        // SAFETY: this balances the retain in `open`.
        let _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

/// A stream in the current context that does not wait for the default one.
pub fn create_stream() -> Result<sys::CUstream> {
    let stream = result::stream::create(result::stream::StreamKind::NonBlocking);
    stream.map_err(|failure| describe(failure, "to create a stream"))
}

/// Device memory. Dropping it frees it once the work queued so far is done.
pub struct Memory {
    pub address: u64,
    bytes: usize,
    context: Arc<Context>,
}

impl Memory {
    pub fn zeroed(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let capacity = context.memory_bytes()?;
        ensure!(bytes <= capacity, OutOfMemory, "{bytes} bytes do not fit the GPU's {capacity}");
        context.with(|| {
            // SAFETY: the context is current, and the stream is its own.
            let address = output(0, &format!("to allocate {bytes} bytes"), |address| unsafe {
                match context.pooled {
                    true => sys::cuMemAllocAsync(address, bytes, context.stream),
                    false => sys::cuMemAlloc_v2(address, bytes),
                }
            })?;
            let memory = Self { address, bytes, context: context.clone() };
            // SAFETY: exactly the new allocation is set.
            check(unsafe { sys::cuMemsetD8Async(address, 0, bytes, context.stream) }, "to clear memory")?;
            Ok(memory)
        })
    }

    pub fn write(&self, source: &[u8]) -> Result<()> {
        let target = self.range(0, source.len())?;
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

    fn copy(&self, queue: impl FnOnce(sys::CUstream) -> CUresult) -> Result<()> {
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
        let context = &self.context;
        if !context.pooled {
            let _ = context.synchronize();
        }
        // SAFETY: the allocation is ours, and all work on it is earlier in the stream or finished.
        let _ = context.with(|| unsafe {
            let status = match context.pooled {
                true => sys::cuMemFreeAsync(self.address, context.stream),
                false => sys::cuMemFree_v2(self.address),
            };
            check(status, "to free memory")
        });
    }
}
