//! Tensors of floats, mapped from safetensors files.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use memmap2::Mmap;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use warpweft::{DataType, Device, Matrix, bf16, f16};

/// A tensor as its file stores it.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub data_type: DataType,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl Tensor<'_> {
    pub fn upload(self, device: &Device) -> Result<Matrix> {
        let shape = match *self.shape {
            [rows, columns] => [1, rows, columns],
            [batch, rows, columns] => [batch, rows, columns],
            _ => bail!("a tensor of {:?} is not a matrix", self.shape),
        };
        Ok(device.upload_bytes(self.bytes, self.data_type, shape)?)
    }

    pub fn values(self) -> Vec<f32> {
        fn decode<const N: usize, T: Into<f32>>(bytes: &[u8], element: impl Fn([u8; N]) -> T) -> Vec<f32> {
            bytes.as_chunks().0.iter().map(|&bytes| element(bytes).into()).collect()
        }
        match self.data_type {
            DataType::F16 => decode(self.bytes, f16::from_le_bytes),
            DataType::BF16 => decode(self.bytes, bf16::from_le_bytes),
            _ => decode(self.bytes, f32::from_le_bytes),
        }
    }
}

pub struct TensorFiles(Vec<Shard>);

impl TensorFiles {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let open =
            |path: &PathBuf| Shard::open(path).with_context(|| format!("cannot read {}", path.display()));
        paths.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// The first tensor whose name is wanted.
    pub fn find(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Option<Tensor<'_>>> {
        let mut tensors =
            self.0.iter().flat_map(|shard| shard.tensors.iter().map(move |entry| (shard, entry)));
        let Some((shard, (name, info))) = tensors.find(|(_, (name, _))| is_wanted(name)) else {
            return Ok(None);
        };
        let data_type = match info.dtype {
            Dtype::F16 => DataType::F16,
            Dtype::BF16 => DataType::BF16,
            Dtype::F32 => DataType::F32,
            other => bail!("{name} is {other}, not F16, BF16 or F32"),
        };
        let (start, end) = info.data_offsets;
        Ok(Some(Tensor { data_type, shape: &info.shape, bytes: &shard.file[shard.data_start..][start..end] }))
    }
}

struct Shard {
    file: Mmap,
    data_start: usize,
    tensors: Vec<(String, TensorInfo)>,
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        // SAFETY: like every loader that maps its weights, this trusts that the file stays as it is.
        let file = unsafe { Mmap::map(&File::open(path)?) }?;
        let (header_bytes, header) = SafeTensors::read_metadata(&file)?;
        let mut tensors =
            Vec::from_iter(header.tensors().into_iter().map(|(name, info)| (name, info.clone())));
        tensors.sort_by_key(|(_, info)| info.data_offsets);
        // The file opens with the header's length.
        Ok(Self { file, data_start: size_of::<u64>() + header_bytes, tensors })
    }
}
