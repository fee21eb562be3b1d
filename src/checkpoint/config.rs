//! A model's quantisation config, in the spellings of transformers, GPTQ, AWQ and compressed-tensors.

use serde_json::{Map, Value};

use super::{CheckpointFormat, Importer};
use crate::base::{Result, ensure, error};

/// Where a `config.json` keeps it. The other files are the config itself.
const PLACES: [&str; 4] =
    ["/quantization_config", "/text_config/quantization_config", "/compression_config", ""];

/// A JSON object, in which a null counts as absent.
#[derive(Clone, Copy)]
struct Section<'a>(&'a Map<String, Value>);

impl<'a> Section<'a> {
    /// Those of a setting's spellings that are present.
    fn entries(self, keys: &'a [&'a str]) -> impl Iterator<Item = (&'a str, &'a Value)> {
        keys.iter().filter_map(|&key| Some((key, self.0.get(key).filter(|value| !value.is_null())?)))
    }

    fn has(self, keys: &[&str]) -> bool {
        self.entries(keys).next().is_some()
    }

    fn section(self, key: &str) -> Option<Self> {
        self.0.get(key)?.as_object().map(Self)
    }

    fn sections(self) -> impl Iterator<Item = Self> {
        self.0.values().filter_map(|value| value.as_object().map(Self))
    }

    fn is(self, key: &str, value: impl Into<Value>) -> bool {
        self.0.get(key) == Some(&value.into())
    }

    /// Which of the `supported` words a setting is, if it is present. Any other is refused by name.
    fn choice(self, keys: &[&str], supported: &[&'static str]) -> Result<Option<&'static str>> {
        let mut chosen = None;
        for (key, value) in self.entries(keys) {
            let word = value.as_str().map_or_else(|| value.to_string(), Into::into);
            let found = supported.iter().copied().find(|known| known.eq_ignore_ascii_case(word.trim()));
            ensure!(
                found.is_some(),
                Unsupported,
                "{key} is {value}, and only {} is supported",
                supported.join(" or ")
            );
            ensure!(chosen.is_none() || chosen == found, InvalidArgument, "{} disagree", keys.join(" and "));
            chosen = found;
        }
        Ok(chosen)
    }

    fn expect_four_bits(self, keys: &[&str]) -> Result<()> {
        let Some((key, bits)) = self.entries(keys).next() else {
            return Err(error!(InvalidArgument, "the quantisation config gives no {}", keys[0]));
        };
        ensure!(bits.is_number(), InvalidArgument, "{key} is {bits}, which is not a number");
        ensure!(
            bits.as_f64() == Some(4.0),
            Unsupported,
            "{key} is {bits}, and only 4-bit weights are supported"
        );
        Ok(())
    }

    fn group_size(self) -> Result<Option<usize>> {
        let size = |(key, value): (&str, &Value)| match value.as_i64() {
            Some(-1) => Ok(Importer::PER_CHANNEL),
            Some(size @ 1..) => Ok(usize::try_from(size).unwrap_or(Importer::PER_CHANNEL)),
            _ => Err(error!(InvalidArgument, "{key} is {value}, not a positive whole number or -1")),
        };
        self.entries(&["group_size", "q_group_size"]).next().map(size).transpose()
    }
}

pub(super) fn parse(json: &str) -> Result<Importer> {
    // Python writes these words for floats that are not finite, in settings that do not matter here.
    let json = ["-Infinity", "Infinity", "NaN"]
        .iter()
        .fold(json.to_owned(), |json, word| json.replace(word, "null"));
    let root: Value = serde_json::from_str(json.trim_start_matches('\u{FEFF}'))
        .map_err(|cause| error!(InvalidArgument, "the config is not JSON: {cause}"))?;
    let config = PLACES.iter().find_map(|place| root.pointer(place)?.as_object().map(Section));
    let config = config.ok_or_else(|| error!(InvalidArgument, "the config is not a JSON object"))?;
    let mut importer =
        match config.choice(&["quant_method", "method"], &["gptq", "awq", "compressed-tensors"])? {
            Some("gptq") => gptq(config),
            Some("awq") => awq(config),
            Some(_) => compressed_tensors(config),
            // Older files name no method.
            None if config.has(&["config_groups"]) => compressed_tensors(config),
            None if config.has(&["w_bit", "zero_point"]) => awq(config),
            None if config.has(&["desc_act", "sym", "damp_percent", "checkpoint_format"]) => gptq(config),
            None => Err(error!(InvalidArgument, "the config has no quantization_config or quant_method")),
        }?;
    importer.group_sizes.sort_unstable();
    importer.group_sizes.dedup();
    Ok(importer)
}

/// The config's group size, and those that `dynamic` gives to some layers.
fn with_group_sizes(format: CheckpointFormat, config: Section<'_>) -> Result<Importer> {
    let Some(usual) = config.group_size()? else { return Ok(Importer::new(format)) };
    let mut group_sizes = vec![usual];
    for exception in config.section("dynamic").into_iter().flat_map(Section::sections) {
        group_sizes.extend(exception.group_size()?);
    }
    Ok(Importer { group_sizes, ..Importer::new(format) })
}

fn gptq(config: Section<'_>) -> Result<Importer> {
    config.expect_four_bits(&["bits"])?;
    ensure!(
        !config.is("is_marlin_format", true),
        Unsupported,
        "weights repacked for Marlin are not supported"
    );
    config.choice(&["pack_dtype"], &["int32"])?;
    let format = match config.choice(&["checkpoint_format", "format"], &["gptq", "gptq_v2"])? {
        Some("gptq_v2") => CheckpointFormat::GptqV2,
        _ => CheckpointFormat::Gptq,
    };
    let mut importer = with_group_sizes(format, config)?;
    importer.is_symmetric = config.is("sym", true);
    let is_grouped = importer.group_sizes != [Importer::PER_CHANNEL];
    if config.is("desc_act", true) && !config.is("static_groups", true) && is_grouped {
        importer.promised.push("g_idx");
    }
    Ok(importer)
}

fn awq(config: Section<'_>) -> Result<Importer> {
    config.expect_four_bits(&["bits", "w_bit"])?;
    config.choice(&["version", "format", "checkpoint_format"], &["gemm"])?;
    ensure!(
        !config.is("backend", "llm-awq"),
        Unsupported,
        "the layout of the llm-awq backend is not supported"
    );
    with_group_sizes(CheckpointFormat::Awq, config)
}

/// A model may mix schemes. A layer of one that cannot be read is then refused by its tensors.
fn compressed_tensors(config: Section<'_>) -> Result<Importer> {
    config.choice(&["format"], &["pack-quantized", "mixed-precision"])?;
    let groups = config.section("config_groups").into_iter().flat_map(Section::sections);
    let schemes: Vec<_> = groups.filter_map(|group| Some(scheme(group, group.section("weights")?))).collect();
    let merged = schemes.iter().flatten().cloned().reduce(|mut all, one| {
        all.group_sizes.extend(one.group_sizes);
        all.promised.retain(|name| one.promised.contains(name));
        all
    });
    let none = || Err(error!(InvalidArgument, "none of the config's config_groups quantises weights"));
    merged.map(Ok).or(schemes.into_iter().next()).unwrap_or_else(none)
}

fn scheme(group: Section<'_>, weights: Section<'_>) -> Result<Importer> {
    weights.choice(&["type"], &["int"])?;
    weights.expect_four_bits(&["num_bits"])?;
    group.choice(&["format"], &["pack-quantized"])?;
    let size = match weights.choice(&["strategy"], &["group", "channel"])? {
        Some("channel") => Some(Importer::PER_CHANNEL),
        _ => weights.group_size()?,
    };
    let size = size.ok_or_else(|| error!(InvalidArgument, "the config's weights have no group_size"))?;
    let is_reordered = weights.is("actorder", "group") || weights.is("actorder", true);
    let needs = [("weight_zero_point", weights.is("symmetric", false)), ("weight_g_idx", is_reordered)];
    let promised = needs.into_iter().filter_map(|(name, is_needed)| is_needed.then_some(name)).collect();
    Ok(Importer { group_sizes: vec![size], promised, ..Importer::new(CheckpointFormat::CompressedTensors) })
}
