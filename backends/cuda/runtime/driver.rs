//! Owning wrappers around the CUDA driver's handles. Each call makes its context current only for
//! its own duration, so the caller's thread is left as it was.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, MutexGuard};

use super::sys::{self, DeviceAttribute, Status};
use super::version::Version;
use crate::backends::choose_device;
use crate::base::blocking::lock;
use crate::base::{Error, ErrorKind, Result};

/// Turns a driver status into an error that says what was being done.
pub fn check(status: Status, doing: &str) -> Result<()> {
    let kind = match status {
        sys::SUCCESS => return Ok(()),
        sys::ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ if sys::IMAGE_ERRORS.contains(&status) => ErrorKind::Compile,
        _ => ErrorKind::Device,
    };
    let [cause, name] = [sys::cuGetErrorString, sys::cuGetErrorName].map(|ask| {
        let mut text = null();
        // SAFETY: on success the driver gives a static string.
        unsafe { (ask(status, &mut text) == sys::SUCCESS).then(|| CStr::from_ptr(text).to_string_lossy()) }
    });
    let (cause, name) = cause.zip(name).unwrap_or(("unknown error".into(), status.to_string().into()));
    Err(Error::new(kind, format!("CUDA failed {doing}: {cause} ({name})")))
}

/// Calls a driver function that returns a plain value through a pointer.
pub fn output<T: Copy>(mut value: T, doing: &str, call: impl FnOnce(*mut T) -> Status) -> Result<T> {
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
    let version = sys::load()?;
    // SAFETY: it may be called any number of times.
    check(unsafe { sys::cuInit(0) }, "to start")?;
    Ok(version)
}

fn name_of(device: sys::CUdevice) -> Result<String> {
    let mut name = [0u8; 256];
    // SAFETY: the driver is told the buffer's size.
    let status = unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast::<c_char>(), 256, device) };
    check(status, "to name a device")?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
}

impl Context {
    /// Opens the visible device of this number.
    pub fn open(driver: Version, number: usize) -> Result<Self> {
        // SAFETY: the driver checks the numbers, and writes one value for each call.
        let (device, handle) = unsafe {
            let count = output(0, "to count devices", |count| sys::cuDeviceGetCount(count))?;
            let find = |ordinal| output(0, "to find a device", |device| sys::cuDeviceGet(device, ordinal));
            let devices = (0..count).map(find).collect::<Result<Vec<_>>>()?;
            let device =
                *choose_device("cuda", &devices, number, |&device| name_of(device).unwrap_or_default())?;
            let retain = |context| sys::cuDevicePrimaryCtxRetain(context, device);
            (device, output(null_mut(), "to create a context", retain)?)
        };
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
        self.pooled = self.attribute(DeviceAttribute::MemoryPoolsSupported)? != 0;
        Ok(self)
    }

    /// Whether the caller is recording the stream into a graph. The context must be current.
    pub fn is_capturing(&self) -> Result<bool> {
        let idle = sys::STREAM_CAPTURE_STATUS_NONE;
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

    pub fn attribute(&self, attribute: DeviceAttribute) -> Result<u32> {
        // SAFETY: the device is valid.
        let ask = |value| unsafe { sys::cuDeviceGetAttribute(value, attribute, self.device) };
        Ok(output(0, "to describe the device", ask)? as u32)
    }

    /// The compute capability, such as 90 for 9.0.
    pub fn architecture(&self) -> Result<u32> {
        let major = self.attribute(DeviceAttribute::ComputeCapabilityMajor)?;
        Ok(10 * major + self.attribute(DeviceAttribute::ComputeCapabilityMinor)?)
    }

    pub fn name(&self) -> Result<String> {
        name_of(self.device)
    }

    pub fn memory_bytes(&self) -> Result<usize> {
        // SAFETY: the device is valid.
        output(0, "to size its memory", |bytes| unsafe { sys::cuDeviceTotalMem_v2(bytes, self.device) })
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
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// A stream in the current context that does not wait for the default one.
pub fn create_stream() -> Result<sys::CUstream> {
    // SAFETY: the driver checks that a context is current.
    let create = |stream| unsafe { sys::cuStreamCreate(stream, sys::STREAM_NON_BLOCKING) };
    output(null_mut(), "to create a stream", create)
}
