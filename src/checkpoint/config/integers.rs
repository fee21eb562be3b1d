//! The configs of GPTQ, AWQ and AutoRound.

use super::inert;
use super::section::Section;
use crate::base::{Result, ensure, error};
use crate::checkpoint::formats::INTEGER_WIDTHS;
use crate::checkpoint::scheme::{Rule, Scheme, is_plain_name};
use crate::checkpoint::{CheckpointFormat, Importer};

/// What the config may set for all layers, and again for some.
const LAYER_KEYS: &str =
    "bits w_bit wbits group_size q_group_size sym zero_point desc_act static_groups data_type
    act_bits act_data_type act_group_size act_sym act_dynamic activation";
const MODEL_KEYS: &str = "dynamic extra_config checkpoint_format format version pack_dtype packing_format
    is_marlin_format";

pub(super) fn gptq(config: Section<'_>) -> Result<Importer> {
    match config.choice(&["checkpoint_format", "format", "version"], &["gptq", "gptq_v2"])? {
        Some("gptq_v2") => importer(CheckpointFormat::GptqV2, config),
        _ => importer(CheckpointFormat::Gptq, config),
    }
}

pub(super) fn awq(config: Section<'_>) -> Result<Importer> {
    config.choice(&["version", "format", "checkpoint_format"], &["gemm"])?;
    importer(CheckpointFormat::Awq, config)
}

pub(super) fn auto_round(config: Section<'_>) -> Result<Importer> {
    use CheckpointFormat::{Awq, CompressedTensors, Gptq, GptqV2};
    const PACKINGS: [(&str, CheckpointFormat); 8] = [
        ("auto_round:auto_gptq", Gptq),
        ("auto_round:gptq", Gptq),
        ("auto", Gptq),
        ("auto_round", GptqV2),
        ("auto_round:gptqmodel", GptqV2),
        ("auto_round:auto_awq", Awq),
        ("auto_round:awq", Awq),
        ("auto_round:llm_compressor", CompressedTensors),
    ];
    let named = config.choice(&["packing_format"], &PACKINGS.map(|(name, _)| name))?;
    // Older versions name only the kernels.
    let usual = if config.text("backend").is_some_and(|name| name.contains("awq")) { Awq } else { Gptq };
    importer(PACKINGS.into_iter().find(|(name, _)| named == Some(name)).map_or(usual, |(_, it)| it), config)
}

fn importer(format: CheckpointFormat, config: Section<'_>) -> Result<Importer> {
    ensure!(!config.is_set("is_marlin_format"), Unsupported, "weights repacked for Marlin are not supported");
    let is_llm_awq = config.text("backend") == Some("llm-awq");
    ensure!(!is_llm_awq, Unsupported, "the layout of the llm-awq backend is not supported");
    config.choice(&["pack_dtype"], &["int32", "torch.int32"])?;
    config.expect_known(&[&inert::beside(LAYER_KEYS)[..], &[MODEL_KEYS]].concat())?;

    let mut rules = vec![Rule::for_the_rest(scheme(format, config))];
    let mut rounding = rounding_key(config);
    for list in ["dynamic", "extra_config"] {
        // A layer that `-:` leaves out is stored as floats, and needs no scheme.
        for (layers, changes) in config.sections(list)?.into_iter().filter(|(key, _)| !key.starts_with("-:"))
        {
            changes.expect_known(&inert::beside(LAYER_KEYS)).map_err(|error| error.within(list))?;
            let settings = LAYER_KEYS.split_whitespace();
            let merged =
                settings.filter_map(|key| Some((key.into(), changes.get(key).or(config.get(key))?.clone())));
            let rule = Rule::among(&mut rules, scheme(format, Section(&merged.collect())));
            match list {
                "dynamic" => rule.add_pattern(layers.trim_start_matches("+:")),
                _ if is_plain_name(layers) => rule.add_name(layers),
                _ => rule.add_pattern(&format!(".*(?:{layers})")),
            }
            rounding = rounding.or(rounding_key(changes));
        }
    }
    Ok(Importer { rounding, ..Importer::with_rules(format, rules) })
}

fn rounding_key(config: Section<'_>) -> Option<String> {
    let is_narrow = config.get("act_bits").and_then(|bits| bits.as_f64()).is_some_and(|bits| bits < 16.0);
    is_narrow.then_some("act_bits").or(config.is_set("activation").then_some("activation")).map(Into::into)
}

fn scheme(format: CheckpointFormat, config: Section<'_>) -> Result<Scheme> {
    let is_float = format == CheckpointFormat::CompressedTensors;
    let (widths, types): (&[_], &[_]) = match format {
        CheckpointFormat::Awq => (&[4], &["int", "int_sym", "int_asym"]),
        _ if is_float => (&[4, 8], &["nv_fp", "nv_fp4", "mx_fp", "mx_fp4", "mx_fp8"]),
        _ => (&INTEGER_WIDTHS, &["int", "int_sym", "int_asym"]),
    };
    let bits = config.bits(&["bits", "w_bit", "wbits"], widths)?;
    config.choice(&["data_type"], types)?;
    let group_size = config.group_size()?;
    let is_ordered_by_size =
        config.flag("desc_act")? == Some(true) && config.flag("static_groups")? != Some(true);
    Ok(Scheme {
        bits: Some(bits.ok_or_else(|| error!(InvalidArgument, "the quantisation config gives no bits"))?),
        is_float: Some(is_float),
        group_size,
        block_rows: None,
        is_symmetric: config.flag("zero_point")?.map(|has_points| !has_points).or(config.flag("sym")?),
        is_reordered: is_ordered_by_size
            && group_size != Some(Importer::PER_CHANNEL)
            && format != CheckpointFormat::Awq,
    })
}
