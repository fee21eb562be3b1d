//! GGUF files that the gguf package wrote, whole and damaged.

use std::fs;

use fastrand::Rng;
use warpweft::quant::{Metadata, Model};

use crate::{assert_refused, data, folder, values};

const PARTS: [&str; 2] = ["split-00001-of-00002.gguf", "split-00002-of-00002.gguf"];

fn assert_matches_maker(model: &Model, name: &str) {
    let (layer, expected) = (model.layer(name).unwrap(), model.tensor(&format!("expected.{name}")).unwrap());
    assert_eq!(layer.weights()[0].shape(), *expected.shape().last_chunk().unwrap());
    assert_eq!(values(&layer), expected.to_f32().unwrap(), "{name}");
}

/// Reads all that a file of these bytes offers, and returns how many layers loaded.
fn explore(bytes: &[u8]) -> warpweft::Result<usize> {
    let folder = folder(&[("model.gguf", bytes)]);
    let model = Model::open(folder.path())?;
    model.metadata_keys().try_for_each(|key| model.metadata(key).map(drop))?;
    assert!(
        model
            .tensor_names()
            .flat_map(|name| model.tensor(name))
            .all(|tensor| tensor.bytes().len() < bytes.len())
    );
    Ok(model
        .layer_names()
        .flat_map(|name| model.layer(name))
        .filter(|layer| !values(layer).is_empty())
        .count())
}

#[test]
fn every_type_gives_exactly_what_the_package_dequantises() {
    let model = Model::open(data("types.gguf")).unwrap();
    assert_eq!(model.layer_names().len(), 16);
    model.layer_names().for_each(|name| assert_matches_maker(&model, name));
}

#[test]
fn a_model_reads_alike_whole_and_from_any_of_its_parts() {
    let [first, second] = PARTS.map(|name| fs::read(data(name)).unwrap());
    let folder = folder(&[(PARTS[0], &first), (PARTS[1], &second)]);
    for path in [
        data("model.gguf").into(),
        folder.path().join(PARTS[0]),
        folder.path().join(PARTS[1]),
        folder.path().into(),
    ] {
        let model = Model::open(path).unwrap();
        assert_eq!(Vec::from_iter(model.layer_names()), ["blk.2.ffn_up", "blk.10.ffn_up_exps", "output"]);
        ["blk.2.ffn_up", "blk.10.ffn_up_exps"]
            .into_iter()
            .for_each(|name| assert_matches_maker(&model, name));
        for name in ["blk.2.ffn_up", "blk.2.ffn_up.", "blk.2.ffn_up.weight"] {
            assert_eq!(model.layer(name).unwrap().bias().unwrap(), [10.0, 20.0]);
        }
        let experts = model.layer("blk.10.ffn_up_exps").unwrap();
        assert_eq!(
            (experts.shape(), experts.bias().unwrap()),
            ([3, 2, 32].into(), &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0][..])
        );
        assert_refused(model.layer("output"), &["'output.weight'", "IQ2_XXS", "not supported"]);
        assert_refused(model.layer("blk.3.ffn_up"), &["no layer 'blk.3.ffn_up'"]);
        assert_eq!(model.tensor("output_norm.weight").unwrap().to_f32().unwrap(), [1.0, 2.0, 3.0]);
        assert_eq!(model.metadata("general.architecture"), Ok(Some(Metadata::Text("llama".into()))));
    }
}

#[test]
fn every_kind_of_metadata_is_read() {
    use Metadata::{Bool, Float, Integer, List, Text};
    let model = Model::open(data("model.gguf")).unwrap();
    for (key, value) in [
        ("test.integer", Integer(-2)),
        ("test.large", Integer(u64::MAX.into())),
        ("test.float", Float(0.5)),
        ("test.bool", Bool(true)),
        ("test.nested", List(vec![List(vec![Integer(1)]), List(vec![Integer(2), Integer(3)])])),
        ("tokenizer.ggml.tokens", List(vec![Text("a".into()), Text("é".into())])),
    ] {
        assert!(model.metadata_keys().any(|listed| listed == key));
        assert_eq!(model.metadata(key), Ok(Some(value)));
    }
    assert_eq!(model.metadata("test.absent"), Ok(None));
}

#[test]
fn a_missing_renamed_or_misplaced_part_is_named() {
    let first = fs::read(data(PARTS[0])).unwrap();
    let open = |files: &[(&str, &[u8])]| Model::open(folder(files).path());
    assert_refused(open(&[(PARTS[0], &first)]), &[PARTS[1], "missing"]);
    assert_refused(open(&[("renamed.gguf", &first)]), &["one of 2 parts"]);
    assert_refused(open(&[(PARTS[0], &first), (PARTS[1], &first)]), &["is not part 2 of 2"]);
    assert_refused(open(&[("a.gguf", &first), ("b.gguf", &first)]), &["several models", "a.gguf, b.gguf"]);
}

#[test]
fn a_file_cut_anywhere_says_so() {
    let whole = fs::read(data("model.gguf")).unwrap();
    // The last tensor is padded to 32 bytes.
    for length in (4..whole.len() - 32).step_by(3) {
        assert_refused(explore(&whole[..length]), &["model.gguf", "truncated"]);
    }
}

#[test]
fn headers_that_would_exhaust_the_host_are_refused() {
    let header = |version: u32, counts: [u64; 2], rest: &[u8]| {
        [b"GGUF", &version.to_le_bytes()[..], bytemuck::cast_slice(&counts), rest].concat()
    };
    let list_of = |kind: u32, count: u64| [&kind.to_le_bytes()[..], &count.to_le_bytes()].concat();
    let entry = |value: &[u8]| [&[0; 8][..], &9u32.to_le_bytes(), value].concat();
    for (bytes, cause) in [
        (header(3, [u64::MAX, 0], &[]), "damaged"),
        (header(3, [0, u64::MAX], &[]), "damaged"),
        (header(3, [0, 1], &[0xFF; 16]), "damaged"),
        (header(3, [0, 1], &entry(&list_of(8, u64::MAX))), "damaged"),
        (header(3, [0, 1], &entry(&list_of(10, 1 << 61))), "damaged"),
        (header(3, [0, 1], &entry(&list_of(9, 1).repeat(100_000))), "nest"),
        (header(1, [0, 0], &[]), "version 1"),
        (header(3u32.swap_bytes(), [0, 0], &[]), "big-endian"),
    ] {
        assert_refused(explore(&bytes), &[cause]);
    }
}

#[test]
fn a_damaged_header_is_read_or_refused() {
    const HEADER_BYTES: usize = 900;
    let (whole, mut random, mut outcomes) =
        (fs::read(data("model.gguf")).unwrap(), Rng::with_seed(1), [0; 2]);
    for _ in 0..4000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(4..HEADER_BYTES);
            let extreme = [0, 1, 1 << 31, 1 << 32, 1 << 63, u64::MAX][random.usize(..6)];
            match random.u8(..3) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] = random.u8(..44),
                _ => bytes[at..at + 8].copy_from_slice(&extreme.to_le_bytes()),
            }
        }
        outcomes[usize::from(explore(&bytes).is_ok_and(|layers| layers > 0))] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}
