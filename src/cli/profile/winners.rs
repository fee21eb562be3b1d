//! Merging a search's winners into a tuning file.

use std::fs::{self, File};
use std::path::Path;

use super::record::{Record, fastest_first};
use crate::api::Device;
use crate::base::{Result, error};
use crate::cli::{AtomicFile, read_text};
use crate::planner::Tuning;

/// Refuses a file that could not be merged into, before the search is spent.
pub(super) fn check(path: &Path) -> Result<()> {
    AtomicFile::create(path).and_then(|_| existing(path)).map(drop)
}

/// An empty file, such as `mktemp` leaves, is a tuning with no entries.
fn existing(path: &Path) -> Result<Tuning> {
    let is_new = !path.exists() || read_text(path)?.trim().is_empty();
    if is_new { Ok(Tuning::new()) } else { Tuning::load_argument(path) }
}

/// Of several winners in one class, the one with the highest rate stays.
pub(super) fn save(path: &Path, device: &Device, winners: &[&Record]) -> Result<()> {
    let mut winners = winners.to_vec();
    fastest_first(&mut winners);
    let _lock = lock(path)?;
    let mut tuning = existing(path)?;
    for winner in winners.iter().rev() {
        let problem = winner.point.problem();
        tuning.insert(device.info(), &problem, &device.with_options(winner.options()).select(&problem)?)?;
    }
    AtomicFile::create(path)?.write(tuning.to_json()?.as_bytes())
}

/// Locks a file beside the tuning file, because saving replaces that one, and its lock with it.
fn lock(path: &Path) -> Result<File> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into()).with_added_extension("lock");
    let locked =
        File::options().append(true).create(true).open(&path).and_then(|file| file.lock().map(|()| file));
    locked.map_err(|cause| error!(Io, "cannot lock {}: {cause}", path.display()))
}
