//! Each format against its maker's files, and against damaged ones.

use fastrand::Rng;
use warpweft::quant::Importer;

use crate::{Checkpoint, assert_refused, configured, importer, nines};

/// Each fixture and its format. The first five have a config.
const FIXTURES: [(&str, &str); 18] = [
    ("gptq", "gptq"),
    ("gptq_v2", "gptq_v2"),
    ("awq", "awq"),
    ("compressed-tensors", "compressed-tensors"),
    ("compressed-tensors-channel", "compressed-tensors"),
    ("gptq-channel", "gptq"),
    ("q4_0", "q4_0"),
    ("q4_1", "q4_1"),
    ("matmulnbits", "matmulnbits"),
    ("matmulnbits-symmetric", "matmulnbits"),
    ("matmulnbits-8", "matmulnbits"),
    ("matmulnbits-8-one-block", "matmulnbits"),
    ("matmulnbits-padded-block", "matmulnbits"),
    ("gptq-8", "gptq"),
    ("compressed-tensors-8", "compressed-tensors"),
    ("compressed-tensors-int8", "compressed-tensors"),
    ("compressed-tensors-mxfp4", "compressed-tensors"),
    ("modelopt-fp8-channel", "modelopt"),
];

#[track_caller]
fn assert_matches_maker(name: &str, checkpoint: &Checkpoint, importer: Importer) {
    let (shape, expected) = checkpoint.expected();
    let layer = checkpoint.read(&importer.inputs(shape[1])).unwrap();
    assert_eq!((layer.shape(), layer.dequantize()), (shape, expected), "{name}");
}

#[test]
fn every_format_gives_exactly_what_its_maker_dequantises() {
    for (name, format) in FIXTURES {
        assert_matches_maker(name, &Checkpoint::fixture(name), importer(format));
    }
    for (name, _) in &FIXTURES[..5] {
        assert_matches_maker(name, &Checkpoint::fixture(name), configured(name));
    }
}

#[test]
fn the_gptq_versions_differ_by_one_in_each_zero_point() {
    for (format, sum) in [("gptq", 32.0), ("gptq_v2", 64.0)] {
        let weights = nines(32, 1, 0x7777_7777).read(&importer(format)).unwrap().dequantize();
        assert_eq!(weights[..32].iter().sum::<f32>(), sum, "{format}");
    }
}

#[test]
fn a_gptq_v1_zero_point_of_zero_borrows_from_its_neighbour() {
    let weights = nines(32, 1, 0x7777_76F7).read(&importer("gptq")).unwrap().dequantize();
    let points = Vec::from_iter(weights.iter().step_by(32).map(|weight| 9.0 - weight));
    assert_eq!(points, [8.0, 0.0, 8.0, 8.0, 8.0, 8.0, 8.0, 8.0]);
}

#[test]
fn a_group_size_is_never_guessed_where_the_last_group_may_be_partial() {
    let layer = nines(160, 2, 0);
    assert_refused(layer.read(&importer("gptq")), &["'layer.scales'", "give the group size"]);
    for size in [80, 128] {
        assert_eq!(
            layer.read(&importer("gptq").group_size(size).unwrap()).unwrap().format().group_size().unwrap(),
            size
        );
    }
    assert_refused(layer.read(&importer("gptq").group_size(64).unwrap()), &["2 groups", "size of 64"]);
    assert_eq!(nines(960, 10, 0).read(&importer("gptq")).unwrap().format().group_size(), Some(96));
}

#[test]
fn matmulnbits_takes_flat_tensors_and_float_zero_points() {
    let mut flat = Checkpoint::fixture("matmulnbits");
    for name in ["scales", "zero_points"] {
        let (_, shape, _) = flat.stored(name);
        *shape = vec![shape.iter().product()];
    }
    assert_matches_maker("flat", &flat, importer("matmulnbits"));

    let layer = Checkpoint::default()
        .with("B", "U8", &[1, 1, 8], &[0x31])
        .with("scales", "F32", &[1], &(-2f32).to_le_bytes())
        .with("zero_points", "F32", &[1], &1.5f32.to_le_bytes());
    assert_eq!(layer.read(&importer("matmulnbits")).unwrap().dequantize(), [1.0, -3.0].repeat(8));
}

#[test]
fn matmulnbits_asks_for_the_group_size_where_the_width_is_open() {
    let codes = Vec::from_iter(0..32);
    let layer =
        Checkpoint::default().with("B", "U8", &[1, 1, 32], &codes).floats("layer.scales", &[1], &[1.0]);
    assert_refused(layer.read(&importer("matmulnbits").inputs(20)), &["'layer.B'", "give the group size"]);
    for (size, first) in [(32, [-128.0, -127.0, -126.0]), (64, [-8.0, -8.0, -7.0])] {
        let importer = importer("matmulnbits").inputs(20).group_size(size).unwrap();
        assert_eq!(layer.read(&importer).unwrap().dequantize()[..3], first);
    }
}

#[test]
fn compressed_tensors_follows_its_activation_order() {
    let layer = |order: &[i32]| {
        let layer = Checkpoint::default()
            .with("weight_packed", "I32", &[1, 4], &[0x99])
            .with("weight_shape", "I64", &[2], bytemuck::cast_slice(&[1i64, 32]))
            .with("weight_scale", "F32", &[1, 2], bytemuck::cast_slice(&[1f32, 2.0]))
            .with("weight_g_idx", "I32", &[32], bytemuck::cast_slice(order));
        layer.read(&importer("compressed-tensors")).unwrap().dequantize()
    };
    assert_eq!(layer(&[1, 0]), [2.0, 1.0].repeat(16));
    assert_eq!(layer(&[-1]), [[1.0; 16], [2.0; 16]].concat());
}

#[test]
fn errors_name_the_tensor_and_what_was_expected() {
    let gptq = || nines(64, 2, 0);
    for (layer, format, parts) in [
        (gptq().without("qzeros"), "gptq", ["'layer.qzeros'", "missing"]),
        (gptq(), "awq", ["'layer.qweight'", "[K, N/8], which is [8, 1]"]),
        (gptq().with("qzeros", "I32", &[3, 1], &[0]), "gptq", ["'layer.qzeros'", "[2, 1]"]),
        (gptq().with("scales", "I32", &[2, 8], &[0]), "gptq", ["'layer.scales'", "F16 or BF16 or F32"]),
        (gptq().with("g_idx", "I32", &[63], &[0]), "gptq", ["'layer.g_idx'", "[64]"]),
        (gptq().with("g_idx", "I32", &[64], &[2, 0, 0, 0]), "gptq", ["'layer.g_idx'", "group 2"]),
        (Checkpoint::fixture("q4_0"), "q4_1", ["'layer.blocks'", "K/32 * 20"]),
    ] {
        assert_refused(layer.read(&importer(format)), &parts);
    }
    assert_refused(Checkpoint::fixture("gptq-8").read(&configured("gptq")), &["'layer.qzeros'", "8-bit"]);
    assert_refused(gptq().read(&importer("gptq").inputs(60)), &["'layer.qweight'", "K must be 60"]);
    assert_refused(Checkpoint::fixture("gptq").without("g_idx").read(&configured("gptq")), &["g_idx"]);
    let unsigned = Checkpoint::fixture("compressed-tensors").without("weight_zero_point");
    assert_refused(unsigned.read(&configured("compressed-tensors")), &["weight_zero_point", "config"]);
}

#[test]
fn a_damaged_tensor_is_read_or_refused_by_name() {
    let mut random = Rng::with_seed(1);
    for (fixture, format) in FIXTURES {
        let whole = Checkpoint::fixture(fixture);
        let names = Vec::from_iter(whole.0.keys().filter_map(|name| name.strip_prefix(crate::PREFIX)));
        for _ in 0..300 {
            let (mut layer, name) = (whole.clone(), names[random.usize(..names.len())]);
            let (data_type, mut shape, _) = layer.stored(name).clone();
            let Some(axis) = random.choice(0..shape.len()) else { continue };
            match random.u8(..4) {
                0 => random.fill(&mut layer.stored(name).2),
                1 => layer.stored(name).1[axis] = random.usize(..),
                2 => layer.stored(name).1.push(1),
                _ => {
                    shape[axis] = random.usize(..2 * shape[axis] + 2);
                    layer = layer.with(name, &data_type, &shape, &[random.u8(..2)]);
                }
            }
            match layer.read(&importer(format)) {
                Ok(weights) => {
                    assert_eq!(weights.dequantize().len(), weights.shape().iter().product::<usize>())
                }
                Err(error) => assert!(error.to_string().contains("tensor 'layer."), "{error}"),
            }
        }
    }
}
