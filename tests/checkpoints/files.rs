//! Folders, indexes and shards, as people really have them.

use std::fs;

use tempfile::TempDir;
use warpweft::quant::Model;

use crate::{Checkpoint, assert_refused, folder, importer, nines, values};

const CONFIG: &str = "{\n  \"quantization_config\": {\"quant_method\": \"gptq\", \"bits\": 4}\n}\n";
const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const INDEX: &str = "model.safetensors.index.json";
const POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 4096\n";

/// `layer` has its bias in the second shard, and `head` lies whole in the first.
fn sharded() -> TempDir {
    let first = nines(32, 1, 0x7777_7777).floats("head.weight", &[2, 16], &[3.0]);
    let second = Checkpoint::default().floats("layer.bias", &[8], &[100.0]);
    let places = first.0.keys().map(|name| (name.clone(), SHARDS[0].into()));
    let map = serde_json::Map::from_iter(places.chain([("layer.bias".into(), SHARDS[1].into())]));
    let index = format!("{:#}", serde_json::json!({"metadata": {"total_size": 1}, "weight_map": map}));
    folder(&[
        (SHARDS[0], &first.to_bytes()),
        (SHARDS[1], &second.to_bytes()),
        (INDEX, index.as_bytes()),
        ("config.json", CONFIG.as_bytes()),
    ])
}

#[track_caller]
fn assert_whole(folder: &TempDir, entries: &[&str]) {
    for entry in entries {
        let model = Model::open(folder.path().join(entry)).unwrap();
        assert_eq!(Vec::from_iter(model.layer_names()), ["head", "layer"]);
        let layer = model.layer("layer").unwrap();
        assert_eq!((values(&layer), layer.bias()), (vec![1.0; 256], Some(&[100.0; 8][..])), "{entry}");
    }
}

#[test]
fn a_folder_its_index_and_each_shard_give_the_whole_model() {
    let folder = sharded();
    assert_whole(&folder, &["", INDEX, SHARDS[0], SHARDS[1]]);
    fs::remove_file(folder.path().join(INDEX)).unwrap();
    fs::write(folder.path().join("._model.safetensors"), "what macOS leaves behind").unwrap();
    assert_whole(&folder, &["", SHARDS[0], SHARDS[1]]);
}

#[test]
fn configs_and_indexes_may_be_saved_in_any_way() {
    let on_windows = |text: String| format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let encodings: [fn(String) -> Vec<u8>; 2] =
        [String::into_bytes, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
    for encode in encodings {
        let folder = sharded();
        for path in [INDEX, "config.json"].map(|name| folder.path().join(name)) {
            fs::write(&path, encode(on_windows(fs::read_to_string(&path).unwrap()))).unwrap();
        }
        assert_whole(&folder, &["", INDEX, SHARDS[0]]);
    }
}

#[test]
#[cfg(unix)]
fn a_hubs_cache_of_links_reads_as_plain_files() {
    let (snapshot, blobs) = (sharded(), folder(&[]));
    for (number, name) in [SHARDS[0], SHARDS[1], INDEX, "config.json"].into_iter().enumerate() {
        let (link, blob) = (snapshot.path().join(name), blobs.path().join(number.to_string()));
        fs::rename(&link, &blob).and_then(|()| std::os::unix::fs::symlink(&blob, &link)).unwrap();
    }
    assert_whole(&snapshot, &["", INDEX, SHARDS[0]]);
}

#[test]
fn a_missing_shard_refuses_the_layers_that_it_could_change() {
    let folder = sharded();
    fs::remove_file(folder.path().join(SHARDS[1])).unwrap();
    assert_refused(Model::open(folder.path()), &[SHARDS[1], "cannot read"]);
    let model = Model::open(folder.path().join(SHARDS[0])).unwrap();
    assert_eq!(values(&model.layer("head").unwrap()), [3.0; 32]);
    assert_refused(model.layer("layer"), &["'layer.bias'", SHARDS[1], "missing"]);
    fs::remove_file(folder.path().join(INDEX)).unwrap();
    assert_refused(Model::open(folder.path().join(SHARDS[0])), &[SHARDS[1], "missing"]);
}

#[test]
fn a_file_that_is_not_what_it_should_be_is_explained() {
    let whole = fs::read(sharded().path().join(SHARDS[1])).unwrap();
    for (name, bytes, cause) in [
        (SHARDS[1], &whole[..whole.len() - 1], "truncated"),
        (SHARDS[1], POINTER, "Git LFS pointer"),
        (SHARDS[1], b"<!DOCTYPE html><html>", "web page"),
        (SHARDS[1], b"PK\x03\x04\x14\0\x08\x08archive/data.pkl", "PyTorch"),
        (SHARDS[1], &Checkpoint::default().to_bytes(), "lacks it"),
        (INDEX, POINTER, "Git LFS pointer"),
        (INDEX, b"{}", "weight_map"),
        ("config.json", POINTER, "Git LFS pointer"),
        ("config.json", b"{", "not JSON"),
    ] {
        let folder = sharded();
        fs::write(folder.path().join(name), bytes).unwrap();
        assert_refused(Model::open(folder.path()).and_then(|model| model.layer("layer")), &[name, cause]);
    }
    assert_refused(
        Model::open(folder(&[("model.gguf", POINTER)]).path()),
        &["model.gguf", "Git LFS pointer"],
    );
    assert_refused(Model::open(folder(&[]).path()), &["no .safetensors or .gguf"]);
    let twice = folder(&[("a.safetensors", &whole), ("b.safetensors", &whole)]);
    assert_refused(Model::open(twice.path()).unwrap().tensor("layer.bias"), &["twice", "b.safetensors"]);
}

#[test]
fn a_file_with_no_config_needs_an_importer() {
    let folder = folder(&[("model.safetensors", &nines(32, 1, 0x7777_7777).to_bytes())]);
    let model = Model::open(folder.path()).unwrap();
    assert_refused(model.layer("layer"), &["'layer.qweight'", "no config"]);
    assert_eq!(values(&model.with_importer(importer("gptq_v2")).layer("layer").unwrap()), [2.0; 256]);
}
