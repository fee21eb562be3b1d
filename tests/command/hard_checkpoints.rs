//! Checkpoints that other readers, or earlier releases, got wrong. Each is a change to one GPTQ layer `up.`, whose
//! eight outputs are 32 for activations of 1.

use std::fs;

use safetensors::Dtype::{self, BF16, F8_E4M3, F16, F32, I8, I32, I64, U8};
use serde_json::{Value, json};

use crate::harness::*;
use crate::linear::{product, with_model};

const FLAGS: &str = "--weights=model --prefix=up.";

/// A part of the layer, with every byte the same.
fn filled(part: &str, dtype: Dtype, shape: &[usize], byte: u8) -> Tensor {
    let bytes = vec![byte; shape.iter().product::<usize>() * dtype.bitsize() / 8];
    Tensor { name: format!("up.{part}"), dtype, shape: shape.into(), bytes }
}

fn gptq(k: usize, changes: &[Tensor]) -> Vec<Tensor> {
    let usual = [
        filled("qweight", I32, &[k / 8, 8], 0x99),
        filled("qzeros", I32, &[k / 32, 1], 0x77),
        ones("up.scales", F16, &[k / 32, 8]),
    ];
    let kept = usual.into_iter().filter(|tensor| changes.iter().all(|change| change.name != tensor.name));
    kept.chain(changes.iter().cloned()).collect()
}

fn config(changes: Value) -> String {
    let mut config =
        json!({"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": true, "desc_act": false});
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({"quantization_config": config}).to_string()
}

fn compressed(symmetric: bool, transforms: Value, more: &[Tensor]) -> Folder {
    let weights = json!({"num_bits": 4, "group_size": 32, "symmetric": symmetric});
    let groups = json!({"group_0": {"targets": ["Linear"], "weights": weights}});
    let config = json!({"quant_method": "compressed-tensors", "config_groups": groups, "transform_config": transforms});
    let layer = [
        filled("weight_packed", I32, &[8, 4], 0x99),
        ones("up.weight_scale", F16, &[8, 1]),
        tensor("up.weight_shape", I64, &[2], &[8.0, 32.0]),
    ];
    model(32, &[&layer, more].concat(), &config.to_string())
}

fn model(k: usize, layer: &[Tensor], config: &str) -> Folder {
    with_model(&[ones("a", F16, &[1, k])], layer, config)
}

#[track_caller]
fn assert_refused(folder: &Folder, parts: &[&str]) {
    assert_mentions(&expect_status(&mut folder.run(&format!("linear {FLAGS}")), 2).stderr, parts);
}

#[test]
fn variants_of_gptq_give_the_right_sum() {
    let auto_round = |packing| json!({"quant_method": "auto-round", "packing_format": packing});
    let as_awq = [filled("qweight", I32, &[32, 1], 0x99), filled("qzeros", I32, &[1, 1], 0x88)];
    for (k, changes, settings) in [
        (32, vec![], json!({})),
        (32, vec![filled("qzeros", I32, &[0], 0)], json!({})),
        (64, vec![filled("g_idx", I32, &[64], 0)], json!({})),
        (32, vec![], auto_round("auto_round:auto_gptq")),
        (32, as_awq.into(), auto_round("auto_round:auto_awq")),
        (32, vec![], json!({"bits": 8, "dynamic": {"+:up": {"bits": 4}}})),
    ] {
        assert_eq!(product(&model(k, &gptq(k, &changes), &config(settings)), FLAGS), [k as f32; 8]);
    }
}

#[test]
fn zero_points_that_contradict_the_config_are_refused() {
    let of_version_2 = gptq(32, &[filled("qzeros", I32, &[1, 1], 0x88)]);
    assert_refused(
        &model(32, &of_version_2, &config(json!({}))),
        &["symmetric", "'up.qzeros'", "all 9, not 8"],
    );
    let version_2 = config(json!({"checkpoint_format": "gptq_v2"}));
    assert_refused(&model(32, &gptq(32, &[]), &version_2), &["symmetric", "all 7, not 8"]);
    let empty = gptq(32, &[filled("qzeros", I32, &[0], 0)]);
    assert_refused(&model(32, &empty, &config(json!({"sym": false}))), &["'up.qzeros'", "empty"]);
}

#[test]
fn a_rotation_of_the_input_is_refused() {
    let rotation =
        json!({"type": "hadamard", "head_dim": 16, "apply": [{"targets": ["Linear"], "location": "input"}]});
    assert_refused(&compressed(true, json!({"config_groups": {"v": rotation}}), &[]), &["transform_config"]);
}

#[test]
fn unpacked_zero_points_are_signed() {
    let minus_two = filled("weight_zero_point", I8, &[8, 1], 0xFE);
    assert_eq!(product(&compressed(false, json!({}), &[minus_two]), FLAGS), [96.0; 8]);
}

#[test]
fn a_bias_in_the_next_shard_is_added() {
    let folder = model(32, &gptq(32, &[]), &config(json!({})));
    let [first, second] = [1, 2].map(|number| format!("model/model-0000{number}-of-00002.safetensors"));
    fs::rename(folder.path("model/model.safetensors"), folder.path(&first)).unwrap();
    fs::write(folder.path(&second), encode(&[tensor("up.bias", F16, &[8], &[100.0; 8])])).unwrap();
    for flags in [
        "model".into(),
        format!("{first} --config=model/config.json"),
        format!("{first} --weight-format=gptq"),
    ] {
        assert_eq!(product(&folder, &format!("--prefix=up. --weights={flags}")), [132.0; 8]);
    }
}

#[test]
fn a_scale_below_the_range_of_f16_counts() {
    let layer = gptq(32, &[tensor("up.scales", F32, &[1, 8], &[2e-8; 8])]);
    let folder = with_model(&[tensor("a", F16, &[1, 32], &[1000.0; 32])], &layer, &config(json!({})));
    assert!(product(&folder, FLAGS).iter().all(|sum| (sum / 6.4e-4 - 1.0).abs() < 1e-3));
}

#[test]
fn eight_bit_matmulnbits_with_one_block_is_not_read_as_four() {
    for (code, sum) in [(129, 32.0), (9, -119.0 * 32.0), (0x88, 8.0 * 32.0)] {
        let folder = Folder::with(&[
            ones("a", F16, &[1, 32]),
            filled("B", U8, &[8, 1, 32], code),
            ones("up.scales", F16, &[8]),
        ]);
        assert_eq!(product(&folder, "--prefix=up. --weight-format=matmulnbits"), [sum; 8]);
    }
}

#[test]
fn fp8_takes_bf16_scales_for_blocks_larger_than_the_layer() {
    let layer =
        [filled("weight", F8_E4M3, &[8, 32], 0x38), tensor("up.weight_scale_inv", BF16, &[1, 1], &[2.0])];
    let folder = model(32, &layer, r#"{"quant_method": "fp8", "weight_block_size": [128, 128]}"#);
    assert_eq!(product(&folder, FLAGS), [64.0; 8]);
}

#[test]
fn mxfp4_blocks_are_a_stack_of_experts() {
    let layer =
        [filled("blocks", U8, &[2, 1, 1, 16], 0x22), tensor("up.scales", U8, &[2, 1, 1], &[127.0, 128.0])];
    let input = [ones("a", BF16, &[2, 32]), tensor("ends", I32, &[2], &[1.0, 2.0])];
    assert_eq!(product(&with_model(&input, &layer, r#"{"quant_method": "mxfp4"}"#), FLAGS), [32.0, 64.0]);
}

#[test]
fn a_tensor_parallel_slice_with_activation_order_is_named() {
    let order = |k: usize| tensor("up.g_idx", I32, &[k], &[1.0, 0.0].repeat(k / 2));
    let half = filled("qweight", I32, &[4, 8], 0x99);
    for layer in [gptq(64, &[half.clone(), order(32)]), gptq(64, &[half, order(64)]), gptq(32, &[order(32)])]
    {
        assert_refused(&model(32, &layer, &config(json!({"desc_act": true}))), &["tensor-parallel slice"]);
    }
}

#[test]
fn no_sum_of_activations_is_kept_in_f16() {
    // Each has a scale of 1, an offset of -1, and codes of 3.
    let q4_1 = [&[0x00, 0x3C, 0x00, 0xBC][..], &[0x33; 16]].concat();
    let q4_k = [&[0x00, 0x3C, 0x00, 0x3C][..], &[1; 8], &[0x11; 4], &[0x33; 128]].concat();
    for (type_number, k, block) in [(3u32, 32, q4_1), (12, 256, q4_k)] {
        let counts = [1u64, 0, 9].map(u64::to_le_bytes).concat();
        let extents = [k as u64, 1].map(u64::to_le_bytes).concat();
        let mut file = [
            &b"GGUF\x03\0\0\0"[..],
            &counts,
            b"up.weight\x02\0\0\0",
            &extents,
            &type_number.to_le_bytes(),
            &[0; 8],
        ]
        .concat();
        file.resize(file.len().next_multiple_of(32), 0);
        let folder = Folder::with(&[tensor("a", F16, &[1, k], &vec![3000.0; k])]);
        fs::write(folder.path("model"), [file, block].concat()).unwrap();
        assert_eq!(product(&folder, FLAGS), [6000.0 * k as f32]);
    }
}
