//! Changing a tuning file that other processes may be changing too.

use std::fs::{self, File};
use std::path::Path;

use super::{AtomicFile, read_text};
use crate::base::{Result, error};
use crate::planner::Tuning;

/// Refuses a file that could not be merged into, before any time is spent.
pub fn check(path: &Path) -> Result<()> {
    AtomicFile::create(path).and_then(|_| existing(path)).map(drop)
}

pub fn update(path: &Path, change: impl FnOnce(&mut Tuning) -> Result<()>) -> Result<()> {
    let _lock = lock(path)?;
    let mut tuning = existing(path)?;
    change(&mut tuning)?;
    AtomicFile::create(path)?.write(tuning.to_json()?.as_bytes())
}

/// An empty file, such as `mktemp` leaves, is a tuning with no entries.
fn existing(path: &Path) -> Result<Tuning> {
    let is_new = !path.exists() || read_text(path)?.trim().is_empty();
    if is_new { Ok(Tuning::new()) } else { Tuning::load_argument(path) }
}

/// Locks a file beside the tuning file, because saving replaces that one, and its lock with it.
fn lock(path: &Path) -> Result<File> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into()).with_added_extension("lock");
    let locked =
        File::options().append(true).create(true).open(&path).and_then(|file| file.lock().map(|()| file));
    locked.map_err(|cause| error!(Io, "cannot lock {}: {cause}", path.display()))
}
