//! The header of a GGUF file: its metadata, and where each tensor lies.

use std::collections::BTreeMap;

use super::metadata::{Metadata, Reader};
use super::types::TensorType;
use crate::base::{Result, ensure, error};
use crate::checkpoint::files::Placed;

pub(in crate::checkpoint) const MAGIC: &[u8] = b"GGUF";
const USUAL_ALIGNMENT: u64 = 32;
const MAX_AXES: u32 = 4;
/// An empty name, a type and one byte.
const LEAST_ENTRY_BYTES: u64 = 13;
/// An empty name, a count of axes, a type and an offset.
const LEAST_TENSOR_BYTES: u64 = 24;

#[derive(Default)]
pub(in crate::checkpoint) struct Header {
    /// Each key's type, and its value's place in the file.
    entries: BTreeMap<String, (u32, usize)>,
}

impl Header {
    /// Checks that every value and every tensor lies whole inside the file.
    pub fn parse(file: &[u8]) -> Result<(Self, Vec<(String, Placed)>)> {
        let (mut reader, mut header) = (Reader(file), Self::default());
        ensure!(reader.take(4)? == MAGIC, InvalidArgument, "it is not a GGUF file");
        let version = reader.u32()?;
        ensure!(!matches!(version.swap_bytes(), 1..=3), Unsupported, "big-endian GGUF is not supported");
        ensure!(
            matches!(version, 2 | 3),
            Unsupported,
            "it is GGUF version {version}, and only 2 and 3 are supported"
        );
        let (tensor_count, entry_count) = (reader.u64()?, reader.u64()?);
        for _ in 0..reader.bounded(entry_count, LEAST_ENTRY_BYTES)? {
            let (key, kind) = (reader.text()?, reader.u32()?);
            ensure!(!header.entries.contains_key(&key), InvalidArgument, "it has the key '{key}' twice");
            header.entries.insert(key, (kind, file.len() - reader.0.len()));
            reader.skip(kind, 0)?;
        }
        let infos =
            (0..reader.bounded(tensor_count, LEAST_TENSOR_BYTES)?).map(|_| TensorInfo::read(&mut reader));
        let infos = infos.collect::<Result<Vec<_>>>()?;

        let alignment = header.count(file, "general.alignment")?.unwrap_or(USUAL_ALIGNMENT);
        ensure!(
            alignment.is_power_of_two(),
            InvalidArgument,
            "general.alignment is {alignment}, not a power of two"
        );
        let data_start = ((file.len() - reader.0.len()) as u64).next_multiple_of(alignment);
        let tensors = infos.into_iter().map(|info| info.place(data_start, file.len() as u64));
        Ok((header, tensors.collect::<Result<_>>()?))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn value(&self, file: &[u8], key: &str) -> Result<Option<Metadata>> {
        self.entries.get(key).map(|&(kind, start)| Reader(&file[start..]).value(kind)).transpose()
    }

    pub fn count(&self, file: &[u8], key: &str) -> Result<Option<u64>> {
        match self.value(file, key)? {
            None => Ok(None),
            Some(Metadata::Integer(count @ 0..=0xFFFF_FFFF)) => Ok(Some(count as u64)),
            Some(_) => Err(error!(InvalidArgument, "{key} is not a count")),
        }
    }
}

struct TensorInfo {
    name: String,
    /// With the contiguous axis first.
    extents: Vec<u64>,
    type_number: u32,
    offset: u64,
}

impl TensorInfo {
    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let (name, axes) = (reader.text()?, reader.u32()?);
        ensure!(
            axes <= MAX_AXES,
            InvalidArgument,
            "its GGUF header is damaged: tensor '{name}' has {axes} axes"
        );
        let extents = (0..axes).map(|_| reader.u64()).collect::<Result<_>>()?;
        Ok(Self { name, extents, type_number: reader.u32()?, offset: reader.u64()? })
    }

    fn place(self, data_start: u64, file_bytes: u64) -> Result<(String, Placed)> {
        let Self { name, extents, type_number, offset } = self;
        let too_large = || error!(Overflow, "tensor '{name}' of {extents:?} is too large");
        let shape = extents.iter().rev().map(|&extent| usize::try_from(extent).map_err(|_| too_large()));
        let shape = shape.collect::<Result<Vec<_>>>()?;
        let elements =
            extents.iter().try_fold(1u64, |all, &extent| all.checked_mul(extent)).ok_or_else(too_large)?;
        // A type that is newer than this table has no known size, which must not hide the other tensors.
        let (data_type, length) = match TensorType::numbered(type_number) {
            None => (format!("GGUF TYPE {type_number}"), 0),
            Some(&TensorType { name: data_type, values, bytes, .. }) => {
                let row = extents.first().copied().unwrap_or(1);
                ensure!(
                    row.is_multiple_of(values as u64),
                    Shape,
                    "tensor '{name}' has rows of {row}, but a block of {data_type} holds {values}"
                );
                (data_type.into(), (elements / values as u64).saturating_mul(bytes as u64))
            }
        };
        let start = data_start.saturating_add(offset);
        let end = start.saturating_add(length);
        ensure!(
            end <= file_bytes,
            InvalidArgument,
            "it is truncated: tensor '{name}' ends at byte {end} of the file, which has {file_bytes}"
        );
        Ok((name, Placed { data_type, shape, range: start as usize..end as usize }))
    }
}
