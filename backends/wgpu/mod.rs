//! The wgpu backend: WGSL on Vulkan, Metal, DirectX 12 and WebGPU.

mod attention;
mod gemm;
#[cfg(feature = "wgpu-31")]
pub(crate) mod interop;
mod replay;
mod runtime;
mod tasks;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use self::attention::Attention;
pub(crate) use self::gemm::kernels::manifest;
use self::gemm::program::Passes;
use self::runtime::Runtime;
use self::runtime::adapter::{self, Opened};
use self::runtime::memory::{self, Memory, Reading};
use self::runtime::runner::Runner;
use self::runtime::tier::Tier;
use self::tasks::program::Rows;
use crate::backend::{Backend, Buffer, DeviceInfo, Kernel, Pending, Program, Selection};
#[cfg(feature = "cli")]
use crate::backends::bundle::Artifact;
use crate::base::Result;
use crate::spec::{Signature, Task};

const NAME: &str = "wgpu";

/// The shader of each of a kernel's passes, if it is a wgpu kernel.
#[cfg(feature = "cli")]
pub(crate) fn artifacts(kernel: &Kernel) -> Vec<Artifact> {
    let name = kernel.to_string();
    let shaders = match (kernel.backend, kernel.family) {
        (NAME, gemm::kernels::ROWS) => vec![tasks::shader::general_quantizer(kernel.signature)],
        (NAME, _) => gemm::shader::plainest(kernel),
        _ => Vec::new(),
    };
    let file = |(pass, text)| Artifact::new(format!("{NAME}/{name}.{pass}.wgsl"), Some(&name), text);
    shaders.iter().map(|shader| shader.source()).enumerate().map(file).collect()
}

/// One wgpu device.
pub(crate) struct Wgpu {
    runtime: Runtime,
    info: DeviceInfo,
    kernels: Vec<Kernel>,
}

impl Wgpu {
    /// Opens the adapter of this number, or else the best, which is a software one if there is no other.
    pub async fn open(number: Option<usize>) -> Result<Self> {
        Self::new(adapter::open(Tier::from_env()?, number).await?)
    }

    fn new(opened: Opened) -> Result<Self> {
        let (info, kernels) = (adapter::describe(&opened), gemm::kernels::offered(opened.abilities));
        Ok(Self { runtime: Runtime::new(opened.gpu, opened.abilities)?, info, kernels })
    }

    /// Submits the launches that have been held back.
    pub fn flush(&self) -> Result<()> {
        self.runtime.gpu.flush()
    }
}

impl Backend for Wgpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn kernels_for(&self, signature: Signature) -> Cow<'_, [Kernel]> {
        let listed = self.kernels.iter().filter(|kernel| kernel.signature == signature).cloned();
        listed.chain(gemm::kernels::rounding_kernels(signature, self.runtime.bounds.abilities)).collect()
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let buffer = self.runtime.gpu.allocate(bytes as u64, memory::STORAGE)?;
        Ok(Buffer::new(Memory { buffer, offset: 0 }))
    }

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let memory = buffer.get::<Memory>()?;
        self.runtime.fault.refusals.settle(buffer);
        self.runtime.gpu.write(&memory.buffer, memory.offset + offset as u64, bytes)
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        Box::pin(async move {
            let memory = buffer.get::<Memory>()?;
            let reading = Reading { buffer: &memory.buffer, offset: memory.offset + offset as u64, target };
            self.runtime.fault.wait(&self.runtime.gpu, Some((buffer, reading))).await
        })
    }

    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>> {
        Ok(Box::new(Runner::new(&self.runtime, Passes::new(&self.runtime, selection)?)?))
    }

    fn compile_task(&self, task: &Task) -> Result<Box<dyn Program>> {
        let runtime = &self.runtime;
        Ok(Box::new(match task {
            Task::Attend(_) | Task::Append(_) => Runner::new(runtime, Attention::new(runtime, task)?)?,
            _ => Runner::new(runtime, Rows::new(runtime, task)?)?,
        }))
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(self.runtime.fault.wait(&self.runtime.gpu, None))
    }
}
