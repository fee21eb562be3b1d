//! Loaded cubins and the launching of their functions.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;

use super::driver::{Context, check, output};
use super::sys::{self, FunctionAttribute, LaunchAttribute, LaunchAttributeId};
use crate::base::Result;

/// Larger clusters must be asked for, and may not fit.
const PORTABLE_CLUSTER: u32 = 8;

/// A cubin in a context.
pub struct Module {
    handle: sys::CUmodule,
    context: Arc<Context>,
}

/// An entry point with the shape of its blocks.
#[derive(Clone)]
pub struct Function {
    handle: sys::CUfunction,
    /// The threads of a block, along x and y.
    pub block: [u32; 2],
    shared_bytes: u32,
    cluster: u32,
    module: Arc<Module>,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}
// SAFETY: as above.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

/// Where launches go.
#[derive(Clone, Copy)]
pub struct Queue {
    pub stream: sys::CUstream,
    /// Whether a kernel may start before the one ahead of it ends. Hopper and later can.
    pub overlap: bool,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Queue {}

impl Module {
    /// Loads a cubin or PTX that NVRTC made.
    pub fn load(context: &Arc<Context>, image: &[u8]) -> Result<Arc<Self>> {
        // SAFETY: the context is current, and the image is whole.
        let load = |module| unsafe { sys::cuModuleLoadData(module, image.as_ptr().cast()) };
        let handle = context.beside_captures(|| output(null_mut(), "to load a kernel", load))?;
        Ok(Arc::new(Self { handle, context: context.clone() }))
    }

    /// Finds an entry point. Its blocks have as many threads as its launch bounds name.
    pub fn function(self: &Arc<Self>, name: &CStr, shared_bytes: usize, cluster: u32) -> Result<Function> {
        // SAFETY: the context is current, and the module and then the function are valid.
        self.context.with(|| unsafe {
            let find = |function| sys::cuModuleGetFunction(function, self.handle, name.as_ptr());
            let handle = output(null_mut(), "to find a kernel", find)?;
            let shared = FunctionAttribute::MaxDynamicSharedSizeBytes;
            check(sys::cuFuncSetAttribute(handle, shared, shared_bytes as i32), "to reserve shared memory")?;
            if cluster > PORTABLE_CLUSTER {
                let larger = FunctionAttribute::NonPortableClusterSizeAllowed;
                check(sys::cuFuncSetAttribute(handle, larger, 1), "to allow large clusters")?;
            }
            let bound = FunctionAttribute::MaxThreadsPerBlock;
            let threads =
                output(0, "to describe a kernel", |value| sys::cuFuncGetAttribute(value, bound, handle))?;
            Ok(Function {
                handle,
                block: [threads as u32, 1],
                shared_bytes: shared_bytes as u32,
                cluster,
                module: self.clone(),
            })
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and its launches have finished.
        self.context.once_idle(|| unsafe { sys::cuModuleUnload(self.handle) });
    }
}

impl Function {
    /// How many blocks a device of `units` multiprocessors holds at once.
    pub fn resident_blocks(&self, units: u32) -> Result<u32> {
        const DOING: &str = "to compute a kernel's occupancy";
        // SAFETY: the context is current, and the function and the configuration are valid.
        self.module.context.with(|| unsafe {
            if self.cluster == 1 {
                let (threads, shared) = ((self.block[0] * self.block[1]) as i32, self.shared_bytes as usize);
                let ask = |blocks| {
                    sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, self.handle, threads, shared)
                };
                return Ok(output(0, DOING, ask)? as u32 * units);
            }
            self.configure(self.cluster, Queue { stream: null_mut(), overlap: false }, |config| {
                let ask = |clusters| sys::cuOccupancyMaxActiveClusters(clusters, self.handle, config);
                Ok(output(0, DOING, ask)? as u32 * self.cluster)
            })
        })
    }

    /// The same entry point, launched with less shared memory than it was found for.
    pub fn taking(&self, shared_bytes: usize) -> Self {
        Self { shared_bytes: shared_bytes as u32, ..self.clone() }
    }

    /// Queues `blocks` blocks.
    ///
    /// # Safety
    ///
    /// The context must be current. `argument` must be the function's only parameter, and all
    /// memory that it points the kernel to must stay allocated until the kernel has run.
    pub unsafe fn launch<T>(&self, queue: Queue, blocks: u32, argument: &T) -> Result<()> {
        let mut arguments = [std::ptr::from_ref(argument).cast_mut().cast()];
        self.configure(blocks, queue, |config| {
            // SAFETY: the caller's promises; the driver copies the argument before it returns.
            let status =
                unsafe { sys::cuLaunchKernelEx(config, self.handle, arguments.as_mut_ptr(), null_mut()) };
            check(status, "to launch a kernel")
        })
    }

    fn configure<T>(&self, blocks: u32, queue: Queue, then: impl FnOnce(&sys::LaunchConfig) -> T) -> T {
        let attribute = |is_wanted: bool, id, words: &[u32]| {
            let mut value = [0; 16];
            value[..words.len()].copy_from_slice(words);
            LaunchAttribute { id: if is_wanted { id } else { LaunchAttributeId::Ignore }, padding: 0, value }
        };
        let attributes = [
            attribute(self.cluster > 1, LaunchAttributeId::ClusterDimension, &[self.cluster, 1, 1]),
            attribute(queue.overlap, LaunchAttributeId::ProgrammaticStreamSerialization, &[1]),
        ];
        then(&sys::LaunchConfig {
            grid: [blocks, 1, 1],
            block: [self.block[0], self.block[1], 1],
            shared_bytes: self.shared_bytes,
            stream: queue.stream,
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len() as u32,
        })
    }
}
