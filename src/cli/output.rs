//! Writing to the terminal and to files.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::error::{Error, ErrorKind, Result, error};

/// 2 for bad usage or input, as clap has it, and 1 for a wrong result or a failed run.
pub fn exit_status(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::Shape | ErrorKind::Type | ErrorKind::Overflow => 2,
        _ => 1,
    }
}

/// Prints a line on standard output. A reader that has left, as `head` does, is no failure.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error!(Io, "cannot write to standard output: {cause}"))
        }
        _ => Ok(()),
    }
}

/// Prints a line on standard error, if anyone is there to read it.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A file that appears whole or not at all. Dropping it unfinished leaves the old one as it was.
pub struct AtomicFile {
    file: File,
    path: PathBuf,
    /// Where the bytes wait. A pipe or a device is written in place, since it must not be replaced.
    draft: Option<TempPath>,
}

impl AtomicFile {
    /// Starts a file, so that a bad path shows before the work that fills it.
    pub fn create(path: &Path) -> Result<Self> {
        Self::start(path).map_err(|cause| error!(InvalidArgument, "cannot write {}: {cause}", path.display()))
    }

    fn start(path: &Path) -> io::Result<Self> {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(Self { file: File::create(path)?, path: path.into(), draft: None });
        }
        // Resolving links replaces the file that a link names, and not the link.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        // `create_new` gives the permissions of any new file, where a temporary one would be private.
        let (file, draft) =
            tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft))?.into_parts();
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        Ok(Self { file, path, draft: Some(draft) })
    }

    /// Copies all of `content` into the file, and gives the file its name.
    pub fn finish(self, mut content: impl io::Read) -> Result<()> {
        let Self { mut file, path, draft } = self;
        let written = io::copy(&mut content, &mut file).and_then(|_| match draft {
            Some(draft) => file.sync_all().and_then(|()| Ok(draft.persist(&path)?)),
            None => Ok(()),
        });
        written.map_err(|cause| error!(Io, "cannot finish {}: {cause}", path.display()))
    }
}
