//! A model on disk, as named layers and tensors.

#[cfg(feature = "cli")]
mod command;
mod layer;
mod layout;
mod names;
mod reading;
mod saved;
mod settings;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Once;

pub use self::layer::Layer;
use self::settings::Architecture;
use super::files::{Files, folder_of};
use super::{CheckpointFormat, Importer, Metadata, StoredTensor};
use crate::base::Result;

/// A model's files, mapped into memory. Opening reads only their headers, and a layer is read when it is asked for.
///
/// ```no_run
/// # use warpweft::{DataType, Device, quant::Model};
/// let (model, device) = (Model::open("model-Q4_K_M.gguf")?, Device::auto()?);
/// let mut uploaded = Vec::new();
/// for name in model.layer_names() {
///     uploaded.push(device.upload_weights(model.layer(name)?.weights(), DataType::F16)?);
/// }
/// let gains = model.tensor("output_norm.weight")?.to_f32()?;
/// # Ok::<(), warpweft::Error>(())
/// ```
pub struct Model {
    files: Files,
    layer_names: Vec<String>,
    saved: BTreeMap<String, saved::Description>,
    /// A config that is refused leaves the tensors readable, but no layer.
    importer: Result<Option<Importer>>,
    /// For gpt-oss's blocks, whose first release has no config.
    gpt_oss: Importer,
    architecture: Architecture,
    inputs: Option<usize>,
    warning: Once,
}

impl Model {
    /// Opens a model's folder, an index of shards, a safetensors file or a GGUF file.
    ///
    /// One shard, or one part of a split GGUF, brings in the others. Safetensors are read by the configs in their
    /// folder. The files must not be changed or cut while the model is open, since they are mapped.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut model = Self::new(Files::open(path)?).map_err(|error| error.within(path.display()))?;
        if !model.files.is_gguf() {
            model.importer = settings::read(folder_of(path), &mut model.architecture);
        }
        Ok(model)
    }

    fn new(files: Files) -> Result<Self> {
        let saved = saved::list(&files)?;
        Ok(Self {
            layer_names: names::list(&files, saved.keys()),
            files,
            saved,
            importer: Ok(None),
            gpt_oss: Importer::new(CheckpointFormat::Mxfp4),
            architecture: Architecture::default(),
            inputs: None,
            warning: Once::new(),
        })
    }

    /// Reads its quantised layers with this importer, instead of by the configs beside its files.
    #[must_use]
    pub fn with_importer(self, importer: Importer) -> Self {
        Self { importer: Ok(Some(importer)), ..self }
    }

    /// Its linear layers and embeddings, whether they can be read or not, with their numbers in order.
    ///
    /// A name is that of the layer's tensors, less their last part: `blk.0.ffn_up` for `blk.0.ffn_up.weight`. Experts
    /// that are stored one by one, as `mlp.experts.0.up_proj` and so on, are listed once, as `mlp.experts.up_proj`.
    pub fn layer_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.layer_names.iter().map(String::as_str)
    }

    /// Reads a layer, a stack of experts, or one expert that has its own tensors. A last `.` or `.weight` in the name
    /// makes no difference.
    ///
    /// A config key or a tensor that could change the layer's result is applied, or refused by name.
    pub fn layer(&self, name: &str) -> Result<Layer> {
        let layer = self.read_layer(names::plain(name))?;
        if let Ok(Some(importer)) = &self.importer {
            self.warning.call_once(|| importer.warn_of_rounding());
        }
        Ok(layer)
    }

    /// Every tensor's name, sorted.
    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        self.files.names_under("")
    }

    /// A tensor as it is stored. Nothing is copied.
    pub fn tensor(&self, name: &str) -> Result<StoredTensor<'_>> {
        self.files.tensor(name)
    }

    /// The keys of its [metadata](Self::metadata), sorted.
    pub fn metadata_keys(&self) -> impl Iterator<Item = &str> {
        self.files.metadata_keys()
    }

    /// A value from a GGUF file's header, such as `general.architecture`, or a text from that of a safetensors file.
    pub fn metadata(&self, key: &str) -> Result<Option<Metadata>> {
        self.files.metadata(key)
    }

    /// Writes named layers as a safetensors file, from which [`Self::open`] gives them back exactly, in this and
    /// every later release. The file appears whole or not at all. Several in one folder make one model.
    ///
    /// ```
    /// # use warpweft::quant::{Layer, Model, QuantizedWeights, WeightFormat};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("int4.safetensors");
    /// let weights = QuantizedWeights::quantize(&[0.5; 4 * 64], [4, 64], WeightFormat::grouped(32))?;
    /// let layer = Layer::new(vec![weights])?;
    /// Model::save(&path, &[("up_proj", &layer)])?;
    /// assert_eq!(Model::open(&path)?.layer("up_proj")?, layer);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn save(path: impl AsRef<Path>, layers: &[(&str, &Layer)]) -> Result<()> {
        saved::write(path.as_ref(), layers)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({} layers)", self.layer_names.len())
    }
}
