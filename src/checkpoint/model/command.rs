//! What the command needs of a model besides its public calls.

use std::path::Path;

use super::{Model, names, saved};
use crate::base::Result;
use crate::checkpoint::files::Files;
use crate::checkpoint::files::opening::read_text;
use crate::checkpoint::{Importer, config};

/// How a layer lies in its files.
#[derive(Default)]
pub(crate) struct Storage {
    /// A format's name, or the type of a tensor that describes itself.
    pub format: String,
    pub is_a_type: bool,
    /// Whether it is quantised, and nothing says how.
    pub needs_importer: bool,
    /// That of the tensor of codes.
    pub shape: Vec<usize>,
    pub bytes: u64,
}

impl Model {
    /// The layers in a safetensors file that also holds `others`. No file beside it counts.
    pub(crate) fn open_alone(path: &Path, others: &[&str]) -> Result<Self> {
        Self::new(Files::open_alone(path, others)?).map_err(|error| error.within(path.display()))
    }

    /// Takes this config instead of those beside its files.
    pub(crate) fn with_config(mut self, path: &Path) -> Result<Self> {
        let mut read = || {
            let text = read_text(path)?;
            self.architecture.learn(&config::read_json(&text)?);
            Importer::from_config(&text)
        };
        let importer = read().map_err(|error| error.within(path.display()))?;
        Ok(self.with_importer(importer))
    }

    /// Sets the K that its layers must have.
    pub(crate) fn with_inputs(self, k: usize) -> Self {
        Self { inputs: Some(k), ..self }
    }

    pub(crate) fn importer(&self) -> Result<Option<&Importer>> {
        self.importer.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// As much as can be told, also of a layer that does not load. None if there is no such layer.
    pub(crate) fn storage(&self, name: &str) -> Option<Storage> {
        let name = names::plain(name);
        if self.saved.contains_key(name) {
            let tensors =
                self.files.names_under(&names::dotted(name)).flat_map(|name| self.files.tensor(name));
            let bytes = tensors.map(|tensor| tensor.bytes.len() as u64).sum();
            return Some(Storage { format: saved::KEY.into(), bytes, ..Storage::default() });
        }
        let Ok(layers) = names::gather_all(&self.files, name) else { return Some(Storage::default()) };
        let (first, tensors) = (layers.first()?, layers.iter().flat_map(|layer| &layer.parts));
        let (importer, (_, codes)) = (self.importer_of(first), first.codes());
        Some(Storage {
            is_a_type: matches!(importer, Ok(None)),
            needs_importer: importer.is_err() && self.importer.is_ok(),
            format: importer
                .ok()
                .flatten()
                .map_or(codes.data_type.clone(), |importer| importer.format.to_string()),
            shape: codes.shape.clone(),
            bytes: tensors.map(|(_, tensor)| tensor.bytes.len() as u64).sum(),
        })
    }
}
