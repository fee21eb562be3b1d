//! The wgpu backend: WGSL on Vulkan, Metal, DirectX 12 and WebGPU.

mod abilities;
pub(crate) mod adapter;
mod backlog;
pub(crate) mod bounds;
mod carry;
pub(crate) mod command;
mod compiler;
mod derive;
mod dispatch;
mod format;
pub(crate) mod gpu;
mod halve;
mod kernels;
mod kind;
pub(crate) mod memory;
mod operand;
mod probe;
pub(crate) mod program;
mod section;
mod shader;
#[cfg(test)]
mod tests;
mod tier;
mod timing;
mod unroll;

use std::sync::Arc;

use self::adapter::Opened;
use self::bounds::Bounds;
use self::compiler::Compiler;
use self::derive::Fault;
use self::gpu::Gpu;
pub(crate) use self::kernels::manifest;
use self::memory::Memory;
use self::program::Passes;
use self::tier::Tier;
use crate::backend::{Backend, Buffer, DeviceInfo, Kernel, Pending, Program, Selection};
#[cfg(feature = "cli")]
use crate::backends::bundle::Artifact;
use crate::base::{MAX_EXTENT, Result};

const NAME: &str = "wgpu";

/// The shader of each of a kernel's passes, if it is a wgpu kernel.
#[cfg(feature = "cli")]
pub(crate) fn artifacts(kernel: &Kernel) -> Vec<Artifact> {
    let name = kernel.to_string();
    let shaders = if kernel.backend == NAME { shader::sources(kernel) } else { Vec::new() };
    let file = |(pass, text)| Artifact::new(format!("{NAME}/{name}.{pass}.wgsl"), Some(&name), text);
    shaders.into_iter().enumerate().map(file).collect()
}

/// One wgpu device.
pub(crate) struct Wgpu {
    gpu: Arc<Gpu>,
    compiler: Arc<Compiler>,
    bounds: Bounds,
    fault: Arc<Fault>,
    info: DeviceInfo,
    kernels: Vec<Kernel>,
}

impl Wgpu {
    /// Opens the adapter of this number, or else the best, which is a software one if there is no other.
    pub async fn open(number: Option<usize>) -> Result<Self> {
        Self::new(adapter::open(Tier::from_env()?, number).await?)
    }

    pub fn new(opened: Opened) -> Result<Self> {
        let info = adapter::describe(&opened);
        let Opened { gpu, abilities, .. } = opened;
        let fitted = manifest().into_iter().filter_map(|kernel| kernels::fit(kernel, abilities));
        // A kernel that can take K in parts is not held to what one dispatch takes.
        let lift = |kernel: Kernel| match kernel.max_k < MAX_EXTENT && carry::serves(&kernel) {
            true => Kernel { max_k: MAX_EXTENT, ..kernel },
            false => kernel,
        };
        Ok(Self {
            compiler: Arc::new(Compiler::new(&gpu)?),
            bounds: Bounds::new(&gpu.limits, gpu.device.adapter_info().device_type, abilities),
            fault: Arc::new(Fault::new(&gpu)?),
            info,
            kernels: fitted.map(lift).collect(),
            gpu: Arc::new(gpu),
        })
    }
}

impl Backend for Wgpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let buffer = self.gpu.allocate(bytes as u64, memory::STORAGE)?;
        Ok(Buffer::new(Memory { buffer, offset: 0 }))
    }

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let memory = buffer.get::<Memory>()?;
        self.fault.refusals.settle(buffer);
        self.gpu.write(&memory.buffer, memory.offset + offset as u64, bytes)
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        Box::pin(async move {
            let memory = buffer.get::<Memory>()?;
            self.gpu.read(&memory.buffer, memory.offset + offset as u64, target).await?;
            self.fault.check(&self.gpu, Some(buffer)).await
        })
    }

    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>> {
        Ok(Box::new(Passes::new(self, selection)?))
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(async {
            self.gpu.synchronize().await?;
            self.fault.check(&self.gpu, None).await
        })
    }
}
