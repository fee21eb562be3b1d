//! The flags that say how a model's layers are stored, where its own files do not.

use std::path::{Path, PathBuf};

use crate::base::{Error, ErrorKind, Result, ensure};
use crate::checkpoint::{CheckpointFormat, Importer, Model};
use crate::cli::flags::group_size;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct ConfigArgs {
    /// The model's config.json, quantize_config.json or hf_quant_config.json [default: those in its folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// gptq, gptq_v2, awq, compressed-tensors, fp8, modelopt, mxfp4, q4_0, q4_1 or matmulnbits [default: the config's]
    #[arg(long, value_name = "FORMAT")]
    weight_format: Option<CheckpointFormat>,

    /// The inputs that share a scale, or -1 for all [default: the config's, or what the shapes show]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = group_size)]
    group_size: Option<usize>,
}

impl ConfigArgs {
    pub fn open(&self, path: &Path) -> Result<Model> {
        let model = Model::open(path)?;
        // A folder or an index is a whole model with its config, but a lone file may lie anywhere.
        let is_lone_file = path.is_file() && path.extension().is_none_or(|extension| extension != "json");
        self.apply(match self.weight_format {
            Some(format) if is_lone_file => model.with_importer(Importer::new(format)),
            _ => model,
        })
    }

    /// Gives the model the importer that the flags and its config agree on.
    pub fn apply(&self, model: Model) -> Result<Model> {
        let model = self.config.iter().try_fold(model, |model, path| model.with_config(path))?;
        if self.weight_format.is_none() && self.group_size.is_none() {
            return Ok(model);
        }
        let Some(importer) = model.importer()?.cloned().or(self.weight_format.map(Importer::new)) else {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "--group-size needs --weight-format or --config",
            ));
        };
        let (stated, flag) = (importer.format(), self.weight_format.unwrap_or(importer.format()));
        ensure!(flag == stated, InvalidArgument, "--weight-format={flag} contradicts the config's {stated}");
        Ok(model.with_importer(self.group_size.into_iter().try_fold(importer, Importer::group_size)?))
    }
}

/// To the command, a model of a kind that cannot be read is bad input too.
pub fn as_bad_input(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unsupported => Error::new(ErrorKind::InvalidArgument, error.to_string()),
        _ => error,
    }
}
