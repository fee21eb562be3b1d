//! Quantisation configs, as each tool writes them.

use warpweft::quant::Importer;

use crate::{Checkpoint, assert_refused, configured, importer};

fn compressed(schemes: &[&str]) -> String {
    let group = |(index, weights)| format!(r#""group_{index}": {{"weights": {{{weights}}}}}"#);
    format!(r#"{{"config_groups": {{{}}}}}"#, Vec::from_iter(schemes.iter().enumerate().map(group)).join(","))
}

#[test]
fn every_spelling_gives_the_format_and_the_group_size() {
    let v2 = r#"{"quant_method": "GPTQ", "bits": 4, "group_size": 64, "checkpoint_format": "gptq_v2"}"#;
    for (json, format, size) in [
        (r#"{"bits": 4, "group_size": -1, "desc_act": true}"#.into(), "gptq", Importer::PER_CHANNEL),
        (format!("\u{FEFF}{{\"quantization_config\": {v2}}}"), "gptq_v2", 64),
        (
            format!(r#"{{"limit": [0, Infinity], "text_config": {{"quantization_config": {v2}}}}}"#),
            "gptq_v2",
            64,
        ),
        (r#"{"w_bit": 4, "q_group_size": 128, "version": "GEMM"}"#.into(), "awq", 128),
        (compressed(&[r#""num_bits": 4, "group_size": 32"#]), "compressed-tensors", 32),
    ] {
        assert_eq!(Importer::from_config(&json), importer(format).group_size(size), "{json}");
    }
}

#[test]
fn unsupported_variants_are_refused_by_name() {
    let gptq = |more| format!(r#"{{"quant_method": "gptq", "bits": 4, {more}}}"#);
    for (json, name) in [
        (r#"{"quant_method": "gptq", "bits": 8}"#.into(), "bits is 8"),
        (r#"{"quant_method": "gptq"}"#.into(), "gives no bits"),
        (r#"{"quant_method": "bitsandbytes"}"#.into(), "bitsandbytes"),
        (r#"{"quant_method": "awq", "bits": 4, "version": "gemv"}"#.into(), "gemv"),
        (r#"{"format": "nvfp4-pack-quantized", "config_groups": {}}"#.into(), "nvfp4"),
        (r#"{"hidden_size": 4096}"#.into(), "no quantization_config"),
        ("{".into(), "not JSON"),
        (gptq(r#""checkpoint_format": "marlin""#), "marlin"),
        (gptq(r#""is_marlin_format": true"#), "Marlin"),
        (gptq(r#""pack_dtype": "int16""#), "int16"),
        (gptq(r#""group_size": 0"#), "group_size is 0"),
        (gptq(r#""format": "gptq", "checkpoint_format": "gptq_v2""#), "disagree"),
        (compressed(&[r#""num_bits": 4, "type": "float""#]), "float"),
        (compressed(&[r#""num_bits": 8"#]), "num_bits is 8"),
        (compressed(&[r#""num_bits": 4, "strategy": "block""#]), "block"),
    ] {
        assert_refused(Importer::from_config(&json), &[name]);
    }
    assert_refused(configured("awq").group_size(64), &["64 contradicts the config's 32"]);
}

#[test]
fn among_mixed_schemes_a_layer_takes_the_one_that_fits() {
    let schemes =
        [r#""num_bits": 8"#, r#""num_bits": 4, "group_size": 128"#, r#""num_bits": 4, "group_size": 32"#];
    let dynamic = r#"{"bits": 4, "sym": false, "group_size": 128, "dynamic": {"+:.*": {"group_size": 32}}}"#;
    for (fixture, json) in [("compressed-tensors", compressed(&schemes)), ("gptq", dynamic.into())] {
        let layer = Checkpoint::fixture(fixture);
        assert_eq!(
            layer.read(&Importer::from_config(&json).unwrap()).unwrap().dequantize(),
            layer.expected().1
        );
    }
}
