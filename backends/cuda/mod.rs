//! NVIDIA tensor cores, through the driver API and kernels that NVRTC compiles for the device found.

mod bundle;
mod cache;
mod compiler;
mod cubins;
#[cfg(test)]
mod derive_trace;
mod driver;
#[cfg(feature = "cli")]
mod emit;
mod fault;
mod interop;
mod library;
mod manifest;
mod memory;
mod module;
mod params;
mod passes;
mod program;
mod recipe;
mod source;
mod table;
mod tensor_map;
#[cfg(test)]
mod tests;
mod timing;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::sys::CUdevice_attribute as Attribute;

use self::cubins::Cubins;
use self::driver::{Context, Version};
#[cfg(feature = "cli")]
pub(crate) use self::emit::artifacts;
use self::fault::Fault;
pub(crate) use self::manifest::manifest;
use self::memory::Memory;
use self::module::Module;
use self::program::CudaProgram;
use crate::backend::{Backend, Buffer, DeviceInfo, Pending, Program};
use crate::blocking::lock;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::manifest::{Kernel, Selection};

/// `cp.async` and bf16 begin with Ampere.
const OLDEST_ARCHITECTURE: u32 = 80;

/// Filled by the first thread that needs it, while others that need the same one wait.
type ModuleSlot = Arc<Mutex<Option<Arc<Module>>>>;

pub(crate) struct Cuda {
    context: Arc<Context>,
    cubins: Cubins,
    architecture: u32,
    info: DeviceInfo,
    kernels: Vec<Kernel>,
    /// By source text.
    modules: Mutex<HashMap<String, ModuleSlot>>,
    /// Made by the first plan whose sizes lie on the device.
    fault: OnceLock<Arc<Fault>>,
}

impl Cuda {
    pub fn open() -> Result<Self> {
        Self::open_in(None, Context::open)
    }

    fn open_in(bundle: Option<&Path>, context: impl FnOnce(Version) -> Result<Context>) -> Result<Self> {
        let open = || {
            let driver = driver::initialize()?;
            let cubins = Cubins::open(bundle, driver)?;
            Self::new(context(driver)?, cubins)
        };
        open().map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))
    }

    fn new(context: Context, cubins: Cubins) -> Result<Self> {
        let attribute = |attribute| context.attribute(attribute);
        let name = context.name()?;
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let architecture = 10 * major + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        ensure!(
            architecture >= OLDEST_ARCHITECTURE,
            Unavailable,
            "{name} is sm_{architecture}, and the CUDA kernels need sm_{OLDEST_ARCHITECTURE} or later; use wgpu"
        );
        let shared_memory =
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize;
        let memory_gigahertz = f64::from(attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?) / 1e6;
        let bus_bytes = f64::from(attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?) / 8.0;

        let mut info = DeviceInfo::new("cuda", name);
        info.is_gpu = true;
        info.compute_units = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        // Data moves on both edges of the clock, and about nine tenths of that can be had.
        info.memory_bytes_per_ns = (2.0 * memory_gigahertz * bus_bytes * 0.9).max(info.memory_bytes_per_ns);
        info.memory_bytes = Some(context.memory_bytes()? as u64);
        info.cache_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
        let tensor_cores = if architecture == 90 { "wgmma with TMA, and mma.sync" } else { "mma.sync" };
        info.abilities = vec![
            ("architecture", compiler::target_name(architecture)),
            ("tensor cores", tensor_cores.into()),
            ("shared memory", format!("{} KiB a block", shared_memory >> 10)),
            ("driver", format!("CUDA {}", context.driver)),
            ("cubins from", cubins.describe()),
        ];
        let mut kernels = manifest::kernels_for(architecture, shared_memory);
        cubins.confine(&mut kernels, architecture);
        let cuda = Self {
            context: Arc::new(context),
            cubins,
            architecture,
            info,
            kernels,
            modules: Mutex::default(),
            fault: OnceLock::new(),
        };
        // Cubins and a driver that cannot serve this device should fail here, where `auto` moves on.
        cuda.module(source::WRITE_TABLE)?;
        Ok(cuda)
    }

    fn fault(&self) -> Result<Arc<Fault>> {
        if let Some(fault) = self.fault.get() {
            return Ok(fault.clone());
        }
        let made = Arc::new(Fault::new(&self.context)?);
        Ok(self.fault.get_or_init(|| made).clone())
    }

    /// Reports bad sizes in the runs that have finished.
    fn check_fault(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| fault.check())
    }

    /// Loads the cubin of a source, once.
    fn module(&self, source: &str) -> Result<Arc<Module>> {
        let slot = lock(&self.modules).entry(source.into()).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(module) = &*slot {
            return Ok(module.clone());
        }
        let cubin = self.cubins.get(source, self.architecture)?;
        let (origin, driver) = (self.cubins.describe(), self.context.driver);
        let module = Module::load(&self.context, &cubin)
            .map_err(|error| error.within(format_args!("with {origin} and a driver for CUDA {driver}")))?;
        Ok(slot.insert(module).clone())
    }
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Memory::zeroed(&self.context, bytes).map(Buffer::new)
    }

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        buffer.get::<Memory>()?.write(offset, bytes)
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        Box::pin(
            async move { buffer.get::<Memory>()?.read(offset, target).and_then(|()| self.check_fault()) },
        )
    }

    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>> {
        Ok(Box::new(CudaProgram::new(self, selection)?))
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(async { self.context.synchronize().and_then(|()| self.check_fault()) })
    }
}
