//! One opening of a GPU: all that the handles on its streams share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use super::gemm::catalogue::Catalogue;
use super::gemm::manifest::Chip;
use super::occupancy::SharedMemory;
use super::runtime::cubins::Cubins;
use super::runtime::driver::Context;
use super::runtime::fault::Fault;
use super::runtime::module::Module;
use super::runtime::sources;
use super::runtime::sys::DeviceAttribute;
use super::runtime::version::Target;
use crate::backend::DeviceInfo;
use crate::backends::refusals::Refusals;
use crate::base::Result;
use crate::base::blocking::lock;

/// Filled by the first thread that needs it, while others that need the same one wait.
type ModuleSlot = Arc<Mutex<Option<Arc<Module>>>>;

pub struct Gpu {
    pub context: Arc<Context>,
    pub cubins: Cubins,
    pub architecture: u32,
    pub shared_memory: SharedMemory,
    pub info: DeviceInfo,
    pub catalogue: Catalogue,
    /// By source text.
    pub modules: Mutex<HashMap<String, ModuleSlot>>,
    /// Made by the first plan with sizes or indices on the device.
    fault: OnceLock<Arc<Fault>>,
    pub refusals: Refusals,
}

impl Gpu {
    pub fn new(context: Arc<Context>, cubins: Cubins) -> Result<Self> {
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
        info.memory_bytes = Some(context.memory_bytes as u64);
        info.cache_bytes = attribute(DeviceAttribute::L2CacheSize)? as usize;
        let tensor_cores = if architecture == 90 { "wgmma with TMA, and mma.sync" } else { "mma.sync" };
        info.abilities = vec![
            ("architecture", Target::Cubin(architecture).to_string()),
            ("tensor cores", tensor_cores.into()),
            ("shared memory", format!("{} KiB a block", shared_memory >> 10)),
            ("driver", format!("CUDA {}", context.driver)),
            ("cubins from", cubins.describe(architecture)),
        ];
        let gpu = Self {
            context,
            cubins,
            architecture,
            shared_memory: SharedMemory(shared_memory),
            catalogue: Catalogue::new(Chip::new(architecture, shared_memory, &info)),
            info,
            modules: Mutex::default(),
            fault: OnceLock::new(),
            refusals: Refusals::default(),
        };
        // Cubins and a driver that cannot serve this device should fail here, where `auto` moves on.
        gpu.module(sources::helper("write_table"))?;
        Ok(gpu)
    }

    pub fn fault(&self) -> Result<Arc<Fault>> {
        if let Some(fault) = self.fault.get() {
            return Ok(fault.clone());
        }
        let made = Arc::new(Fault::new(&self.context)?);
        Ok(self.fault.get_or_init(|| made).clone())
    }

    /// Notes any bad sizes that kernels have reported, once the `streams` have finished their part of the `runs`.
    pub fn collect_faults(&self, runs: u64, streams: impl Iterator<Item = usize>) {
        if let Some(fault) = self.fault.get() {
            fault.collect(self.refusals.finish_on(streams, runs), &self.refusals);
        }
    }

    /// Loads the cubin of a source, once.
    pub fn module(&self, source: &str) -> Result<Arc<Module>> {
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
