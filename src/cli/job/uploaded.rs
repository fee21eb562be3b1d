//! A job's tensors on a device.

use super::inputs::{Factor, Group};
use super::{Job, JobKind};
use crate::cli::{SoftmaxMode, Tensor, Workload};
use crate::device::Device;
use crate::error::Result;
use crate::gemm::Gemm;
use crate::matrix::Matrix;
use crate::quant::Weights;
use crate::verify::{Reference, Report};

/// A [`Job`] on a device.
#[derive(Debug)]
pub struct Uploaded {
    groups: Vec<Operands>,
    ends: Option<Matrix>,
    softmax: Option<SoftmaxMode>,
    causal: bool,
    alpha: f32,
    beta: f32,
}

#[derive(Debug)]
struct Operands {
    a: Matrix,
    b: Factor<Matrix, Box<Weights>>,
    c: Option<Matrix>,
    d: Matrix,
    /// D's name and shape in a file.
    name: String,
    shape: Vec<usize>,
}

impl Job {
    /// Copies the inputs to a device, and makes room for the outputs.
    pub fn upload(&self, device: &Device) -> Result<Uploaded> {
        let upload = |tensor: &Tensor| {
            let (data_type, shape) = tensor.as_matrix()?;
            device.upload_bytes(data_type, tensor.bytes(), shape).map_err(|error| error.within(tensor))
        };
        let mut groups = Vec::new();
        for (group, Group { a, b, c, shape }) in self.groups.iter().enumerate() {
            let (a, c) = (upload(a)?, c.as_ref().map(upload).transpose()?);
            let b = match b {
                Factor::Dense(b) => Factor::Dense(upload(b)?),
                Factor::Quantized(layer) => Factor::Quantized(
                    device.upload_weights(std::slice::from_ref(layer), a.data_type())?.into(),
                ),
            };
            let (name, mut shape) = (self.kind.tensor_name('d', group), shape.clone());
            let mut columns = shape[shape.len() - 1];
            if self.mode == SoftmaxMode::Logsumexp {
                shape.pop();
                columns = 1;
            }
            let d = device.zeros(self.output, [a.shape().batch, a.shape().rows, columns]);
            let d = d.map_err(|error| error.within(format_args!("tensor '{name}'")))?;
            groups.push(Operands { a, b, c, d, name, shape });
        }
        let ends = self.ends.as_ref().map(upload).transpose()?;
        let softmax = (self.kind == JobKind::Softmax).then_some(self.mode);
        Ok(Uploaded { groups, ends, softmax, causal: self.causal, alpha: self.alpha, beta: self.beta })
    }
}

impl Uploaded {
    /// Waits for the run, and reads the outputs.
    pub fn download(&self) -> Result<Vec<Tensor>> {
        let download = |Operands { d, name, shape, .. }: &Operands| {
            Tensor::new(name, d.data_type(), shape, d.view().read_bytes()?)
        };
        self.groups.iter().map(download).collect()
    }
}

impl Workload for Uploaded {
    fn groups(&mut self) -> Vec<Gemm<'_>> {
        let groups = self.groups.iter_mut().map(|Operands { a, b, c, d, .. }| {
            let mut gemm = match b {
                Factor::Dense(b) => Gemm::new(&*a, b.t(), d),
                Factor::Quantized(weights) => Gemm::with_weights(&*a, weights, d),
            };
            gemm = gemm.alpha(self.alpha);
            if let Some(c) = c {
                gemm = gemm.plus(self.beta, &*c);
            }
            if let Some(ends) = &self.ends {
                gemm = gemm.ragged_rows(ends);
            }
            if self.causal {
                gemm = gemm.causal();
            }
            match self.softmax {
                None => gemm,
                Some(SoftmaxMode::Softmax) => gemm.softmax(),
                Some(SoftmaxMode::LogSoftmax) => gemm.log_softmax(),
                Some(SoftmaxMode::Logsumexp) => gemm.logsumexp(),
            }
        });
        groups.collect()
    }

    fn check(&mut self) -> Result<Report> {
        // D is never an input here, so the reference can be taken after the run.
        let groups = self.groups();
        Reference::capture(&groups)?.check(&groups)
    }
}
