//! The model's tensors, each checked against the shape that its configuration implies.

use anyhow::{Context, Result, ensure};
use warpweft::{DataType, Device, Matrix};

use crate::hub::Source;
use crate::tensors::{Tensor, TensorFiles};

pub struct Checkpoint(TensorFiles);

impl Checkpoint {
    pub fn open(source: &Source) -> Result<Self> {
        TensorFiles::open(&source.weight_files(|_| true)?).map(Self)
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        let tensor = self.0.find(|known| known == name)?;
        let tensor = tensor.with_context(|| format!("the tensor {name} is missing"))?;
        let Tensor { data_type, shape: found, .. } = tensor;
        ensure!(
            data_type == DataType::BF16 && found == shape,
            "{name} is {data_type} {found:?}, but must be bf16 {shape:?}"
        );
        Ok(tensor)
    }

    /// Copies a tensor from the file to the device, as it is stored.
    pub fn matrix(&self, device: &Device, name: &str, shape: &[usize]) -> Result<Matrix> {
        self.tensor(name, shape)?.upload(device)
    }
}
