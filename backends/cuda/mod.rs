//! NVIDIA tensor cores, through the driver API and kernels that NVRTC compiles for the device found.

mod attention;
#[cfg(feature = "cli")]
mod emit;
mod gemm;
mod gpu;
mod occupancy;
mod program;
mod replay;
pub(crate) mod runtime;
mod tasks;
#[cfg(test)]
pub(crate) mod tests;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use self::attention::{Appender, Attender};
#[cfg(feature = "cli")]
pub(crate) use self::emit::artifacts;
pub(crate) use self::gemm::manifest::manifest;
use self::gemm::product::ProductKernels;
use self::gpu::Gpu;
use self::program::CudaProgram;
use self::runtime::cubins::Cubins;
use self::runtime::driver::{self, Context};
use self::runtime::memory::Memory;
use self::runtime::stream::Stream;
use self::runtime::version::Version;
use self::tasks::TaskKernels;
use crate::backend::{Backend, Buffer, DeviceInfo, Kernel, Launch, Operands, Pending, Program, Selection};
use crate::base::{Error, ErrorKind, Result, ensure};
use crate::spec::{Signature, Task};

/// `cp.async` and bf16 begin with Ampere.
const OLDEST_ARCHITECTURE: u32 = 80;

/// A GPU, and the stream that is this handle's queue.
#[derive(Clone)]
pub(crate) struct Cuda {
    gpu: Arc<Gpu>,
    pub stream: Arc<Stream>,
}

impl Cuda {
    /// Opens the visible GPU of this number.
    pub fn open(number: usize) -> Result<Self> {
        Self::open_in(None, |driver| Stream::new(&Context::open(driver, number)?))
    }

    pub fn open_in(
        bundle: Option<&Path>,
        stream: impl FnOnce(Version) -> Result<Arc<Stream>>,
    ) -> Result<Self> {
        let open = || {
            let stream = stream(driver::initialize()?)?;
            let context = &stream.context;
            let (name, architecture) = (context.name()?, context.architecture()?);
            ensure!(
                architecture >= OLDEST_ARCHITECTURE,
                Unavailable,
                "{name} is sm_{architecture}, and the CUDA kernels need sm_{OLDEST_ARCHITECTURE} or later; use wgpu"
            );
            let cubins = Cubins::open(bundle, architecture, context.driver)?;
            Self::new(stream, cubins)
        };
        open().map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))
    }

    fn new(stream: Arc<Stream>, cubins: Cubins) -> Result<Self> {
        Ok(Self { gpu: Arc::new(Gpu::new(stream.context.clone(), cubins)?), stream })
    }

    /// The same GPU, with another stream of its context.
    pub fn on(&self, stream: Arc<Stream>) -> Self {
        Self { gpu: self.gpu.clone(), stream }
    }

    /// Reports the bad sizes that kernels have met so far.
    pub fn poll(&self) -> Result<()> {
        self.gpu.collect_faults(0, std::iter::empty());
        self.gpu.refusals.tell(None)
    }

    /// Readies the memory of launches for this stream, where it was allocated on another.
    fn admit(&self, launches: &[Launch<'_>]) -> Result<()> {
        if !self.stream.has_siblings() {
            return Ok(());
        }
        let operands = launches.iter().flat_map(|launch| launch.groups).flat_map(Operands::iter);
        let workspaces = launches.iter().map(|launch| launch.workspace);
        let mut buffers = operands.map(|(_, operand)| operand.buffer).chain(workspaces);
        buffers.try_for_each(|buffer| buffer.get::<Memory>()?.admit(&self.stream))
    }

    /// Makes a call that waits for the stream, or for all that used a buffer which it reads, and then reports bad sizes.
    fn wait(&self, read: Option<&Buffer>, call: impl FnOnce() -> Result<()>) -> Result<()> {
        let unchecked = self.gpu.refusals.unchecked_runs();
        let streams = match read.filter(|_| unchecked.is_some()) {
            Some(buffer) => buffer.get::<Memory>()?.users(),
            None => vec![self.stream.timeline.clone()],
        };
        call()?;
        if let Some(runs) = unchecked {
            self.gpu.collect_faults(runs, streams.iter().map(|stream| stream.id()));
        }
        self.gpu.refusals.tell(read)
    }
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.gpu.info
    }

    fn kernels(&self) -> &[Kernel] {
        self.gpu.catalogue.all(&self.gpu.cubins)
    }

    fn kernels_for(&self, signature: Signature) -> Cow<'_, [Kernel]> {
        self.gpu.catalogue.of(signature, &self.gpu.cubins).into()
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Memory::zeroed(&self.stream, bytes).map(Buffer::new)
    }

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.gpu.refusals.settle(buffer);
        buffer.get::<Memory>()?.write(offset, bytes)
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        Box::pin(async move { self.wait(Some(buffer), || buffer.get::<Memory>()?.read(offset, target)) })
    }

    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>> {
        Ok(CudaProgram::boxed(self, ProductKernels::new(self, selection)?))
    }

    fn compile_task(&self, task: &Task) -> Result<Box<dyn Program>> {
        Ok(match *task {
            Task::Attend(attend) => CudaProgram::boxed(self, Attender::new(self, attend)?),
            Task::Append(_) => CudaProgram::boxed(self, Appender::new(self, *task)?),
            _ => CudaProgram::boxed(self, TaskKernels::new(self, task)?),
        })
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(async { self.wait(None, || self.stream.synchronize()) })
    }
}
