//! The part of CUDA 12.0's driver API that the backend calls, which every later driver keeps.
//!
//! cudarc declares all of it, but for one toolkit, and a program can choose only one. A library that
//! depends on it either stops building beside a newer toolkit or clashes with the program's choice.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "the declarations are NVIDIA's")]

use std::ffi::{c_char, c_void};
use std::sync::LazyLock;

use libloading::Library;

use super::library::functions;
use super::version::Version;
use crate::base::{Result, ensure, error};

pub type Status = i32;
pub type CUdevice = i32;
pub type CUcontext = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUgraph = *mut c_void;
pub type CUgraphExec = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUstream = *mut c_void;

pub const SUCCESS: Status = 0;
pub const ERROR_OUT_OF_MEMORY: Status = 2;
pub const ERROR_NOT_INITIALIZED: Status = 3;
/// The default stream was named while one that it waits for is being captured.
pub const ERROR_STREAM_CAPTURE_IMPLICIT: Status = 906;
/// An invalid image, no binary for this GPU, invalid PTX, no JIT compiler, PTX too new, an invalid source.
pub const IMAGE_ERRORS: [Status; 6] = [200, 209, 218, 221, 222, 300];

pub const MEMHOSTALLOC_DEVICEMAP: u32 = 2;
pub const EVENT_DISABLE_TIMING: u32 = 2;
pub const STREAM_NON_BLOCKING: u32 = 1;
pub const STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub const STREAM_CAPTURE_STATUS_NONE: u32 = 0;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum DeviceAttribute {
    MultiprocessorCount = 16,
    MemoryClockRate = 36,
    GlobalMemoryBusWidth = 37,
    L2CacheSize = 38,
    ComputeCapabilityMajor = 75,
    ComputeCapabilityMinor = 76,
    MaxSharedMemoryPerBlockOptin = 97,
    MemoryPoolsSupported = 115,
}

#[repr(u32)]
pub enum FunctionAttribute {
    MaxThreadsPerBlock = 0,
    MaxDynamicSharedSizeBytes = 8,
    NonPortableClusterSizeAllowed = 14,
}

#[repr(u32)]
pub enum LaunchAttributeId {
    Ignore = 0,
    ClusterDimension = 4,
    ProgrammaticStreamSerialization = 6,
}

#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: LaunchAttributeId,
    pub padding: u32,
    pub value: [u32; 16],
}

#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: CUstream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// CUDA 13 asks for this alignment, and earlier releases for half of it.
#[repr(C, align(128))]
pub struct TensorMap(pub [u64; 16]);

#[repr(u32)]
pub enum MapType {
    U8 = 0,
    U16 = 1,
    U32 = 2,
}

#[repr(u32)]
pub enum MapSwizzle {
    Bytes32 = 1,
    Bytes64 = 2,
    Bytes128 = 3,
}

/// How much the L2 cache fetches at once.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum MapFetch {
    Bytes128 = 2,
    Bytes256 = 3,
}

/// Declares the driver's functions, each callable by its own name.
macro_rules! driver_functions {
    ($(fn $name:ident($($argument:ident: $kind:ty),* $(,)?);)+) => {
        functions!(Driver -> Status { $(fn $name($($argument: $kind),*);)+ });
        $(pub unsafe fn $name($($argument: $kind),*) -> Status {
            // SAFETY: the caller keeps the function's terms.
            DRIVER.as_ref().map_or(ERROR_NOT_INITIALIZED, |(driver, _)| unsafe { (driver.$name)($($argument),*) })
        })+
    };
}

driver_functions! {
    fn cuInit(flags: u32);
    fn cuGetErrorName(status: Status, name: *mut *const c_char);
    fn cuGetErrorString(status: Status, text: *mut *const c_char);

    fn cuDeviceGetCount(count: *mut i32);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: i32);
    fn cuDeviceGetAttribute(value: *mut i32, attribute: DeviceAttribute, device: CUdevice);
    fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: CUdevice);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    fn cuCtxGetDevice(device: *mut CUdevice);
    fn cuCtxPushCurrent_v2(context: CUcontext);
    fn cuCtxPopCurrent_v2(context: *mut CUcontext);

    fn cuStreamCreate(stream: *mut CUstream, flags: u32);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    fn cuStreamIsCapturing(stream: CUstream, status: *mut u32);
    fn cuStreamBeginCapture_v2(stream: CUstream, mode: u32);
    fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    fn cuGraphExecDestroy(executable: CUgraphExec);
    fn cuGraphDestroy(graph: CUgraph);
    fn cuEventCreate(event: *mut CUevent, flags: u32);
    fn cuEventDestroy_v2(event: CUevent);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventSynchronize(event: CUevent);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemAllocAsync(address: *mut u64, bytes: usize, stream: CUstream);
    fn cuMemFree_v2(address: u64);
    fn cuMemFreeAsync(address: u64, stream: CUstream);
    fn cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: u32);
    fn cuMemFreeHost(pointer: *mut c_void);
    fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: CUstream);
    fn cuMemcpyHtoDAsync_v2(target: u64, source: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(target: *mut c_void, source: u64, bytes: usize, stream: CUstream);

    fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    fn cuModuleUnload(module: CUmodule);
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuFuncGetAttribute(value: *mut i32, attribute: FunctionAttribute, function: CUfunction);
    fn cuFuncSetAttribute(function: CUfunction, attribute: FunctionAttribute, value: i32);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: CUfunction, threads: i32, shared: usize);
    fn cuOccupancyMaxActiveClusters(clusters: *mut i32, function: CUfunction, config: *const LaunchConfig);
    fn cuLaunchKernelEx(config: *const LaunchConfig, function: CUfunction, arguments: *mut *mut c_void, extra: *mut *mut c_void);
    fn cuTensorMapEncodeTiled(
        map: *mut TensorMap,
        map_type: MapType,
        rank: u32,
        address: *mut c_void,
        extents: *const u64,
        strides: *const u64,
        box_extents: *const u32,
        element_strides: *const u32,
        interleave: u32,
        swizzle: MapSwizzle,
        fetch: MapFetch,
        fill: u32,
    );
}

/// CUDA 12.0 brought tensor maps and cluster launches.
const OLDEST_DRIVER: Version = Version(12, 0);

/// Without its version, the name would also find the toolkit's stub, which is only for linking.
const FILE: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

static DRIVER: LazyLock<Result<(Driver, Version)>> = LazyLock::new(|| {
    let absent =
        |_| error!(Unavailable, "the NVIDIA driver ({FILE}) was not found; install it to use an NVIDIA GPU");
    let lacking = |name| error!(Unavailable, "the NVIDIA driver ({FILE}) lacks {name}; reinstall it");
    // SAFETY: this is the very library that the backend exists to call, with the types of its header.
    unsafe {
        let library = Library::new(FILE).map_err(absent)?;
        // An old driver lacks functions, so its version comes first.
        let ask = library.get::<unsafe extern "system" fn(*mut i32) -> Status>("cuDriverGetVersion");
        let mut number = 0;
        ask.map_err(|_| lacking("cuDriverGetVersion"))?(&mut number);
        let version = Version(number / 1000, number % 1000 / 10);
        ensure!(
            version >= OLDEST_DRIVER,
            Unavailable,
            "the NVIDIA driver supports CUDA {version}; update it to one for {OLDEST_DRIVER} or later"
        );
        Ok((Driver::load(library).map_err(lacking)?, version))
    }
});

/// Loads the driver, and returns the latest CUDA that it supports.
pub fn load() -> Result<Version> {
    DRIVER.as_ref().map(|(_, version)| *version).map_err(Clone::clone)
}
