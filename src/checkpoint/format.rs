//! The formats that an importer reads, and their names.

use std::fmt;
use std::str::FromStr;

use crate::base::{Error, Result, error};

/// The ways in which checkpoints store a quantised layer in named tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CheckpointFormat {
    /// GPTQ's first format, which stores each zero point less one.
    Gptq,
    /// GPTQ with its zero points as they are. Only the config tells the two apart.
    GptqV2,
    /// AWQ's GEMM layout.
    Awq,
    /// The integers, fp8, NVFP4 and MXFP4 of compressed-tensors.
    CompressedTensors,
    /// GGUF's symmetric blocks.
    Q4_0,
    /// GGUF's blocks with offsets.
    Q4_1,
    /// The inputs of ONNX Runtime's MatMulNBits.
    MatMulNBits,
    /// e4m3 weights with a scale for the tensor, each output or each block, as transformers and DeepSeek store them.
    Fp8,
    /// The fp8, NVFP4 and MXFP4 of NVIDIA's Model Optimizer.
    ModelOpt,
    /// gpt-oss's blocks of MXFP4.
    Mxfp4,
}

impl CheckpointFormat {
    const NAMES: [(Self, &str); 10] = [
        (Self::Gptq, "gptq"),
        (Self::GptqV2, "gptq_v2"),
        (Self::Awq, "awq"),
        (Self::CompressedTensors, "compressed-tensors"),
        (Self::Q4_0, "q4_0"),
        (Self::Q4_1, "q4_1"),
        (Self::MatMulNBits, "matmulnbits"),
        (Self::Fp8, "fp8"),
        (Self::ModelOpt, "modelopt"),
        (Self::Mxfp4, "mxfp4"),
    ];

    /// The tensors that a layer has or may have, without its prefix.
    pub fn tensor_names(self) -> &'static [&'static str] {
        match self {
            Self::Gptq | Self::GptqV2 => &["qweight", "qzeros", "scales", "g_idx"],
            Self::Awq => &["qweight", "qzeros", "scales"],
            Self::CompressedTensors => &[
                "weight_packed",
                "weight_scale",
                "weight_shape",
                "weight_zero_point",
                "weight_g_idx",
                "weight",
                "weight_global_scale",
            ],
            Self::Q4_0 | Self::Q4_1 => &["blocks"],
            Self::MatMulNBits => &["B", "scales", "zero_points", "g_idx"],
            Self::Fp8 => &["weight", "weight_scale_inv", "weight_scale"],
            Self::ModelOpt => &["weight", "weight_scale", "weight_scale_2"],
            Self::Mxfp4 => &["blocks", "scales"],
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
