//! Opening a file, and saying what it is when it is not a model's.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use crate::base::{Error, Result, ensure, error, text};
use crate::checkpoint::gguf;

/// What a file is, by its first bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    Gguf,
    Json,
    /// safetensors has no mark of its own.
    Other,
}

const LFS_POINTER: &str = "version https://git-lfs";

pub(crate) fn unreadable(cause: io::Error) -> Error {
    error!(InvalidArgument, "cannot read it: {cause}")
}

pub(crate) fn open(path: &Path) -> Result<(File, Content)> {
    // Opening a pipe would wait for its writer.
    ensure!(path.metadata().map_err(unreadable)?.is_file(), InvalidArgument, "it is not a regular file");
    let (mut file, mut start) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&file).take(128).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(unreadable)?;
    if start.starts_with(gguf::MAGIC) {
        return Ok((file, Content::Gguf));
    }
    // The length of a safetensors header ends in zeros, and may start as anything.
    if start.get(4..8) == Some(&[0; 4]) {
        return Ok((file, Content::Other));
    }
    let text = text::decode(&start);
    let impostors = [
        (LFS_POINTER, "a Git LFS pointer, not the file that it stands for: fetch that with `git lfs pull`"),
        ("<", "a web page, not a model's file: its download failed"),
        ("PK\x03\x04", "a zip archive, as PyTorch's .bin and .pt files are: convert it to safetensors"),
    ];
    match impostors.into_iter().find(|(mark, _)| text.trim_start().starts_with(mark)) {
        Some((_, what)) => Err(error!(InvalidArgument, "it is {what}")),
        None => Ok((file, if text.trim_start().starts_with('{') { Content::Json } else { Content::Other })),
    }
}

/// The text of a config or an index.
pub(in crate::checkpoint) fn read_text(path: &Path) -> Result<String> {
    open(path)?;
    text::read(path).map_err(unreadable)
}
