//! Quantised weights on a device, and their way there.

use rayon::prelude::*;

use super::packer::{Packer, round_to_halves};
use super::quantized::QuantizedWeights;
use crate::api::{Device, Matrix};
use crate::base::{DataType, Result, Shape, ensure, error, zeroed_vec};
use crate::spec::{Meaning, WeightFormat, WeightLayout, Zeros};

/// Quantised weights on a device: one layer, or a batch such as a layer's experts.
///
/// [`Device::upload_weights`] makes them, and [`Gemm::with_weights`](crate::Gemm::with_weights) uses them.
#[derive(Debug)]
pub struct Weights {
    /// The lines of [`WeightLayout`], or the plain matrix of weights that are not packed.
    pub(crate) codes: Matrix,
    /// Its bands, if they are packed.
    pub(crate) bands: Option<Matrix>,
    pub(crate) order: Option<Matrix>,
    /// How the arrays are laid out.
    pub(crate) stored: WeightFormat,
    pub(crate) activations: DataType,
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
        // Beside 16-bit activations, block factors have become part of the scales.
        let factors_agree =
            format.has_block_factors == stored.has_block_factors || self.activations != DataType::F32;
        format.codes == stored.codes
            && factors_agree
            && (format.group_size == stored.group_size || has_one_group)
            && zeros_agree
            && order_agrees
    }

    /// The device memory that they take.
    pub fn byte_len(&self) -> usize {
        let matrices = [&self.codes].into_iter().chain(&self.bands).chain(&self.order);
        matrices.map(|matrix| matrix.geometry.byte_span().len()).sum()
    }
}

impl Device {
    /// Packs one or more layers of one shape and group size, for activations of f16, bf16 or f32.
    ///
    /// Scales and offsets are rounded to that type's precision. Codes keep their width, except that wide floats
    /// may [become a plain matrix](crate::quant::Codes::are_packed_beside) of that type.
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
            activations.is_wide_float(),
            Type,
            "weights take f16, bf16 or f32 activations, not {activations}"
        );
        self.upload_weights_as(shared_format(layers)?, layers, activations)
    }

    /// Packs one or more like layers in a format that can hold them all.
    pub(crate) fn upload_weights_as(
        &self,
        format: WeightFormat,
        layers: &[QuantizedWeights],
        activations: DataType,
    ) -> Result<Weights> {
        let ([n, k], count) = (layers[0].shape(), layers.len());
        let weights = |codes, bands, order| Weights {
            codes,
            bands,
            order,
            stored: format,
            activations,
            k,
            is_symmetric: layers.iter().all(QuantizedWeights::is_symmetric),
            is_in_order: layers.iter().all(QuantizedWeights::is_in_order),
        };
        if !format.codes.are_packed_beside(activations) {
            return Ok(weights(self.upload_plain(layers, activations)?, None, None));
        }
        let depth = format.stored_depth(k);
        let WeightLayout { line_bytes, band_bytes, .. } = WeightLayout::new(format, activations, depth);
        let band_count = n.div_ceil(WeightLayout::BAND);
        let [of_lines, of_bands] = [n * line_bytes, band_count * band_bytes];
        let (mut lines, mut bands) = (zeroed_vec(count * of_lines)?, zeroed_vec(count * of_bands)?);
        let mut orders = Vec::new();
        for (index, layer) in layers.iter().enumerate() {
            let packer = Packer::new(layer, format, activations);
            packer.pack(
                &mut lines[index * of_lines..][..of_lines],
                &mut bands[index * of_bands..][..of_bands],
            )?;
            orders.extend(packer.order.into_iter().flatten());
        }
        Ok(weights(
            self.upload_bytes(&lines, DataType::S4, [count, n, 2 * line_bytes])?,
            Some(self.upload_bytes(
                &bands,
                DataType::I32,
                [count, band_count, band_bytes / size_of::<i32>()],
            )?),
            format.reordered.then(|| self.upload(&orders, [count, 1, depth])).transpose()?,
        ))
    }

    /// The values of like layers, as one matrix of this type.
    fn upload_plain(&self, layers: &[QuantizedWeights], data_type: DataType) -> Result<Matrix> {
        let [n, k] = layers[0].shape();
        let mut bytes = zeroed_vec::<u8>(layers.len() * n * data_type.bytes(k))?;
        let rows = bytes.par_chunks_mut(data_type.bytes(k).max(1)).enumerate();
        rows.try_for_each_init(<(Vec<f32>, Vec<u16>)>::default, |(values, halves), (index, target)| {
            let (layer, row) = (&layers[index / n], index % n);
            if layer.kind.meaning() == Meaning::Float(data_type) && layer.is_unscaled(row) {
                target.copy_from_slice(layer.row(row));
                return Ok(());
            }
            values.resize(k, 0.0);
            layer.dequantize_row(row, values);
            let limit =
                if data_type == DataType::F16 { half::f16::MAX.into() } else { f32::from(half::bf16::MAX) };
            if let Some(input) = values.iter().position(|value| value.is_nan() || value.abs() > limit) {
                let value = values[input];
                return Err(error!(
                    InvalidArgument,
                    "weight [{row}, {input}] is {value}, which {data_type} cannot hold"
                ));
            }
            target.copy_from_slice(match data_type {
                DataType::F32 => bytemuck::cast_slice(values),
                half => bytemuck::cast_slice(round_to_halves(values, half, halves)),
            });
            Ok(())
        })?;
        self.upload_bytes(&bytes, data_type, [layers.len(), n, k])
    }
}

/// One format for all: layers that need no zero points or no reordering can do with them.
pub(crate) fn shared_format(layers: &[QuantizedWeights]) -> Result<WeightFormat> {
    let first = layers.first().ok_or_else(|| error!(Shape, "there are no layers"))?;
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
            "layer {index} has {} codes, but the first has {} codes",
            format.codes,
            shared.codes
        );
        ensure!(
            format.has_block_factors == shared.has_block_factors,
            Unsupported,
            "of layer {index} and the first, only one has block factors"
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
