//! The header of a safetensors file, with errors that name the tensor.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::Value;

use super::opening::unreadable;
use crate::base::{Result, ensure, error, zeroed_vec};

/// A file opens with its header's length, as a little-endian u64.
const LENGTH_BYTES: u64 = 8;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The header's one entry that is not a tensor.
const METADATA_KEY: &str = "__metadata__";

#[derive(Debug)]
pub(crate) struct Header {
    pub data_start: u64,
    pub tensors: BTreeMap<String, TensorInfo>,
    pub metadata: BTreeMap<String, String>,
}

impl Header {
    /// Checks that every tensor lies whole inside the file.
    pub fn read(mut file: &File) -> Result<Self> {
        let size = file.metadata().map_err(unreadable)?.len();
        ensure!(size >= LENGTH_BYTES, InvalidArgument, "{size} bytes are too few for a safetensors file");
        let mut length = [0; LENGTH_BYTES as usize];
        file.read_exact(&mut length).map_err(unreadable)?;
        let length = u64::from_le_bytes(length);
        ensure!(length <= MAX_HEADER_BYTES, InvalidArgument, "it is not a safetensors file");
        let data_start = LENGTH_BYTES + length;
        ensure!(data_start <= size, InvalidArgument, "it is truncated inside its header of {length} bytes");

        let mut header = zeroed_vec(length as usize)?;
        file.read_exact(&mut header).map_err(unreadable)?;
        let mut entries: BTreeMap<String, Value> = serde_json::from_slice(&header)
            .map_err(|cause| error!(InvalidArgument, "its safetensors header is damaged: {cause}"))?;
        let notes = entries.remove(METADATA_KEY).unwrap_or_default();
        let texts = notes.as_object().into_iter().flatten();
        let metadata = texts.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect();
        Ok(Self { data_start, tensors: parse_entries(entries, size - data_start)?, metadata })
    }
}

/// Takes the entries one at a time, because the safetensors crate does not say which one is bad.
fn parse_entries(entries: BTreeMap<String, Value>, data_bytes: u64) -> Result<BTreeMap<String, TensorInfo>> {
    let mut tensors = Vec::new();
    for (name, entry) in entries {
        let info: TensorInfo = serde_json::from_value(entry)
            .map_err(|cause| error!(InvalidArgument, "the entry of tensor '{name}' is damaged: {cause}"))?;
        tensors.push((name, info));
    }
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in &tensors {
        expect_length(name, *dtype, shape, end.saturating_sub(*start))?;
        ensure!(
            *end as u64 <= data_bytes,
            InvalidArgument,
            "it is truncated: tensor '{name}' ends at byte {end} of the data, which has {data_bytes}"
        );
    }
    let layout = Metadata::new(None, tensors.clone()).map_err(|cause| error!(InvalidArgument, "{cause}"))?;
    let spare = data_bytes - layout.data_len() as u64;
    ensure!(spare == 0, InvalidArgument, "{spare} bytes after its last tensor belong to none");
    Ok(tensors.into_iter().collect())
}

pub(crate) fn expect_length(name: &str, dtype: Dtype, shape: &[usize], given: usize) -> Result<()> {
    let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &extent| bits.checked_mul(extent));
    let needed =
        bits.ok_or_else(|| error!(Overflow, "tensor '{name}' of {shape:?} is too large"))?.div_ceil(8);
    ensure!(
        needed == given,
        Shape,
        "tensor '{name}' ({dtype} {shape:?}) takes {needed} bytes, but has {given}"
    );
    Ok(())
}

/// The bytes that come before the data of these tensors, with one entry of metadata if it is given.
pub(crate) fn encode_header(
    tensors: Vec<(String, TensorInfo)>,
    note: Option<(String, String)>,
) -> Result<Vec<u8>> {
    let failed = |cause: &dyn std::error::Error| error!(Io, "cannot encode the tensors: {cause}");
    let metadata = Metadata::new(note.map(|note| [note].into()), tensors).map_err(|cause| failed(&cause))?;
    let mut json = serde_json::to_vec(&metadata).map_err(|cause| failed(&cause))?;
    json.resize(json.len().next_multiple_of(LENGTH_BYTES as usize), b' ');
    ensure!(
        json.len() as u64 <= MAX_HEADER_BYTES,
        Overflow,
        "there are too many tensors for one safetensors file"
    );
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}
