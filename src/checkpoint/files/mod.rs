//! A model's files, mapped into memory, as one list of tensors.

mod locate;
pub(crate) mod opening;
pub(crate) mod safetensors;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};

use memmap2::Mmap;

pub(super) use self::locate::folder_of;
use self::locate::{Entry, Index, Numbered};
use self::opening::{Content, unreadable};
use super::{Metadata, StoredTensor, gguf};
use crate::base::{Result, ensure, error};

/// A tensor's place in its file.
pub(super) struct Placed {
    pub data_type: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
}

#[derive(Default)]
pub(super) struct Files {
    maps: Vec<(PathBuf, Mmap)>,
    /// Each with its map's number, or the reason why it cannot be had.
    tensors: BTreeMap<String, Result<(usize, Placed)>>,
    /// That of the first file, which has the metadata of a split model.
    gguf: Option<gguf::Header>,
    /// The metadata of all safetensors files.
    pub notes: Vec<(String, String)>,
}

impl Files {
    /// Opens a folder, an index, or a file with the other parts of its model.
    pub fn open(path: &Path) -> Result<Self> {
        let (mut files, within) = (Self::default(), |error: crate::base::Error| error.within(path.display()));
        let entry = match path.is_dir() {
            true => locate::in_folder(path).map_err(within)?,
            false => match opening::open(path).map_err(within)?.1 {
                Content::Gguf => Entry::Gguf(path.into()),
                Content::Json => Entry::Index(path.into()),
                Content::Other => match locate::index_of(path)? {
                    Some(index) => return files.add_index(&index, true).map(|()| files),
                    None => Entry::Safetensors(vec![path.into()]),
                },
            },
        };
        match entry {
            Entry::Index(path) => files
                .add_index(&locate::read_index(&path).map_err(|error| error.within(path.display()))?, false),
            Entry::Safetensors(paths) => paths.iter().try_for_each(|path| files.add_with_siblings(path)),
            Entry::Gguf(path) => files.add_gguf_parts(&path),
        }?;
        Ok(files)
    }

    /// One safetensors file by itself, less the tensors that are not the model's.
    #[cfg(feature = "cli")]
    pub fn open_alone(path: &Path, others: &[&str]) -> Result<Self> {
        let mut files = Self::default();
        files.add_safetensors(path)?;
        files.tensors.retain(|name, _| !others.contains(&name.as_str()));
        Ok(files)
    }

    /// Someone who names one shard may have fetched no other. The index then shows which layers are whole.
    fn add_index(&mut self, index: &Index, may_be_partial: bool) -> Result<()> {
        for shard in locate::shards(index).into_iter().filter(|shard| !may_be_partial || shard.exists()) {
            self.add_safetensors(shard)?;
        }
        for (name, shard) in index {
            self.tensors.entry(name.clone()).or_insert_with(|| {
                let fault = if shard.exists() { "lacks it" } else { "is missing" };
                Err(error!(
                    InvalidArgument,
                    "the index puts tensor '{name}' in {}, which {fault}",
                    shard.display()
                ))
            });
        }
        Ok(())
    }

    /// Without an index, any shard may hold part of any layer.
    fn add_with_siblings(&mut self, path: &Path) -> Result<()> {
        let Some(parts) = Numbered::of(path) else { return self.add_safetensors(path) };
        if self.maps.iter().any(|(mapped, _)| mapped == path) {
            return Ok(());
        }
        parts.paths().try_for_each(|part| {
            expect_part(&part, path)?;
            self.add_safetensors(&part)
        })
    }

    fn add_safetensors(&mut self, path: &Path) -> Result<()> {
        let read = |file: File| Ok((safetensors::Header::read(&file)?, map(&file)?));
        let opened = opening::open(path).and_then(|(file, _)| read(file));
        let (header, map) = opened.map_err(|error| error.within(path.display()))?;
        let start = header.data_start as usize;
        let tensors = header.tensors.into_iter().map(|(name, info)| {
            let range = start + info.data_offsets.0..start + info.data_offsets.1;
            (name, Placed { data_type: info.dtype.to_string(), shape: info.shape, range })
        });
        self.add(path, map, tensors);
        self.notes.extend(header.metadata);
        Ok(())
    }

    fn add_gguf_parts(&mut self, path: &Path) -> Result<()> {
        let (shown, mut named) = (path.display(), Self::default());
        let [_, Some(count @ 2..), _] = named.add_gguf(path)? else {
            *self = named;
            return Ok(());
        };
        let parts = Numbered::of(path).filter(|parts| u64::from(parts.count) == count).ok_or_else(|| {
            error!(
                InvalidArgument,
                "{shown} is one of {count} parts, so its name must end as in -00001-of-{count:05}.gguf"
            )
        })?;
        let mut listed = None;
        for (part, place) in parts.paths().zip(0..) {
            expect_part(&part, path)?;
            let [number, of, tensors] = self.add_gguf(&part)?;
            let is_in_place = number == Some(place) && of == Some(count);
            ensure!(is_in_place, InvalidArgument, "{} is not part {} of {count}", part.display(), place + 1);
            listed = listed.or(tensors);
        }
        let found = self.tensors.len() as u64;
        let listed = listed.unwrap_or(found);
        ensure!(found == listed, InvalidArgument, "the parts of {shown} hold {found} tensors, not {listed}");
        Ok(())
    }

    /// Returns its number among the parts, their count, and the count of their tensors.
    fn add_gguf(&mut self, path: &Path) -> Result<[Option<u64>; 3]> {
        let mut add = || {
            let map = map(&opening::open(path)?.0)?;
            let (header, tensors) = gguf::Header::parse(&map)?;
            let [number, count, total] =
                ["no", "count", "tensors.count"].map(|key| header.count(&map, &format!("split.{key}")));
            self.gguf.get_or_insert(header);
            self.add(path, map, tensors);
            Ok([number?, count?, total?])
        };
        add().map_err(|error: crate::base::Error| error.within(path.display()))
    }

    fn add(&mut self, path: &Path, map: Mmap, tensors: impl IntoIterator<Item = (String, Placed)>) {
        self.maps.push((path.into(), map));
        for (name, placed) in tensors {
            let entry = match self.tensors.remove(&name) {
                None => Ok((self.maps.len() - 1, placed)),
                Some(earlier) => earlier.and_then(|(number, _)| {
                    let [first, second] = [&self.maps[number].0, path].map(Path::display);
                    Err(error!(InvalidArgument, "tensor '{name}' is stored twice, in {first} and {second}"))
                }),
            };
            self.tensors.insert(name, entry);
        }
    }

    pub fn is_gguf(&self) -> bool {
        self.gguf.is_some()
    }

    /// The names that start with `prefix`, sorted.
    pub fn names_under<'f>(&'f self, prefix: &str) -> impl Iterator<Item = &'f str> + use<'f> {
        let later = self.tensors.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let prefix = prefix.to_owned();
        later.map(|(name, _)| name.as_str()).take_while(move |name| name.starts_with(&prefix))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.tensors.get(name)?.as_ref().ok()?.1.shape)
    }

    pub fn tensor(&self, name: &str) -> Result<StoredTensor<'_>> {
        let entry =
            self.tensors.get(name).ok_or_else(|| error!(InvalidArgument, "tensor '{name}' is missing"))?;
        let (number, Placed { data_type, shape, range }) = entry.as_ref().map_err(Clone::clone)?;
        let bytes = self.maps[*number].1.get(range.clone());
        let bytes =
            bytes.ok_or_else(|| error!(Io, "the file of tensor '{name}' shrank while it was opened"))?;
        Ok(StoredTensor { name: name.into(), ..StoredTensor::new(data_type, shape, bytes) })
    }

    /// Hands a tensor's pages back to the system's cache, so that a process does not grow by its model's size.
    pub fn release(&self, name: &str) {
        #[cfg(unix)]
        if let Some(Ok((number, Placed { range, .. }))) = self.tensors.get(name) {
            let (map, advice) = (&self.maps[*number].1, memmap2::UncheckedAdvice::DontNeed);
            if !range.is_empty() && range.end <= map.len() {
                // SAFETY: the map is shared and read-only, so its pages come back from the file as they were.
                let _ = unsafe { map.unchecked_advise_range(advice, range.start, range.len()) };
            }
        }
        #[cfg(not(unix))]
        let _ = name;
    }

    pub fn metadata_keys(&self) -> impl Iterator<Item = &str> {
        let notes = std::collections::BTreeSet::from_iter(self.notes.iter().map(|(key, _)| key.as_str()));
        self.gguf.iter().flat_map(gguf::Header::keys).chain(notes)
    }

    pub fn metadata(&self, key: &str) -> Result<Option<Metadata>> {
        match &self.gguf {
            Some(header) => header.value(&self.maps[0].1, key),
            None => Ok(self
                .notes
                .iter()
                .find(|(own, _)| own == key)
                .map(|(_, text)| Metadata::Text(text.clone()))),
        }
    }
}

fn expect_part(part: &Path, named: &Path) -> Result<()> {
    ensure!(
        part.exists(),
        InvalidArgument,
        "{} is one of several parts, and {} is missing",
        named.display(),
        part.display()
    );
    Ok(())
}

fn map(file: &File) -> Result<Mmap> {
    // SAFETY: `Model::open` says that the files must not change while they are open.
    unsafe { Mmap::map(file) }.map_err(|cause| match cause.kind() {
        std::io::ErrorKind::OutOfMemory => error!(OutOfMemory, "the host cannot map it into memory: {cause}"),
        _ => unreadable(cause),
    })
}
