//! Choosing, opening and describing an adapter.

use std::env;

use wgpu::{Adapter, AdapterInfo, DeviceType, Features, Instance, Limits, PowerPreference};

use super::NAME;
use super::gpu::Gpu;
use crate::backend::DeviceInfo;
use crate::error::{Result, ensure, error};

const TIER_VARIABLE: &str = "WARPWEFT_WGPU_TIER";

const DRIVER_ADVICE: &str = "install the GPU's Vulkan, Metal or DirectX 12 driver, or a software one \
    (mesa-vulkan-drivers on Debian, Ubuntu and Fedora); a browser must have WebGPU turned on";

/// How much of the adapter is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tier {
    /// Its own limits, and whichever optional features help.
    Auto,
    /// What WebGPU promises everywhere: the default limits and no optional feature.
    Baseline,
}

impl Tier {
    const ALL: [Self; 2] = [Self::Auto, Self::Baseline];

    pub fn from_env() -> Result<Self> {
        Self::parse(&env::var_os(TIER_VARIABLE).unwrap_or_default().to_string_lossy())
    }

    pub fn parse(text: &str) -> Result<Self> {
        let name = if text.trim().is_empty() { Self::Auto.name() } else { text.trim() };
        Self::ALL.into_iter().find(|tier| tier.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            error!(InvalidArgument, "{TIER_VARIABLE}={text} names no tier; the tiers are {known}")
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Baseline => "baseline",
        }
    }
}

/// What decides which kernels a device runs, beyond wgpu's own features and limits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Abilities {
    /// Whether shaders may call `dot4I8Packed`.
    pub packed_dot: bool,
    /// The number of loop turns after which the driver silently ends a thread's loops.
    pub loop_limit: Option<u32>,
}

pub(super) async fn open(tier: Tier) -> Result<(Gpu, Abilities)> {
    ensure!(
        !Instance::enabled_backend_features().is_empty(),
        Unavailable,
        "wgpu has no backend for this platform"
    );
    let instance = Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = choose(&instance).await?;
    let info = adapter.get_info();
    let loop_limit = loop_limit(&info);
    let (required_features, required_limits) = match tier {
        Tier::Auto => (adapter.features() & Features::TIMESTAMP_QUERY, adapter.limits()),
        Tier::Baseline => (Features::empty(), Limits::default()),
    };
    let descriptor = wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
    let opened = adapter.request_device(&descriptor).await;
    let (device, queue) =
        opened.map_err(|cause| error!(Unavailable, "{} did not open: {cause}", info.name))?;

    let packed_dot = wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct;
    let abilities = Abilities {
        packed_dot: tier != Tier::Baseline && instance.wgsl_language_features().contains(packed_dot),
        loop_limit,
    };
    Ok((Gpu::new(device, queue), abilities))
}

/// The abilities of a device that somebody else opened.
#[cfg(any(test, feature = "wgpu-31"))]
pub(super) fn abilities_of(device: &wgpu::Device) -> Abilities {
    let info = device.adapter_info();
    // Only an instance knows what a browser's WGSL has. naga has it all.
    Abilities { packed_dot: info.backend != wgpu::Backend::BrowserWebGpu, loop_limit: loop_limit(&info) }
}

/// The adapter that `WGPU_ADAPTER_NAME` names, or else wgpu's choice, which puts software last.
async fn choose(instance: &Instance) -> Result<Adapter> {
    // wgpu's own helper for this variable panics when nothing matches.
    if let Ok(wanted) = env::var("WGPU_ADAPTER_NAME") {
        let adapters = instance.enumerate_adapters(wgpu::Backends::all()).await;
        let names: Vec<_> = adapters.iter().map(|adapter| adapter.get_info().name).collect();
        let found = names.iter().position(|name| name.to_lowercase().contains(&wanted.to_lowercase()));
        let missing = || error!(Unavailable, "WGPU_ADAPTER_NAME={wanted} matches none of {names:?}");
        return found.map(|index| adapters[index].clone()).ok_or_else(missing);
    }
    let power_preference = PowerPreference::from_env().unwrap_or(PowerPreference::HighPerformance);
    let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    let adapter = instance.request_adapter(&options).await;
    adapter.map_err(|cause| error!(Unavailable, "wgpu found no adapter; {DRIVER_ADVICE} ({cause})"))
}

/// Mesa 22's lavapipe has the limit and Mesa 26's has not. Those between are assumed to have it.
fn loop_limit(info: &AdapterInfo) -> Option<u32> {
    let version = info.driver_info.strip_prefix("Mesa ");
    let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    (info.name.contains("llvmpipe") && major.is_none_or(|major| major < 26)).then_some(u16::MAX.into())
}

pub(super) fn describe(gpu: &Gpu, tier: Tier, abilities: Abilities) -> DeviceInfo {
    let (adapter, limits) = (gpu.device.adapter_info(), &gpu.limits);
    let name = if adapter.name.is_empty() { "an unnamed adapter" } else { &adapter.name };
    let mut info = DeviceInfo::new(NAME, name);
    info.is_gpu = adapter.device_type != DeviceType::Cpu;
    // wgpu reports none of these, so they are typical of the adapter's kind.
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let kind;
    (kind, info.compute_units, info.memory_bytes_per_ns, info.cache_bytes) = match adapter.device_type {
        DeviceType::DiscreteGpu => ("discrete GPU", 80, 900.0, 96 << 20),
        DeviceType::IntegratedGpu => ("integrated GPU", 12, 100.0, 32 << 20),
        DeviceType::VirtualGpu | DeviceType::Other => ("GPU", 32, 300.0, 64 << 20),
        DeviceType::Cpu => ("software", cores, 50.0, 32 << 20),
    };
    let yes_or_no = |holds: bool| if holds { "yes" } else { "no" }.to_owned();
    info.abilities = vec![
        ("kind", kind.to_owned()),
        ("api", adapter.backend.to_string()),
        ("driver", format!("{} {}", adapter.driver, adapter.driver_info).trim().to_owned()),
        ("tier", tier.name().to_owned()),
        ("largest buffer", format!("{} MiB", limits.max_buffer_size >> 20)),
        ("largest binding", format!("{} MiB", limits.max_storage_buffer_binding_size >> 20)),
        ("workgroup memory", format!("{} KiB", limits.max_compute_workgroup_storage_size >> 10)),
        ("packed dot product", yes_or_no(abilities.packed_dot)),
        ("timestamps", yes_or_no(gpu.has_timestamps())),
    ];
    info.abilities.extend(abilities.loop_limit.map(|turns| ("loop limit", format!("{turns} turns"))));
    info
}
