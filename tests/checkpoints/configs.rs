//! Quantisation configs, as each tool writes them.

use serde_json::{Value, json};
use warpweft::quant::{Codes, Importer, Model};

use crate::{Checkpoint, assert_refused, config_of, configured, folder, nines, values};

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
        let importer = Importer::from_config(&json).unwrap();
        assert_eq!(importer.format().to_string(), format, "{json}");
        assert_eq!(importer.clone().group_size(size).as_ref(), Ok(&importer), "{json}");
        assert_refused(importer.group_size(48), &["contradicts"]);
    }
}

#[test]
fn unsupported_variants_are_refused_by_name() {
    let gptq = |more| format!(r#"{{"quant_method": "gptq", "bits": 4, {more}}}"#);
    for (json, name) in [
        (r#"{"quant_method": "gptq", "bits": 3}"#.into(), "bits is 3"),
        (r#"{"quant_method": "gptq"}"#.into(), "gives no bits"),
        (r#"{"quant_method": "bitsandbytes"}"#.into(), "bitsandbytes"),
        (r#"{"quant_method": "awq", "bits": 4, "version": "gemv"}"#.into(), "gemv"),
        (r#"{"format": "marlin-24", "config_groups": {}}"#.into(), "marlin-24"),
        (r#"{"hidden_size": 4096}"#.into(), "no quantization_config"),
        ("{".into(), "not JSON"),
        (gptq(r#""checkpoint_format": "marlin""#), "marlin"),
        (gptq(r#""is_marlin_format": true"#), "Marlin"),
        (gptq(r#""pack_dtype": "int16""#), "int16"),
        (gptq(r#""group_size": 0"#), "group_size is 0"),
        (gptq(r#""format": "gptq", "checkpoint_format": "gptq_v2""#), "disagree"),
        (compressed(&[r#""num_bits": 4, "type": "codebook""#]), "codebook"),
        (compressed(&[r#""num_bits": 6"#]), "num_bits is 6"),
        (compressed(&[r#""num_bits": 4, "strategy": "block""#]), "block_structure"),
        (gptq(r#""sym": "yes""#), "sym is \"yes\""),
        (r#"{"quant_method": "fp8", "fmt": "e5m2"}"#.into(), "e5m2"),
        (r#"{"quantization": {"quant_algo": "NVFP4_AWQ", "pre_quant_scale": true}}"#.into(), "NVFP4_AWQ"),
        (r#"{"quant_method": "auto-round", "bits": 4, "packing_format": "mlx"}"#.into(), "mlx"),
        (r#"{"quant_method": "auto-round", "bits": 4, "data_type": "nf4"}"#.into(), "nf4"),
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

/// A fixture's config, with one more key in the object at `place`.
fn extended(fixture: &str, place: &str, key: &str, value: Value) -> String {
    let mut config: Value = serde_json::from_str(&config_of(fixture)).unwrap();
    config.pointer_mut(place).unwrap()[key] = value;
    config.to_string()
}

#[test]
fn a_key_that_is_not_understood_refuses_the_layer_unless_it_is_blank() {
    const INNER: &str = "/quantization_config";
    for (fixture, place, key) in [
        ("gptq", "", "rotation"),
        ("gptq", "", "adapter"),
        ("awq", INNER, "smoothing"),
        ("auto-round", "", "rotation_config"),
        ("auto-round", "/extra_config/layer", "super_bits"),
        ("fp8-block", INNER, "weight_scale_semantics"),
        ("gpt-oss", INNER, "swizzle"),
        ("modelopt-nvfp4", "/quantization", "pre_quant_scale"),
        ("modelopt-nvfp4", "", "lora_rank"),
        ("compressed-tensors", INNER, "moe_sparsity_config"),
        ("compressed-tensors", "/quantization_config/config_groups/group_0", "offsets"),
        ("compressed-tensors", "/quantization_config/config_groups/group_0/weights", "sub_block_structure"),
    ] {
        let read = |value| Checkpoint::fixture(fixture).layer(&extended(fixture, place, key, value), "layer");
        assert_refused(read(json!("on")), &["config.json", key]);
        assert_eq!(read(json!({})), Checkpoint::fixture(fixture).layer(&config_of(fixture), "layer"));
    }
}

#[test]
fn transforms_and_sparsity_are_read_only_where_the_stored_weights_hold_them() {
    let fixture = Checkpoint::fixture("compressed-tensors");
    let read = |key, value| {
        fixture.layer(&extended("compressed-tensors", "/quantization_config", key, value), "layer")
    };
    let at = |place| json!({"config_groups": {"R": {"type": "hadamard", "apply": [{"targets": ["Linear"], "location": place}]}}});
    for place in ["input", "output"] {
        assert_refused(read("transform_config", at(place)), &["transform_config", place]);
    }
    assert_refused(
        read("sparsity_config", json!({"format": "sparse-24-bitmask"})),
        &["sparsity_config", "bitmask"],
    );
    for (key, value) in
        [("transform_config", at("weight_input")), ("sparsity_config", json!({"format": "dense"}))]
    {
        assert_eq!(values(&read(key, value).unwrap()), fixture.expected().1);
    }
}

#[test]
fn a_tensor_that_is_not_applied_refuses_the_layer() {
    for (fixture, part, length) in [
        ("modelopt-nvfp4", "pre_quant_scale", 64),
        ("modelopt-nvfp4", "input_scale", 64),
        ("modelopt-fp8", "weight_scale_2", 1),
        ("fp8-tensor", "weight_scale", 1),
        ("compressed-tensors", "weight_global_scale", 1),
        ("compressed-tensors", "R_input.weight", 4),
        ("compressed-tensors-fp8-tensor", "weight_zero_point", 1),
        ("gptq", "lora_A.weight", 4),
        ("awq", "input_scale", 1),
    ] {
        let name = format!("layer.{part}");
        let layer = Checkpoint::fixture(fixture).floats(&name, &[length], &[2.0]);
        assert_refused(layer.layer(&config_of(fixture), "layer"), &[&name]);
    }
    let unrounded = Checkpoint::default().floats("layer.weight", &[2, 16], &[1.0]);
    assert_refused(
        unrounded.floats("layer.weight_scale", &[1], &[2.0]).layer("{}", "layer"),
        &["'layer.weight_scale'"],
    );
    let unscaled = Checkpoint::fixture("modelopt-nvfp4").without("weight_scale_2");
    assert_refused(unscaled.layer(&config_of("modelopt-nvfp4"), "layer"), &["weight_scale_2", "missing"]);
}

#[test]
fn each_layer_has_the_width_that_the_config_gives_its_name() {
    // With eight outputs, the shapes alone would fit two bits as well as four.
    let mut model = Checkpoint::default().floats("lm_head.weight", &[2, 16], &[1.0]);
    for name in ["model.up", "model.down", "model.odd"] {
        model.0.extend(nines(32, 1, 0).0.into_iter().map(|(part, it)| (part.replace("layer", name), it)));
    }
    for (list, [narrow, odd]) in
        [("dynamic", [r"+:.*\.down", r"+:^model\.odd$"]), ("extra_config", ["model.down", "o.+d$"])]
    {
        let config =
            json!({"quant_method": "gptq", "bits": 4, list: {narrow: {"bits": 2}, odd: {"bits": 3}}})
                .to_string();
        let kind = |name| {
            model
                .layer(&config, name)
                .map(|layer| (layer.weights()[0].format().codes(), layer.shape().columns))
        };
        assert_eq!(kind("model.up"), Ok((Codes::Integers, 32)));
        assert_eq!(kind("model.down"), Ok((Codes::Int2, 64)));
        assert_eq!(kind("lm_head"), Ok((Codes::F32, 16)));
        assert_refused(kind("model.odd"), &["bits is 3"]);
    }
    let unsure = json!({"quant_method": "gptq", "bits": 4, "dynamic": {"+:(?!lm_head)": {"bits": 2}}});
    assert_refused(model.layer(&unsure.to_string(), "model.up"), &["two of the config's schemes"]);
}

#[test]
fn modelopt_may_give_each_layer_its_own_algorithm() {
    let layers = json!({"layer": {"quant_algo": "NVFP4", "group_size": 16}, "other": {"quant_algo": "FP8"}});
    let config =
        json!({"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}).to_string();
    assert_eq!(
        Checkpoint::fixture("modelopt-nvfp4").layer(&config, "layer").unwrap().shape(),
        [6, 64].into()
    );
    assert_refused(
        Checkpoint::fixture("modelopt-fp8").layer(&config, "layer"),
        &["8-bit floats", "says 4-bit"],
    );
}

#[test]
fn every_config_in_a_folder_counts() {
    let (tensors, usual) = (nines(32, 1, 0x7777_7777).to_bytes(), r#"{"quant_method": "gptq", "bits": 4}"#);
    let outer = format!(r#"{{"thinker_config": {{"text_config": {{"quantization_config": {usual}}}}}}}"#);
    let read = |name, text: &str| {
        let files =
            [("model.safetensors", &tensors[..]), ("config.json", outer.as_bytes()), (name, text.as_bytes())];
        let folder = folder(&files);
        let model = Model::open(folder.path()).unwrap();
        assert_eq!(model.tensor("layer.scales").unwrap().to_f32().unwrap(), [1.0; 8]);
        model.layer("layer")
    };
    assert_eq!(values(&read("quantize_config.json", usual).unwrap()), [1.0; 256]);
    assert_refused(
        read("quantize_config.json", r#"{"bits": 4, "checkpoint_format": "gptq_v2"}"#),
        &["another gptq_v2"],
    );
    assert_refused(
        read("quant_config.json", r#"{"bits": 4, "sym": true, "rotation": "hadamard"}"#),
        &["rotation"],
    );
    assert_refused(read("adapter_config.json", "{}"), &["adapter"]);
}
