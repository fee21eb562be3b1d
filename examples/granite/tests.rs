//! The example on a tiny random model, on the CPU.

use std::fs;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;
use warpweft::bf16;

use super::*;
use crate::model::PREFILL_TOKENS;

const LAYER_TENSORS: [(&str, &[usize]); 9] = [
    ("input_layernorm", &[32]),
    ("self_attn.q_proj", &[32, 32]),
    ("self_attn.k_proj", &[16, 32]),
    ("self_attn.v_proj", &[16, 32]),
    ("self_attn.o_proj", &[32, 32]),
    ("post_attention_layernorm", &[32]),
    ("block_sparse_moe.router.layer", &[4, 32]),
    ("block_sparse_moe.input_linear", &[4, 48, 32]),
    ("block_sparse_moe.output_linear", &[4, 32, 24]),
];

/// A model of two layers, whose config has these `changes`.
fn tiny_model(changes: &[(&str, Value)]) -> Result<TempDir> {
    let mut config = json!({
        "model_type": "granitemoe", "hidden_act": "silu", "attention_bias": false, "tie_word_embeddings": true,
        "vocab_size": 50, "hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 4, "num_experts_per_tok": 2,
        "max_position_embeddings": 300, "eos_token_id": 50, "rms_norm_eps": 1e-6, "rope_theta": 100.0,
        "embedding_multiplier": 2.0, "attention_multiplier": 2.0, "residual_multiplier": 0.5,
        "logits_scaling": 2.0,
    });
    changes.iter().for_each(|(key, value)| config[key] = value.clone());
    let vocab = Value::from_iter((0..50).map(|token| (format!("w{token}"), token)));
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "w0"},
    });

    let mut shapes: Vec<(String, &[usize])> =
        vec![("embed_tokens".into(), &[50, 32]), ("norm".into(), &[32])];
    for layer in 0..2 {
        shapes.extend(LAYER_TENSORS.map(|(name, shape)| (format!("layers.{layer}.{name}"), shape)));
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut tensors = Vec::new();
    for (name, shape) in shapes {
        let values = (0..shape.iter().product()).map(|_| bf16::from_f32(random.f32() - 0.5));
        tensors.push((name, shape, Vec::from_iter(values.flat_map(bf16::to_le_bytes))));
    }
    let views = tensors.iter().map(|(name, shape, bytes)| {
        (format!("model.{name}.weight"), TensorView::new(Dtype::BF16, shape.to_vec(), bytes).unwrap())
    });

    let folder = tempfile::tempdir()?;
    safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors"))?;
    fs::write(folder.path().join("config.json"), config.to_string())?;
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string())?;
    Ok(folder)
}

fn output(folder: &TempDir, arguments: &[&str]) -> Result<String> {
    let command = ["granite", "--model", folder.path().to_str().unwrap()];
    let mut out = Vec::new();
    run(&Device::open("cpu")?, &Arguments::try_parse_from(command.iter().chain(arguments))?, &mut out)?;
    Ok(String::from_utf8(out)?)
}

#[test]
fn decoding_from_the_cache_equals_reading_the_whole_prompt() -> Result<()> {
    let (folder, device) = (tiny_model(&[])?, Device::open("cpu")?);
    let source = Source::Folder(folder.path().into());
    let tokens: Vec<_> = (0..PREFILL_TOKENS as u32 + 9).map(|index| index * index % 47).collect();
    for precision in [Precision::Bf16, Precision::Int4] {
        let mut model = Model::load(&device, &Checkpoint::open(&source)?, Config::read(&source)?, precision)?;
        let mut cache = model.cache(tokens.len())?;
        let whole = model.predict(&tokens, &mut cache)?;
        assert!((whole.iter().sum::<f32>() - 1.0).abs() < 1e-5);

        let (mut cache, (prompt, rest)) = (model.cache(tokens.len())?, tokens.split_at(tokens.len() - 20));
        let mut stepped = model.predict(prompt, &mut cache)?;
        for &token in rest {
            stepped = model.predict(&[token], &mut cache)?;
        }
        assert!(
            whole.iter().zip(&stepped).all(|(a, b)| (a / b - 1.0).abs() < 2e-3),
            "{whole:?}\n{stepped:?}"
        );
    }
    Ok(())
}

#[test]
fn it_answers_each_prompt_and_checks_a_layer() -> Result<()> {
    let folder = tiny_model(&[])?;
    let answers = output(&folder, &["--max-tokens=3", "w1 w2", "w3"])?;
    assert_eq!(Vec::from_iter(answers.lines().map(|line| line.split_whitespace().count())), [3, 3]);
    assert!(output(&folder, &["--check-layer=1"])?.contains("every run passed"));
    Ok(())
}

#[test]
fn bad_input_is_explained() -> Result<()> {
    let long_prompt = "w1 ".repeat(300);
    for (change, argument, explanation) in [
        (None, " ", "the prompt is empty"),
        (None, &long_prompt, "the prompt is too long"),
        (None, "--check-layer=2", "there is no layer 2"),
        (Some(("model_type", json!("llama"))), "w1", r#"model_type is "llama""#),
        (Some(("logits_scaling", json!(0))), "w1", "predicts NaN"),
        (
            Some(("eos_token_id", json!([1, 2]))),
            "w1",
            "config.json: invalid type: sequence, expected u32 at line",
        ),
        (Some(("num_experts_per_tok", json!(5))), "w1", "5 of 4 experts"),
        (Some(("num_hidden_layers", json!(3))), "w1", "model.layers.2.input_layernorm.weight is missing"),
        (Some(("vocab_size", json!(60))), "w1", "is bf16 [50, 32], but must be bf16 [60, 32]"),
    ] {
        let error = output(&tiny_model(change.as_slice())?, &[argument]).unwrap_err();
        assert!(format!("{error:#}").contains(explanation), "{error:#}");
    }
    let error = output(&tempfile::tempdir()?, &["w1"]).unwrap_err();
    assert!(format!("{error:#}").contains("the folder has no config.json"), "{error:#}");
    Ok(())
}
