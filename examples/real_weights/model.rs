//! Finding the first layer, the embedding and the head among a model's tensors.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::hub::Source;
use crate::tensors::{Tensor, TensorFiles};

// Models differ in what they put before these names.
const EMBEDDING: &str = "embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
const UP_PROJECTION: &str = "layers.0.mlp.up_proj.weight";
const PROJECTIONS: [&str; 7] = [
    "layers.0.self_attn.q_proj.weight",
    "layers.0.self_attn.k_proj.weight",
    "layers.0.self_attn.v_proj.weight",
    "layers.0.self_attn.o_proj.weight",
    "layers.0.mlp.gate_proj.weight",
    UP_PROJECTION,
    "layers.0.mlp.down_proj.weight",
];

/// Opens a safetensors file, a model's folder, or a model on Hugging Face.
pub fn open(source: &str) -> Result<TensorFiles> {
    let path = Path::new(source);
    let is_file = !path.is_dir() && (path.exists() || source.ends_with(".safetensors"));
    TensorFiles::open(&if is_file {
        vec![path.into()]
    } else {
        Source::new(source)?.weight_files(is_needed)?
    })
}

pub fn is_needed(name: &str) -> bool {
    PROJECTIONS.iter().chain(&[EMBEDDING, HEAD]).any(|suffix| name.ends_with(suffix))
}

/// The weights that the example multiplies. Each is `[outputs, inputs]`, and neither is 0.
pub struct Model<'a> {
    pub projections: Vec<Tensor<'a>>,
    pub up_projection: Tensor<'a>,
    pub head: Tensor<'a>,
    pub embedding: Tensor<'a>,
}

impl<'a> Model<'a> {
    pub fn find(files: &'a TensorFiles) -> Result<Self> {
        let find = |suffix: &str| {
            let tensor = files.find(|name| name.ends_with(suffix))?;
            if let Some(Tensor { shape, .. }) = tensor {
                ensure!(matches!(shape, [(1..), (1..)]), "{suffix} is {shape:?}, not a matrix with elements");
            }
            Ok(tensor)
        };
        let require = |suffix: &str| {
            find(suffix)?.with_context(|| {
                format!("no tensor's name ends in '{suffix}'; the model must be Llama-style")
            })
        };
        let embedding = require(EMBEDDING)?;
        let model = Self {
            projections: PROJECTIONS.into_iter().map(require).collect::<Result<_>>()?,
            up_projection: require(UP_PROJECTION)?,
            // A model without a head of its own ties it to the embedding.
            head: find(HEAD)?.unwrap_or(embedding),
            embedding,
        };
        // The embedding's rows serve as activations.
        let types = model.projections.iter().chain([&model.head]).map(|weight| weight.data_type);
        for found in types {
            ensure!(found == embedding.data_type, "its weights mix {found} and {}", embedding.data_type);
        }
        Ok(model)
    }
}
