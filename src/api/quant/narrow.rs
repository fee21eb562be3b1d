//! Quantising floats to the narrow types on the host, with a scale for each block.

use rayon::prelude::*;

use super::pack::{expect_values, pack_narrow, unpack_narrow};
use crate::api::{Device, Matrix, QuantizedWeights};
use crate::base::codes::{divided, largest, scale_for};
use crate::base::{DataType, Region, Result, Scaling, Shape, ensure, error, zeroed_vec};
use crate::spec::Codes;

/// A row-major matrix of narrow floats with its block scales, on the host: activations `[M, K]`,
/// or weights `[N, K]`, or a batch of either.
///
/// ```
/// # use warpweft::{DataType, Device, Gemm, Scaling, quant::NarrowMatrix};
/// let device = Device::open("cpu")?;
/// let x = NarrowMatrix::quantize(&[0.75; 64], DataType::E2M1, [1, 64], Scaling::NVFP4)?;
/// let w = NarrowMatrix::quantize(&[-3.0; 2 * 64], DataType::E2M1, [2, 64], Scaling::NVFP4)?;
/// let ([a, a_scales], [b, b_scales]) = (x.upload(&device)?, w.upload(&device)?);
/// let mut y = device.zeros(DataType::F32, [1, 2])?;
/// let gemm = Gemm::new(&a, b.t(), &mut y).alpha(x.global_scale() * w.global_scale());
/// device.run(gemm.a_scales(&a_scales, Scaling::NVFP4).b_scales(b_scales.t(), Scaling::NVFP4))?;
/// assert!(y.read::<f32>()?.iter().all(|y| (y + 144.0).abs() < 1e-3));
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct NarrowMatrix {
    data_type: DataType,
    shape: Shape,
    scaling: Scaling,
    codes: Vec<u8>,
    scales: Vec<f32>,
    global_scale: f32,
}

impl NarrowMatrix {
    /// Gives each block of finite `values` a scale and rounds it, as [`Gemm::d_scales`](crate::Gemm::d_scales) does.
    ///
    /// Beside e4m3 scales, a [global scale](Self::global_scale) brings the largest of them to 448.
    pub fn quantize(
        values: &[f32],
        data_type: DataType,
        shape: impl Into<Shape>,
        scaling: Scaling,
    ) -> Result<Self> {
        let shape = shape.into();
        ensure!(data_type.is_narrow(), Type, "values are quantised to a narrow float, not to {data_type}");
        Region::new(shape).resolve(data_type)?;
        scaling.validate_input(shape.columns)?;
        expect_values(shape, values.len())?;
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            return Err(error!(InvalidArgument, "value {at} is {}", values[at]));
        }
        let global_scale = match scaling.data_type {
            DataType::E4M3 => scale_for(values, data_type, DataType::F32) / largest(DataType::E4M3),
            _ => 1.0,
        };
        let global_scale = global_scale.max(f32::MIN_POSITIVE);
        let (codes, scales) = (Vec::new(), zeroed_vec(scaling.shape(shape).elements())?);
        let mut matrix = Self { data_type, shape, scaling, codes, scales, global_scale };

        let mut relative: Vec<_> = values.par_iter().map(|value| value / global_scale).collect();
        let mut sizes = matrix.scales.clone();
        for (at, value) in relative.iter().enumerate() {
            let size = &mut sizes[matrix.block_of(at)];
            *size = value.abs().max(*size);
        }
        matrix.scales = sizes.iter().map(|size| scale_for([size], data_type, scaling.data_type)).collect();
        let places = relative.par_iter_mut().enumerate();
        places.for_each(|(at, value)| *value = divided(*value, matrix.scales[matrix.block_of(at)]));
        Ok(Self { codes: pack_narrow(&relative, data_type, shape)?, ..matrix })
    }

    /// One or more like layers of e4m3 codes. Up to `block_rows` outputs share a scale, if theirs are equal.
    pub(crate) fn from_weights(layers: &[QuantizedWeights], block_rows: usize) -> Result<Self> {
        let (first, [n, k]) = (&layers[0], layers[0].shape());
        let (format, groups) = (super::shared_format(layers)?.simplified_for(k), first.groups());
        ensure!(
            format.codes == Codes::E4M3 && !format.reordered && !format.has_block_factors,
            Unsupported,
            "it needs e4m3 codes in plain groups, and these are {format}"
        );
        let scales_of = |layer: &QuantizedWeights, row: usize| {
            Vec::from_iter(
                layer.scales[row * groups..][..groups].iter().map(|scale| scale * layer.row_factor(row)),
            )
        };
        let repeats =
            |layer| (0..n).all(|row| scales_of(layer, row) == scales_of(layer, row - row % block_rows));
        let lines = if groups > 1 && layers.iter().all(repeats) { block_rows } else { 1 };
        let rows = layers.iter().flat_map(|layer| (0..n).step_by(lines).map(move |row| (layer, row)));
        let mut codes = zeroed_vec(layers.len() * n * k)?;
        codes
            .chunks_mut((n * k).max(1))
            .zip(layers)
            .for_each(|(codes, layer)| codes.copy_from_slice(&layer.codes));
        Ok(Self {
            data_type: DataType::E4M3,
            shape: [layers.len(), n, k].into(),
            scaling: Scaling::blocks(lines, format.group_size().unwrap_or(Scaling::WHOLE)),
            codes,
            scales: rows.flat_map(|(layer, row)| scales_of(layer, row)).collect(),
            global_scale: 1.0,
        })
    }

    /// The place among the scales of an element's block.
    fn block_of(&self, element: usize) -> usize {
        let (Shape { rows, columns, .. }, blocks) = (self.shape, self.scaling.shape(self.shape));
        let (line, column) = (element / columns, element % columns);
        (line / rows * blocks.rows + line % rows / self.scaling.lines) * blocks.columns
            + column / self.scaling.length
    }

    /// The blocks that share a scale.
    pub fn scaling(&self) -> Scaling {
        self.scaling
    }

    /// The packed elements.
    pub fn codes(&self) -> &[u8] {
        &self.codes
    }

    /// The values of the scales, in the row-major order of [`Scaling::shape`].
    pub fn scales(&self) -> &[f32] {
        &self.scales
    }

    /// What multiplies every element besides its block's scale, and so belongs in a product's alpha.
    /// It is 1 unless the scales are e4m3.
    pub fn global_scale(&self) -> f32 {
        self.global_scale
    }

    /// The values that the elements stand for.
    pub fn dequantize(&self) -> Result<Vec<f32>> {
        let elements = unpack_narrow(&self.codes, self.data_type, self.shape)?.into_iter().enumerate();
        Ok(elements
            .map(|(at, element)| element * self.scales[self.block_of(at)] * self.global_scale)
            .collect())
    }

    /// Copies the elements, and the scales, to a device.
    pub fn upload(&self, device: &Device) -> Result<[Matrix; 2]> {
        let blocks = self.scaling.shape(self.shape);
        let scales = match self.scaling.data_type {
            DataType::F32 => device.upload(&self.scales, blocks),
            byte => device.upload_bytes(&pack_narrow(&self.scales, byte, blocks)?, byte, blocks),
        };
        Ok([device.upload_bytes(&self.codes, self.data_type, self.shape)?, scales?])
    }
}
