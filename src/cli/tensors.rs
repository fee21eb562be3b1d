//! Reading safetensors files, with errors that name the tensor.
//!
//! Elements pass between a file and a device in pieces, so the host never holds a whole tensor.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;

use crate::api::{Device, Matrix};
use crate::base::{DataType, Region, Result, Shape, ensure, error, zeroed_vec};
use crate::checkpoint::files::opening;
use crate::checkpoint::files::safetensors::{Header, expect_length};

/// The elements in a piece. They fill whole words in any type.
const PIECE: usize = 1 << 20;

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

pub(super) fn stored_type(name: &str, data_type: DataType) -> Result<Dtype> {
    let stored = STORAGE.into_iter().find(|&(known, _)| known == data_type).map(|(_, dtype)| dtype);
    stored.ok_or_else(|| error!(Type, "safetensors cannot hold '{name}' as {data_type}"))
}

/// Cuts a range of a matrix's elements, which has no gaps, into pieces.
pub(super) fn pieces(Range { start, end }: Range<usize>) -> impl Iterator<Item = Region> {
    (start..end).step_by(PIECE).map(move |first| Region::new([1, PIECE.min(end - first)]).offset(first))
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    path: PathBuf,
}

/// A named row-major array in a file. Its elements stay there until they are needed.
#[derive(Clone, Debug)]
pub struct Tensor {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    source: Arc<OpenFile>,
    /// Where its bytes start in the file.
    start: u64,
    length: usize,
}

impl Tensor {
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

    /// Reads all the elements, little-endian.
    fn bytes(&self) -> Result<Vec<u8>> {
        self.read(0..self.length)
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = zeroed_vec(range.len()).map_err(|error| error.within(self))?;
        let (mut file, path) = (&self.source.file, self.source.path.display());
        let sought = file.seek(SeekFrom::Start(self.start + range.start as u64));
        let filled = sought.and_then(|_| file.read_exact(&mut bytes));
        filled.map_err(|cause| error!(Io, "cannot read {self} of {path}: {cause}"))?;
        Ok(bytes)
    }

    /// Reads I32 or I64 positions, as the i32 that kernels take.
    pub(super) fn indices(&self) -> Result<Vec<i32>> {
        ensure!(matches!(self.dtype, Dtype::I32 | Dtype::I64), Type, "{self} must be I32 or I64");
        let (bytes, mut indices) = (self.bytes()?, zeroed_vec(self.shape.iter().product())?);
        for (at, index) in indices.iter_mut().enumerate() {
            let value = match self.dtype {
                Dtype::I64 => i64::from_le_bytes(bytes.as_chunks().0[at]),
                _ => i32::from_le_bytes(bytes.as_chunks().0[at]).into(),
            };
            *index = i32::try_from(value).map_err(|_| {
                error!(Overflow, "element {at} of {self} is {value}, which does not fit in i32")
            })?;
        }
        Ok(indices)
    }

    /// Copies a list or a table of such positions to a new matrix.
    pub(super) fn upload_indices(&self, device: &Device) -> Result<Matrix> {
        device.upload(&self.indices()?, [self.shape[0], self.shape.get(1).copied().unwrap_or(1)])
    }

    /// A tensor of four axes, with its first two as one.
    pub(super) fn stacked(&self) -> Self {
        let batch = self.shape[0].saturating_mul(self.shape[1]);
        Self { shape: [&[batch], &self.shape[2..]].concat(), ..self.clone() }
    }

    /// Copies the elements to a new matrix.
    pub(super) fn upload(&self, device: &Device) -> Result<Matrix> {
        let (data_type, shape) = self.as_matrix()?;
        let mut matrix = device.zeros(data_type, shape).map_err(|error| error.within(self))?;
        for piece in pieces(matrix.geometry.span()) {
            let mut view = matrix.region_mut(piece)?;
            view.write_bytes(&self.read(view.geometry.byte_span())?)?;
        }
        Ok(matrix)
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
        self.dtype = stored_type(&self.name, data_type)?;
        expect_length(&self.name, self.dtype, &self.shape, self.length)?;
        Ok(self)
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

/// A safetensors file whose header has been checked.
#[derive(Debug)]
pub struct TensorFile {
    source: Arc<OpenFile>,
    data_start: u64,
    tensors: BTreeMap<String, TensorInfo>,
}

impl TensorFile {
    /// Opens a file, and checks that every tensor lies whole inside it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path).map_err(|error| error.within(path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        let (file, _) = opening::open(path)?;
        let Header { data_start, tensors, .. } = Header::read(&file)?;
        Ok(Self { source: Arc::new(OpenFile { file, path: path.into() }), data_start, tensors })
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let Some(TensorInfo { dtype, shape, data_offsets: (start, end) }) = self.tensors.get(name).cloned()
        else {
            return Err(error!(InvalidArgument, "{} has no tensor '{name}'", self.source.path.display()));
        };
        let (source, length) = (self.source.clone(), end - start);
        Ok(Tensor { name: name.into(), dtype, shape, source, start: self.data_start + start as u64, length })
    }
}
