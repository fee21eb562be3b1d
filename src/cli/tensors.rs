//! Reading and writing safetensors files, with errors that name the tensor.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo, TensorView};

use super::AtomicFile;
use crate::element::DataType;
use crate::error::{Result, ensure, error, zeroed_vec};
use crate::quant::StoredTensor;
use crate::region::Shape;

/// A file opens with its header's length, as a little-endian u64.
const LENGTH_BYTES: u64 = 8;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The header's one entry that is not a tensor.
const METADATA_KEY: &str = "__metadata__";

/// How each type is stored. A U8 holds two s4.
const STORAGE: [(DataType, Dtype); 11] = [
    (DataType::F16, Dtype::F16),
    (DataType::BF16, Dtype::BF16),
    (DataType::F32, Dtype::F32),
    (DataType::I32, Dtype::I32),
    (DataType::S4, Dtype::U8),
    (DataType::E4M3, Dtype::F8_E4M3),
    (DataType::E5M2, Dtype::F8_E5M2),
    (DataType::E3M2, Dtype::F6_E3M2),
    (DataType::E2M3, Dtype::F6_E2M3),
    (DataType::E2M1, Dtype::F4),
    (DataType::UE8M0, Dtype::F8_E8M0),
];

/// A named row-major array on the host, as a file stores it.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Tensor {
    /// Wraps little-endian bytes. The last extent of an s4 tensor counts bytes.
    pub fn new(
        name: impl Into<String>,
        data_type: DataType,
        shape: &[usize],
        bytes: Vec<u8>,
    ) -> Result<Self> {
        let name = name.into();
        let stored = STORAGE.into_iter().find(|&(known, _)| known == data_type);
        let (_, dtype) =
            stored.ok_or_else(|| error!(Type, "safetensors cannot hold '{name}' as {data_type}"))?;
        expect_length(&name, dtype, shape, bytes.len())?;
        Ok(Self { name, dtype, shape: shape.to_vec(), bytes })
    }

    /// The name in the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The library's type for the elements, if it has one.
    pub fn data_type(&self) -> Option<DataType> {
        STORAGE.into_iter().find(|&(_, dtype)| dtype == self.dtype).map(|(data_type, _)| data_type)
    }

    /// The extents, as stored.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, little-endian.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The tensor as `data_type`, which it must have already, or be the packed bytes of.
    pub(super) fn holding(mut self, data_type: DataType) -> Result<Self> {
        if self.data_type() == Some(data_type) {
            return Ok(self);
        }
        ensure!(self.dtype == Dtype::U8 && data_type.bits() <= 8, Type, "{self} does not hold {data_type}");
        let (bytes, unit) = (self.shape.last().copied().unwrap_or(1), data_type.line_bytes(1));
        ensure!(
            bytes.is_multiple_of(unit),
            Shape,
            "the rows of {self} must be multiples of {unit} bytes of {data_type}"
        );
        self.shape.pop();
        self.shape.push((bytes / unit).saturating_mul(data_type.packing()));
        Self::new(self.name, data_type, &self.shape, self.bytes)
    }

    /// As the importers take it.
    pub(super) fn stored(&self) -> StoredTensor<'_> {
        StoredTensor::new(self.dtype, &self.shape, &self.bytes)
    }

    /// The type and the shape that the tensor has on a device.
    pub(super) fn as_matrix(&self) -> Result<(DataType, Shape)> {
        let data_type = self.data_type().ok_or_else(|| error!(Type, "no operation takes {self}"))?;
        let (batch, rows, columns) = match self.shape[..] {
            [] => (1, 1, 1),
            [columns] => (1, 1, columns),
            [rows, columns] => (1, rows, columns),
            [batch, rows, columns] => (batch, rows, columns),
            _ => return Err(error!(Shape, "{self} is not a matrix")),
        };
        let columns = if data_type == DataType::S4 { columns.saturating_mul(2) } else { columns };
        expect_whole_rows(data_type, columns).map_err(|error| error.within(self))?;
        Ok((data_type, [batch, rows, columns].into()))
    }
}

/// A file pads no row, so each must end on a whole byte.
pub(super) fn expect_whole_rows(data_type: DataType, columns: usize) -> Result<()> {
    let packing = data_type.packing();
    ensure!(
        columns.is_multiple_of(packing),
        Shape,
        "a row of {data_type} must be a multiple of {packing} values, not {columns}"
    );
    Ok(())
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor '{}' ({} {:?})", self.name, self.dtype, self.shape)
    }
}

fn expect_length(name: &str, dtype: Dtype, shape: &[usize], given: usize) -> Result<()> {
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

/// A safetensors file whose header has been checked. Tensors are read when asked for.
#[derive(Debug)]
pub struct TensorFile {
    file: File,
    path: PathBuf,
    data_start: u64,
    tensors: BTreeMap<String, TensorInfo>,
}

impl TensorFile {
    /// Opens a file, and checks that every tensor lies whole inside it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path).map_err(|error| error.within(path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        let unreadable = |cause: io::Error| error!(InvalidArgument, "cannot read it: {cause}");
        let metadata = path.metadata().map_err(unreadable)?;
        ensure!(metadata.is_file(), InvalidArgument, "it is not a regular file");
        let size = metadata.len();
        ensure!(size >= LENGTH_BYTES, InvalidArgument, "{size} bytes are too few for a safetensors file");

        let mut file = File::open(path).map_err(unreadable)?;
        let mut length = [0; LENGTH_BYTES as usize];
        file.read_exact(&mut length).map_err(unreadable)?;
        let length = u64::from_le_bytes(length);
        ensure!(length <= MAX_HEADER_BYTES, InvalidArgument, "it is not a safetensors file");
        let data_start = LENGTH_BYTES + length;
        ensure!(data_start <= size, InvalidArgument, "it is truncated inside its header of {length} bytes");

        let mut header = vec![0; length as usize];
        file.read_exact(&mut header).map_err(unreadable)?;
        let tensors = parse_header(&header, size - data_start)?;
        Ok(Self { file, path: path.into(), data_start, tensors })
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// Reads one tensor.
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        let path = self.path.display();
        let Some(TensorInfo { dtype, shape, data_offsets: (start, end) }) = self.tensors.get(name).cloned()
        else {
            return Err(error!(InvalidArgument, "{path} has no tensor '{name}'"));
        };
        let mut bytes =
            zeroed_vec(end - start).map_err(|error| error.within(format_args!("tensor '{name}'")))?;
        let sought = self.file.seek(SeekFrom::Start(self.data_start + start as u64));
        let filled = sought.and_then(|_| self.file.read_exact(&mut bytes));
        filled.map_err(|cause| error!(Io, "cannot read tensor '{name}' of {path}: {cause}"))?;
        Ok(Tensor { name: name.into(), dtype, shape, bytes })
    }

    /// Writes `tensors` as the whole of `file`.
    pub fn write(file: AtomicFile, tensors: &[Tensor]) -> Result<()> {
        let views = tensors.iter().map(|Tensor { name, dtype, shape, bytes }| {
            TensorView::new(*dtype, shape.clone(), bytes).map(|view| (name, view))
        });
        let bytes =
            views.collect::<Result<Vec<_>, _>>().and_then(|views| safetensors::serialize(views, None));
        file.finish(&bytes.map_err(|cause| error!(Io, "cannot encode the tensors: {cause}"))?[..])
    }
}

/// Takes the entries one at a time, because the safetensors crate does not say which one is bad.
fn parse_header(header: &[u8], data_bytes: u64) -> Result<BTreeMap<String, TensorInfo>> {
    let mut entries: BTreeMap<String, serde_json::Value> = serde_json::from_slice(header)
        .map_err(|cause| error!(InvalidArgument, "its safetensors header is damaged: {cause}"))?;
    entries.remove(METADATA_KEY);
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
