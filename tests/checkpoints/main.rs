//! Models on disk, the importers and the quantiser. The scripts here make `data/` with each format's own packer.

mod configs;
mod experts;
mod files;
mod gguf;
mod importers;
mod joined;
mod makers;
mod narrow;
mod real;
mod rounding;
mod saved;

use std::collections::BTreeMap;
use std::fs;

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use tempfile::TempDir;
use warpweft::quant::{Importer, Layer, Model, QuantizedWeights, StoredTensor};

const PREFIX: &str = "layer.";

/// Tensors by name, each as its type, shape and bytes.
#[derive(Clone, Default)]
struct Checkpoint(BTreeMap<String, (String, Vec<usize>, Vec<u8>)>);

impl Checkpoint {
    fn fixture(name: &str) -> Self {
        let bytes = fs::read(data(&format!("{name}.safetensors"))).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
        Self(
            tensors
                .map(|(name, it)| (name, (it.dtype().to_string(), it.shape().into(), it.data().into())))
                .collect(),
        )
    }

    /// Sets a tensor of the layer, filled by repeating `pattern`.
    fn with(self, name: &str, data_type: &str, shape: &[usize], pattern: &[u8]) -> Self {
        self.named(&format!("{PREFIX}{name}"), data_type, shape, pattern)
    }

    fn floats(self, name: &str, shape: &[usize], pattern: &[f32]) -> Self {
        self.named(name, "F32", shape, bytemuck::cast_slice(pattern))
    }

    fn named(mut self, name: &str, data_type: &str, shape: &[usize], pattern: &[u8]) -> Self {
        let width = dtype(data_type).bitsize() / 8;
        let bytes = pattern.iter().copied().cycle().take(width * shape.iter().product::<usize>());
        self.0.insert(name.into(), (data_type.into(), shape.into(), bytes.collect()));
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.0.remove(&format!("{PREFIX}{name}")).unwrap();
        self
    }

    fn stored(&mut self, name: &str) -> &mut (String, Vec<usize>, Vec<u8>) {
        self.0.get_mut(&format!("{PREFIX}{name}")).unwrap()
    }

    fn read(&self, importer: &Importer) -> warpweft::Result<QuantizedWeights> {
        importer.read(PREFIX, |name| {
            self.0.get(name).map(|(kind, shape, bytes)| StoredTensor::new(kind, shape, bytes))
        })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let views = self.0.iter().map(|(name, (data_type, shape, bytes))| {
            (name, TensorView::new(dtype(data_type), shape.clone(), bytes).unwrap())
        });
        safetensors::serialize(views, None).unwrap()
    }

    /// A model's folder that holds these tensors and this `config.json`.
    fn folder(&self, config: &str) -> TempDir {
        folder(&[("model.safetensors", &self.to_bytes()), ("config.json", config.as_bytes())])
    }

    fn layer(&self, config: &str, name: &str) -> warpweft::Result<Layer> {
        Model::open(self.folder(config).path())?.layer(name)
    }

    /// The shape and the weights that the maker's dequantiser gave.
    fn expected(&self) -> ([usize; 2], Vec<f32>) {
        let (data_type, shape, bytes) = &self.0["expected"];
        let values = match data_type.as_str() {
            "F16" => {
                bytes.as_chunks().0.iter().map(|&it| warpweft::f16::from_le_bytes(it).to_f32()).collect()
            }
            _ => bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)).collect(),
        };
        (*shape.last_chunk().unwrap(), values)
    }
}

fn dtype(name: &str) -> safetensors::Dtype {
    serde_json::from_value(name.into()).unwrap()
}

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

/// The weights of every expert.
fn values(layer: &Layer) -> Vec<f32> {
    layer.weights().iter().flat_map(QuantizedWeights::dequantize).collect()
}

/// A GPTQ layer of eight outputs and `groups` groups, with every code 9 and every scale 1.
fn nines(k: usize, groups: usize, zeros: u32) -> Checkpoint {
    Checkpoint::default()
        .with("qweight", "I32", &[k / 8, 8], &[0x99])
        .with("qzeros", "I32", &[groups, 1], &zeros.to_le_bytes())
        .with("scales", "F32", &[groups, 8], &1f32.to_le_bytes())
}

fn config_of(fixture: &str) -> String {
    fs::read_to_string(data(&format!("{fixture}.json"))).unwrap()
}

fn data(name: &str) -> String {
    format!("{}/tests/checkpoints/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn importer(format: &str) -> Importer {
    Importer::new(format.parse().unwrap())
}

fn configured(fixture: &str) -> Importer {
    Importer::from_config(&config_of(fixture)).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: warpweft::Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("nothing was refused for {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{parts:?} are not all in: {error}");
}
