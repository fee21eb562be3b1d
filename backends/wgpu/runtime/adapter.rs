//! Choosing, opening and describing an adapter.

use std::env;
use std::time::Duration;

use wgpu::{Adapter, DeviceType, Features, Instance, Limits, PowerPreference};

use super::abilities::{Abilities, Matrices};
use super::gpu::Gpu;
use super::kind::{self, Kind};
use super::probe;
use super::tier::Tier;
use crate::backend::DeviceInfo;
use crate::backends::wgpu::NAME;
use crate::base::{Error, Result, ensure, error};

const DRIVER_ADVICE: &str = "install the GPU's Vulkan, Metal or DirectX 12 driver, or a software one \
    (mesa-vulkan-drivers on Debian, Ubuntu and Fedora); a browser must have WebGPU turned on";

const FXC_ADVICE: &str = "probably FXC, which may take half a minute or more for a kernel; for DXC, put dxcompiler.dll \
    from the latest release of Microsoft's DirectXShaderCompiler beside the program or on the PATH";

/// A device, and what it proved able to do.
pub struct Opened {
    pub gpu: Gpu,
    pub abilities: Abilities,
    /// Why it uses no f16, and why no cooperative matrices, where they were tried.
    refusals: [Option<Error>; 2],
    /// Known only on DirectX 12, and not for somebody else's device.
    shader_compiler: Option<&'static str>,
}

impl Opened {
    pub fn untried(gpu: Gpu, is_extended: bool, packed_dot: bool) -> Self {
        Self {
            abilities: Abilities::untried(&gpu.device, is_extended, packed_dot),
            gpu,
            refusals: [None, None],
            shader_compiler: None,
        }
    }

    async fn try_halves(&mut self) {
        if self.gpu.device.features().contains(Features::SHADER_F16) {
            self.refusals[0] = probe::halves(&self.gpu).await.err();
            self.abilities.halves = self.refusals[0].is_none();
        }
    }

    async fn try_matrices(&mut self, matrices: Matrices) -> Result<()> {
        self.refusals[0].clone().map_or(Ok(()), Err)?;
        probe::matrices(&self.gpu, matrices).await?;
        self.abilities.fuses_halves = probe::fuses_halves(&self.gpu).await?;
        (self.abilities.tier, self.abilities.matrices) = (Tier::Cooperative, Some(matrices));
        Ok(())
    }
}

pub async fn open(tier: Tier, number: Option<usize>) -> Result<Opened> {
    ensure!(
        !Instance::enabled_backend_features().is_empty(),
        Unavailable,
        "wgpu has no backend for this platform"
    );
    // On DirectX 12 this takes DXC where it finds one, and FXC only otherwise.
    let instance = Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = choose(&instance, number).await?;
    let matrices = match (tier, adapter.get_info().device_type) {
        (Tier::Baseline | Tier::Extended, _) => return request(&instance, &adapter, tier).await,
        (Tier::Auto, DeviceType::Cpu) => Err(error!(Unavailable, "software would only emulate them")),
        _ => Matrices::offered(&adapter),
    };
    open_cooperative(&instance, &adapter, matrices, tier == Tier::Auto).await
}

/// Opens the cooperative tier, or else the extended one if it `may_fall_back`.
pub async fn open_cooperative(
    instance: &Instance,
    adapter: &Adapter,
    matrices: Result<Matrices>,
    may_fall_back: bool,
) -> Result<Opened> {
    let attempt = async {
        let matrices = matrices?;
        let mut opened = request(instance, adapter, Tier::Cooperative).await?;
        opened.try_matrices(matrices).await.map(|()| opened)
    };
    let refusal = match attempt.await {
        Ok(opened) => return Ok(opened),
        Err(refusal) => refusal,
    };
    let name = adapter.get_info().name;
    ensure!(may_fall_back, Unavailable, "{name} cannot run the cooperative tier: {refusal}");
    // On a new device, since the failure may have cost the first.
    let mut opened = request(instance, adapter, Tier::Extended).await?;
    opened.refusals[1] = Some(refusal);
    Ok(opened)
}

async fn request(instance: &Instance, adapter: &Adapter, tier: Tier) -> Result<Opened> {
    let is_extended = tier != Tier::Baseline;
    let mut descriptor = wgpu::DeviceDescriptor {
        required_features: adapter.features() & tier.features(),
        required_limits: if is_extended { adapter.limits() } else { Limits::default() },
        ..Default::default()
    };
    if tier == Tier::Cooperative {
        // SAFETY: wgpu checks neither the matrices' sizes nor their extents in memory. Shaders use only a
        // size that the adapter lists, and move matrices only within workgroup arrays that are cut to fit.
        descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
    }
    let refused = |cause| error!(Unavailable, "{} did not open: {cause}", adapter.get_info().name);
    let (device, queue) = adapter.request_device(&descriptor).await.map_err(refused)?;
    let packed_dot = wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct;
    let shader_compiler = shader_compiler(adapter.get_info().backend, adapter.features());
    // FXC only emulates the product, and takes minutes to compile a tile of it.
    let has_packed_dot =
        instance.wgsl_language_features().contains(packed_dot) && shader_compiler != Some(FXC_ADVICE);
    let mut opened = Opened::untried(Gpu::new(device, queue), is_extended, has_packed_dot);
    opened.shader_compiler = shader_compiler;
    opened.try_halves().await;
    Ok(opened)
}

/// wgpu does not name DirectX's compiler, but offers the features of shader model 6 only with DXC.
pub fn shader_compiler(backend: wgpu::Backend, offered: Features) -> Option<&'static str> {
    let has_model_6 = offered.intersects(Features::SUBGROUP | Features::SHADER_INT64 | Features::SHADER_F16);
    (backend == wgpu::Backend::Dx12).then_some(if has_model_6 { "DXC" } else { FXC_ADVICE })
}

/// Takes on a device that somebody else opened.
#[cfg(any(test, feature = "wgpu-31"))]
pub fn adopt(gpu: Gpu) -> Opened {
    let info = gpu.device.adapter_info();
    // A browser cannot wait for a trial, and only an instance knows what its WGSL has. naga has it all.
    if info.backend == wgpu::Backend::BrowserWebGpu {
        return Opened::untried(gpu, true, false);
    }
    let mut opened = Opened::untried(gpu, true, true);
    pollster::block_on(async {
        opened.try_halves().await;
        if opened.gpu.device.features().contains(Tier::MATRIX_FEATURES) {
            let attempt = async { opened.try_matrices(matrices_of(&info).await?).await };
            opened.refusals[1] = attempt.await.err();
        }
    });
    opened
}

/// A device does not say what matrices it has, so its adapter must be found again.
#[cfg(any(test, feature = "wgpu-31"))]
async fn matrices_of(info: &wgpu::AdapterInfo) -> Result<Matrices> {
    let instance = Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapters = instance.enumerate_adapters(info.backend.into()).await;
    let found = adapters.iter().find(|adapter| adapter.get_info() == *info);
    Matrices::offered(found.ok_or_else(|| error!(Unavailable, "the device's adapter was not found"))?)
}

/// The adapter of this number, or that `WGPU_ADAPTER_NAME` names, or else wgpu's choice, which puts software last.
async fn choose(instance: &Instance, number: Option<usize>) -> Result<Adapter> {
    if let Some(number) = number {
        let adapters = instance.enumerate_adapters(wgpu::Backends::all()).await;
        let name =
            |adapter: &Adapter| format!("{} on {}", adapter.get_info().name, adapter.get_info().backend);
        return crate::backends::choose_device(NAME, &adapters, number, name).cloned();
    }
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

pub fn describe(Opened { gpu, abilities, refusals, shader_compiler }: &Opened) -> DeviceInfo {
    let (adapter, limits) = (gpu.device.adapter_info(), &gpu.limits);
    let name = if adapter.name.is_empty() { "an unnamed adapter" } else { &adapter.name };
    let mut info = DeviceInfo::new(NAME, name);
    info.is_gpu = adapter.device_type != DeviceType::Cpu;
    // Graphics drivers slow an idle GPU down. An H100 then ran up to five times slower.
    info.warm_up = if info.is_gpu { Duration::from_secs(1) } else { Duration::ZERO };
    let kind = Kind::of(adapter.device_type);
    (info.compute_units, info.memory_bytes_per_ns, info.cache_bytes) = (
        kind::counted_units(&gpu.device).unwrap_or(kind.compute_units),
        kind.memory_bytes_per_ns,
        kind.cache_bytes,
    );
    let yes_or_no = |holds: bool| if holds { "yes" } else { "no" }.to_owned();
    let found_or_why_not = |found: Option<String>, refusal: &Option<Error>| {
        found.or(refusal.as_ref().map(|refusal| format!("no: {refusal}"))).unwrap_or(yes_or_no(false))
    };
    let matrices = abilities.matrices.map(|Matrices { side, .. }| format!("{side}x{side}x{side}"));
    info.abilities = vec![
        ("kind", kind.name.to_owned()),
        ("api", adapter.backend.to_string()),
        ("driver", format!("{} {}", adapter.driver, adapter.driver_info).trim().to_owned()),
        ("tier", abilities.tier.to_string()),
        ("largest buffer", format!("{} MiB", limits.max_buffer_size >> 20)),
        ("largest binding", format!("{} MiB", limits.max_storage_buffer_binding_size >> 20)),
        ("workgroup memory", format!("{} KiB", limits.max_compute_workgroup_storage_size >> 10)),
        ("packed dot product", yes_or_no(abilities.packed_dot)),
        ("f16", found_or_why_not(abilities.halves.then(|| yes_or_no(true)), &refusals[0])),
        ("cooperative matrices", found_or_why_not(matrices, &refusals[1])),
        ("timestamps", yes_or_no(gpu.has_timestamps())),
    ];
    info.abilities.extend(shader_compiler.map(|compiler| ("shader compiler", compiler.to_owned())));
    info.abilities.extend(abilities.loop_limit.map(|turns| ("loop limit", format!("{turns} turns"))));
    info
}
