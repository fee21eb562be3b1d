//! The example on the seeded model in `tiny/`, which `make_tiny.py` makes.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::generate::PIECE;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/granite/tiny");
const GGUF: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/granite/tiny/model.gguf");

/// Each step's largest difference from a logit of `transformers`, from the least to the most. The steps are a prompt in two
/// pieces, and then single tokens.
fn differences(device: &Device, path: &str, activations: DataType) -> Result<Vec<f32>> {
    let file = fs::read(Path::new(FOLDER).join("expected.bin"))?;
    let expected = safetensors::SafeTensors::deserialize(&file)?;
    let tokens: Vec<u32> = bytemuck::pod_collect_to_vec(expected.tensor("tokens")?.data());
    let expected = expected.tensor(if path == GGUF { "gguf" } else { "folder" })?;
    let (prompt, rest) = tokens.split_at(tokens.len() + 1 - expected.shape()[0]);
    assert!(prompt.len() > PIECE && rest.len() > 10);

    let files = Files::find(path)?;
    let config = Config::read(&files)?;
    let model = Loader::new(device, files, config, activations)?.model(false)?;
    let (mut found, mut rest) = (Vec::new(), rest.iter().copied());
    Generator::new(device, &model, prompt.len(), rest.len())?.generate(prompt, |likeliest, logits| {
        let logits = logits.read::<f32>()?;
        assert!(logits.iter().all(|&logit| logit <= logits[likeliest as usize]));
        found.extend(logits);
        Ok(rest.next())
    })?;
    let expected: Vec<f32> = bytemuck::pod_collect_to_vec(expected.data());
    assert_eq!(found.len(), expected.len());
    let all = Vec::from_iter(found.iter().zip(expected).map(|(found, expected)| (found - expected).abs()));
    let mut largest =
        Vec::from_iter(all.chunks(config.vocab_size).map(|step| step.iter().copied().fold(0.0, f32::max)));
    largest.sort_by(f32::total_cmp);
    Ok(largest)
}

/// The logits have a standard deviation of about 3.
fn agrees_with_transformers(backend: &str) -> Result<()> {
    let device = Device::open(backend)?;
    for (path, activations, limit) in
        [(GGUF, DataType::F32, 5e-5), (GGUF, DataType::F16, 0.02), (FOLDER, DataType::F16, 0.02)]
    {
        let found = differences(&device, path, activations)?;
        assert!(found.iter().all(|&step| step < limit), "{path} beside {activations} differs by {found:?}");
    }
    Ok(())
}

#[test]
fn the_cpu_agrees_with_transformers() -> Result<()> {
    let rounding = Device::open("cpu")?.with_options(Options::new().int8_activations(true));
    // So coarse a rounding may tip one step to another expert.
    let found = differences(&rounding, GGUF, DataType::F16)?;
    assert!(found.iter().rev().skip(1).all(|&step| step < 0.2), "int8 differs by {found:?}");
    agrees_with_transformers("cpu")
}

#[test]
#[cfg(feature = "wgpu")]
fn wgpu_agrees_with_transformers() -> Result<()> {
    agrees_with_transformers("wgpu")
}

#[test]
#[cfg(feature = "cuda")]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn cuda_agrees_with_transformers() -> Result<()> {
    agrees_with_transformers("cuda")
}

/// A copy of the model's folder, with a tokenizer of words and these `changes` to its config.
fn folder(changes: &[(&str, Value)]) -> Result<TempDir> {
    let (original, folder) = (Path::new(FOLDER), tempfile::tempdir()?);
    let mut config: Value = serde_json::from_slice(&fs::read(original.join("config.json"))?)?;
    changes.iter().for_each(|(key, value)| config[key] = value.clone());
    let markers = ["<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>"].map(String::from);
    let words = (0..258).map(|token| format!("w{token}")).chain(markers);
    let vocab = Value::from_iter(words.zip(0..261));
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "w0"},
    });
    fs::copy(original.join("model.safetensors"), folder.path().join("model.safetensors"))?;
    fs::write(folder.path().join("config.json"), config.to_string())?;
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string())?;
    Ok(folder)
}

fn output(model: impl AsRef<Path>, arguments: &[&str]) -> Result<String> {
    let (command, mut out) = (["granite", "--model", model.as_ref().to_str().unwrap()], Vec::new());
    run(&Device::open("cpu")?, &Arguments::try_parse_from(command.iter().chain(arguments))?, &mut out)?;
    Ok(String::from_utf8(out)?)
}

#[test]
fn each_prompt_is_answered_by_itself() -> Result<()> {
    let folder = folder(&[("eos_token_id", json!(999))])?;
    for flags in [&["--max-tokens=3"][..], &["--max-tokens=3", "--int4", "--activations=bf16"]] {
        let answers = output(&folder, &[flags, &["w3", "w1 w2 w9", "w3"]].concat())?;
        let answers = Vec::from_iter(answers.lines());
        assert!(answers.iter().all(|answer| answer.split_whitespace().count() == 3), "{answers:?}");
        assert_eq!(answers, [answers[0], answers[1], answers[0]]);
    }
    Ok(())
}

#[test]
fn an_answer_ends_with_the_context() -> Result<()> {
    let folder = folder(&[("eos_token_id", json!(999)), ("max_position_embeddings", json!(40))])?;
    let words = output(&folder, &["--system=", "--max-tokens=1000", "w1"])?.split_whitespace().count();
    assert!((2..40).contains(&words), "{words}");
    Ok(())
}

#[test]
fn a_gguf_file_brings_its_tokenizer() -> Result<()> {
    let files = Files::find(GGUF)?;
    let chat = Chat::open(&files, Config::read(&files)?)?;
    let (tokens, mut decode) = (chat.encode("", "the café")?, chat.decoder());
    let (start_of_role, merged) = (1, 259);
    assert!(tokens[0] == start_of_role && tokens.contains(&merged));
    assert_eq!(
        tokens.into_iter().map(&mut decode).collect::<Result<String>>()?,
        "system\nuserthe café\nassistant"
    );
    Ok(())
}

#[test]
fn it_times_itself_and_checks_a_layer() -> Result<()> {
    assert_eq!(output(GGUF, &["--bench"])?.matches("tokens/s").count(), 2);
    for model in [GGUF, FOLDER] {
        assert!(output(model, &["--check-layer=1"])?.contains("every run passed"));
    }
    Ok(())
}

#[track_caller]
fn expect_error(outcome: Result<String>, explanation: &str) {
    let error = outcome.unwrap_err();
    assert!(format!("{error:#}").contains(explanation), "{error:#}");
}

#[test]
fn a_bad_folder_or_prompt_is_explained() -> Result<()> {
    let long_prompt = "w1 ".repeat(4096);
    for (change, argument, explanation) in [
        (None, " ", "the prompt is empty"),
        (None, &long_prompt, "the prompt is too long"),
        (None, "--check-layer=2", "there is no layer 2"),
        (Some(("max_position_embeddings", json!(600))), "--bench", "takes a context of 640"),
        (Some(("model_type", json!("llama"))), "w1", r#"model_type is "llama""#),
        (Some(("rope_theta", json!(0))), "w1", "rope_theta is 0"),
        (Some(("num_hidden_layers", json!(0))), "w1", "num_hidden_layers cannot be 0"),
        (Some(("logits_scaling", json!(0))), "w1", "logits_scaling"),
        (Some(("attention_multiplier", json!(1e38))), "w1", "predicts NaN"),
        (
            Some(("eos_token_id", json!([1, 2]))),
            "w1",
            "config.json: invalid type: sequence, expected u32 at line",
        ),
        (Some(("num_experts_per_tok", json!(5))), "w1", "5 of 4 experts"),
        (Some(("num_hidden_layers", json!(3))), "w1", "model.layers.2.self_attn.q_proj"),
        (Some(("vocab_size", json!(300))), "w1", "is [261, 64], but must be [300, 64]"),
    ] {
        expect_error(output(folder(change.as_slice())?, &[argument]), explanation);
    }
    expect_error(output(tempfile::tempdir()?, &["w1"]), "the folder has no config.json");
    Ok(())
}

#[test]
fn a_bad_gguf_file_is_explained() -> Result<()> {
    let (whole, folder) = (fs::read(GGUF)?, tempfile::tempdir()?);
    let path = folder.path().join("model.GGUF");
    expect_error(output(&path, &["w1"]), "model.GGUF");
    for (old, new, explanation) in [
        ("granitemoe", "qwen3moe00", r#"its architecture is "qwen3moe00""#),
        ("logit_scale", "other_scale", "no number for granitemoe.logit_scale"),
        ("refact", "llama3", r#"tokenizer.ggml.pre is not "refact""#),
        ("start_of_role", "start_of_turn", "lacks <|start_of_role|>"),
        ("ggml.merges", "ggml.others", "no list for tokenizer.ggml.merges"),
    ] {
        let (mut bytes, at) =
            (whole.clone(), whole.windows(old.len()).position(|text| text == old.as_bytes()).unwrap());
        bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
        fs::write(&path, bytes)?;
        expect_error(output(&path, &["w1"]), explanation);
    }
    fs::write(&path, &whole)?;
    expect_error(output(&path, &["--trace", path.to_str().unwrap(), "w1"]), "would replace the model");
    fs::write(&path, &whole[..whole.len() / 2])?;
    expect_error(output(&path, &["w1"]), "truncated");
    Ok(())
}
