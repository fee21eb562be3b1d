//! Cubins that `warpweft emit` built ahead of time.
//!
//! A cubin shares the layout of its arguments with the host code, so one is only ever found by the
//! hash of the source that this build would compile.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::compiler::source_hash;
use super::sources::helpers;
use super::version::{Target, cubin_serves};
use crate::backends::bundle::{Build, Entry, Index, checksum};
use crate::base::{ErrorKind, Result, ensure, error};

pub struct Bundle {
    pub folder: PathBuf,
    version: String,
    /// By the name of their kernel or helper.
    cubins: HashMap<String, Vec<(Build, Entry)>>,
}

impl Bundle {
    pub fn open(folder: &Path) -> Result<Self> {
        let Index { warpweft: version, files, .. } = Index::read(folder)?;
        let mut cubins: HashMap<_, Vec<_>> = HashMap::new();
        for mut entry in files {
            if let Some((name, build)) = entry.kernel.take().zip(entry.cubin.take()) {
                cubins.entry(name).or_default().push((build, entry));
            }
        }
        // Cubins are read when they are needed, and the working directory may change before then.
        Ok(Self { folder: std::path::absolute(folder).unwrap_or(folder.into()), version, cubins })
    }

    /// Hands `load` the cubin of `source`. An error says what is wrong, and how to mend the bundle.
    pub fn load<T>(&self, source: &str, architecture: u32, load: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        let (name, folder) = (name_of(source), self.folder.display());
        let read = |(build, entry): &(Build, Entry)| {
            let cubin = fs::read(self.folder.join(&entry.path));
            let cubin = cubin.map_err(|cause| error!(Io, "cannot read {}: {cause}", entry.path))?;
            ensure!(checksum(&cubin) == entry.checksum, Io, "{} is damaged", entry.path);
            load(&cubin)
                .map_err(|error| error.within(format_args!("{} is from {}", entry.path, build.compiler)))
        };
        self.find(name, source, architecture).and_then(read).map_err(|cause| {
            if matches!(cause.kind(), ErrorKind::OutOfMemory | ErrorKind::Device) {
                return cause;
            }
            let is_helper = helpers().any(|(helper, _)| helper == name);
            let kernels = if is_helper { String::new() } else { format!(" --kernels={name}") };
            let target = Target::Cubin(architecture).to_string().replace("sm_", "");
            let command = format!("warpweft emit --output='{folder}' --architectures={target}{kernels}");
            error!(
                Unavailable,
                "the bundle {folder} cannot supply {name}: {cause}; where NVRTC is installed, run `{command}`"
            )
        })
    }

    fn find(&self, name: &str, source: &str, architecture: u32) -> Result<&(Build, Entry)> {
        let mut cubins: Vec<_> = self.cubins.get(name).into_iter().flatten().collect();
        cubins.retain(|(build, _)| cubin_serves(build.architecture, architecture));
        ensure!(!cubins.is_empty(), Unavailable, "it has no such cubin for {}", Target::Cubin(architecture));
        let hash = source_hash(source);
        cubins.retain(|(build, _)| build.source_hash == hash);
        let newest = cubins.into_iter().max_by_key(|(build, _)| build.architecture);
        newest.ok_or_else(|| {
            let (then, now) = (&self.version, env!("CARGO_PKG_VERSION"));
            error!(Unavailable, "it was emitted by another version of warpweft ({then}), whose kernels differ from this one's ({now})")
        })
    }

    /// Whether it has a cubin of this name, made from what `source` gives.
    pub fn has(&self, name: &str, architecture: u32, source: impl FnOnce() -> Result<String>) -> bool {
        self.cubins.contains_key(name)
            && source().is_ok_and(|text| self.find(name, &text, architecture).is_ok())
    }
}

/// A helper's name, or the one that a kernel's stub opens with.
fn name_of(source: &str) -> &str {
    let helper = helpers().find(|(_, text)| *text == source);
    helper
        .map_or_else(|| source.lines().next().unwrap_or_default().trim_start_matches("// "), |(name, _)| name)
}
