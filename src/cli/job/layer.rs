//! The job of `run w4a16`: activations, and one 4-bit layer of a checkpoint.

use std::path::PathBuf;

use super::inputs::{Factor, Group, expect_repeatable, shared_type};
use super::{Job, JobKind};
use crate::base::{DataType, Result, ensure, error};
use crate::checkpoint::{CheckpointFormat, Importer};
use crate::cli::flags::group_size;
use crate::cli::{Tensor, TensorFile, read_text};

const BIAS: &str = "bias";

/// The flags that say where a 4-bit layer is, and how it is stored.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "4-bit weights, for w4a16")]
pub struct LayerArgs {
    /// gptq, gptq_v2, awq, compressed-tensors, q4_0, q4_1 or matmulnbits [default: the config's]
    #[arg(long, value_name = "FORMAT")]
    weight_format: Option<CheckpointFormat>,

    /// The inputs that share a scale, or -1 for all [default: the config's, or what the shapes show]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = group_size)]
    group_size: Option<usize>,

    /// What the names of the layer's tensors start with, as in model.layers.0.mlp.up_proj.
    #[arg(long, value_name = "NAME.")]
    prefix: Option<String>,

    /// The model's config.json, quantize_config.json or quant_config.json
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The checkpoint that holds the layer [default: IN.safetensors]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
}

impl LayerArgs {
    /// The importer that the flags and the config agree on.
    fn importer(&self) -> Result<Importer> {
        let importer = match (&self.config, self.weight_format) {
            (None, None) => return Err(error!(InvalidArgument, "w4a16 needs --weight-format or --config")),
            (None, Some(format)) => Importer::new(format),
            // A variant that cannot be read is bad input too.
            (Some(path), _) => Importer::from_config(&read_text(path)?)
                .map_err(|cause| error!(InvalidArgument, "{}: {cause}", path.display()))?,
        };
        let (stated, flag) = (importer.format(), self.weight_format.unwrap_or(importer.format()));
        ensure!(flag == stated, InvalidArgument, "--weight-format={flag} contradicts the config's {stated}");
        self.group_size.into_iter().try_fold(importer, Importer::group_size)
    }

    /// Reads the activations and the layer. Tensors of other layers are passed over.
    pub fn read(&self, input: &TensorFile) -> Result<Job> {
        let (importer, expected) = (self.importer()?, JobKind::W4a16.expected_tensors());
        ensure!(input.contains("a"), InvalidArgument, "tensor 'a' is missing: {expected}");
        let (a, c) = (input.tensor("a")?, input.contains("c").then(|| input.tensor("c")).transpose()?);
        let Some(activations @ (DataType::F16 | DataType::BF16)) = a.data_type() else {
            return Err(error!(Type, "{a} must be F16 or BF16"));
        };
        let &[m, k] = a.shape() else { return Err(error!(Shape, "{a} must have two axes")) };

        let checkpoint = self.weights.as_deref().map(TensorFile::open).transpose()?;
        if checkpoint.is_some() {
            expect_only(
                input,
                "",
                |name| ["a", "c"].contains(&name),
                "with --weights, it holds only a and c",
            )?;
        }
        let prefix = self.prefix.as_deref().unwrap_or_default();
        let tensors = read_layer(checkpoint.as_ref().unwrap_or(input), prefix, importer.format())?;
        let bytes = tensors.iter().map(Tensor::bytes).collect::<Result<Vec<_>>>()?;
        let find = |name: &str| tensors.iter().position(|tensor| tensor.name() == name);
        let weights =
            importer.inputs(k).read(prefix, |name| find(name).map(|at| tensors[at].stored(&bytes[at])))?;

        let (shape, bias) =
            (vec![m, weights.shape()[0]], find(&format!("{prefix}{BIAS}")).map(|at| &tensors[at]));
        if let (Some(bias), Some(c)) = (bias, &c) {
            return Err(error!(InvalidArgument, "only one of {bias} and {c} can be added"));
        }
        let c = c.or(bias.cloned());
        shared_type(c.iter(), JobKind::W4a16)?;
        c.iter().try_for_each(|c| expect_repeatable(c, &shape))?;
        Ok(Job::checked(
            JobKind::W4a16,
            vec![Group { a, b: Factor::Quantized(weights), c, shape, scales: [None, None] }],
            activations,
        ))
    }
}

/// The layer's tensors, with its bias. One that the format does not know might change the result.
fn read_layer(file: &TensorFile, prefix: &str, format: CheckpointFormat) -> Result<Vec<Tensor>> {
    let parts = format.tensor_names();
    let mut names: Vec<_> = parts.iter().chain(&[BIAS]).map(|part| format!("{prefix}{part}")).collect();
    if !file.contains(&names[0]) {
        let other = file.names().find_map(|name| name.strip_suffix(parts[0]));
        let hint = other.map(|prefix| format!("; there is a layer at --prefix={prefix}")).unwrap_or_default();
        return Err(error!(InvalidArgument, "tensor '{}' is missing, and {format} needs it{hint}", names[0]));
    }
    let is_known = |name: &str| ["a", "c"].contains(&name) || names.iter().any(|known| known == name);
    expect_only(file, prefix, is_known, &format!("{format} has {} and {BIAS}", parts.join(", ")))?;
    names.retain(|name| file.contains(name));
    names.iter().map(|name| file.tensor(name)).collect()
}

fn expect_only(file: &TensorFile, prefix: &str, is_known: impl Fn(&str) -> bool, rule: &str) -> Result<()> {
    match file.names().find(|name| name.starts_with(prefix) && !is_known(name)) {
        Some(name) => Err(error!(InvalidArgument, "tensor '{name}' is unexpected: {rule}")),
        None => Ok(()),
    }
}
