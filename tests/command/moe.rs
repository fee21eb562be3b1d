//! `run moe`, and the benchmark's suite of layers.

use safetensors::Dtype::{BF16, F16, F32, I32, I64};

use crate::harness::*;

/// Two experts with one inner value. Their gates are so large that SiLU leaves them as they are.
fn layer() -> Vec<Tensor> {
    vec![
        tensor("x", BF16, &[2, 2], &[32.0, 1.0, 64.0, -1.0]),
        tensor("gate_up", BF16, &[2, 2, 2], &[1.0, 0.0, 0.0, 1.0, 2.0, 0.0, 0.0, 1.0]),
        tensor("down", BF16, &[2, 2, 1], &[1.0, 2.0, -1.0, 0.0]),
    ]
}

fn chosen(ids: [f32; 4]) -> Vec<Tensor> {
    [
        layer(),
        vec![tensor("ids", I64, &[2, 2], &ids), tensor("weights", F32, &[2, 2], &[1.0, 0.25, 0.5, 9.0])],
    ]
    .concat()
}

fn routed() -> Vec<Tensor> {
    with(layer(), tensor("router", BF16, &[2, 2], &[0.0, 1.0, 0.0, -1.0]))
}

#[test]
fn choices_or_a_router_give_the_weighted_sum() {
    let biased =
        with(chosen([0.0, 1.0, 1.0, -1.0]), tensor("gate_up_bias", F32, &[2, 2], &[0.0, 1.0, 0.0, 0.0]));
    let biased = with(biased, tensor("down_bias", F16, &[2, 2], &[0.0, 0.0, 0.0, 4.0]));
    for backend in available_backends() {
        for (flags, inputs, dtype, expected) in [
            ("", chosen([0.0, 1.0, 1.0, -1.0]), BF16, [16.0, 64.0, 64.0, 0.0]),
            ("--D=f32", biased.clone(), F32, [48.0, 129.0, 64.0, 2.0]),
            ("--top=1 --renormalize", routed(), BF16, [32.0, 64.0, 128.0, 0.0]),
            ("--top=1", routed(), BF16, [28.1855, 56.371, 112.742, 0.0]),
        ] {
            let folder = Folder::with(&inputs);
            expect_status(&mut folder.run(&format!("moe {flags} --backend={backend}")), 0);
            assert_eq!(folder.output(), [tensor("d", dtype, &[2, 2], &expected)], "{flags} on {backend}");
        }
    }
}

#[test]
fn bad_layers_are_named_and_leave_no_output() {
    let good = || chosen([0.0; 4]);
    for (arguments, inputs, words) in [
        ("moe", layer(), "tensor 'ids' is missing"),
        ("moe", good()[1..].to_vec(), "tensor 'x' is missing"),
        ("moe", with(good(), ones("up", BF16, &[2, 1, 2])), "tensor 'up' is unexpected"),
        ("moe", with(good(), ones("down", BF16, &[2, 2])), "tensor 'down' (BF16 [2, 2]) must have 3 axes"),
        (
            "moe",
            with(good(), ones("down", BF16, &[2, 3, 1])),
            "down: the weights are [2, 3, 1], but must be [2, 2, 1]",
        ),
        ("moe", with(good(), ones("gate_up", F16, &[2, 2, 2])), "gate_up: the weights are f16"),
        ("moe", with(good(), ones("down_bias", F32, &[2, 3])), "down: the bias is [2, 3]"),
        ("moe", with(good(), ones("ids", F32, &[2, 2])), "must be I32 or I64"),
        ("moe", with(good(), ones("ids", I32, &[1, 2])), "ids is [1, 2]"),
        ("moe", chosen([0.0, 0.0, 0.0, 2.0]), "token 1 has an expert id"),
        ("moe --top=1", good(), "need the tensor 'router'"),
        ("moe --top=1", with(routed(), ones("ids", I32, &[2, 1])), "unexpected beside a router"),
        ("moe", routed(), "needs --top"),
        ("moe --top=3", routed(), "from 1 to 2 experts, not 3"),
        ("moe --alpha=2", good(), "moe takes no --alpha"),
        ("moe --D=s32", good(), "must be f16, bf16 or f32"),
        ("grouped --top=1", good(), "are for moe"),
    ] {
        assert_refused(&Folder::with(&inputs), &format!("{arguments} --backend=cpu"), &[words]);
    }
}

fn workloads(top: usize) -> Folder {
    let case = format!(
        r#"{{"name": "small", "tokens": 3, "hidden": 128, "inner": 128, "experts": 4, "top": {top}}}"#
    );
    Folder::with_bytes(format!(r#"{{"moe": [{case}]}}"#).as_bytes())
}

#[test]
fn the_suite_is_verified_and_timed_in_each_kind_of_weights() {
    let bench = format!("bench {INPUT} --backend=cpu --type=f16,w4a16,fp8");
    let printed = expect_status(&mut workloads(2).warpweft(&bench), 0);
    assert_eq!(printed.stdout.lines().count(), 3);
    for (line, kernel) in printed.stdout.lines().zip(["_gemm_f16_", "_w4a16_", "_narrow_"]) {
        assert_mentions(line, &["moe small", kernel]);
    }
    assert_mentions(&expect_status(&mut workloads(5).warpweft(&bench), 2).stderr, &["moe small", "not 5"]);
}

#[test]
fn a_pacer_is_told_the_choices() {
    let printed =
        expect_status(&mut workloads(2).warpweft(&format!("bench {INPUT} --backend=cpu --paced")), 1);
    let ready: serde_json::Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_eq!(ready["ids"].as_array().map(Vec::len), Some(6), "{ready}");
}
