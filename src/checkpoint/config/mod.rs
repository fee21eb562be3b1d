//! A model's quantisation config. Every key is read, known to be inert, or refused by name.

mod compressed;
mod floats;
mod inert;
mod integers;
mod section;

use serde_json::Value;

use self::section::Section;
use super::Importer;
use crate::base::{Result, ensure, error};

type Reader = fn(Section<'_>) -> Result<Importer>;

/// Each method's name and reader, with the keys that give it away in older files, which name no method.
const METHODS: [(&str, Reader, &[&str]); 10] = [
    ("modelopt", floats::modelopt, &["quant_algo", "quant_library", "producer"]),
    ("compressed-tensors", compressed::compressed_tensors, &["config_groups"]),
    ("awq", integers::awq, &["w_bit", "zero_point"]),
    ("gptq", integers::gptq, &["desc_act", "sym", "damp_percent", "checkpoint_format"]),
    ("auto-round", integers::auto_round, &[]),
    ("intel/auto-round", integers::auto_round, &[]),
    ("fp8", floats::fp8, &[]),
    ("fbgemm_fp8", floats::fbgemm, &[]),
    ("modelopt_fp4", floats::modelopt, &[]),
    ("mxfp4", floats::mxfp4, &[]),
];

/// Where a `config.json` keeps the config. The other files are the config itself.
const PLACES: [&str; 2] = ["quantization_config", "compression_config"];

pub(super) fn read_json(text: &str) -> Result<Value> {
    // Python writes these words for floats that are not finite, in settings that do not matter here.
    let text = ["-Infinity", "Infinity", "NaN"]
        .iter()
        .fold(text.to_owned(), |text, word| text.replace(word, "null"));
    let root: Value = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
        .map_err(|cause| error!(InvalidArgument, "the config is not JSON: {cause}"))?;
    ensure!(root.is_object(), InvalidArgument, "the config is not a JSON object");
    Ok(root)
}

/// An object and those within it, such as `text_config`, outermost first.
pub(super) fn nested(root: &Value) -> Vec<&Value> {
    let inner = root.as_object().into_iter().flatten().filter(|(key, _)| !PLACES.contains(&key.as_str()));
    [root].into_iter().chain(inner.flat_map(|(_, value)| nested(value))).filter(|it| it.is_object()).collect()
}

/// The importer that a file describes, unless it says nothing of quantisation.
pub(super) fn parse(root: &Value) -> Result<Option<Importer>> {
    let mut importers = Vec::new();
    for outer in nested(root).into_iter().filter_map(Value::as_object).map(Section) {
        for place in PLACES.into_iter().filter(|place| outer.is_set(place)) {
            let found = outer.section(place)?.map(read).transpose()?.flatten();
            importers.push(found.ok_or_else(|| error!(InvalidArgument, "{place} has no quant_method"))?);
        }
    }
    match root.as_object() {
        Some(config) if importers.is_empty() => read(Section(config)),
        _ => fullest(importers),
    }
}

fn read(config: Section<'_>) -> Result<Option<Importer>> {
    let named = config.choice(&["quant_method", "method"], &METHODS.map(|(name, ..)| name))?;
    let method =
        METHODS.iter().find(|(name, _, signs)| named.map_or(config.has(signs), |named| named == *name));
    match method {
        Some((_, reader, _)) => reader(config).map(Some),
        None if config.get("quantization").is_some_and(|inner| inner.get("quant_algo").is_some()) => {
            floats::modelopt(config).map(Some)
        }
        None => Ok(None),
    }
}

/// Of a model's several copies of its config, the first that has the most to say.
pub(super) fn fullest(importers: Vec<Importer>) -> Result<Option<Importer>> {
    for [Importer { format: one, .. }, Importer { format: other, .. }] in importers.array_windows() {
        ensure!(one == other, InvalidArgument, "one of the model's configs says {one}, and another {other}");
    }
    Ok(importers.into_iter().rev().max_by_key(|importer| importer.rules.len()))
}
