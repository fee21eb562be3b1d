//! The CUDA driver and its contexts. Each call makes its context current only for
//! its own duration, so the caller's thread is left as it was.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use super::sys::{self, DeviceAttribute, Status};
use super::timeline::Timeline;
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

/// A context, with what its streams share.
pub struct Context {
    handle: sys::CUcontext,
    device: sys::CUdevice,
    pub driver: Version,
    /// Whether allocations can be ordered by a stream, so that freeing one does not wait.
    pub pooled: bool,
    pub memory_bytes: usize,
    /// Whether it is ours to release, and not the caller's.
    owned: bool,
    /// One for each stream that has been used.
    pub(super) timelines: Mutex<Vec<Arc<Timeline>>>,
    /// Dropped allocations, each with its users. None can be freed while one of those is being captured.
    pub(super) unfreed: Mutex<Vec<(u64, Vec<Arc<Timeline>>)>>,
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
    pub fn open(driver: Version, number: usize) -> Result<Arc<Self>> {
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
        Self::new(handle, driver, true).on(device)
    }

    /// Uses the caller's context.
    ///
    /// # Safety
    ///
    /// It must be valid for as long as the result lives.
    pub unsafe fn borrow(driver: Version, handle: sys::CUcontext) -> Result<Arc<Self>> {
        let context = Self::new(handle, driver, false);
        // SAFETY: the context is current.
        let ask = |device| unsafe { sys::cuCtxGetDevice(device) };
        let device = context.with(|| output(0, "to find the context's device", ask))?;
        context.on(device)
    }

    fn new(handle: sys::CUcontext, driver: Version, owned: bool) -> Self {
        let (timelines, unfreed) = Default::default();
        Self { handle, device: 0, driver, pooled: false, memory_bytes: 0, owned, timelines, unfreed }
    }

    fn on(mut self, device: sys::CUdevice) -> Result<Arc<Self>> {
        self.device = device;
        self.pooled = self.attribute(DeviceAttribute::MemoryPoolsSupported)? != 0;
        // SAFETY: the device is valid.
        self.memory_bytes =
            output(0, "to size its memory", |bytes| unsafe { sys::cuDeviceTotalMem_v2(bytes, device) })?;
        Ok(Arc::new(self))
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

    /// [`Self::with`] for calls that allocate, free or wait. They would otherwise spoil the capture of any stream.
    pub fn beside_captures<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: it swaps the thread's mode with a valid one.
        let swap = |mode| unsafe { sys::cuThreadExchangeStreamCaptureMode(mode) };
        let exchange = |mode| output(mode, "to set a capture mode", swap);
        self.with(|| {
            let callers = exchange(sys::STREAM_CAPTURE_MODE_RELAXED)?;
            let outcome = calls();
            exchange(callers).and(outcome)
        })
    }

    /// Releases something that any stream may be using, once all are done. If that cannot be known, it leaks.
    pub fn once_idle(&self, release: impl FnOnce() -> Status) {
        let timelines = lock(&self.timelines).clone();
        let _ = self.beside_captures(|| {
            timelines.iter().try_for_each(|timeline| timeline.end()?.wait()).map(|()| release())
        });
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
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = self.with(|| {
            lock(&self.timelines).clear();
            lock(&self.unfreed).clear();
            Ok(())
        });
        if self.owned {
            // SAFETY: this balances the retain in `open`.
            unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
        }
    }
}

/// A driver handle that is destroyed when dropped, while its context is still current.
pub struct Owned<T: Copy>(pub T, pub unsafe fn(T) -> Status);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each is made with the function that destroys its kind of handle.
        let _ = unsafe { self.1(self.0) };
    }
}
