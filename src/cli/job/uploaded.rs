//! A job's tensors on a device.

use super::inputs::{Factor, Group};
use super::narrow::Scales;
use super::{Job, JobKind};
use crate::api::{Device, Gemm, Matrix, Step, Weights};
use crate::base::{DataType, Result, Scaling};
use crate::cli::tensors::expect_whole_rows;
use crate::cli::{SavedTensor, SoftmaxMode, Tensor, Workload};
use crate::verify::{Reference, Report};

/// A [`Job`] on a device.
#[derive(Debug)]
pub struct Uploaded {
    groups: Vec<UploadedGroup>,
    ends: Option<Matrix>,
    bias: Option<Matrix>,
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
    b: UploadedFactor,
    c: Option<Matrix>,
    d: Matrix,
    /// Of A, B and D.
    scales: [Scales<Matrix>; 3],
    /// D's shape in a file.
    shape: Vec<usize>,
}

#[derive(Debug)]
enum UploadedFactor {
    Matrix(Matrix),
    Weights(Box<Weights>),
}

/// A as e4m3, with a scale for each 128 values if those of the weights change along K too.
fn quantize_beside(device: &Device, a: &Matrix, weights: Scaling) -> Result<(Matrix, Scales<Matrix>)> {
    let scaling =
        if weights.length < a.shape().columns { Scaling::blocks(1, 128) } else { Scaling::PER_LINE };
    let mut codes = device.zeros(DataType::E4M3, a.shape())?;
    let mut scales = device.zeros(DataType::F32, scaling.shape(a.shape()))?;
    device.run_step(Step::quantize_rows(a, &mut codes, &mut scales, scaling))?;
    Ok((codes, Some((scales, scaling))))
}

impl Job {
    /// Copies the inputs to a device, and makes room for the outputs.
    pub fn upload(&self, device: &Device) -> Result<Uploaded> {
        let upload = |tensor: &Tensor| tensor.upload(device);
        let mut groups = Vec::new();
        for (group, Group { a, b, c, shape, scales }) in self.groups.iter().enumerate() {
            let (mut a, c) = (upload(a)?, c.as_ref().map(upload).transpose()?);
            let [a_scales, b_scales] = scales.each_ref().map(|scales| {
                scales
                    .as_ref()
                    .map(|(tensor, scaling)| upload(tensor).map(|matrix| (matrix, *scaling)))
                    .transpose()
            });
            let (mut a_scales, mut b_scales) = (a_scales?, b_scales?);
            let b = match b {
                Factor::Dense(b) => UploadedFactor::Matrix(upload(b)?),
                Factor::Quantized(layer) => {
                    UploadedFactor::Weights(device.upload_weights(layer.weights(), a.data_type())?.into())
                }
                Factor::Narrow(layer) => {
                    let [codes, scales] = layer.upload(device)?;
                    (a, a_scales) = quantize_beside(device, &a, layer.scaling())?;
                    b_scales = Some((scales, layer.scaling()));
                    UploadedFactor::Matrix(codes)
                }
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
            let d_scales = self.d_scaling.map(|(scaling, _)| {
                device.zeros(scaling.data_type, scaling.shape(d_shape)).map(|matrix| (matrix, scaling))
            });
            groups.push(UploadedGroup {
                a,
                b,
                c,
                d,
                scales: [a_scales, b_scales, d_scales.transpose()?],
                shape,
            });
        }
        let ends = self.ends.as_ref().map(|ends| device.upload(ends, [1, ends.len()])).transpose()?;
        let bias = self.bias.as_ref().filter(|_| self.beta != 0.0).map(|bias| {
            let (scaled, n) =
                (Vec::from_iter(bias.iter().map(|value| value * self.beta)), groups[0].d.shape().columns);
            device.upload(&scaled, [bias.len() / n, 1, n])
        });
        let bias = bias.transpose()?;
        let softmax = (self.kind == JobKind::Softmax).then_some(self.mode);
        let Self { kind, causal, alpha, beta, .. } = *self;
        let normalization = self.d_scaling.map_or(1.0, |(_, constant)| constant);
        Ok(Uploaded { groups, ends, bias, softmax, causal, alpha, beta, normalization, kind })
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
                    UploadedFactor::Matrix(b) => Gemm::new(&*a, b.t(), d),
                    UploadedFactor::Weights(weights) => Gemm::with_weights(&*a, weights, d),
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
                if let Some(bias) = &self.bias {
                    gemm = gemm.bias(bias);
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
