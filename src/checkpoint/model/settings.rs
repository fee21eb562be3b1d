//! What the files beside a model's tensors say about them.

use std::path::Path;

use serde_json::Value;

use crate::base::{Result, ensure};
use crate::checkpoint::files::opening::read_text;
use crate::checkpoint::{Importer, config};

/// Every one of these that exists must be understood.
const CONFIGS: [&str; 5] = [
    "config.json",
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
    "hf_quant_config.json",
];
const ADAPTER: &str = "adapter_config.json";

/// What shows which way round a model's code keeps its weights.
#[derive(Default)]
pub(super) struct Architecture {
    /// That of the whole model, and those of its parts.
    pub model_types: Vec<String>,
    pub hidden_sizes: Vec<usize>,
}

impl Architecture {
    pub fn learn(&mut self, root: &Value) {
        for section in config::nested(root) {
            self.model_types.extend(section["model_type"].as_str().map(Into::into));
            self.hidden_sizes.extend(section["hidden_size"].as_u64().map(|size| size as usize));
        }
    }

    pub fn is_any_of(&self, types: &[&str]) -> bool {
        self.model_types.iter().any(|own| types.contains(&own.as_str()))
    }
}

/// The importer that a folder's configs describe, unless they quantise nothing.
pub(super) fn read(folder: &Path, architecture: &mut Architecture) -> Result<Option<Importer>> {
    let mut importers = Vec::new();
    // A broken link counts, and is then an error.
    for path in
        CONFIGS.map(|name| folder.join(name)).into_iter().filter(|path| path.symlink_metadata().is_ok())
    {
        let root = read_text(&path).and_then(|text| config::read_json(&text));
        let importer = root.inspect(|root| architecture.learn(root)).and_then(|root| config::parse(&root));
        importers.extend(importer.map_err(|error| error.within(path.display()))?);
    }
    let adapter = folder.join(ADAPTER);
    ensure!(
        !adapter.exists(),
        Unsupported,
        "{}: adapters are not supported; merge it into the model",
        adapter.display()
    );
    config::fullest(importers)
}
