//! Quantised weights on the host: made up for a trial, or read back from a device.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use rayon::prelude::*;

use super::bound::{Estimate, FLUSHED, UNIT, grain, round_once};
use super::narrow;
use super::panel::LANES;
use super::weight_sources::{Arrays, draw_layer, read_layers};
use crate::api::{Device, Matrix, QuantizedWeights, Weights, ZeroValues};
use crate::base::{DataType, Result, Shape};
use crate::spec::{Meaning, WeightFormat};

/// For a block's factor, the product with a code, and the sum with an offset.
const DECODING_UNITS: f64 = 3.0;

/// A batch of layers whose scales and offsets a device holds exactly.
#[derive(Clone)]
pub(super) struct HostWeights {
    layers: Arc<Vec<QuantizedWeights>>,
    first: usize,
    format: WeightFormat,
    activations: DataType,
    /// The value of each code.
    values: Arc<Vec<f64>>,
    /// Whether each weight is read as rounded to the activations' type, before its row factor.
    rounded: bool,
}

impl HostWeights {
    fn new(layers: Vec<QuantizedWeights>, format: WeightFormat, activations: DataType) -> Self {
        let values = match format.codes.meaning() {
            Meaning::Float(data_type) if data_type.is_narrow() => narrow::values(data_type).to_vec(),
            _ => (0..1 << format.codes.bits()).map(|code| format.codes.value(code).into()).collect(),
        };
        Self { layers: Arc::new(layers), first: 0, format, activations, values: values.into(), rounded: true }
    }

    /// Random weights for a B of this shape. `exact` ones have scales that are powers of two.
    pub fn generate(
        shape: Shape,
        format: WeightFormat,
        activations: DataType,
        exact: bool,
        random: &mut Rng,
    ) -> Result<Self> {
        let layer = |random| draw_layer([shape.columns, shape.rows], format, activations, exact, random);
        let seeds = Vec::from_iter((0..shape.batch.max(1)).map(|_| random.fork()));
        Ok(Self::new(seeds.into_par_iter().map(layer).collect::<Result<_>>()?, format, activations))
    }

    pub fn upload(&self, device: &Device) -> Result<Weights> {
        device.upload_weights_as(self.format, &self.layers, self.activations)
    }

    pub fn download(weights: &Weights) -> Result<Self> {
        Self::unpack(&Arrays {
            format: weights.stored,
            activations: weights.activations,
            shape: weights.shape(),
            lines: &weights.codes.read_bytes()?,
            bands: &weights.bands.as_ref().map(Matrix::read_bytes).transpose()?.unwrap_or_default(),
            orders: weights.order.as_ref().map(Matrix::read).transpose()?.as_deref(),
        })
    }

    pub fn unpack(arrays: &Arrays<'_>) -> Result<Self> {
        Ok(Self::new(read_layers(arrays)?, arrays.format, arrays.activations))
    }

    pub fn starting_at(&self, first: usize) -> Self {
        Self { first, ..self.clone() }
    }

    pub fn unrounded(&self) -> Self {
        Self { rounded: false, ..self.clone() }
    }

    /// For some groups of one output, the weight of the value 0 and the step for each unit of value.
    fn lines(&self, batch: usize, output: usize, groups: Range<usize>) -> impl Iterator<Item = [f64; 2]> {
        let layer = self.layer(batch);
        groups.map(move |group| {
            let [of_scale, of_offset] = layer.block_factors_of(output, group).map(f64::from);
            let at = output * layer.groups() + group;
            let scale = f64::from(layer.scales[at]) * of_scale;
            match &layer.zeros {
                ZeroValues::Symmetric => [-f64::from(layer.kind.middle()) * scale, scale],
                ZeroValues::Points(points) => [-f64::from(points[at]) * scale, scale],
                ZeroValues::Offsets(offsets) => [f64::from(offsets[at]) * of_offset, scale],
            }
        })
    }

    /// A single layer serves the whole batch.
    fn layer(&self, batch: usize) -> &QuantizedWeights {
        &self.layers[(self.first + batch) % self.layers.len()]
    }

    /// A power of two that divides every weight of one output.
    pub fn grain(&self, batch: usize, output: usize) -> f64 {
        let layer = self.layer(batch);
        let of_values = if let Meaning::Float(_) = layer.kind.meaning() { self.values[1] } else { 1.0 };
        let lines = self.lines(batch, output, 0..layer.groups());
        let unscaled =
            lines.flat_map(|[base, step]| [base, step * of_values]).map(grain).fold(f64::MAX, f64::min);
        (unscaled * grain(layer.row_factor(output).into())).min(1.0)
    }

    /// What f32 makes of one output of the first layer.
    pub fn in_f32(&self, output: usize) -> Vec<Estimate> {
        let layer = self.layer(0);
        let (lines, factor) =
            (Vec::from_iter(self.lines(0, output, 0..layer.groups())), f64::from(layer.row_factor(output)));
        let weight = |input| {
            let [base, step] = lines[layer.group_of(input)];
            let term = self.values[layer.code(output, input) as usize] * step;
            let slack = DECODING_UNITS * UNIT * (base.abs() + term.abs()) + FLUSHED;
            Estimate { value: base + term, slack }.scaled(factor, 0.0)
        };
        (0..layer.k).map(weight).collect()
    }

    /// Decodes up to [`LANES`] outputs side by side, from the input `first` on.
    pub fn decode(&self, batch: usize, outputs: Range<usize>, first: usize, panel: &mut [[f64; LANES]]) {
        let layer = self.layer(batch);
        let groups = match layer.group_of_input {
            Some(_) => 0..layer.groups(),
            None => layer.group_of(first)..layer.group_of(first + panel.len() - 1) + 1,
        };
        let group_of =
            Vec::from_iter((first..first + panel.len()).map(|input| layer.group_of(input) - groups.start));
        for (lane, output) in (0..LANES).zip(outputs) {
            let lines = Vec::from_iter(self.lines(batch, output, groups.clone()));
            let factor = f64::from(layer.row_factor(output));
            for ((input, lanes), &group) in (first..).zip(&mut *panel).zip(&group_of) {
                let [base, step] = lines[group];
                let exact = base + self.values[layer.code(output, input) as usize] * step;
                lanes[lane] = factor * if self.rounded { round_once(exact, self.activations) } else { exact };
            }
        }
    }
}
