//! 4-bit weights on the host: made up for a trial, or read back from a device.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use rayon::prelude::*;

use super::bound::{grain, round_once};
use super::distribution::draw_scale;
use super::host::HostMatrix;
use super::narrow;
use super::panel::LANES;
use crate::api::{Device, QuantizedWeights, Weights, ZeroValues};
use crate::base::{DataType, Result, Shape, ensure, zeroed_vec};
use crate::spec::{Codes, WeightFormat, Zeros};

/// A batch of layers whose scales and offsets are values of the activations' type.
#[derive(Clone)]
pub(super) struct HostWeights {
    layers: Arc<Vec<QuantizedWeights>>,
    first: usize,
    format: WeightFormat,
    activations: DataType,
    /// Whether each weight is read as rounded to the activations' type.
    rounded: bool,
}

impl HostWeights {
    fn new(layers: Vec<QuantizedWeights>, format: WeightFormat, activations: DataType) -> Self {
        Self { layers: Arc::new(layers), first: 0, format, activations, rounded: true }
    }

    /// Random weights for a B of this shape. `exact` ones have scales that are powers of two.
    pub fn generate(
        shape: Shape,
        format: WeightFormat,
        activations: DataType,
        exact: bool,
        random: &mut Rng,
    ) -> Result<Self> {
        let [n, k] = [shape.columns, shape.rows];
        let layer = |mut random: Rng| {
            let mut codes = zeroed_vec(n * k.div_ceil(2))?;
            random.fill(&mut codes);
            let count = n * k.div_ceil(format.group_size).max(1);
            let stored = |value| round_once(value, activations) as f32;
            let scales = Vec::from_iter((0..count).map(|_| stored(draw_scale(exact, &mut random))));
            let mut offset = |&scale: &f32| {
                let steps = if exact { random.u8(..16).into() } else { 15.0 * random.f64() };
                stored(-steps * f64::from(scale))
            };
            let zeros = match format.zeros {
                Zeros::Symmetric => ZeroValues::Symmetric,
                Zeros::Offsets => ZeroValues::Offsets(scales.iter().map(&mut offset).collect()),
                Zeros::Points => ZeroValues::Points((0..count).map(|_| random.u8(..=16)).collect()),
            };
            let group_of_input = format.reordered.then(|| {
                let mut groups = Vec::from_iter((0..k).map(|input| (input / format.group_size) as u32));
                random.shuffle(&mut groups);
                groups
            });
            let plain = QuantizedWeights::new(codes, scales, [n, k], format.group_size)?;
            Ok(QuantizedWeights { kind: format.codes, zeros, group_of_input, ..plain })
        };
        let seeds = Vec::from_iter((0..shape.batch.max(1)).map(|_| random.fork()));
        Ok(Self::new(seeds.into_par_iter().map(layer).collect::<Result<_>>()?, format, activations))
    }

    pub fn upload(&self, device: &Device) -> Result<Weights> {
        device.upload_weights_as(self.format, &self.layers, self.activations)
    }

    /// Reads the device's arrays by the description in `quant/weights.rs`, without the packer's help.
    pub fn download(weights: &Weights) -> Result<Self> {
        let (format, crate::base::Shape { batch: count, rows: n, columns: k }) =
            (weights.stored, weights.shape());
        let (packed, line) = (weights.codes.view().read_bytes()?, weights.codes.shape().columns / 2);
        let (rows, groups) = (HostMatrix::download(&weights.scales.view())?, weights.scales.shape().rows);
        let orders = weights.order.as_ref().map(|order| order.read::<i32>()).transpose()?;
        let layer = |layer: usize| {
            let depth = format.stored_depth(k);
            let mut places = Vec::from_iter(0..k);
            for (place, &input) in orders.iter().flat_map(|all| &all[layer * depth..][..depth]).enumerate() {
                ensure!(input < k as i32, InvalidArgument, "the weights' order names input {input} of {k}");
                if let Ok(input) = usize::try_from(input) {
                    places[input] = place;
                }
            }
            let mut codes = zeroed_vec::<u8>(n * k.div_ceil(2))?;
            codes.par_chunks_mut(k.div_ceil(2).max(1)).enumerate().for_each(|(output, plain)| {
                let stored = &packed[(layer * n + output) * line..][..line];
                for (input, &place) in places.iter().enumerate() {
                    let (word, nibble) = (place / 32 * 4 + place % 8 / 2, place % 32 / 8 + place % 2 * 4);
                    let code = stored[4 * word + nibble / 2] >> (nibble % 2 * 4) & 0xF;
                    plain[input / 2] |= code << (input % 2 * 4);
                }
            });
            let each = || (0..n).flat_map(|output| (0..groups).map(move |group| (output, group)));
            let floats = |first| {
                each().map(|(output, group)| rows.element([layer, group, first + output]) as f32).collect()
            };
            let after_scales = n.next_multiple_of(16);
            let point = |(output, group)| rows.byte([layer, group, after_scales], output);
            let zeros = match format.zeros {
                Zeros::Symmetric => ZeroValues::Symmetric,
                Zeros::Points => ZeroValues::Points(each().map(point).collect()),
                Zeros::Offsets => ZeroValues::Offsets(floats(after_scales)),
            };
            let groups = places.iter().map(|place| (place / format.stored_group_size()) as u32);
            let plain = QuantizedWeights::new(codes, floats(0), [n, k], format.group_size)?;
            Ok(QuantizedWeights {
                kind: format.codes,
                zeros,
                group_of_input: Some(groups.collect()),
                ..plain
            })
        };
        Ok(Self::new((0..count).map(layer).collect::<Result<_>>()?, format, rows.data_type()))
    }

    pub fn starting_at(&self, first: usize) -> Self {
        Self { first, ..self.clone() }
    }

    pub fn unrounded(&self) -> Self {
        Self { rounded: false, ..self.clone() }
    }

    /// For some groups of one output, the weight of code 0 and the step from level to level.
    fn lines(&self, batch: usize, output: usize, groups: Range<usize>) -> impl Iterator<Item = [f64; 2]> {
        let layer = self.layer(batch);
        groups.map(move |group| output * layer.groups() + group).map(|at| {
            let scale = f64::from(layer.scales[at]);
            match &layer.zeros {
                _ if layer.kind == Codes::E2M1 => [0.0, scale / 2.0],
                ZeroValues::Symmetric => [-8.0 * scale, scale],
                ZeroValues::Points(points) => [-f64::from(points[at]) * scale, scale],
                ZeroValues::Offsets(offsets) => [offsets[at].into(), scale],
            }
        })
    }

    /// The whole number of steps that each code stands for.
    fn levels(&self) -> [f64; 16] {
        std::array::from_fn(|code| match self.format.codes {
            Codes::Integers => code as f64,
            Codes::E2M1 => 2.0 * narrow::values(DataType::E2M1)[code],
        })
    }

    /// A single layer serves the whole batch.
    fn layer(&self, batch: usize) -> &QuantizedWeights {
        &self.layers[(self.first + batch) % self.layers.len()]
    }

    /// A power of two that divides every weight of one output.
    pub fn grain(&self, batch: usize, output: usize) -> f64 {
        self.lines(batch, output, 0..self.layer(batch).groups()).flatten().map(grain).fold(1.0, f64::min)
    }

    /// Decodes up to [`LANES`] outputs side by side, from the input `first` on.
    pub fn decode(&self, batch: usize, outputs: Range<usize>, first: usize, panel: &mut [[f64; LANES]]) {
        let (layer, levels) = (self.layer(batch), self.levels());
        let groups = match layer.group_of_input {
            Some(_) => 0..layer.groups(),
            None => layer.group_of(first)..layer.group_of(first + panel.len() - 1) + 1,
        };
        let mut tables = vec![[[0.0; 16]; LANES]; groups.len()];
        for (lane, output) in outputs.clone().enumerate() {
            for (table, [base, scale]) in tables.iter_mut().zip(self.lines(batch, output, groups.clone())) {
                for (weight, level) in table[lane].iter_mut().zip(levels) {
                    let exact = base + level * scale;
                    *weight = if self.rounded { round_once(exact, self.activations) } else { exact };
                }
            }
        }
        let line = layer.k.div_ceil(2);
        let codes: [_; LANES] = std::array::from_fn(|lane| {
            &layer.codes[(outputs.start + lane).min(outputs.end - 1) * line..][..line]
        });
        for (input, lanes) in (first..).zip(panel) {
            let (table, shift) = (&tables[layer.group_of(input) - groups.start], input % 2 * 4);
            for lane in 0..LANES {
                lanes[lane] = table[lane][usize::from(codes[lane][input / 2] >> shift & 0xF)];
            }
        }
    }
}
