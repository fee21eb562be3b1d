//! The model's tensors, mapped from its safetensors files.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use warpweft::{DataType, Device, Matrix, Shape, bf16};

use crate::hub::Source;

pub struct Checkpoint {
    shards: Vec<Shard>,
}

impl Checkpoint {
    pub fn open(source: &Source) -> Result<Self> {
        let paths = source.weight_files(|_| true)?;
        let shards = paths.iter().map(|path| Shard::open(path).with_context(|| path.display().to_string()));
        Ok(Self { shards: shards.collect::<Result<_>>()? })
    }

    /// Copies a tensor from the file to the device, as it is stored.
    pub fn matrix<const AXES: usize>(
        &self,
        device: &Device,
        name: &str,
        shape: [usize; AXES],
    ) -> Result<Matrix>
    where
        [usize; AXES]: Into<Shape>,
    {
        Ok(device.upload_bytes(DataType::BF16, self.bytes(name, &shape)?, shape)?)
    }

    /// A tensor's elements on the host.
    pub fn floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let (elements, _) = self.bytes(name, shape)?.as_chunks();
        Ok(elements.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect())
    }

    fn bytes(&self, name: &str, shape: &[usize]) -> Result<&[u8]> {
        let found = self.shards.iter().find_map(|shard| Some((shard, shard.header.info(name)?)));
        let (shard, tensor) = found.with_context(|| format!("the tensor {name} is missing"))?;
        ensure!(
            tensor.dtype == Dtype::BF16 && tensor.shape == shape,
            "{name} is {} {:?}, but must be BF16 {shape:?}",
            tensor.dtype,
            tensor.shape
        );
        let (start, end) = tensor.data_offsets;
        Ok(&shard.file[shard.data_start..][start..end])
    }
}

struct Shard {
    file: Mmap,
    header: Metadata,
    data_start: usize,
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        // SAFETY: like every loader that maps its weights, this trusts that the file stays as it is.
        let file = unsafe { Mmap::map(&File::open(path)?) }?;
        let (header_bytes, header) = SafeTensors::read_metadata(&file)?;
        // The file opens with the header's length.
        Ok(Self { file, header, data_start: size_of::<u64>() + header_bytes })
    }
}
