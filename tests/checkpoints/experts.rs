//! Stacks of experts, and layers that are stored the other way round.

use warpweft::quant::Model;

use crate::{Checkpoint, assert_refused, config_of, nines, values};

const GPTQ: &str = r#"{"quant_method": "gptq", "bits": 4}"#;

fn counting(count: usize) -> Vec<f32> {
    Vec::from_iter((0..count).map(|at| at as f32))
}

/// Adds a stack `[E, N, K]` of weights that count up, stored that way or as `[E, K, N]`.
fn with_stack(model: Checkpoint, name: &str, [experts, n, k]: [usize; 3], is_transposed: bool) -> Checkpoint {
    let source = |at: usize| (at / (n * k) * n * k + at % n * k + at / n % k) as f32;
    match is_transposed {
        true => model.floats(name, &[experts, k, n], &Vec::from_iter((0..experts * n * k).map(source))),
        false => model.floats(name, &[experts, n, k], &counting(experts * n * k)),
    }
}

/// Twelve GPTQ experts, each of whose weights is its number.
fn one_by_one(projections: &[&str]) -> Checkpoint {
    let mut model = Checkpoint::default();
    for (expert, projection) in (0..12).flat_map(|expert| projections.iter().map(move |name| (expert, name)))
    {
        let layer = nines(32, 1, 0x7777_7777).floats("layer.scales", &[1, 8], &[expert as f32]);
        let name = format!("mlp.experts.{expert}.{projection}");
        model.0.extend(layer.0.into_iter().map(|(part, it)| (part.replace("layer", &name), it)));
    }
    model
}

#[test]
fn experts_stored_one_by_one_make_a_stack_in_the_order_of_their_numbers() {
    let folder = one_by_one(&["up", "down"]).folder(GPTQ);
    let model = Model::open(folder.path()).unwrap();
    assert_eq!(Vec::from_iter(model.layer_names()), ["mlp.experts.down", "mlp.experts.up"]);
    let stack = model.layer("mlp.experts.up").unwrap();
    assert_eq!(stack.shape(), [12, 8, 32].into());
    assert_eq!(Vec::from_iter(values(&stack).into_iter().step_by(256)), counting(12));
    assert_eq!(model.layer("mlp.experts.10.up").unwrap().weights(), &stack.weights()[10..11]);
}

#[test]
fn a_stack_with_a_gap_or_an_odd_member_is_refused() {
    for gone in [0, 5, 11] {
        let mut model = one_by_one(&["up", "down"]);
        model.0.retain(|name, _| !name.starts_with(&format!("mlp.experts.{gone}.up")));
        assert_refused(model.layer(GPTQ, "mlp.experts.up"), &[&format!("expert {gone} of"), "missing"]);
    }
    let biased = one_by_one(&["up"]).floats("mlp.experts.3.up.bias", &[8], &[1.0]);
    assert_refused(biased.layer(GPTQ, "mlp.experts.up"), &["only some experts"]);
    let longer = one_by_one(&["up"]).named("mlp.experts.3.up.qweight", "I32", &[8, 8], &[0]);
    assert_refused(longer.layer(GPTQ, "mlp.experts.up"), &["layer 3 differs"]);
}

#[test]
fn fused_experts_are_read_whichever_way_round_they_are_stored() {
    // In the last two, one of the projections is square.
    for (hidden, inner) in [(16, 20), (32, 16), (16, 16)] {
        for is_transposed in [false, true] {
            let stacks = [
                ("mlp.experts.down_proj", [2, hidden, inner]),
                ("mlp.experts.gate_up_proj", [2, 2 * inner, hidden]),
            ];
            let add = |model, &(name, shape): &(&str, _)| with_stack(model, name, shape, is_transposed);
            let folder = stacks.iter().fold(Checkpoint::default(), add).folder("{}");
            let model = Model::open(folder.path()).unwrap();
            assert_eq!(Vec::from_iter(model.layer_names()), stacks.map(|(name, _)| name));
            for (name, shape) in stacks {
                let layer = model.layer(name).unwrap();
                assert_eq!((layer.shape(), values(&layer)), (shape.into(), counting(shape.iter().product())));
            }
        }
    }
}

#[test]
fn the_config_settles_the_way_round_or_a_square_stack_is_refused() {
    const NAME: &str = "mlp.experts.up_proj";
    for (shape, is_transposed, config) in [
        ([2, 16, 16], true, r#"{"model_type": "llama4"}"#),
        ([2, 16, 16], false, r#"{"model_type": "nemotron_h"}"#),
        ([2, 20, 16], true, r#"{"text_config": {"hidden_size": 16}}"#),
        ([2, 20, 16], false, "{}"),
    ] {
        let layer =
            with_stack(Checkpoint::default(), NAME, shape, is_transposed).layer(config, NAME).unwrap();
        assert_eq!(
            (layer.shape(), values(&layer)),
            (shape.into(), counting(shape.iter().product())),
            "{config}"
        );
    }
    let square = with_stack(Checkpoint::default(), NAME, [2, 16, 16], false);
    assert_refused(square.layer("{}", NAME), &["[E, N, K] or [E, K, N]"]);

    let conv1d = Checkpoint::default().floats("h.0.attn.c_proj.weight", &[2, 2], &counting(4));
    assert_eq!(
        values(&conv1d.layer(r#"{"model_type": "gpt2"}"#, "h.0.attn.c_proj").unwrap()),
        [0.0, 2.0, 1.0, 3.0]
    );
}

#[test]
fn a_transposed_stack_of_fp8_takes_each_experts_scales() {
    let model = Checkpoint::default().named("experts.down_proj", "F8_E4M3", &[2, 32, 2], &[0x38]).floats(
        "experts.down_proj_scale_inv",
        &[2, 2, 2],
        &counting(8),
    );
    let config = r#"{"model_type": "llama4", "quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 16]}}"#;
    let found = values(&model.layer(config, "experts.down_proj").unwrap());
    assert_eq!(Vec::from_iter(found.into_iter().step_by(16)), [0.0, 2.0, 1.0, 3.0, 4.0, 6.0, 5.0, 7.0]);
}

#[test]
fn gpt_oss_is_read_under_the_names_of_both_its_releases() {
    let fixture = Checkpoint::fixture("gpt-oss");
    for (name, prefix, bias, config) in [
        (
            "mlp.experts.down_proj",
            "mlp.experts.down_proj_",
            "mlp.experts.down_proj_bias",
            config_of("gpt-oss"),
        ),
        ("mlp.mlp2_weight", "mlp.mlp2_weight.", "mlp.mlp2_bias", "{}".into()),
    ] {
        let renamed = fixture.0.clone().into_iter().map(|(part, it)| (part.replace("layer.", prefix), it));
        let folder = Checkpoint(renamed.collect()).floats(bias, &[3, 4], &counting(12)).folder(&config);
        let model = Model::open(folder.path()).unwrap();
        assert_eq!(Vec::from_iter(model.layer_names()), [name]);
        let layer = model.layer(name).unwrap();
        assert_eq!((layer.shape(), layer.bias()), ([3, 4, 64].into(), Some(&counting(12)[..])));
        assert_eq!(values(&layer), fixture.expected().1);
    }
}
