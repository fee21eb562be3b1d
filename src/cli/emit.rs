//! Writing kernels into a bundle.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use indicatif::ProgressBar;
use rayon::prelude::*;

use super::AtomicFile;
use crate::backend::Kernel;
use crate::backends;
use crate::backends::Architecture;
use crate::backends::bundle::{Artifact, Index};
use crate::base::{Result, ensure, error};

/// What a bundle holds.
pub struct Contents {
    /// The kernels, not counting helpers.
    pub kernels: usize,
    /// All files but the index.
    pub files: usize,
    /// The compiled ones among them.
    pub cubins: usize,
    /// What the bundle held before, and this build has no kernel for.
    pub dropped: Vec<String>,
}

/// Adds `kernels` to the bundle in `folder`, with a cubin for each of `architectures` that runs them.
///
/// What the bundle held before is emitted again, which renews one from another version. Processes
/// take turns, each file appears whole, and the index comes last.
pub fn emit(folder: &Path, kernels: &[Kernel], architectures: &[Architecture]) -> Result<Contents> {
    let asked: Vec<_> = kernels.iter().filter(|kernel| backends::has_source(kernel)).collect();
    ensure!(
        !asked.is_empty(),
        InvalidArgument,
        "the kernels asked for are part of the library, and have no source to emit"
    );
    let _turn = lock(folder)?;
    let mut targets = earlier_targets(folder)?;
    for kernel in asked {
        targets.entry(kernel.to_string()).or_default().extend(architectures);
    }
    let job = |kernel: Kernel| {
        let mut targets = targets.remove(&kernel.to_string())?;
        targets.retain(|target| target.runs(&kernel));
        targets.sort();
        targets.dedup();
        Some((kernel, targets))
    };
    let jobs: Vec<_> = backends::all().into_iter().filter_map(job).collect();

    let progress = ProgressBar::no_length();
    let artifacts = backends::artifacts(&jobs, &|total| {
        progress.set_length(total as u64);
        progress.inc(1);
    });
    progress.finish_and_clear();
    let artifacts = artifacts?;
    artifacts.par_iter().try_for_each(|file| write(&folder.join(&file.entry.path), &file.content))?;

    let index = Index::new(artifacts.into_iter().map(|Artifact { entry, .. }| entry).collect());
    let text = serde_json::to_string_pretty(&index).map_err(|cause| error!(Io, "{cause}"))? + "\n";
    write(&folder.join(Index::FILE_NAME), text.as_bytes())?;
    let cubins = index.files.iter().filter(|entry| entry.cubin.is_some()).count();
    // The names that no job took are those of helpers, and of kernels that are gone.
    let is_held = |name: &String| index.files.iter().any(|entry| entry.kernel.as_ref() == Some(name));
    let dropped = targets.into_keys().filter(|name| !is_held(name)).collect();
    Ok(Contents { kernels: jobs.len(), files: index.files.len(), cubins, dropped })
}

/// Waits for any other process that is writing to the folder. The turn lasts while the file is open.
fn lock(folder: &Path) -> Result<File> {
    let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(".lock")));
    let file = file.and_then(|file| file.lock().map(|()| file));
    file.map_err(|cause| error!(InvalidArgument, "cannot write to {}: {cause}", folder.display()))
}

/// Each kernel in the folder's index, if there is one, with the architectures of its cubins.
fn earlier_targets(folder: &Path) -> Result<BTreeMap<String, Vec<Architecture>>> {
    let mut targets: BTreeMap<_, Vec<_>> = BTreeMap::new();
    if folder.join(Index::FILE_NAME).exists() {
        let index = Index::read(folder)
            .map_err(|cause| error!(InvalidArgument, "{cause}; remove it, or choose another folder"))?;
        for entry in index.files {
            let target = entry.cubin.and_then(|build| Architecture::numbered(build.architecture));
            if let Some(name) = entry.kernel {
                targets.entry(name).or_default().extend(target);
            }
        }
    }
    Ok(targets)
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    // A folder that cannot be made shows in the error about its file.
    let _ = path.parent().map(fs::create_dir_all);
    AtomicFile::create(path)?.write(content)
}
