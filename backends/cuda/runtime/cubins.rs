//! Where a device's cubins come from: a bundle, NVRTC, or the one and then the other.

use std::env;
use std::path::Path;

use super::bundle::Bundle;
use super::compiler::Compiler;
use super::version::{Target, Version};
use crate::base::Result;

pub enum Cubins {
    Compiled(Compiler),
    Bundled(Bundle),
    /// What the bundle lacks, or the driver rejects, is compiled.
    Both(Bundle, Compiler),
}

impl Cubins {
    /// Takes the bundle in `folder`, or else in `WARPWEFT_BUNDLE`, and NVRTC if it suits the chip and the driver.
    pub fn open(folder: Option<&Path>, architecture: u32, driver: Version) -> Result<Self> {
        let named = env::var_os("WARPWEFT_BUNDLE").filter(|folder| !folder.is_empty());
        let bundle = folder.or(named.as_ref().map(Path::new)).map(Bundle::open).transpose()?;
        let compiler = Compiler::open(&[architecture], Some(driver));
        Ok(match (bundle, compiler) {
            (Some(bundle), Ok(compiler)) => Self::Both(bundle, compiler),
            (Some(bundle), Err(_)) => Self::Bundled(bundle),
            (None, compiler) => Self::Compiled(compiler?),
        })
    }

    /// Hands `load` the code of a source, from each origin in turn until it takes one.
    pub fn load<T>(&self, source: &str, architecture: u32, load: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        let compiled = |compiler: &Compiler| {
            let image = compiler.image(source, compiler.target_for(architecture))?;
            load(&image).map_err(|error| error.within(format_args!("code from NVRTC {}", compiler.version())))
        };
        match self {
            Self::Compiled(compiler) => compiled(compiler),
            Self::Bundled(bundle) => bundle.load(source, architecture, &load),
            Self::Both(bundle, compiler) => {
                bundle.load(source, architecture, &load).or_else(|_| compiled(compiler))
            }
        }
    }

    pub fn describe(&self, architecture: u32) -> String {
        let name = |compiler: &Compiler| match (compiler.version(), compiler.target_for(architecture)) {
            (version, Target::Cubin(_)) => format!("NVRTC {version}"),
            (version, target) => format!("NVRTC {version}, as PTX for {target} that the driver compiles"),
        };
        match self {
            Self::Compiled(compiler) => name(compiler),
            Self::Bundled(bundle) => format!("the bundle {} alone", bundle.folder.display()),
            Self::Both(bundle, compiler) => {
                format!("the bundle {}, then {}", bundle.folder.display(), name(compiler))
            }
        }
    }
}
