//! The built-in backends, and the probing that picks one. Nothing else in the core names them.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod listeners;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::env::{self, VarError};

use crate::backend::{Backend, DeviceInfo};
use crate::error::{Result, error};
use crate::manifest::Kernel;
#[cfg(feature = "cli")]
use crate::manifest::{Architecture, bundle::Artifact};

/// In order of preference.
pub(crate) const NAMES: [&str; 3] = ["cuda", "wgpu", "cpu"];

/// Names the backend that `auto` must open.
pub(crate) const OVERRIDE: &str = "WARPWEFT_BACKEND";

/// Every backend's kernels, whichever device may run them.
pub(crate) fn manifest() -> Vec<Kernel> {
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
    match name.trim().to_ascii_lowercase().as_str() {
        #[cfg(feature = "cuda")]
        "cuda" => Ok(Box::new(cuda::Cuda::open()?)),
        #[cfg(feature = "wgpu")]
        "wgpu" => Ok(Box::new(wgpu::Wgpu::open().await?)),
        "cpu" => Ok(Box::new(cpu::Cpu::open()?)),
        known if NAMES.contains(&known) => {
            Err(error!(Unavailable, "this build leaves out warpweft's '{known}' feature"))
        }
        _ => Err(error!(InvalidArgument, "unknown backend '{name}'; choose auto, {}", NAMES.join(", "))),
    }
}
