//! Finding the first layer, the embedding and the head among a model's tensors.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use warpweft::cli::{Tensor, TensorFile};
use warpweft::{DataType, bf16, f16};

use crate::hub::Source;

// Models differ in what they put before these names.
const EMBEDDING: &str = "embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
const PROJECTIONS: [&str; 7] = [
    "layers.0.self_attn.q_proj.weight",
    "layers.0.self_attn.k_proj.weight",
    "layers.0.self_attn.v_proj.weight",
    "layers.0.self_attn.o_proj.weight",
    "layers.0.mlp.gate_proj.weight",
    "layers.0.mlp.up_proj.weight",
    "layers.0.mlp.down_proj.weight",
];

/// The weights that the example multiplies.
pub struct Model {
    pub projections: Vec<Weight>,
    pub head: Weight,
    embedding: Weight,
}

impl Model {
    /// Loads a safetensors file, a model's folder, or a model on Hugging Face.
    pub fn load(source: &str) -> Result<Self> {
        let path = Path::new(source);
        let files = if !path.is_dir() && (path.exists() || source.ends_with(".safetensors")) {
            Ok(vec![path.into()])
        } else {
            Source::new(source)?.weight_files(is_needed)
        };
        Self::read(&files.with_context(|| format!("cannot load {source}"))?)
    }

    fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut files = paths.iter().map(|path| TensorFile::open(path)).collect::<Result<Vec<_>, _>>()?;
        let head = find(&mut files, HEAD)?;
        let mut require = |suffix| {
            find(&mut files, suffix)?.with_context(|| {
                format!("no tensor's name ends in '{suffix}'; the model must be Llama-style")
            })
        };
        let projections = PROJECTIONS.into_iter().map(&mut require).collect::<Result<_>>()?;
        let embedding = require(EMBEDDING)?;
        // A model without a head of its own ties it to the embedding.
        Ok(Self { projections, head: head.unwrap_or_else(|| embedding.clone()), embedding })
    }

    /// The MLP's widening weight.
    pub fn up_projection(&self) -> &Weight {
        let [.., up, _down] = &self.projections[..] else { unreachable!("a model has seven projections") };
        up
    }

    /// The embeddings of the first tokens. A wider input runs on into the next tokens' values.
    pub fn activations(&self, tokens: usize, width: usize) -> warpweft::Result<Weight> {
        let Weight { tensor, data_type } = &self.embedding;
        let bytes =
            tensor.bytes().iter().cycle().take(tokens * width * data_type.bits() / 8).copied().collect();
        Ok(Weight {
            tensor: Tensor::new(tensor.name(), *data_type, &[tokens, width], bytes)?,
            data_type: *data_type,
        })
    }
}

pub fn is_needed(name: &str) -> bool {
    PROJECTIONS.iter().chain(&[EMBEDDING, HEAD]).any(|suffix| name.ends_with(suffix))
}

fn find(files: &mut [TensorFile], suffix: &str) -> Result<Option<Weight>> {
    for file in files {
        let name = file.names().find(|name| name.ends_with(suffix)).map(String::from);
        if let Some(name) = name {
            return Weight::new(file.read(&name)?).map(Some);
        }
    }
    Ok(None)
}

/// A tensor known to be a matrix of floats, with at least one element.
#[derive(Clone)]
pub struct Weight {
    tensor: Tensor,
    data_type: DataType,
}

impl Weight {
    pub fn new(tensor: Tensor) -> Result<Self> {
        let data_type = tensor.data_type().filter(|data_type| data_type.is_wide_float());
        let data_type = data_type.with_context(|| format!("{tensor} is not F16, BF16 or F32"))?;
        ensure!(matches!(tensor.shape(), [(1..), (1..)]), "{tensor} is not a matrix with elements");
        Ok(Self { tensor, data_type })
    }

    pub fn name(&self) -> &str {
        self.tensor.name()
    }

    pub fn rows(&self) -> usize {
        self.tensor.shape()[0]
    }

    pub fn columns(&self) -> usize {
        self.tensor.shape()[1]
    }

    pub fn into_tensor(self) -> Tensor {
        self.tensor
    }

    /// As many of the first rows as fit in `max_bytes`.
    pub fn truncated(&self, max_bytes: usize) -> warpweft::Result<Self> {
        let row_bytes = self.tensor.bytes().len() / self.rows();
        let rows = (max_bytes / row_bytes).clamp(1, self.rows());
        let bytes = self.tensor.bytes()[..rows * row_bytes].to_vec();
        Ok(Self {
            tensor: Tensor::new(self.name(), self.data_type, &[rows, self.columns()], bytes)?,
            ..*self
        })
    }

    pub fn values(&self) -> Vec<f32> {
        fn decode<const N: usize, T: Into<f32>>(bytes: &[u8], element: fn([u8; N]) -> T) -> Vec<f32> {
            bytes.as_chunks().0.iter().map(|&bytes| element(bytes).into()).collect()
        }
        match self.data_type {
            DataType::F16 => decode(self.tensor.bytes(), f16::from_le_bytes),
            DataType::BF16 => decode(self.tensor.bytes(), bf16::from_le_bytes),
            _ => decode(self.tensor.bytes(), f32::from_le_bytes),
        }
    }
}
