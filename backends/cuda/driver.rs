//! Owning wrappers around the CUDA driver's handles. Each call makes its context current only for
//! its own duration, so the caller's thread is left as it was.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

use super::library;
use crate::blocking::lock;
use crate::error::{Error, ErrorKind, Result, ensure};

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

/// A context, and the stream that is the backend's queue.
pub struct Context {
    handle: sys::CUcontext,
    device: sys::CUdevice,
    pub stream: sys::CUstream,
    pub driver: Version,
    /// Whether allocations can be ordered by the stream, so that freeing one does not wait.
    pub pooled: bool,
    /// Whether the context and the stream are ours to release, and not the caller's.
    owned: bool,
    turn: Mutex<()>,
    /// Memory that was dropped while the stream was being captured, when none can be freed.
    unfreed: Mutex<Vec<u64>>,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Loads and initialises the driver, and returns its version.
pub fn initialize() -> Result<Version> {
    ensure!(
        library::load(library::DRIVER),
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
        let mut context = Self::new(handle, null_mut(), driver, true);
        context.device = device;
        context.stream = context.with(create_stream)?;
        context.detect_pools()
    }

    /// Uses the caller's context and stream.
    ///
    /// # Safety
    ///
    /// Both must be valid for as long as the result lives.
    pub unsafe fn borrow(driver: Version, handle: sys::CUcontext, stream: sys::CUstream) -> Result<Self> {
        let mut context = Self::new(handle, stream, driver, false);
        // SAFETY: the context is current.
        let ask = |device| unsafe { sys::cuCtxGetDevice(device) };
        context.device = context.with(|| output(0, "to find the context's device", ask))?;
        context.detect_pools()
    }

    fn new(handle: sys::CUcontext, stream: sys::CUstream, driver: Version, owned: bool) -> Self {
        Self {
            handle,
            device: 0,
            stream,
            driver,
            pooled: false,
            owned,
            turn: Mutex::default(),
            unfreed: Mutex::default(),
        }
    }

    fn detect_pools(mut self) -> Result<Self> {
        self.pooled = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
        Ok(self)
    }

    /// Whether the caller is recording the stream into a graph. The context must be current.
    pub fn is_capturing(&self) -> Result<bool> {
        let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream lives as long as `self`.
        let ask = |status| unsafe { sys::cuStreamIsCapturing(self.stream, status) };
        Ok(!self.owned && output(idle, "to ask whether a stream is captured", ask)? != idle)
    }

    /// Keeps other threads' passes from coming between those of one run, since plans may share a workspace.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        lock(&self.turn)
    }

    /// Frees an allocation once the work queued so far is done, along with any that a capture held up.
    ///
    /// # Safety
    ///
    /// It must be this context's own, and no later work may use it.
    pub unsafe fn free(&self, address: u64) -> Result<()> {
        lock(&self.unfreed).push(address);
        self.free_unfreed()
    }

    pub fn free_unfreed(&self) -> Result<()> {
        let mut unfreed = lock(&self.unfreed);
        if unfreed.is_empty() || self.with(|| self.is_capturing())? {
            return Ok(());
        }
        if !self.pooled {
            self.synchronize()?;
        }
        // SAFETY: `free`'s caller gave each up, and all work on it is earlier in the stream or finished.
        let free = |address| unsafe {
            if self.pooled { sys::cuMemFreeAsync(address, self.stream) } else { sys::cuMemFree_v2(address) }
        };
        self.with(|| unfreed.drain(..).try_for_each(|address| check(free(address), "to free memory")))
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
        let _ = self.free_unfreed();
        if !self.owned {
            return;
        }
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
