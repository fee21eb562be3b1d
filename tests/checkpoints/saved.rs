//! warpweft's own files of layers. Never edit a sample in `tests/formats`: every release must open it.

use std::fs;

use fastrand::Rng;
use warpweft::quant::{Codes, Layer, Model, QuantizedWeights, WeightFormat, Zeros};

use crate::{Checkpoint, assert_refused, config_of, folder, values};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/layers-1.safetensors");

/// A layer of each kind of code, and some that have every other part. None depends on the quantiser.
pub fn layers() -> warpweft::Result<Vec<(String, Layer)>> {
    let weights = |kind: Codes, size: usize| {
        let room = if kind.bits() == 4 { 4 } else { kind.bits().max(8) };
        let codes = Vec::from_iter((0..2 * 64 * room / 8).map(|at| (at % 3) as u8));
        let scales = Vec::from_iter((1..=2 * 64usize.div_ceil(size)).map(|at| at as f32));
        QuantizedWeights::from_codes(kind, codes, scales, [2, 64], size)
    };
    let mut layers = Vec::new();
    for kind in Codes::all().take(12) {
        let size = if kind == Codes::Int5 { 32 } else { 16 };
        layers.push((format!("kinds.{kind}"), Layer::new(vec![weights(kind, size)?])?));
    }
    let usual = || weights(Codes::Integers, 32);
    let reordered = usual()?.with_groups([1, 0].repeat(32))?.with_zero_points(vec![1, 2, 3, 4])?;
    let k_quant =
        usual()?.with_offsets(vec![5.0, 6.0, 7.0, 8.0])?.with_block_factors(vec![[0.5, -2.0], [3.0, 4.0]])?;
    let per_channel = weights(Codes::E4M3, usize::MAX)?.with_row_factors(vec![1e-9, 7.0])?;
    layers.extend([
        ("experts".into(), Layer::new(vec![usual()?, reordered])?.with_bias(vec![1.0, 2.0, 3.0, 4.0])?),
        ("k_quant".into(), Layer::new(vec![k_quant])?),
        ("per_channel".into(), Layer::new(vec![per_channel])?),
    ]);
    Ok(layers)
}

#[test]
fn the_sample_of_the_first_format_opens_whole() {
    let (model, layers) = (Model::open(SAMPLE).unwrap(), layers().unwrap());
    assert_eq!(model.layer_names().len(), layers.len());
    layers.into_iter().for_each(|(name, layer)| assert_eq!(model.layer(&name), Ok(layer)));
}

#[test]
fn layers_come_back_exactly_also_from_several_files() {
    let mut layers = layers().unwrap();
    let format = WeightFormat::grouped(24).with_zeros(Zeros::Points);
    let odd = QuantizedWeights::quantize(&Vec::from_iter((0..3 * 51).map(|at| at as f32)), [3, 51], format);
    layers.push(("odd".into(), Layer::new(vec![odd.unwrap()]).unwrap()));
    layers.push((
        "fp8".into(),
        Checkpoint::fixture("fp8-block").layer(&config_of("fp8-block"), "layer").unwrap(),
    ));

    let (folder, named) =
        (folder(&[]), Vec::from_iter(layers.iter().map(|(name, layer)| (name.as_str(), layer))));
    Model::save(folder.path().join("a.safetensors"), &named[..1]).unwrap();
    Model::save(folder.path().join("b.safetensors"), &named[1..]).unwrap();
    assert!(
        safetensors::SafeTensors::deserialize(&fs::read(folder.path().join("b.safetensors")).unwrap())
            .is_ok()
    );
    let model = Model::open(folder.path()).unwrap();
    assert_eq!(model.layer_names().len(), layers.len());
    // The open model keeps the file that it mapped.
    #[cfg(unix)]
    Model::save(folder.path().join("b.safetensors"), &[]).unwrap();
    named.into_iter().for_each(|(name, layer)| assert_eq!(model.layer(name).as_ref(), Ok(layer)));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn bad_layers_names_and_paths_are_refused() {
    let (folder, layer) = (folder(&[]), layers().unwrap().remove(0).1);
    let save = |file, names: &[&str]| {
        Model::save(folder.path().join(file), &Vec::from_iter(names.iter().map(|&name| (name, &layer))))
    };
    assert_refused(save("a", &["up", "up."]), &["two layers are named 'up'"]);
    assert_refused(save("a", &["up", "up.0"]), &["'up.0' lies within"]);
    assert_refused(save("absent/a", &["up"]), &["cannot write", "absent"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    assert_refused(Layer::new(Vec::new()), &["no layers"]);
    assert_refused(layer.with_bias(vec![0.0; 3]), &["[1, 2]", "3 values"]);
}

#[test]
fn a_newer_or_damaged_file_is_read_or_refused() {
    let whole = fs::read(SAMPLE).unwrap();
    let explore = |bytes: &[u8]| {
        let folder = folder(&[("model.safetensors", bytes)]);
        let model = Model::open(folder.path())?;
        model
            .layer_names()
            .map(|name| model.layer(name).map(|layer| values(&layer).len()))
            .sum::<warpweft::Result<usize>>()
    };
    let digits = Vec::from_iter(
        (8..usize::from(u16::from_le_bytes([whole[0], whole[1]]))).filter(|&at| whole[at].is_ascii_digit()),
    );
    let with_digit = |at: usize, digit| [&whole[..at], &[digit], &whole[at + 1..]].concat();
    assert_refused(explore(&with_digit(digits[0], b'2')), &["format 2", "reads 1"]);
    let mut random = Rng::with_seed(1);
    let damaged =
        (0..300).map(|_| explore(&with_digit(digits[random.usize(..digits.len())], random.u8(b'0'..=b'9'))));
    assert!(damaged.filter(Result::is_err).count() > 150);
}
