//! The importers and the quantiser. `make_fixtures.py` makes `data/` with each format's own packer.

mod configs;
mod importers;
mod narrow;
mod rounding;

use std::collections::BTreeMap;
use std::fs;

use safetensors::SafeTensors;
use warpweft::quant::{Importer, QuantizedWeights, StoredTensor};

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
    fn with(mut self, name: &str, data_type: &str, shape: &[usize], pattern: &[u8]) -> Self {
        let width = data_type.trim_start_matches(char::is_alphabetic).parse::<usize>().unwrap() / 8;
        let bytes = pattern.iter().copied().cycle().take(width * shape.iter().product::<usize>());
        self.0.insert(format!("{PREFIX}{name}"), (data_type.into(), shape.into(), bytes.collect()));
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

    /// The shape and the weights that the maker's dequantiser gave.
    fn expected(&self) -> ([usize; 2], Vec<f32>) {
        let (data_type, shape, bytes) = &self.0["expected"];
        let values = match data_type.as_str() {
            "F16" => {
                bytes.as_chunks().0.iter().map(|&it| warpweft::f16::from_le_bytes(it).to_f32()).collect()
            }
            _ => bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)).collect(),
        };
        ([shape[0], shape[1]], values)
    }
}

fn data(name: &str) -> String {
    format!("{}/tests/checkpoints/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn importer(format: &str) -> Importer {
    Importer::new(format.parse().unwrap())
}

fn configured(fixture: &str) -> Importer {
    Importer::from_config(&fs::read_to_string(data(&format!("{fixture}.json"))).unwrap()).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: warpweft::Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("nothing was refused for {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{parts:?} are not all in: {error}");
}
