//! The index of a bundle: a folder of kernels' sources and cubins, written by `warpweft emit`.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::{Error, Result, ensure, error, text};

/// Rises only with a change that an older reader would misread. Unknown fields are ignored.
const FORMAT: u32 = 1;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Index {
    format: u32,
    /// The release that wrote it.
    pub warpweft: String,
    pub files: Vec<Entry>,
}

/// One file of a bundle.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Entry {
    /// From the bundle's folder, with `/` between its parts.
    pub path: String,
    /// The BLAKE3 of its content.
    pub checksum: String,
    /// The kernel or helper that it belongs to. Headers belong to none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cubin: Option<Build>,
}

/// What a cubin was made from, and for.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Build {
    /// The compute capability, such as 90 for 9.0.
    pub architecture: u32,
    /// Covers the source, the headers and the compiler's options.
    pub source_hash: String,
    pub compiler: String,
}

impl Index {
    pub const FILE_NAME: &str = "index.json";

    #[cfg(feature = "cli")]
    pub fn new(files: Vec<Entry>) -> Self {
        Self { format: FORMAT, warpweft: env!("CARGO_PKG_VERSION").into(), files }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::FILE_NAME);
        let text = text::read(&path).map_err(|cause| error!(Io, "cannot read the bundle's index: {cause}"));
        text.and_then(|text| Self::parse(&text)).map_err(|error| error.within(path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let malformed = |cause| -> Error { error!(InvalidArgument, "this is not a bundle's index: {cause}") };
        let Head { format } = serde_json::from_str(text).map_err(malformed)?;
        ensure!(
            format == FORMAT,
            InvalidArgument,
            "the bundle has format {format}, and this warpweft reads {FORMAT}"
        );
        serde_json::from_str(text).map_err(malformed)
    }
}

#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) fn checksum(content: &[u8]) -> String {
    blake3::hash(content).to_string()
}

/// A file on its way into a bundle.
#[cfg(feature = "cli")]
pub(crate) struct Artifact {
    pub entry: Entry,
    pub content: Vec<u8>,
}

#[cfg(all(feature = "cli", any(feature = "cuda", feature = "wgpu")))]
impl Artifact {
    pub fn new(path: String, kernel: Option<&str>, content: impl Into<Vec<u8>>) -> Self {
        let content = content.into();
        let entry = Entry { path, checksum: checksum(&content), kernel: kernel.map(Into::into), cubin: None };
        Self { entry, content }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_format_is_read() {
        let message = |text: &str| Index::parse(text).unwrap_err().to_string();
        assert_eq!(
            message(r#"{"format": 2, "files": 7}"#),
            "the bundle has format 2, and this warpweft reads 1"
        );
        assert!(message(r#"{"format": 1, "fil"#).starts_with("this is not a bundle's index"));
        Index::parse(r#"{"format": 1, "warpweft": "9.0.0", "files": [], "added_later": true}"#).unwrap();
    }

    #[test]
    fn an_index_that_windows_saved_is_read() {
        let text = "\u{FEFF}{\"format\": 1,\r\n\"warpweft\": \"9.0.0\", \"files\": []}\r\n";
        let folder = tempfile::tempdir().unwrap();
        for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
            std::fs::write(folder.path().join(Index::FILE_NAME), bytes).unwrap();
            assert_eq!(Index::read(folder.path()).unwrap().warpweft, "9.0.0");
        }
    }
}
