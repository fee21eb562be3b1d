//! NVIDIA tensor cores, through the driver API and kernels that NVRTC compiles for the device found.

#[cfg(feature = "cli")]
mod emit;
mod gemm;
pub(crate) mod runtime;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

#[cfg(feature = "cli")]
pub(crate) use self::emit::artifacts;
use self::gemm::catalogue::Catalogue;
pub(crate) use self::gemm::manifest::manifest;
use self::gemm::program::CudaProgram;
use self::runtime::cubins::Cubins;
use self::runtime::driver::{self, Context};
use self::runtime::fault::Fault;
use self::runtime::memory::Memory;
use self::runtime::module::Module;
use self::runtime::sources;
use self::runtime::sys::DeviceAttribute;
use self::runtime::version::{Target, Version};
use crate::backend::{Backend, Buffer, DeviceInfo, Kernel, Pending, Program, Selection};
use crate::backends::refusals::Refusals;
use crate::base::blocking::lock;
use crate::base::{Error, ErrorKind, Result, ensure};
use crate::spec::Signature;

/// `cp.async` and bf16 begin with Ampere.
const OLDEST_ARCHITECTURE: u32 = 80;

/// Filled by the first thread that needs it, while others that need the same one wait.
type ModuleSlot = Arc<Mutex<Option<Arc<Module>>>>;

pub(crate) struct Cuda {
    pub context: Arc<Context>,
    cubins: Cubins,
    architecture: u32,
    info: DeviceInfo,
    catalogue: Catalogue,
    /// By source text.
    modules: Mutex<HashMap<String, ModuleSlot>>,
    /// Made by the first plan whose sizes lie on the device.
    fault: OnceLock<Arc<Fault>>,
    refusals: Arc<Refusals>,
}

impl Cuda {
    /// Opens the visible GPU of this number.
    pub fn open(number: usize) -> Result<Self> {
        Self::open_in(None, |driver| Context::open(driver, number))
    }

    pub fn open_in(bundle: Option<&Path>, context: impl FnOnce(Version) -> Result<Context>) -> Result<Self> {
        let open = || {
            let context = context(driver::initialize()?)?;
            let (name, architecture) = (context.name()?, context.architecture()?);
            ensure!(
                architecture >= OLDEST_ARCHITECTURE,
                Unavailable,
                "{name} is sm_{architecture}, and the CUDA kernels need sm_{OLDEST_ARCHITECTURE} or later; use wgpu"
            );
            let cubins = Cubins::open(bundle, architecture, context.driver)?;
            Self::new(context, cubins)
        };
        open().map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))
    }

    fn new(context: Context, cubins: Cubins) -> Result<Self> {
        let attribute = |attribute| context.attribute(attribute);
        let (name, architecture) = (context.name()?, context.architecture()?);
        let shared_memory = attribute(DeviceAttribute::MaxSharedMemoryPerBlockOptin)? as usize;
        let memory_gigahertz = f64::from(attribute(DeviceAttribute::MemoryClockRate)?) / 1e6;
        let bus_bytes = f64::from(attribute(DeviceAttribute::GlobalMemoryBusWidth)?) / 8.0;

        let mut info = DeviceInfo::new("cuda", name);
        info.is_gpu = true;
        info.compute_units = attribute(DeviceAttribute::MultiprocessorCount)?;
        // Data moves on both edges of the clock, and about nine tenths of that can be had.
        info.memory_bytes_per_ns = (2.0 * memory_gigahertz * bus_bytes * 0.9).max(info.memory_bytes_per_ns);
        info.memory_bytes = Some(context.memory_bytes()? as u64);
        info.cache_bytes = attribute(DeviceAttribute::L2CacheSize)? as usize;
        let tensor_cores = if architecture == 90 { "wgmma with TMA, and mma.sync" } else { "mma.sync" };
        info.abilities = vec![
            ("architecture", Target::Cubin(architecture).to_string()),
            ("tensor cores", tensor_cores.into()),
            ("shared memory", format!("{} KiB a block", shared_memory >> 10)),
            ("driver", format!("CUDA {}", context.driver)),
            ("cubins from", cubins.describe(architecture)),
        ];
        let cuda = Self {
            context: Arc::new(context),
            cubins,
            architecture,
            info,
            catalogue: Catalogue::new(architecture, shared_memory),
            modules: Mutex::default(),
            fault: OnceLock::new(),
            refusals: Arc::default(),
        };
        // Cubins and a driver that cannot serve this device should fail here, where `auto` moves on.
        cuda.module(sources::helper("write_table"))?;
        Ok(cuda)
    }

    fn fault(&self) -> Result<Arc<Fault>> {
        if let Some(fault) = self.fault.get() {
            return Ok(fault.clone());
        }
        let made = Arc::new(Fault::new(&self.context)?);
        Ok(self.fault.get_or_init(|| made).clone())
    }

    /// Makes a call that waits for the stream and may `read` a buffer, and then reports bad sizes.
    fn wait(&self, read: Option<&Buffer>, call: impl FnOnce() -> Result<()>) -> Result<()> {
        let runs = self.refusals.unchecked_runs();
        call()?;
        if let Some((runs, fault)) = runs.zip(self.fault.get()) {
            fault.collect(runs, &self.refusals);
        }
        self.refusals.tell(read)
    }

    /// Loads the cubin of a source, once.
    fn module(&self, source: &str) -> Result<Arc<Module>> {
        let slot = lock(&self.modules).entry(source.into()).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(module) = &*slot {
            return Ok(module.clone());
        }
        let driver = self.context.driver;
        let load = |image: &[u8]| {
            let loaded = Module::load(&self.context, image);
            loaded.map_err(|error| error.within(format_args!("on a driver for CUDA {driver}")))
        };
        let module = self.cubins.load(source, self.architecture, load)?;
        Ok(slot.insert(module).clone())
    }
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn kernels(&self) -> &[Kernel] {
        self.catalogue.all(&self.cubins)
    }

    fn kernels_for(&self, signature: Signature) -> Cow<'_, [Kernel]> {
        self.catalogue.of(signature, &self.cubins).into()
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Memory::zeroed(&self.context, bytes).map(Buffer::new)
    }

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.refusals.settle(buffer);
        buffer.get::<Memory>()?.write(offset, bytes)
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        Box::pin(async move { self.wait(Some(buffer), || buffer.get::<Memory>()?.read(offset, target)) })
    }

    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>> {
        Ok(Box::new(CudaProgram::new(self, selection)?))
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(async { self.wait(None, || self.context.synchronize()) })
    }
}
