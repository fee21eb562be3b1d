//! Lays one layer's weights out as [`WeightLayout`] describes, a band at a time.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use super::quantized::{QuantizedWeights, ZeroValues};
use crate::base::{DataType, Result, ensure};
use crate::spec::{Section, WeightFormat, WeightLayout, Zeros};

const PADDING: i32 = -1;
/// Beside f16 activations, a row's largest weight is brought to this binade, which is the last but one.
const F16_TOP_EXPONENT: i32 = 14;
/// Smaller weights are not brought that far, which keeps the row factor a normal f32.
const LEAST_EXPONENT: i32 = -100;

pub(super) struct Packer<'a> {
    layer: &'a QuantizedWeights,
    format: WeightFormat,
    activations: DataType,
    layout: WeightLayout,
    /// The input at each stored place, if they are reordered.
    pub order: Option<Vec<i32>>,
}

/// One output's values on their way. Reusing them keeps the work in the nearest cache.
#[derive(Default)]
struct Scratch {
    codes: Vec<u16>,
    scales: Vec<f32>,
    offsets: Vec<f32>,
    halves: Vec<u16>,
}

impl<'a> Packer<'a> {
    pub fn new(layer: &'a QuantizedWeights, format: WeightFormat, activations: DataType) -> Self {
        let layout = WeightLayout::new(format, activations, format.stored_depth(layer.k));
        Self {
            layer,
            format,
            activations,
            layout,
            order: format.reordered.then(|| stored_order(layer, format)),
        }
    }

    /// Fills the layer's `lines` and `bands`, which hold zeros.
    pub fn pack(&self, lines: &mut [u8], bands: &mut [u8]) -> Result<()> {
        let WeightLayout { line_bytes, band_bytes, .. } = self.layout;
        let mut lines = lines.chunks_mut((WeightLayout::BAND * line_bytes).max(1));
        let bands = bands.chunks_mut(band_bytes).map(|band| (lines.next().unwrap_or_default(), band));
        Vec::from_iter(bands).into_par_iter().enumerate().try_for_each(|(index, (lines, band))| {
            let (first, mut scratch) = (index * WeightLayout::BAND, Scratch::default());
            (first..self.layer.n.min(first + WeightLayout::BAND)).try_for_each(|output| {
                let line = &mut lines[(output - first) * line_bytes..][..line_bytes];
                if self.order.is_none() && self.layer.kind.bits() == 4 {
                    pack_nibbles(self.layer.row(output), line);
                } else {
                    self.gather_codes(output, &mut scratch.codes);
                    self.pack_line(&scratch.codes, line);
                    self.pack_high_bits(&scratch.codes, output, band);
                }
                self.pack_scales(output, band, &mut scratch)
            })
        })
    }

    /// An output's codes in their stored order, padded to the length of its line.
    fn gather_codes(&self, output: usize, codes: &mut Vec<u16>) {
        let (layer, row) = (self.layer, self.layer.row(output));
        codes.clear();
        match (&self.order, QuantizedWeights::code_room(layer.kind)) {
            (Some(order), _) => {
                let code = |input: i32| if input == PADDING { 0 } else { layer.code(output, input as usize) };
                codes.extend(order.iter().map(|&input| code(input) as u16));
            }
            (None, 8) => codes.extend(row.iter().map(|&byte| u16::from(byte))),
            (None, _) => codes.extend(row.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes))),
        }
        codes.resize(self.layout.line_bytes * 8 / self.layout.line_bits, 0);
    }

    fn pack_line(&self, codes: &[u16], line: &mut [u8]) {
        match self.layout.line_bits {
            2 => pack_chunks::<8>(codes, line),
            4 => pack_chunks::<4>(codes, line),
            8 => pack_chunks::<2>(codes, line),
            _ => pack_chunks::<1>(codes, line),
        }
    }

    fn pack_high_bits(&self, codes: &[u16], output: usize, band: &mut [u8]) {
        let (Some(size), section) = (self.format.codes.only_group_size(), self.layout.high_bits) else {
            return;
        };
        let (width, low) = (self.format.codes.high_bits(), self.layout.line_bits);
        let mask = ((1 << width) - 1) * 0x0001_0001_0001_0001;
        for (row, group) in codes.chunks_exact(size).take(self.layer.groups()).enumerate() {
            // Two pairs at a time, with the even inputs in the low half of each 32 bits.
            let fours = group
                .as_chunks::<4>()
                .0
                .iter()
                .map(|&four| bytemuck::cast::<_, u64>(four.map(u16::to_le)).to_le());
            let all = fours.rfold(0, |all, four| all << (2 * width) | four >> low & mask);
            let halves = (all | all >> (32 - width)) as u32;
            let entry = halves & 0xFFFF | halves >> 16 << (width * size / 2);
            let at = section.position(row, output);
            band[at..at + section.entry_bytes]
                .iter_mut()
                .zip(entry.to_le_bytes())
                .for_each(|(to, byte)| *to = byte);
        }
    }

    fn pack_scales(&self, output: usize, band: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        let (Self { layer, layout, .. }, Scratch { scales, offsets, halves, .. }) = (self, scratch);
        let groups = output * layer.groups()..(output + 1) * layer.groups();
        layer.scales[groups.clone()].clone_into(scales);
        offsets.clear();
        match (&layer.zeros, self.format.zeros) {
            (ZeroValues::Offsets(all), _) => offsets.extend(&all[groups]),
            (ZeroValues::Points(points), _) => scatter(&points[groups], layout.zeros, output, band),
            (_, Zeros::Points) => {
                scatter(&vec![layer.kind.middle(); groups.len()], layout.zeros, output, band)
            }
            _ => {}
        }
        if let Some(all) = &layer.block_factors {
            let factors = &all[output * layer.blocks()..][..layer.blocks()];
            let sides = [(&mut *scales, layout.scale_factors), (&mut *offsets, layout.offset_factors)];
            for (side, (values, section)) in sides.into_iter().enumerate() {
                let factors = Vec::from_iter(factors.iter().map(|pair| pair[side]));
                if section.entry_bytes > 0 {
                    factors
                        .iter()
                        .try_for_each(|&factor| self.expect_finite(factor, factor, DataType::F32))?;
                    scatter(&factors, section, output, band);
                } else {
                    let blocks = values.chunks_mut(WeightFormat::BLOCK / layer.group_size).zip(factors);
                    blocks.for_each(|(block, factor)| block.iter_mut().for_each(|value| *value *= factor));
                }
            }
        }
        let row_factor = layer.row_factor(output) * self.fit_to_type(scales, offsets)?;
        self.expect_finite(layer.row_factor(output), row_factor, DataType::F32)?;
        scatter(&[row_factor], layout.row_factors, output, band);
        for (values, section) in [(scales, layout.scales), (offsets, layout.zeros)] {
            match layout.scale_type {
                DataType::F32 => scatter(values, section, output, band),
                half => scatter(round_to_halves(values, half, halves), section, output, band),
            }
        }
        Ok(())
    }

    /// Returns the power of two that it took out of a row's scales and offsets. So f16's short range costs no
    /// precision, however small or large a layer's weights are.
    fn fit_to_type(&self, scales: &mut [f32], offsets: &mut [f32]) -> Result<f32> {
        // Sizes order as their bits do, with NaN above infinity.
        let largest = |values: &[f32]| {
            f32::from_bits(values.iter().fold(0, |most, value| most.max(value.abs().to_bits())))
        };
        let [scale, offset] = [largest(scales), largest(offsets)];
        let (culprit, scale_type) = (largest(&[scale, offset]), self.layout.scale_type);
        // Padding multiplies zeros by weights, so the largest that any code could give must be finite.
        let reach = self.format.codes.reach() * scale + offset;
        if self.activations != DataType::F16 {
            let widest = if scale_type == self.activations { reach } else { culprit };
            return self.expect_finite(culprit, widest, scale_type).map(|()| 1.0);
        }
        self.expect_finite(culprit, reach, DataType::F32)?;
        let excess = (reach.log2().floor() as i32).max(LEAST_EXPONENT) - F16_TOP_EXPONENT;
        let inverse = 2f32.powi(-excess);
        [scales, offsets]
            .into_iter()
            .for_each(|values| values.iter_mut().for_each(|value| *value *= inverse));
        Ok(2f32.powi(excess))
    }

    fn expect_finite(&self, given: f32, outcome: f32, data_type: DataType) -> Result<()> {
        let is_finite = match data_type {
            DataType::F16 => f16::from_f32(outcome).is_finite(),
            DataType::BF16 => bf16::from_f32(outcome).is_finite(),
            _ => outcome.is_finite(),
        };
        ensure!(
            is_finite,
            InvalidArgument,
            "a scale or offset of {given} gives weights that are not finite in {data_type}"
        );
        Ok(())
    }
}

/// [`pack_chunks`] for a row that has two codes in each byte.
fn pack_nibbles(row: &[u8], line: &mut [u8]) {
    const CHUNK: usize = WeightLayout::CHUNK_BYTES;
    let ((chunks, rest), mut last) = (row.as_chunks::<CHUNK>(), [0; CHUNK]);
    last[..rest.len()].copy_from_slice(rest);
    for (target, chunk) in line.as_chunks_mut::<CHUNK>().0.iter_mut().zip(chunks.iter().chain([&last])) {
        let [early, late] = bytemuck::cast::<_, [u64; 2]>(*chunk).map(|runs| {
            // Of two runs of eight codes, the first gets the even codes of both and the second the odd ones.
            let runs = u64::from_le(runs);
            let swapped = (runs >> 4 ^ runs >> 32) & 0x0F0F_0F0F;
            (runs ^ swapped << 4 ^ swapped << 32).to_le_bytes()
        });
        *target = std::array::from_fn(|at| [early, late][at % 2][at / 2 % 2 * 4 + at / 4]);
    }
}

/// Puts `FIELDS` runs of eight codes into each chunk.
fn pack_chunks<const FIELDS: usize>(codes: &[u16], line: &mut [u8]) {
    let width = u16::BITS as usize / FIELDS;
    let runs = codes.as_chunks::<8>().0.as_chunks::<FIELDS>().0;
    for (chunk, runs) in line.as_chunks_mut::<{ WeightLayout::CHUNK_BYTES }>().0.iter_mut().zip(runs) {
        let mut words = [0; 8];
        for (field, run) in runs.iter().enumerate() {
            words =
                std::array::from_fn(|at| words[at] | (run[at] & u16::MAX >> (16 - width)) << (field * width));
        }
        *chunk = bytemuck::cast(words.map(u16::to_le));
    }
}

/// Writes one of an output's entries to each row of a section.
fn scatter<T: bytemuck::Pod>(entries: &[T], section: Section, output: usize, band: &mut [u8]) {
    for (row, entry) in entries.iter().enumerate() {
        band[section.position(row, output)..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(entry));
    }
}

pub(super) fn round_to_halves<'h>(
    values: &[f32],
    data_type: DataType,
    halves: &'h mut Vec<u16>,
) -> &'h [u16] {
    halves.resize(values.len(), 0);
    match data_type {
        DataType::F16 => bytemuck::cast_slice_mut::<_, f16>(halves).convert_from_f32_slice(values),
        _ => bytemuck::cast_slice_mut::<_, bf16>(halves).convert_from_f32_slice(values),
    }
    halves
}

/// The input at each stored place.
fn stored_order(layer: &QuantizedWeights, format: WeightFormat) -> Vec<i32> {
    let mut order = vec![PADDING; format.stored_depth(layer.k)];
    let mut next: Vec<_> = (0..layer.groups()).map(|group| group * format.stored_group_size()).collect();
    for input in 0..layer.k {
        let place = &mut next[layer.group_of(input)];
        order[*place] = input as i32;
        *place += 1;
    }
    order
}
