//! Which files make up a model. Links are not resolved, since a hub's cache names its files only by links.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::opening::{read_text, unreadable};
use crate::base::{Result, ensure, error};

const INDEX_ENDING: &str = ".safetensors.index.json";
const USUAL_INDEX: &str = "model.safetensors.index.json";

/// The file that holds each tensor.
pub(super) type Index = BTreeMap<String, PathBuf>;

/// What a folder holds.
pub(super) enum Entry {
    Index(PathBuf),
    Safetensors(Vec<PathBuf>),
    Gguf(PathBuf),
}

pub(in crate::checkpoint) fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    if path.is_dir() { path } else { parent.unwrap_or(Path::new(".")) }
}

/// A folder's files whose names end so, sorted. Hidden ones, such as those that macOS adds, are left out.
fn files_ending(folder: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        paths.extend((name.ends_with(ending) && !name.starts_with('.')).then(|| entry.path()));
    }
    paths.sort();
    Ok(paths)
}

fn only(paths: &[PathBuf]) -> Result<PathBuf> {
    let names =
        Vec::from_iter(paths.iter().filter_map(|path| path.file_name()).map(|name| name.to_string_lossy()));
    ensure!(paths.len() == 1, InvalidArgument, "it holds several models; name one of {}", names.join(", "));
    Ok(paths[0].clone())
}

pub(super) fn in_folder(folder: &Path) -> Result<Entry> {
    let (indexes, tensors) = (files_ending(folder, INDEX_ENDING)?, files_ending(folder, ".safetensors")?);
    if let Some(usual) = indexes.iter().find(|path| path.ends_with(USUAL_INDEX)) {
        return Ok(Entry::Index(usual.clone()));
    }
    let mut ggufs = files_ending(folder, ".gguf")?;
    ggufs.dedup_by_key(|path| Numbered::of(path).map_or(path.clone(), |parts| parts.path(1)));
    if !indexes.is_empty() {
        only(&indexes).map(Entry::Index)
    } else if !tensors.is_empty() && (ggufs.is_empty() || folder.join("config.json").exists()) {
        Ok(Entry::Safetensors(tensors))
    } else {
        ensure!(!ggufs.is_empty(), InvalidArgument, "it holds no .safetensors or .gguf file");
        only(&ggufs).map(Entry::Gguf)
    }
}

pub(super) fn read_index(path: &Path) -> Result<Index> {
    #[derive(serde::Deserialize)]
    struct Stored {
        weight_map: BTreeMap<String, String>,
    }
    let Stored { weight_map } = serde_json::from_str(&read_text(path)?)
        .map_err(|cause| error!(InvalidArgument, "it is not an index of shards: {cause}"))?;
    let folder = folder_of(path);
    Ok(weight_map.into_iter().map(|(tensor, shard)| (tensor, folder.join(shard))).collect())
}

pub(super) fn shards(index: &Index) -> BTreeSet<&Path> {
    index.values().map(PathBuf::as_path).collect()
}

/// The index beside a file that lists it as a shard.
pub(super) fn index_of(shard: &Path) -> Result<Option<Index>> {
    let folder = folder_of(shard);
    let own = folder.join(shard.file_name().unwrap_or_default());
    // A file may be readable in a folder that is not.
    for path in files_ending(folder, INDEX_ENDING).unwrap_or_default() {
        let index = read_index(&path).map_err(|error| error.within(path.display()))?;
        if index.values().any(|listed| *listed == own) {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// A name such as `model-00002-of-00005.gguf`.
pub(super) struct Numbered {
    folder: PathBuf,
    stem: String,
    digits: usize,
    /// From `-of-` on.
    rest: String,
    number: u32,
    pub count: u32,
}

impl Numbered {
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let (front, rest) = name.split_at(name.rfind("-of-")?);
        let (stem, number) = front.rsplit_once('-')?;
        let count = rest["-of-".len()..].split('.').next()?.parse().ok()?;
        let (folder, digits) = (folder_of(path).into(), number.len());
        Some(Self {
            folder,
            stem: stem.into(),
            digits,
            rest: rest.into(),
            number: number.parse().ok()?,
            count,
        })
    }

    fn path(&self, number: u32) -> PathBuf {
        let Self { stem, digits, rest, .. } = self;
        self.folder.join(format!("{stem}-{number:0digits$}{rest}"))
    }

    /// Every part. Most tools count from 1, but a few from 0, and some of those up to the count itself.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let first = u32::from(self.number > 0 && !self.path(0).exists());
        let last = if first == 0 && !self.path(self.count).exists() {
            self.count.saturating_sub(1)
        } else {
            self.count
        };
        (first..=last.max(self.number)).map(|number| self.path(number))
    }
}
