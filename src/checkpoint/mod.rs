//! Reading the 4-bit layers of published checkpoints. See `docs/quantization.md`.

mod config;
mod formats;
mod layer;
mod tensor;

use std::fmt;
use std::str::FromStr;

use self::layer::Layer;
pub use self::tensor::StoredTensor;
use crate::api::{QuantizedWeights, ZeroValues};
use crate::base::{Error, Result, ensure, error};

/// The ways in which checkpoints store a 4-bit layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CheckpointFormat {
    /// GPTQ's first format, which stores each zero point less one.
    Gptq,
    /// GPTQ with its zero points as they are. Only the config tells the two apart.
    GptqV2,
    /// AWQ's GEMM layout.
    Awq,
    /// `pack-quantized` integers of compressed-tensors.
    CompressedTensors,
    /// GGUF's symmetric blocks.
    Q4_0,
    /// GGUF's blocks with offsets.
    Q4_1,
    /// The inputs of ONNX Runtime's MatMulNBits.
    MatMulNBits,
}

impl CheckpointFormat {
    const NAMES: [(Self, &str); 7] = [
        (Self::Gptq, "gptq"),
        (Self::GptqV2, "gptq_v2"),
        (Self::Awq, "awq"),
        (Self::CompressedTensors, "compressed-tensors"),
        (Self::Q4_0, "q4_0"),
        (Self::Q4_1, "q4_1"),
        (Self::MatMulNBits, "matmulnbits"),
    ];

    /// The tensors that a layer has or may have, without its prefix.
    pub fn tensor_names(self) -> &'static [&'static str] {
        match self {
            Self::Gptq | Self::GptqV2 => &["qweight", "qzeros", "scales", "g_idx"],
            Self::Awq => &["qweight", "qzeros", "scales"],
            Self::CompressedTensors => {
                &["weight_packed", "weight_scale", "weight_shape", "weight_zero_point", "weight_g_idx"]
            }
            Self::Q4_0 | Self::Q4_1 => &["blocks"],
            Self::MatMulNBits => &["B", "scales", "zero_points", "g_idx"],
        }
    }
}

impl fmt::Display for CheckpointFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for CheckpointFormat {
    type Err = Error;

    /// Reads a format's name in any letter case, with `-` and `_` alike.
    fn from_str(text: &str) -> Result<Self> {
        let plain = |name: &str| name.trim().replace('-', "_").to_ascii_lowercase();
        let found = Self::NAMES.into_iter().find(|(_, name)| plain(name) == plain(text));
        found.map(|(format, _)| format).ok_or_else(|| {
            let known = Self::NAMES.map(|(_, name)| name).join(", ");
            error!(InvalidArgument, "unknown weight format '{text}'; the formats are {known}")
        })
    }
}

/// Reads the layers of one checkpoint into [`QuantizedWeights`].
///
/// ```
/// # use warpweft::quant::{Importer, StoredTensor};
/// let importer = Importer::from_config(r#"{"quant_method": "gptq", "bits": 4, "group_size": -1}"#)?;
/// let (codes, zeros, scale) = ([0x99; 4], [0x77; 4], 0.5f32.to_le_bytes());
/// let layer = importer.read("up_proj.", |name| match name {
///     "up_proj.qweight" => Some(StoredTensor::new("I32", &[1, 1], &codes)),
///     "up_proj.qzeros" => Some(StoredTensor::new("I32", &[1, 1], &zeros)),
///     "up_proj.scales" => Some(StoredTensor::new("F32", &[1, 1], &scale)),
///     _ => None,
/// })?;
/// assert_eq!(layer.dequantize(), [0.5; 8]);
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Importer {
    format: CheckpointFormat,
    /// Those that a layer may have. With none, its tensors must settle the size.
    group_sizes: Vec<usize>,
    inputs: Option<usize>,
    /// Optional tensors that the config says every layer has.
    promised: Vec<&'static str>,
    /// Whether the config says that the zero points, which the format stores anyway, are all 8.
    is_symmetric: bool,
}

impl Importer {
    /// The group size that means one scale for each output. Configs write it as -1.
    pub const PER_CHANNEL: usize = usize::MAX;

    /// For a checkpoint with no config. The group size follows from the shapes where they leave no doubt.
    pub fn new(format: CheckpointFormat) -> Self {
        Self { format, group_sizes: Vec::new(), inputs: None, promised: Vec::new(), is_symmetric: false }
    }

    /// Takes the format and the group size from the text of a model's `config.json`,
    /// `quantize_config.json` or `quant_config.json`. A variant that cannot be read is refused by name.
    pub fn from_config(json: &str) -> Result<Self> {
        config::parse(json)
    }

    /// Sets the group size. It is an error if the config gave another.
    pub fn group_size(self, size: usize) -> Result<Self> {
        ensure!(size > 0, InvalidArgument, "a group size cannot be 0");
        ensure!(
            self.group_sizes.is_empty() || self.group_sizes.contains(&size),
            InvalidArgument,
            "a group size of {} contradicts the config's {}",
            spell_sizes(&[size]),
            spell_sizes(&self.group_sizes)
        );
        Ok(Self { group_sizes: vec![size], ..self })
    }

    /// Sets the K that a layer must have. MatMulNBits needs it when its last block is padded.
    pub fn inputs(self, k: usize) -> Self {
        Self { inputs: Some(k), ..self }
    }

    /// The format that it reads.
    pub fn format(&self) -> CheckpointFormat {
        self.format
    }

    /// Reads one layer. `find` is asked for each of [`CheckpointFormat::tensor_names`] behind `prefix`.
    pub fn read<'a>(
        &self,
        prefix: &str,
        find: impl FnMut(&str) -> Option<StoredTensor<'a>>,
    ) -> Result<QuantizedWeights> {
        let layer = Layer::gather(self, prefix, find)?;
        let mut weights = match self.format {
            CheckpointFormat::Gptq => formats::gptq(&layer, formats::GPTQ_V1_BIAS),
            CheckpointFormat::GptqV2 => formats::gptq(&layer, 0),
            CheckpointFormat::Awq => formats::awq(&layer),
            CheckpointFormat::CompressedTensors => formats::compressed_tensors(&layer),
            CheckpointFormat::Q4_0 => formats::gguf(&layer, false),
            CheckpointFormat::Q4_1 => formats::gguf(&layer, true),
            CheckpointFormat::MatMulNBits => formats::matmulnbits(&layer),
        }?;
        // Files store zero points and an order even when the scheme has none, and kernels are faster without.
        if self.is_symmetric && weights.is_symmetric() {
            weights.zeros = ZeroValues::Symmetric;
        }
        if !self.promised.iter().any(|name| name.ends_with("g_idx")) && weights.is_in_order() {
            weights.group_of_input = None;
        }
        Ok(weights)
    }
}

/// Group sizes as a config writes them.
fn spell_sizes(sizes: &[usize]) -> String {
    let spell = |&size: &usize| if size == Importer::PER_CHANNEL { "-1".into() } else { size.to_string() };
    sizes.iter().map(spell).collect::<Vec<_>>().join(" or ")
}
