//! The built-in backends, and the probing that picks one. Nothing else in the core names them.

// The command reads and writes bundles, and filters by architecture, even when it cannot run CUDA.
#[cfg(feature = "cli")]
#[path = "cuda/architecture.rs"]
mod architecture;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod attention;
#[cfg(any(feature = "cli", feature = "cuda"))]
pub(crate) mod bundle;
mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod refusals;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

use std::env::{self, VarError};

#[cfg(feature = "cli")]
pub(crate) use self::architecture::Architecture;
#[cfg(feature = "cli")]
use self::bundle::Artifact;
use crate::backend::{Backend, DeviceInfo, Kernel, Start};
use crate::base::{Result, error};

/// In order of preference.
pub(crate) const NAMES: [&str; 3] = ["cuda", "wgpu", "cpu"];

/// Names the backend that `auto` must open.
pub(crate) const OVERRIDE: &str = "WARPWEFT_BACKEND";

/// Every kernel of every backend in this build. It needs no device.
///
/// [`Device::kernels`](crate::Device::kernels) gives the part that one device can run, and
/// [`Options::kernels_matching`](crate::Options::kernels_matching) forces one.
///
/// ```
/// use warpweft::manifest::{self, Level};
///
/// for kernel in manifest::all().iter().filter(|kernel| kernel.level == Level::Default) {
///     println!("{kernel} takes {} bytes of shared memory", kernel.shared_memory);
/// }
/// ```
pub fn all() -> Vec<Kernel> {
    let parts = [
        #[cfg(feature = "cuda")]
        cuda::manifest(),
        #[cfg(feature = "wgpu")]
        wgpu::manifest(),
        cpu::manifest(),
    ];
    parts.into_iter().flatten().collect()
}

/// Whether a kernel is built from source when it is needed. The CPU's are part of the library.
#[cfg(feature = "cli")]
pub(crate) fn has_source(kernel: &Kernel) -> bool {
    kernel.backend != "cpu"
}

/// The files that a bundle holds for these kernels, each with the architectures to compile it for.
#[cfg(feature = "cli")]
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub(crate) fn artifacts(
    jobs: &[(Kernel, Vec<Architecture>)],
    compiled: &(dyn Fn(usize) + Sync),
) -> Result<Vec<Artifact>> {
    let parts: [Vec<Artifact>; _] = [
        #[cfg(feature = "cuda")]
        cuda::artifacts(jobs, compiled)?,
        #[cfg(feature = "wgpu")]
        jobs.iter().flat_map(|(kernel, _)| wgpu::artifacts(kernel)).collect(),
    ];
    Ok(parts.into_iter().flatten().collect())
}

/// Submits the launches that a backend has [held back](crate::backend::Launch::may_wait).
#[cfg_attr(not(feature = "wgpu"), expect(unused_variables, reason = "only wgpu holds any"))]
pub(crate) fn flush(backend: &dyn Backend) -> Result<()> {
    #[cfg(feature = "wgpu")]
    if let Some(wgpu) = (backend as &dyn std::any::Any).downcast_ref::<wgpu::Wgpu>() {
        return wgpu.flush();
    }
    Ok(())
}

/// Starts each launch of a run.
pub(crate) type Run<'f> = dyn FnMut(&mut Start<'_>) -> Result<()> + 'f;

/// Each operand of a recorded run, with its memory unless it is a temporary.
pub(crate) type Footprint = Vec<(crate::spec::Role, Option<std::sync::Arc<crate::backend::Buffer>>)>;

/// The launches of a run, which a GPU can repeat.
pub(crate) trait Recording: Send {
    /// Queues them.
    ///
    /// # Safety
    ///
    /// Their programs and all their memory must still live.
    unsafe fn replay(&mut self, footprint: &Footprint) -> Result<()>;
}

/// Queues nothing. A backend that cannot record only has the run checked.
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), expect(unused_variables, reason = "the CPU cannot"))]
pub(crate) fn record(backend: &dyn Backend, run: &mut Run<'_>) -> Result<Option<Box<dyn Recording>>> {
    let backend = backend as &dyn std::any::Any;
    #[cfg(feature = "cuda")]
    if let Some(cuda) = backend.downcast_ref::<cuda::Cuda>() {
        return cuda.record(run).map(Some);
    }
    #[cfg(feature = "wgpu")]
    if let Some(wgpu) = backend.downcast_ref::<wgpu::Wgpu>() {
        return wgpu.record(run).map(Some);
    }
    run(&mut |_, _| Ok(())).map(|()| None)
}

/// A [`Run`] on one copy of the operands.
#[cfg(feature = "cli")]
pub(crate) type RunOnCopy<'f> = dyn FnMut(usize, &mut Start<'_>) -> Result<()> + 'f;

/// [`Program::time`](crate::backend::Program::time) for runs of several programs, which take the `copies` in turn.
#[cfg(feature = "cli")]
#[cfg_attr(
    not(any(feature = "cuda", feature = "wgpu")),
    expect(unused_variables, reason = "the CPU has no clock")
)]
pub(crate) fn time_runs(
    backend: &dyn Backend,
    copies: usize,
    timing: &crate::backend::Timing,
    run: &mut RunOnCopy<'_>,
) -> Result<Option<Vec<std::time::Duration>>> {
    let backend = backend as &dyn std::any::Any;
    #[cfg(feature = "cuda")]
    if let Some(cuda) = backend.downcast_ref::<cuda::Cuda>() {
        return cuda.time_runs(copies, timing, run).map(Some);
    }
    #[cfg(feature = "wgpu")]
    if let Some(wgpu) = backend.downcast_ref::<wgpu::Wgpu>() {
        return wgpu.time_runs(copies, timing, run);
    }
    Ok(None)
}

/// Opens a backend by name, or the best one for `auto`.
pub(crate) async fn open(name: &str) -> Result<(Box<dyn Backend>, DeviceInfo)> {
    let is_auto = |name: &str| name.trim().eq_ignore_ascii_case("auto");
    let backend = match env::var(OVERRIDE) {
        _ if !is_auto(name) => open_named(name).await?,
        Ok(name) if !name.trim().is_empty() && !is_auto(&name) => {
            open_named(&name).await.map_err(|error| error.within(format_args!("{OVERRIDE}={name}")))?
        }
        Err(VarError::NotUnicode(name)) => {
            return Err(error!(InvalidArgument, "{OVERRIDE}={name:?} is not text"));
        }
        _ => return open_best().await,
    };
    let info = backend.info().clone();
    Ok((backend, info))
}

async fn open_best() -> Result<(Box<dyn Backend>, DeviceInfo)> {
    let [gpus @ .., last_resort] = NAMES;
    let mut passed_over = Vec::new();
    let mut chosen = None;
    for name in gpus {
        match open_named(name).await {
            Ok(backend) if backend.info().is_gpu => {
                chosen = Some(backend);
                break;
            }
            Ok(software) => {
                let reason =
                    format!("{} is a software adapter, slower than the CPU backend", software.info().name);
                passed_over.push((name, reason));
            }
            Err(error) => passed_over.push((name, error.to_string())),
        }
    }
    let backend = match chosen {
        Some(backend) => backend,
        None => open_named(last_resort).await?,
    };
    let info = DeviceInfo { passed_over, ..backend.info().clone() };
    Ok((backend, info))
}

async fn open_named(name: &str) -> Result<Box<dyn Backend>> {
    let (backend, number) = parse_name(name)?;
    match backend {
        #[cfg(feature = "cuda")]
        "cuda" => Ok(Box::new(cuda::Cuda::open(number.unwrap_or(0))?)),
        #[cfg(feature = "wgpu")]
        "wgpu" => Ok(Box::new(wgpu::Wgpu::open(number).await?)),
        "cpu" => {
            let cpu = cpu::Cpu::open()?;
            choose_device(backend, &[cpu.info()], number.unwrap_or(0), |info| info.name.clone())?;
            Ok(Box::new(cpu))
        }
        _ => Err(error!(Unavailable, "this build leaves out warpweft's '{backend}' feature")),
    }
}

/// Splits a name such as `cuda` or `cuda:1` into one of [`NAMES`] and the number of a device.
pub(crate) fn parse_name(name: &str) -> Result<(&'static str, Option<usize>)> {
    let (backend, number) = name.split_once(':').map_or((name, None), |(left, right)| (left, Some(right)));
    let backend = NAMES.into_iter().find(|known| known.eq_ignore_ascii_case(backend.trim()));
    let unknown = || error!(InvalidArgument, "unknown backend '{name}'; choose auto, {}", NAMES.join(", "));
    let backend = backend.ok_or_else(unknown)?;
    let no_number =
        |_| error!(InvalidArgument, "'{name}' must end in a device's number, as {backend}:0 does");
    Ok((backend, number.map(|number| number.trim().parse().map_err(no_number)).transpose()?))
}

/// The device of this number, or an error that lists those there are.
fn choose_device<'a, T>(
    backend: &str,
    devices: &'a [T],
    number: usize,
    name: impl Fn(&T) -> String,
) -> Result<&'a T> {
    devices.get(number).ok_or_else(|| {
        let entry = |(number, device)| format!("{backend}:{number} ({})", name(device));
        let listed = Vec::from_iter(devices.iter().enumerate().map(entry)).join(", ");
        let listed = if devices.is_empty() { "none" } else { &listed };
        error!(Unavailable, "there is no {backend}:{number}; this machine has {listed}")
    })
}
