//! Choosing an NVRTC, and turning a stub and the embedded headers into a cubin with no GPU or toolkit.

use std::env;

use super::cache::{Cache, digest};
use super::nvrtc::{Compiled, Nvrtc};
use super::sources::included_by;
use super::version::{Target, Version};
use crate::base::{Result, ensure, error};

const OPTIONS: [&str; 2] = ["--std=c++17", "--device-as-default-execution-space"];

/// Identifies all the text that a source's cubin is made from.
pub fn source_hash(source: &str) -> String {
    let headers = included_by(source).into_iter().flat_map(|(name, text)| [name, text]);
    digest([source].into_iter().chain(headers).chain(OPTIONS))
}

pub struct Compiler {
    nvrtc: &'static Nvrtc,
    cache: Cache,
}

impl Compiler {
    /// The newest NVRTC that serves all the `architectures`, and whose code the `driver`, if any, loads.
    pub fn open(architectures: &[u32], driver: Option<Version>) -> Result<Self> {
        let switch = env::var_os("WARPWEFT_NVRTC").unwrap_or_default();
        match switch.to_string_lossy().trim().to_lowercase().as_str() {
            "" | "on" => {}
            "off" => return Err(error!(Unavailable, "WARPWEFT_NVRTC turns NVRTC off")),
            other => return Err(error!(InvalidArgument, "WARPWEFT_NVRTC must be on or off, not '{other}'")),
        }
        let chip = architectures.iter().copied().max_by_key(|&chip| Version::needed_for(chip)).unwrap_or(80);
        let (installed, oldest) = (Nvrtc::installed(), Version::needed_for(chip));
        let objection = |nvrtc: &Nvrtc| match (nvrtc.version, driver) {
            (version, _) if version < oldest => {
                Some(format!("NVRTC {version} is too old for sm_{chip}, which needs {oldest} or later"))
            }
            // A cubin loads on any driver of its own major version or a later one.
            (version, Some(driver)) if version.0 > driver.0 => {
                Some(format!("NVRTC {version} is too new for the driver, which supports CUDA {driver}"))
            }
            _ => None,
        };
        let fitting = installed.iter().filter(|nvrtc| objection(nvrtc).is_none());
        let nvrtc = fitting.max_by_key(|nvrtc| nvrtc.version).ok_or_else(|| {
            let mut causes = Vec::from_iter(installed.iter().filter_map(objection));
            causes.sort();
            causes.dedup();
            if causes.is_empty() {
                causes.push(format!("NVRTC was not found, and sm_{chip} needs {oldest} or later"));
            }
            error!(Unavailable, "{}; {}", causes.join("; "), advice(oldest, driver))
        })?;
        Ok(Self { nvrtc, cache: Cache::from_environment() })
    }

    pub fn version(&self) -> Version {
        self.nvrtc.version
    }

    /// A cubin for the chip or, if the chip is newer than this NVRTC, PTX for the latest that it knows.
    pub fn target_for(&self, chip: u32) -> Target {
        match self.nvrtc.architectures.iter().copied().filter(|&known| known <= chip).max() {
            Some(latest) if latest < chip => Target::Ptx(latest),
            _ => Target::Cubin(chip),
        }
    }

    /// The code of `source`, from the disk cache if it is there.
    pub fn image(&self, source: &str, target: Target) -> Result<Vec<u8>> {
        let inputs = [source_hash(source), self.version().to_string(), target.to_string()];
        let compile = || Ok(self.compile(source, target, &[])?.image);
        self.cache.get_or_make(inputs.iter().map(String::as_str), compile)
    }

    pub fn compile(&self, source: &str, target: Target, more_options: &[&str]) -> Result<Compiled> {
        let (version, known) = (self.version(), &self.nvrtc.architectures);
        if let Target::Cubin(chip) = target {
            ensure!(
                known.contains(&chip),
                Unavailable,
                "NVRTC {version} does not know {target}; install a later one"
            );
        }
        let options = [&OPTIONS[..], more_options].concat();
        let compiled = self.nvrtc.compile(source, &included_by(source), target, &options);
        compiled.map_err(|error| error.within(format_args!("NVRTC {version} failed to compile for {target}")))
    }
}

/// How to get an NVRTC of at least `oldest` that fits the driver.
fn advice(oldest: Version, driver: Option<Version>) -> String {
    let wheel = match driver {
        Some(Version(major, _)) if major < oldest.0 => return format!("update the driver to CUDA {oldest}"),
        Some(Version(12, _)) => format!("nvidia-cuda-nvrtc-cu12>={oldest}"),
        Some(Version(major, _)) => format!("nvidia-cuda-nvrtc=={major}.*"),
        None => "nvidia-cuda-nvrtc".into(),
    };
    let path = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    format!(
        "run `pip install \"{wheel}\"`, or install that CUDA toolkit, and put the library's folder in {path}"
    )
}
