//! Packs 4-bit weights into device memory, as [`Capability::Weights`](crate::backend::Capability::Weights) describes.

use half::{bf16, f16};
use rayon::prelude::*;

use super::quantized::{QuantizedWeights, ZeroValues};
use crate::api::{Device, Matrix, View};
use crate::base::{DataType, Result, Shape, ensure, error, zeroed_vec};
use crate::spec::{WeightFormat, Zeros};

/// The codes in one 16-byte chunk.
const CHUNK_CODES: usize = 32;
const PADDING: i32 = -1;

/// 4-bit weights on a device: one layer, or a batch such as a layer's experts.
///
/// [`Device::upload_weights`] makes them, and [`Gemm::with_weights`](crate::Gemm::with_weights) uses them.
#[derive(Debug)]
pub struct Weights {
    pub(crate) codes: Matrix,
    pub(crate) scales: Matrix,
    pub(crate) order: Option<Matrix>,
    /// How the arrays are laid out.
    pub(crate) stored: WeightFormat,
    k: usize,
    /// Whether they also read rightly without their zero points, and without their order.
    is_symmetric: bool,
    is_in_order: bool,
}

impl Weights {
    /// `[layers, N, K]`.
    pub fn shape(&self) -> Shape {
        Shape { columns: self.k, ..self.codes.shape() }
    }

    /// What a [`Problem`](crate::Problem) needs to know of them.
    pub fn format(&self) -> WeightFormat {
        self.stored.simplified_for(self.k)
    }

    /// Whether a kernel that reads them as `format` gets their values.
    pub(crate) fn can_be_read_as(&self, format: WeightFormat) -> bool {
        let (stored, has_one_group) = (self.stored, self.k <= self.stored.group_size.min(format.group_size));
        let zeros_agree =
            format.zeros == stored.zeros || format.zeros == Zeros::Symmetric && self.is_symmetric;
        let order_agrees = if format.reordered { stored.reordered } else { self.is_in_order };
        format.codes == stored.codes
            && (format.group_size == stored.group_size || has_one_group)
            && zeros_agree
            && order_agrees
    }

    /// The device memory that they take.
    pub fn byte_len(&self) -> usize {
        let matrices = [&self.codes, &self.scales].into_iter().chain(&self.order);
        matrices.map(|matrix| matrix.geometry.byte_span().len()).sum()
    }

    /// The codes as a B of `[K, N]`, whatever their stored depth.
    pub(crate) fn as_b(&self) -> View<'_> {
        let mut b = self.codes.t();
        b.geometry.shape.rows = self.k;
        b
    }
}

impl Device {
    /// Packs one or more layers of one shape and group size, for activations of f16 or bf16.
    ///
    /// Scales and offsets are rounded to that type. The weights stay 4-bit.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, f16, quant::QuantizedWeights};
    /// let device = Device::auto()?;
    /// let layer = QuantizedWeights::new(vec![0x99; 16], vec![1.0, 0.5], [1, 32], 16)?;
    /// let weights = device.upload_weights(&[layer], DataType::F16)?;
    /// let x = device.upload(&[f16::ONE; 32], [1, 32])?;
    /// let mut y = device.zeros(DataType::F32, [1, 1])?;
    /// device.run(Gemm::with_weights(&x, &weights, &mut y))?;
    /// assert_eq!(y.read::<f32>()?, [24.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn upload_weights(&self, layers: &[QuantizedWeights], activations: DataType) -> Result<Weights> {
        ensure!(
            matches!(activations, DataType::F16 | DataType::BF16),
            Type,
            "4-bit weights take f16 or bf16 activations, not {activations}"
        );
        let first = layers.first().ok_or_else(|| error!(Shape, "there are no layers to upload"))?;
        self.upload_weights_as(shared_format(first, layers)?, layers, activations)
    }

    /// Packs one or more like layers in a format that can hold them all.
    pub(crate) fn upload_weights_as(
        &self,
        format: WeightFormat,
        layers: &[QuantizedWeights],
        activations: DataType,
    ) -> Result<Weights> {
        let ([n, k], groups) = (layers[0].shape(), layers[0].groups());
        let depth = format.stored_depth(k);
        let line = depth.next_multiple_of(CHUNK_CODES);
        let row = scale_row_words(n, format.zeros);

        let mut codes = zeroed_vec::<u32>(layers.len() * n * line / 8)?;
        let mut scales = zeroed_vec::<u16>(layers.len() * groups * row)?;
        let mut orders = Vec::new();
        for (index, layer) in layers.iter().enumerate() {
            let order = format.reordered.then(|| stored_order(layer, format));
            pack_codes(layer, order.as_deref(), &mut codes[index * n * line / 8..][..n * line / 8]);
            pack_scales(
                layer,
                format.zeros,
                activations,
                &mut scales[index * groups * row..][..groups * row],
            )?;
            orders.extend(order.into_iter().flatten());
        }
        Ok(Weights {
            codes: self.upload_bytes(bytemuck::cast_slice(&codes), DataType::S4, [layers.len(), n, line])?,
            scales: self.upload_bytes(
                bytemuck::cast_slice(&scales),
                activations,
                [layers.len(), groups, row],
            )?,
            order: format.reordered.then(|| self.upload(&orders, [layers.len(), 1, depth])).transpose()?,
            stored: format,
            k,
            is_symmetric: layers.iter().all(QuantizedWeights::is_symmetric),
            is_in_order: layers.iter().all(QuantizedWeights::is_in_order),
        })
    }
}

/// One format for all: layers that need no zero points or no reordering can do with them.
fn shared_format(first: &QuantizedWeights, layers: &[QuantizedWeights]) -> Result<WeightFormat> {
    let mut shared = first.given_format();
    for (index, layer) in layers.iter().enumerate() {
        let (format, kind) =
            (layer.given_format(), |layer: &QuantizedWeights| (layer.shape(), layer.format().group_size));
        ensure!(
            kind(layer) == kind(first),
            Shape,
            "layer {index} differs from the first in shape or group size"
        );
        ensure!(
            format.codes == shared.codes,
            Unsupported,
            "of layer {index} and the first, only one has e2m1 codes"
        );
        ensure!(
            (format.zeros == Zeros::Offsets) == (shared.zeros == Zeros::Offsets),
            Unsupported,
            "of layer {index} and the first, only one has offsets"
        );
        shared.reordered |= format.reordered && shared.group_size().is_some();
        if format.zeros == Zeros::Points {
            shared.zeros = Zeros::Points;
        }
    }
    Ok(shared)
}

/// The 16-bit words in one group's row of scales.
fn scale_row_words(n: usize, zeros: Zeros) -> usize {
    let padded = n.next_multiple_of(16);
    match zeros {
        Zeros::Symmetric => padded,
        Zeros::Points => padded + padded / 2,
        Zeros::Offsets => 2 * padded,
    }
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

fn pack_codes(layer: &QuantizedWeights, order: Option<&[i32]>, words: &mut [u32]) {
    let words_per_line = (words.len() / layer.n.max(1)).max(1);
    words.par_chunks_mut(words_per_line).enumerate().for_each(|(row, line)| {
        let plain = &layer.codes[row * layer.k.div_ceil(2)..][..layer.k.div_ceil(2)];
        let reordered_code = |order: &[i32], place: usize| match order.get(place) {
            Some(&input) if input != PADDING => layer.code(row, input as usize),
            _ => 0,
        };
        // The codes at an even place and the next, as one byte.
        let pair = |place: usize| match order {
            None => plain.get(place / 2).copied().unwrap_or(0),
            Some(order) => reordered_code(order, place) | reordered_code(order, place + 1) << 4,
        };
        for (index, word) in line.iter_mut().enumerate() {
            for i in 0..4 {
                let pair = u32::from(pair(index / 4 * CHUNK_CODES + 8 * i + 2 * (index % 4)));
                *word |= (pair & 0xF | pair >> 4 << 16) << (4 * i);
            }
        }
    });
}

fn pack_scales(layer: &QuantizedWeights, zeros: Zeros, data_type: DataType, words: &mut [u16]) -> Result<()> {
    // Padding multiplies zeros by weights, so the largest weight must be finite too.
    let round = |value: f32, reach: f32| {
        let (bits, finite) = match data_type {
            DataType::F16 => (f16::from_f32(value).to_bits(), f16::from_f32(reach).is_finite()),
            _ => (bf16::from_f32(value).to_bits(), bf16::from_f32(reach).is_finite()),
        };
        ensure!(
            finite,
            InvalidArgument,
            "a scale or offset of {value} gives weights that are not finite in {data_type}"
        );
        Ok(bits)
    };
    let (groups, row_words) = (layer.groups(), scale_row_words(layer.n, zeros).max(1));
    words.par_chunks_mut(row_words).enumerate().try_for_each(|(group, row)| {
        let (scales, rest) = row.split_at_mut(layer.n.next_multiple_of(16));
        for (output, target) in scales[..layer.n].iter_mut().enumerate() {
            let at = output * groups + group;
            let mut reach = 16.0 * layer.scales[at].abs();
            match (&layer.zeros, zeros) {
                (ZeroValues::Offsets(offsets), _) => {
                    reach += offsets[at].abs();
                    rest[output] = round(offsets[at], offsets[at])?;
                }
                (ZeroValues::Points(points), _) => bytemuck::cast_slice_mut(rest)[output] = points[at],
                (ZeroValues::Symmetric, Zeros::Points) => bytemuck::cast_slice_mut(rest)[output] = 8u8,
                (ZeroValues::Symmetric, _) => {}
            }
            *target = round(layer.scales[at], reach)?;
        }
        Ok(())
    })
}
