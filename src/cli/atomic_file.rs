//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tempfile::{Builder, TempPath};

use super::interrupts::Hold;
use crate::base::{Result, error};

/// A file that each write replaces whole. Until then the old one stays, and nothing lies beside it.
pub struct AtomicFile {
    path: PathBuf,
    /// A pipe or a device is written in place, since it must not be replaced.
    stream: Option<File>,
}

impl AtomicFile {
    /// Tries the path, so that a bad one shows before the work that fills it.
    pub fn create(path: &Path) -> Result<Self> {
        Self::start(path).map_err(|cause| error!(InvalidArgument, "cannot write {}: {cause}", path.display()))
    }

    fn start(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
            return Ok(Self { path: path.into(), stream: Some(File::create(path)?) });
        }
        // Resolving links replaces the file that a link names, and not the link.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let _hold = Hold::new();
        draft(&path, |_| Ok(()))?.close()?;
        Ok(Self { path, stream: None })
    }

    /// Whether it is a pipe or a device, to which a write adds.
    pub fn is_stream(&self) -> bool {
        self.stream.is_some()
    }

    /// Makes `content` the whole of the file.
    pub fn write(&self, mut content: impl Read) -> Result<()> {
        let written = match self.stream.as_ref() {
            Some(mut stream) => io::copy(&mut content, &mut stream).map(drop),
            None => self.replace(content),
        };
        written.map_err(|cause| error!(Io, "cannot write {}: {cause}", self.path.display()))
    }

    fn replace(&self, mut content: impl Read) -> io::Result<()> {
        let _hold = Hold::new();
        let draft = draft(&self.path, |mut file| {
            if let Ok(old) = fs::metadata(&self.path) {
                file.set_permissions(old.permissions())?;
            }
            io::copy(&mut content, &mut file)?;
            file.sync_all()
        })?;
        Ok(draft.persist(&self.path)?)
    }
}

/// Fills a temporary file beside `path`.
fn draft(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<TempPath> {
    let folder = path.parent().unwrap_or(path);
    #[cfg(target_os = "linux")]
    if let Some(file) = nameless::create(folder) {
        fill(&file)?;
        return Ok(Builder::new().make_in(folder, |draft| nameless::link(&file, draft))?.into_temp_path());
    }
    // `create_new` gives the permissions of any new file, where a temporary one would be private.
    let (file, draft) = Builder::new().make_in(folder, |draft| File::create_new(draft))?.into_parts();
    fill(&file).map(|()| draft)
}

/// Files that get a name only once they are full, so that even a killed process leaves none behind.
#[cfg(target_os = "linux")]
mod nameless {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;

    use libc::{AT_FDCWD, AT_SYMLINK_FOLLOW, O_TMPFILE};

    use super::*;

    /// Not every file system has them.
    pub fn create(folder: &Path) -> Option<File> {
        let file = File::options().write(true).custom_flags(O_TMPFILE).open(folder).ok()?;
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let (from, to) = (CString::new(handle(file))?, CString::new(name.as_os_str().as_bytes())?);
        // SAFETY: both paths end in a zero, and outlive the call.
        match unsafe { libc::linkat(AT_FDCWD, from.as_ptr(), AT_FDCWD, to.as_ptr(), AT_SYMLINK_FOLLOW) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}
