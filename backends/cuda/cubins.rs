//! Where a device's cubins come from: a bundle, NVRTC, or the one and then the other.

use std::env;
use std::path::Path;

use super::Cuda;
use super::bundle::Bundle;
use super::compiler::{Compiler, check_versions};
use super::driver::{Context, Version};
use crate::device::Device;
use crate::error::Result;
use crate::manifest::Kernel;

pub enum Cubins {
    Compiled(Compiler),
    Bundled(Bundle),
    /// What the bundle cannot supply is compiled.
    Both(Bundle, Compiler),
}

impl Cubins {
    /// Takes the bundle in `folder`, or else in `WARPWEFT_BUNDLE`, and NVRTC if it suits the driver.
    pub fn open(folder: Option<&Path>, driver: Version) -> Result<Self> {
        let named = env::var_os("WARPWEFT_BUNDLE").filter(|folder| !folder.is_empty());
        let bundle = folder.or(named.as_ref().map(Path::new)).map(Bundle::open).transpose()?;
        let compiler =
            Compiler::open().and_then(|found| check_versions(found.version, driver).map(|()| found));
        Ok(match (bundle, compiler) {
            (Some(bundle), Ok(compiler)) => Self::Both(bundle, compiler),
            (Some(bundle), Err(_)) => Self::Bundled(bundle),
            (None, compiler) => Self::Compiled(compiler?),
        })
    }

    pub fn get(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        match self {
            Self::Compiled(compiler) => compiler.cubin(source, architecture),
            Self::Bundled(bundle) => bundle.cubin(source, architecture),
            Self::Both(bundle, compiler) => {
                bundle.cubin(source, architecture).or_else(|_| compiler.cubin(source, architecture))
            }
        }
    }

    /// Steers the planner away from kernels that cannot be had.
    pub fn confine(&self, kernels: &mut [Kernel], architecture: u32) {
        if let Self::Bundled(bundle) = self {
            bundle.confine(kernels, architecture);
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Compiled(compiler) => format!("NVRTC {}", compiler.version),
            Self::Bundled(bundle) => format!("the bundle {} alone", bundle.folder.display()),
            Self::Both(bundle, compiler) => {
                format!("the bundle {}, then NVRTC {}", bundle.folder.display(), compiler.version)
            }
        }
    }
}

impl Device {
    /// Opens the CUDA backend with the kernels that `warpweft emit` wrote to `folder`, so that it needs
    /// only NVIDIA's driver. The environment variable `WARPWEFT_BUNDLE` does so for every way of opening it.
    ///
    /// With NVRTC present, a kernel that the bundle lacks is compiled. Without it, the planner chooses
    /// among the bundled kernels, and a problem that none serves is an error that names one to add.
    ///
    /// A cubin serves only the release that emitted it. After an upgrade, the same `emit` renews the folder.
    ///
    /// ```no_run
    /// let device = warpweft::Device::open_cuda_bundle("kernel-bundle")?;
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn open_cuda_bundle(folder: impl AsRef<Path>) -> Result<Self> {
        Cuda::open_in(Some(folder.as_ref()), Context::open).and_then(Self::built_in)
    }
}
