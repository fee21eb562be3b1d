//! `run linear` and `inspect` on whole models.

use std::fs;

use safetensors::Dtype::{BF16, F8_E4M3, F16, F32, I32, I64};

use crate::harness::*;
use crate::w4a16::{DATA, floats};

const FP8: &str = r#"{"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}"#;
/// The code of 1 in e4m3.
const ONE: f32 = 56.0;

/// The input, beside a folder `model` of one file and a config.
pub fn with_model(input: &[Tensor], model: &[Tensor], config: &str) -> Folder {
    let folder = Folder::with(input);
    fs::create_dir(folder.path("model")).unwrap();
    fs::write(folder.path("model/model.safetensors"), encode(model)).unwrap();
    fs::write(folder.path("model/config.json"), config).unwrap();
    folder
}

#[track_caller]
pub fn product(folder: &Folder, flags: &str) -> Vec<f32> {
    expect_status(&mut folder.run(&format!("linear --backend=cpu --D=f32 {flags}")), 0);
    floats(&folder.output()[0])
}

fn with_gguf(input: &[Tensor], name: &str) -> Folder {
    let folder = Folder::with(input);
    fs::copy(format!("{DATA}/{name}"), folder.path("model.gguf")).unwrap();
    folder
}

#[test]
fn every_gguf_type_multiplies_every_type_of_activations() {
    let model = warpweft::quant::Model::open(format!("{DATA}/types.gguf")).unwrap();
    for name in model.layer_names() {
        let weights = model.tensor(&format!("expected.{name}")).unwrap().to_f32().unwrap();
        let k = weights.len() / 2;
        let a = Vec::from_iter((0..k).map(|at| (at % 7) as f32 - 3.0));
        let largest = weights.iter().fold(0.0, |most, weight| weight.abs().max(most));
        for (dtype, precision) in [(F16, 1e-3), (BF16, 8e-3), (F32, 1e-6)] {
            let folder = with_gguf(&[tensor("a", dtype, &[1, k], &a)], "types.gguf");
            let found = product(&folder, &format!("--weights=model.gguf --prefix={name}."));
            for (found, row) in found.into_iter().zip(weights.chunks(k)) {
                let exact: f64 = row.iter().zip(&a).map(|(&w, &a)| f64::from(w) * f64::from(a)).sum();
                let bound = precision * largest * 2.0 * (k as f32).sqrt();
                assert!((found - exact as f32).abs() <= bound, "{name} beside {dtype}: {found}, not {exact}");
            }
        }
    }
}

#[test]
fn a_stack_takes_ends_and_adds_each_experts_bias() {
    const FLAGS: &str = "--weights=model.gguf --prefix=blk.10.ffn_up_exps.";
    let model = warpweft::quant::Model::open(format!("{DATA}/model.gguf")).unwrap();
    let weights = model.tensor("expected.blk.10.ffn_up_exps").unwrap().to_f32().unwrap();
    let first_input = tensor("a", F32, &[4, 32], &Vec::from_iter((0..128).map(|at| f32::from(at % 32 == 0))));
    let folder = with_gguf(&[first_input.clone(), tensor("ends", I64, &[3], &[1.0, 1.0, 3.0])], "model.gguf");
    let [first, _, last] = [0, 2, 4].map(|row| [row, row + 1].map(|row| weights[row * 32] + row as f32));
    assert_eq!(product(&folder, FLAGS), [first, last, last, [0.0; 2]].concat());

    for (more, cause) in [
        (vec![], "'ends' is missing: the layer is a stack of 3"),
        (vec![ones("ends", I32, &[2])], "which has 3"),
        (vec![tensor("ends", I32, &[3], &[1.0, 0.0, 2.0])], "group 1"),
        (vec![ones("ends", I32, &[3]), ones("c", F32, &[2])], "only one of"),
    ] {
        let folder = with_gguf(&[vec![first_input.clone()], more].concat(), "model.gguf");
        assert_mentions(&expect_status(&mut folder.run(&format!("linear {FLAGS}")), 2).stderr, &[cause]);
    }
}

#[test]
fn fp8_layers_and_stacks_run_with_activations_quantised_on_the_device() {
    // The first block of A has the scale 1, so 17 becomes 16. The second has 1/448.
    let mut row = [[0.0; 128], [1.0; 128]].concat();
    row[..2].copy_from_slice(&[448.0, 17.0]);
    let mut model = Vec::new();
    for expert in 0..2 {
        let name = |part| format!("experts.{expert}.up.{part}");
        model.push(tensor(&name("weight"), F8_E4M3, &[130, 256], &[ONE; 130 * 256]));
        let scales = [1.0, 2.0, 4.0, 8.0].map(|scale| scale * (expert + 1) as f32);
        model.push(tensor(&name("weight_scale_inv"), F32, &[2, 2], &scales));
        model.push(ones(&name("bias"), BF16, &[130]));
    }
    let a = tensor("a", BF16, &[2, 256], &row.repeat(2));
    let ends = tensor("ends", I32, &[2], &[1.0, 2.0]);
    for (input, name, factors) in
        [(vec![a.clone()], "experts.1.up", [2.0, 2.0]), (vec![a, ends], "experts.up", [1.0, 2.0])]
    {
        let folder = with_model(&input, &model, FP8);
        for (flag, sum) in [("", 465.0 + 256.0), ("--quantize-activations", 464.0 + 256.0)] {
            let found = product(&folder, &format!("--weights=model --prefix={name} {flag}"));
            assert_eq!(found.len(), 260);
            for (at, found) in found.into_iter().enumerate() {
                let exact = sum * factors[at / 130] * if at % 130 < 128 { 1.0 } else { 4.0 } + 1.0;
                assert!((found - exact).abs() < 0.01, "{name} {flag}: {found}, not {exact}");
            }
        }
    }
}

#[test]
fn a_layer_that_cannot_be_had_is_bad_input() {
    for (flags, k, cause) in [
        ("--prefix=output.", 256, "IQ2_XXS"),
        ("--prefix=blk.3.ffn_up.", 32, "there is a layer at --prefix=blk.2.ffn_up."),
        ("--prefix=blk.2.ffn_up.", 64, "K must be 64"),
        ("--prefix=blk.2.ffn_up. --quantize-activations", 32, "needs e4m3"),
        ("--prefix=blk.2.ffn_up. --weight-format=q4_1", 32, "is not q4_1"),
    ] {
        let folder = with_gguf(&[ones("a", F16, &[1, k])], "model.gguf");
        assert_mentions(
            &expect_status(&mut folder.run(&format!("linear --weights=model.gguf {flags}")), 2).stderr,
            &[cause],
        );
    }
}

#[test]
fn a_setting_for_rounding_activations_is_named_when_it_is_not_applied() {
    let model = [
        tensor("up.weight", F8_E4M3, &[1, 16], &[ONE; 16]),
        ones("up.weight_scale", F32, &[]),
        ones("up.input_scale", F32, &[]),
    ];
    let folder = with_model(
        &[ones("a", F16, &[1, 16])],
        &model,
        r#"{"quant_method": "fp8", "activation_scheme": "static"}"#,
    );
    let printed = expect_status(&mut folder.run("linear --backend=cpu --weights=model --prefix=up."), 0);
    assert_mentions(&printed.stderr, &["warning: the config's activation_scheme is not applied"]);
    assert_eq!(folder.output(), [tensor("d", F16, &[1, 1], &[16.0])]);
}

#[test]
fn inspect_lists_each_layer_and_why_it_does_not_load() {
    let rows = |printed: Printed| {
        Vec::from_iter(printed.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    };
    let printed = expect_status(&mut with_gguf(&[], "model.gguf").warpweft("inspect model.gguf"), 2);
    assert_mentions(&printed.stderr, &["1 of 3 layers cannot be loaded; output is refused", "IQ2_XXS"]);
    let listed = rows(printed);
    assert_eq!(
        listed[..3],
        [
            "layer shape format bytes status",
            "blk.2.ffn_up 2x32 Q4_0 44 loads",
            "blk.10.ffn_up_exps 3x2x32 Q8_0 228 loads"
        ]
    );
    assert_mentions(&listed[3], &["output 1x256 IQ2_XXS 66 refused:", "not supported"]);
    assert_mentions(&listed[5], &["2 of 3 layers load"]);

    let model = [
        ones("head.weight", BF16, &[2, 16]),
        ones("up.weight", F8_E4M3, &[2, 256]),
        ones("up.weight_scale_inv", F32, &[1, 2]),
    ];
    let listed = rows(expect_status(&mut with_model(&[], &model, FP8).warpweft("inspect model"), 0));
    assert_eq!(listed[1..3], ["head 2x16 BF16 64 loads", "up 2x256 fp8 e4m3/128 520 loads"]);
    let other = with_model(&[], &model, r#"{"quantization_config": {"quant_method": "bitsandbytes"}}"#);
    assert_mentions(
        &expect_status(&mut other.warpweft("inspect model"), 2).stdout,
        &["bitsandbytes", "0 of 2"],
    );

    for (path, cause) in
        [(INPUT, "holds no linear layer"), ("absent", "cannot read"), ("model/config.json", "not an index")]
    {
        assert_mentions(
            &expect_status(&mut other.warpweft(&format!("inspect {path}")), 2).stderr,
            &[path, cause],
        );
    }
}
