//! Merging a search's winners into a tuning file.

use std::fs::{self, File};
use std::path::Path;

use super::record::{Disposition, Record, fastest_first};
use crate::cli::AtomicFile;
use crate::device::Device;
use crate::error::{Result, error};
use crate::tuning::Tuning;

/// Refuses a file that could not be merged into, before the search is spent.
pub(super) fn check(path: &Path) -> Result<()> {
    AtomicFile::create(path).and_then(|_| existing(path)).map(drop)
}

fn existing(path: &Path) -> Result<Tuning> {
    if path.exists() { Tuning::load_argument(path) } else { Ok(Tuning::new()) }
}

/// Saves the records that passed. Of several in one class, the one with the highest rate stays.
pub(super) fn save(path: &Path, device: &Device, records: &[Record]) -> Result<usize> {
    let mut winners = records.to_vec();
    winners.retain(|record| record.disposition == Disposition::Passed);
    if winners.is_empty() {
        return Ok(0);
    }
    fastest_first(&mut winners);
    let _lock = lock(path)?;
    let mut tuning = existing(path)?;
    for winner in winners.iter().rev() {
        let problem = winner.point.problem();
        tuning.insert(device.info(), &problem, &device.with_options(winner.options()).select(&problem)?)?;
    }
    AtomicFile::create(path)?.finish(tuning.to_json()?.as_bytes())?;
    Ok(winners.len())
}

/// Locks a file beside the tuning file, because saving replaces that one, and its lock with it.
fn lock(path: &Path) -> Result<File> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into()).with_added_extension("lock");
    let locked =
        File::options().append(true).create(true).open(&path).and_then(|file| file.lock().map(|()| file));
    locked.map_err(|cause| error!(Io, "cannot lock {}: {cause}", path.display()))
}
