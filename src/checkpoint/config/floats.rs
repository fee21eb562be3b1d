//! The configs of fp8, ModelOpt and gpt-oss's MXFP4.

use super::section::Section;
use super::{compressed, inert};
use crate::base::{Result, error};
use crate::checkpoint::scheme::{Rule, Scheme};
use crate::checkpoint::{CheckpointFormat, Importer};

fn uniform(format: CheckpointFormat, scheme: Scheme, rounding: Option<&str>) -> Importer {
    let rules = vec![Rule::for_the_rest(Ok(scheme))];
    Importer { rounding: rounding.map(Into::into), ..Importer::with_rules(format, rules) }
}

pub(super) fn fp8(config: Section<'_>) -> Result<Importer> {
    config.expect_known(&inert::beside("activation_scheme weight_block_size fmt scale_fmt expert_dtype"))?;
    config.choice(&["fmt"], &["e4m3"])?;
    config.choice(&["scale_fmt"], &["float", "ue8m0"])?;
    config.choice(&["expert_dtype"], &["fp8"])?;
    let rounding =
        config.choice(&["activation_scheme"], &["dynamic", "static"])?.map(|_| "activation_scheme");
    Ok(uniform(CheckpointFormat::Fp8, Scheme::floats(8, config.block("weight_block_size")?), rounding))
}

pub(super) fn fbgemm(config: Section<'_>) -> Result<Importer> {
    const BOUND: &str = "activation_scale_ub";
    config.expect_known(&inert::beside(BOUND))?;
    Ok(uniform(CheckpointFormat::Fp8, Scheme::floats(8, None), config.is_set(BOUND).then_some(BOUND)))
}

pub(super) fn mxfp4(config: Section<'_>) -> Result<Importer> {
    config.expect_known(&inert::beside(""))?;
    Ok(uniform(CheckpointFormat::Mxfp4, Scheme::floats(4, Some([1, 32])), None))
}

/// Reads `hf_quant_config.json`, or the flatter copy of it in `config.json`.
pub(super) fn modelopt(outer: Section<'_>) -> Result<Importer> {
    const KEYS: &str = "quantization quant_algo group_size quantized_layers config_groups";
    let config = outer.section("quantization")?.unwrap_or(outer);
    let mut importer = Importer::with_rules(CheckpointFormat::ModelOpt, Vec::new());
    let mut algorithms = config.sections("quantized_layers")?;
    match config.text("quant_algo") {
        None => importer = compressed::groups(importer.format, config)?,
        Some("MIXED_PRECISION") => {}
        Some(_) => algorithms.push(("", config)),
    }
    for (layer, settings) in algorithms {
        let scheme = algorithm(settings);
        if let Ok((_, rounds)) = scheme {
            settings.expect_known(&inert::beside(KEYS))?;
            importer.rounding = importer.rounding.or(rounds.then(|| "quant_algo".into()));
        }
        let rule = Rule::among(&mut importer.rules, scheme.map(|(scheme, _)| scheme));
        if layer.is_empty() { rule.takes_the_rest = true } else { rule.add_name(layer) }
    }
    // An algorithm that is refused says more than the keys that come with it.
    let refusal = || importer.rules.iter().find_map(|rule| rule.scheme.clone().err());
    let known = [outer, config].iter().try_for_each(|section| section.expect_known(&inert::beside(KEYS)));
    known.map_err(|error| refusal().unwrap_or(error)).map(|()| importer)
}

/// The scheme of a `quant_algo`, and whether it rounds activations too.
fn algorithm(settings: Section<'_>) -> Result<(Scheme, bool)> {
    const BLOCKS: &str = "FP8_PB_WO";
    // Each with its bits, its usual group size, and whether it rounds activations.
    const ALGORITHMS: [(&str, usize, Option<usize>, bool); 8] = [
        ("FP8", 8, None, true),
        ("FP8_PER_CHANNEL_PER_TOKEN", 8, None, true),
        (BLOCKS, 8, Some(128), false),
        ("MXFP8", 8, Some(32), true),
        ("NVFP4", 4, Some(16), true),
        ("W4A16_NVFP4", 4, Some(16), false),
        ("MXFP4", 4, Some(32), true),
        ("W4A16_MXFP4", 4, Some(32), false),
    ];
    let named = settings.choice(&["quant_algo"], &ALGORITHMS.map(|(name, ..)| name))?;
    let found = ALGORITHMS.into_iter().find(|(name, ..)| named == Some(name));
    let (name, bits, usual, rounds) =
        found.ok_or_else(|| error!(InvalidArgument, "a layer has no quant_algo"))?;
    let size = usual.map(|usual| settings.group_size().map(|size| size.unwrap_or(usual))).transpose()?;
    Ok((Scheme::floats(bits, size.map(|size| [if name == BLOCKS { size } else { 1 }, size])), rounds))
}
