//! A linear layer on the host.

use crate::api::{NarrowMatrix, QuantizedWeights, ZeroValues, shared_format};
use crate::base::{Result, Shape, ensure, error};
use crate::checkpoint::gguf::read_blocks;

/// A linear layer on the host, or a stack of experts: its weights, and its bias if it has one.
///
/// [`Model::layer`](super::Model::layer) reads one, and [`Model::save`](super::Model::save) stores some.
///
/// ```
/// # use warpweft::{DataType, Device, Gemm, quant::{Layer, QuantizedWeights, WeightFormat}};
/// let weights = QuantizedWeights::quantize(&[7.0; 2 * 32], [2, 32], WeightFormat::grouped(32))?;
/// let layer = Layer::new(vec![weights])?.with_bias(vec![1.0, 2.0])?;
///
/// let device = Device::open("cpu")?;
/// let weights = device.upload_weights(layer.weights(), DataType::F32)?;
/// let bias = device.upload(layer.bias().unwrap(), [1, 2])?;
/// let (x, mut y) = (device.upload(&[1.0f32; 32], [1, 32])?, device.zeros(DataType::F32, [1, 2])?);
/// device.run(Gemm::with_weights(&x, &weights, &mut y).bias(&bias))?;
/// assert_eq!(y.read::<f32>()?, [225.0, 226.0]);
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    weights: Vec<QuantizedWeights>,
    bias: Option<Vec<f32>>,
    /// The outputs that shared a scale in the file. The weights repeat it for each.
    pub(super) block_rows: usize,
}

impl Layer {
    /// One matrix of weights, or one for each expert, which must be alike enough to be uploaded together.
    pub fn new(weights: Vec<QuantizedWeights>) -> Result<Self> {
        let _ = shared_format(&weights)?;
        for QuantizedWeights { scales, zeros, row_factors, block_factors, .. } in &weights {
            let offsets = if let ZeroValues::Offsets(offsets) = zeros { &offsets[..] } else { &[] };
            let factors = block_factors.as_deref().unwrap_or_default().as_flattened();
            for values in [scales, offsets, row_factors.as_deref().unwrap_or_default(), factors] {
                // A search that cannot stop early is vectorised.
                let are_finite = values.iter().fold(true, |all, value| all & value.is_finite());
                ensure!(are_finite, InvalidArgument, "a scale or an offset is not finite");
            }
        }
        Ok(Self { weights, bias: None, block_rows: 1 })
    }

    /// Reads weights `[N, K]` or `[experts, N, K]` from the `blocks` of a GGUF type, such as `Q4_K`.
    ///
    /// ```
    /// # use warpweft::{f16, quant::Layer};
    /// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[6; 32]].concat();
    /// assert_eq!(Layer::from_gguf("Q8_0", &block, [1, 32])?.weights()[0].dequantize(), [3.0; 32]);
    /// assert!(Layer::from_gguf("Q8_0", &block, [2, 32]).is_err());
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn from_gguf(type_name: &str, blocks: &[u8], shape: impl Into<Shape>) -> Result<Self> {
        Self::new(read_blocks(type_name, blocks, shape.into())?)
    }

    /// Gives it a bias `[experts, N]`.
    pub fn with_bias(self, bias: Vec<f32>) -> Result<Self> {
        let (Shape { batch, rows, .. }, given) = (self.shape(), bias.len());
        ensure!(given == batch * rows, Shape, "the bias must be [{batch}, {rows}], but has {given} values");
        Ok(Self { bias: Some(bias), ..self })
    }

    /// One layer with these outputs and then those of `more`, so that one product serves both.
    ///
    /// That makes a `gate_up` of a gate and an up, for each expert. The two must have the same inputs and format.
    /// No weight changes, and a missing bias counts as zeros.
    ///
    /// ```
    /// # use warpweft::quant::{Layer, QuantizedWeights, WeightFormat};
    /// let layer = |value| Layer::new(vec![QuantizedWeights::quantize(&[value], [1, 1], WeightFormat::per_channel())?]);
    /// let gate_up = layer(7.0)?.join(&layer(14.0)?)?;
    /// assert_eq!(gate_up.weights()[0].dequantize(), [7.0, 14.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn join(self, more: &Self) -> Result<Self> {
        let (own, other) = (self.shape(), more.shape());
        ensure!(
            own == Shape { rows: own.rows, ..other },
            Shape,
            "layers of {own} and {other} cannot be joined"
        );
        let bias = (self.bias.is_some() || more.bias.is_some()).then(|| {
            (0..own.batch).flat_map(|expert| self.bias_of(expert).chain(more.bias_of(expert))).collect()
        });
        let pairs = self.weights.into_iter().zip(&more.weights);
        let weights = pairs.map(|(own, other)| own.join(other)).collect::<Result<_>>();
        let weights = weights.map_err(|error| error.within("the layers cannot be joined"))?;
        Ok(Self { weights, bias, block_rows: self.block_rows })
    }

    fn bias_of(&self, expert: usize) -> impl Iterator<Item = f32> {
        let outputs = self.shape().rows;
        (0..outputs).map(move |output| self.bias().map_or(0.0, |bias| bias[expert * outputs + output]))
    }

    /// `[experts, N, K]`. A single layer counts as one expert.
    pub fn shape(&self) -> Shape {
        let [n, k] = self.weights[0].shape();
        [self.weights.len(), n, k].into()
    }

    /// The weights of each expert, as [`Device::upload_weights`](crate::Device::upload_weights) takes them.
    pub fn weights(&self) -> &[QuantizedWeights] {
        &self.weights
    }

    /// `[experts, N]`. Upload it as `[experts, 1, N]` for [`Gemm::bias`](crate::Gemm::bias).
    pub fn bias(&self) -> Option<&[f32]> {
        self.bias.as_deref()
    }

    /// The codes and scales of an fp8 layer, for a product with activations that are
    /// [quantised to fp8 too](crate::Step::quantize_rows). Nothing is rounded. Other layers are refused.
    pub fn to_narrow(&self) -> Result<NarrowMatrix> {
        NarrowMatrix::from_weights(&self.weights, self.block_rows).map_err(|cause| {
            error!(Unsupported, "the layer cannot be an operand of a narrow product: {cause}")
        })
    }
}
