//! From a layer's tensors to its weights, by the schemes that a config allows it.

use super::formats::{self, Parts};
use super::scheme::{self, Rule, Scheme, spell_size};
use super::{CheckpointFormat, StoredTensor, config};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure, error};

/// Reads the layers of one checkpoint into [`QuantizedWeights`], from tensors that the caller finds.
///
/// For files on disk, [`Model`](super::Model) is simpler. It also sees the tensors that a format does not name.
///
/// ```
/// # use warpweft::quant::{Importer, StoredTensor};
/// let importer = Importer::from_config(r#"{"quant_method": "gptq", "bits": 4, "group_size": -1}"#)?;
/// let (codes, zeros, scale) = ([0x99; 4], [0x77; 4], 0.5f32.to_le_bytes());
/// let layer = importer.read("up_proj.", |name| match name {
///     "up_proj.qweight" => Some(StoredTensor::new("I32", &[1, 1], &codes)),
///     "up_proj.qzeros" => Some(StoredTensor::new("I32", &[1, 1], &zeros)),
///     "up_proj.scales" => Some(StoredTensor::new("F32", &[1, 1], &scale)),
///     _ => None,
/// })?;
/// assert_eq!(layer.dequantize(), [0.5; 8]);
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Importer {
    pub(super) format: CheckpointFormat,
    pub(super) rules: Vec<Rule>,
    /// The setting by which the config would round activations, if it has one.
    pub(super) rounding: Option<String>,
    pub(super) inputs: Option<usize>,
}

impl Importer {
    /// The group size that means one scale for each output. Configs write it as -1.
    pub const PER_CHANNEL: usize = usize::MAX;

    /// For a checkpoint with no config. The width and the group size follow from the shapes where they leave no doubt.
    pub fn new(format: CheckpointFormat) -> Self {
        Self::with_rules(format, vec![Rule::for_the_rest(Ok(Scheme::default()))])
    }

    pub(super) fn with_rules(format: CheckpointFormat, rules: Vec<Rule>) -> Self {
        Self { format, rules, rounding: None, inputs: None }
    }

    /// Takes the format and its settings from the text of a model's `config.json`, `quantize_config.json`,
    /// `quant_config.json` or `hf_quant_config.json`. A variant or a key that is not understood is refused by name.
    pub fn from_config(json: &str) -> Result<Self> {
        let none = || error!(InvalidArgument, "the config has no quantization_config or quant_method");
        let importer = config::parse(&config::read_json(json)?)?.ok_or_else(none)?;
        if importer.rules.iter().all(|rule| rule.scheme.is_err()) {
            importer.rules.iter().try_for_each(|rule| rule.scheme.clone().map(drop))?;
            return Err(error!(InvalidArgument, "the config quantises no weights"));
        }
        Ok(importer)
    }

    /// Sets the group size. It is an error if the config gave another.
    pub fn group_size(mut self, size: usize) -> Result<Self> {
        ensure!(size > 0, InvalidArgument, "a group size cannot be 0");
        let mut contradiction = None;
        for rule in &mut self.rules {
            let Ok(scheme) = &mut rule.scheme else { continue };
            let stated = *scheme.group_size.get_or_insert(size);
            if stated != size {
                let [size, stated] = [size, stated].map(spell_size);
                let error =
                    error!(InvalidArgument, "a group size of {size} contradicts the config's {stated}");
                rule.scheme = Err(contradiction.insert(error).clone());
            }
        }
        contradiction.filter(|_| self.rules.iter().all(|rule| rule.scheme.is_err())).map_or(Ok(self), Err)
    }

    /// Sets the K that a layer must have. MatMulNBits stores neither K nor its width, so it needs this unless it
    /// has 4 bits and no padding.
    pub fn inputs(self, k: usize) -> Self {
        Self { inputs: Some(k), ..self }
    }

    /// The format that it reads.
    pub fn format(&self) -> CheckpointFormat {
        self.format
    }

    /// Reads one layer. `find` is asked for each of [`CheckpointFormat::tensor_names`] behind `prefix`.
    pub fn read<'a>(
        &self,
        prefix: &str,
        mut find: impl FnMut(&str) -> Option<StoredTensor<'a>>,
    ) -> Result<QuantizedWeights> {
        let tensors = self.format.tensor_names().iter().filter_map(|&part| {
            let name = format!("{prefix}{part}");
            Some((part, StoredTensor { name: name.clone(), ..find(&name)? }))
        });
        self.read_parts(&Parts::new(prefix, tensors), self.inputs).map(|(weights, _)| weights)
    }

    pub(super) fn warn_of_rounding(&self) {
        if let Some(key) = &self.rounding {
            log::warn!(
                "the config's {key} is not applied: layers take activations in the type that they are given"
            );
        }
    }

    /// The weights, and the scheme that their tensors fit.
    pub(super) fn read_parts(
        &self,
        parts: &Parts<'_>,
        inputs: Option<usize>,
    ) -> Result<(QuantizedWeights, Scheme)> {
        let (mut found, mut refusal) = (None::<(QuantizedWeights, Scheme)>, None);
        for scheme in scheme::candidates(&self.rules, parts.layer_name()) {
            let read = |scheme| {
                let weights = formats::read(self.format, &scheme, inputs, parts)?;
                parts.expect_all_read(self.format).map(|()| (weights, scheme))
            };
            parts.start_afresh();
            match (scheme.clone().and_then(read), &found) {
                (Err(error), _) => refusal = refusal.or(Some(error)),
                (Ok(first), None) => found = Some(first),
                (Ok((other, _)), Some((first, _))) => {
                    ensure!(
                        other.shape() == first.shape() && other.dequantize() == first.dequantize(),
                        InvalidArgument,
                        "the tensors of '{}' fit two of the config's schemes, with different results",
                        parts.layer_name()
                    );
                }
            }
        }
        let unquantised = || {
            error!(
                InvalidArgument,
                "the config quantises no weights, so it cannot explain '{}'",
                parts.layer_name()
            )
        };
        found.ok_or_else(|| refusal.unwrap_or_else(unquantised))
    }
}
