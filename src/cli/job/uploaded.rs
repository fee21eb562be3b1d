//! A job's tensors on a device.

use super::inputs::{Factor, Group};
use super::narrow::Scales;
use super::{Job, JobKind};
use crate::api::{Device, Gemm, Matrix, Weights};
use crate::base::Result;
use crate::cli::tensors::expect_whole_rows;
use crate::cli::{SavedTensor, SoftmaxMode, Tensor, Workload};
use crate::verify::{Reference, Report};

/// A [`Job`] on a device.
#[derive(Debug)]
pub struct Uploaded {
    groups: Vec<UploadedGroup>,
    ends: Option<Matrix>,
    softmax: Option<SoftmaxMode>,
    causal: bool,
    alpha: f32,
    beta: f32,
    normalization: f32,
    kind: JobKind,
}

#[derive(Debug)]
struct UploadedGroup {
    a: Matrix,
    b: Factor<Matrix, Box<Weights>>,
    c: Option<Matrix>,
    d: Matrix,
    /// Of A, B and D.
    scales: [Scales<Matrix>; 3],
    /// D's shape in a file.
    shape: Vec<usize>,
}

impl Job {
    /// Copies the inputs to a device, and makes room for the outputs.
    pub fn upload(&self, device: &Device) -> Result<Uploaded> {
        let upload = |tensor: &Tensor| tensor.upload(device);
        let mut groups = Vec::new();
        for (group, Group { a, b, c, shape, scales }) in self.groups.iter().enumerate() {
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
            let d_shape = [a.shape().batch, a.shape().rows, columns];
            let d = expect_whole_rows(self.output, columns).and_then(|()| device.zeros(self.output, d_shape));
            let d = d.map_err(|error| error.within(format_args!("tensor '{name}'")))?;
            let [a_scales, b_scales] = scales.each_ref().map(|scales| {
                scales
                    .as_ref()
                    .map(|(tensor, scaling)| upload(tensor).map(|matrix| (matrix, *scaling)))
                    .transpose()
            });
            let d_scales = self.d_scaling.map(|(scaling, _)| {
                device.zeros(scaling.data_type, scaling.shape(d_shape)).map(|matrix| (matrix, scaling))
            });
            groups.push(UploadedGroup {
                a,
                b,
                c,
                d,
                scales: [a_scales?, b_scales?, d_scales.transpose()?],
                shape,
            });
        }
        let ends = self.ends.as_ref().map(|ends| device.upload(ends, [1, ends.len()])).transpose()?;
        let softmax = (self.kind == JobKind::Softmax).then_some(self.mode);
        let Self { kind, causal, alpha, beta, .. } = *self;
        let normalization = self.d_scaling.map_or(1.0, |(_, constant)| constant);
        Ok(Uploaded { groups, ends, softmax, causal, alpha, beta, normalization, kind })
    }
}

impl Uploaded {
    /// What the output file is to hold.
    pub fn outputs(&self) -> Vec<SavedTensor<'_>> {
        let mut outputs = Vec::new();
        for (group, UploadedGroup { d, scales, shape, .. }) in self.groups.iter().enumerate() {
            let name = self.kind.tensor_name('d', group);
            outputs.push(SavedTensor { name, shape: shape.clone(), view: d.view() });
            if let Some((scales, _)) = &scales[2] {
                let shape = vec![scales.shape().rows, scales.shape().columns];
                outputs.push(SavedTensor {
                    name: self.kind.scale_name('d', group),
                    shape,
                    view: scales.view(),
                });
            }
        }
        outputs
    }
}

impl Workload for Uploaded {
    fn groups(&mut self) -> Vec<Gemm<'_>> {
        let groups = self.groups.iter_mut().map(
            |UploadedGroup { a, b, c, d, scales: [a_scales, b_scales, d_scales], .. }| {
                let mut gemm = match b {
                    Factor::Dense(b) => Gemm::new(&*a, b.t(), d),
                    Factor::Quantized(weights) => Gemm::with_weights(&*a, weights, d),
                };
                gemm = gemm.alpha(self.alpha);
                if let Some((scales, scaling)) = a_scales {
                    gemm = gemm.a_scales(&*scales, *scaling);
                }
                if let Some((scales, scaling)) = b_scales {
                    gemm = gemm.b_scales(scales.t(), *scaling);
                }
                if let Some((scales, scaling)) = d_scales {
                    gemm = gemm.d_scales(scales, *scaling, self.normalization);
                }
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
            },
        );
        groups.collect()
    }

    fn check(&mut self) -> Result<Report> {
        // D is never an input here, so the reference can be taken after the run.
        let groups = self.groups();
        Reference::capture(&groups)?.check(&groups)
    }
}
