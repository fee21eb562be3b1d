//! The config of compressed-tensors.

use serde_json::Value;

use super::inert;
use super::section::Section;
use crate::base::{Result, error};
use crate::checkpoint::formats::INTEGER_WIDTHS;
use crate::checkpoint::scheme::{Rule, Scheme};
use crate::checkpoint::{CheckpointFormat, Importer};

/// The tensors of a layer show which of these it has.
const FORMATS: [&str; 9] = [
    "pack-quantized",
    "int-quantized",
    "float-quantized",
    "naive-quantized",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "mixed-precision",
    "dense",
];
const ACTIVATIONS: [&str; 2] = ["input_activations", "output_activations"];

pub(super) fn compressed_tensors(config: Section<'_>) -> Result<Importer> {
    config.choice(&["format"], &FORMATS)?;
    config.expect_known(&inert::beside("config_groups format version sparsity_config transform_config"))?;
    if let Some(sparsity) = config.section("sparsity_config")? {
        sparsity.choice(&["format"], &["dense"]).map_err(|error| error.within("sparsity_config"))?;
    }
    expect_folded_transforms(config).map_err(|error| error.within("transform_config"))?;
    groups(CheckpointFormat::CompressedTensors, config)
}

/// A rotation that was folded into the weights, or that belongs to attention, leaves a layer's product as it is.
fn expect_folded_transforms(config: Section<'_>) -> Result<()> {
    let Some(transforms) = config.section("transform_config")? else { return Ok(()) };
    transforms.expect_known(&["config_groups"])?;
    for (name, transform) in transforms.sections("config_groups")? {
        let unclear = || error!(Unsupported, "{name} does not say where it applies");
        for step in transform.get("apply").and_then(Value::as_array).ok_or_else(unclear)? {
            let step = step.as_object().map(Section).ok_or_else(unclear)?;
            let place = step.choice(&["location"], &["weight_input", "weight_output", "k_cache", "q_attn"]);
            place
                .map_err(|error| error.within(format_args!("{name} transforms activations")))?
                .ok_or_else(unclear)?;
        }
    }
    Ok(())
}

/// Reads `config_groups`. A model may mix schemes, so one that cannot be read refuses only its own layers.
pub(super) fn groups(format: CheckpointFormat, config: Section<'_>) -> Result<Importer> {
    const OF_WEIGHTS: &str = "num_bits type symmetric group_size strategy block_structure actorder dynamic
        observer observer_kwargs scale_dtype zp_dtype";
    let mut importer = Importer::with_rules(format, Vec::new());
    for (name, group) in config.sections("config_groups")? {
        let within = |error: crate::base::Error| error.within(name);
        group.expect_known(&["targets weights format", &ACTIVATIONS.join(" ")]).map_err(within)?;
        importer.rounding =
            importer.rounding.or(ACTIVATIONS.into_iter().find(|key| group.is_set(key)).map(Into::into));
        let Some(weights) = group.section("weights")? else { continue };
        let scheme = scheme(group, weights).map_err(within);
        if scheme.is_ok() {
            weights.expect_known(&[OF_WEIGHTS]).map_err(within)?;
        }
        let rule = Rule::among(&mut importer.rules, scheme);
        let targets = group.get("targets").and_then(Value::as_array);
        rule.takes_the_rest |= targets.is_none();
        for target in targets.into_iter().flatten().filter_map(Value::as_str) {
            match target.strip_prefix("re:") {
                Some(pattern) => rule.add_pattern(pattern),
                // A class, such as Linear, which no file records.
                None if target.starts_with(char::is_uppercase) => rule.takes_the_rest = true,
                None => rule.add_name(target),
            }
        }
    }
    Ok(importer)
}

fn scheme(group: Section<'_>, weights: Section<'_>) -> Result<Scheme> {
    group.choice(&["format"], &FORMATS)?;
    let is_float = weights.choice(&["type"], &["int", "float"])? == Some("float");
    let bits = weights.bits(&["num_bits"], if is_float { &[4, 8] } else { &INTEGER_WIDTHS })?;
    let lacking = |key| error!(InvalidArgument, "the config's weights have no {key}");
    let (block_rows, size) = match weights
        .choice(&["strategy"], &["group", "tensor_group", "channel", "tensor", "block"])?
    {
        Some("block") => {
            let [rows, size] = weights.block("block_structure")?.ok_or_else(|| lacking("block_structure"))?;
            (Some(rows), size)
        }
        Some("group" | "tensor_group") => (None, weights.group_size()?.ok_or_else(|| lacking("group_size"))?),
        Some(_) => (None, Importer::PER_CHANNEL),
        None => (None, weights.group_size()?.unwrap_or(Importer::PER_CHANNEL)),
    };
    let order = weights.choice(&["actorder"], &["group", "dynamic", "true", "weight", "static", "false"])?;
    Ok(Scheme {
        bits: Some(bits.unwrap_or(8)),
        is_float: Some(is_float),
        group_size: Some(size),
        block_rows,
        is_symmetric: weights.flag("symmetric")?,
        is_reordered: matches!(order, Some("group" | "dynamic" | "true")) && size != Importer::PER_CHANNEL,
    })
}
