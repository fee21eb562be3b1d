//! The job of `run linear`: activations, and one layer or stack of experts of a model.

use std::path::{Path, PathBuf};

use super::inputs::{Factor, Group, expect_repeatable, read_ends, shared_type};
use super::{ENDS, Job, JobKind};
use crate::base::{DataType, Result, Shape, ensure, error};
use crate::checkpoint::{Importer, Layer, Model};
use crate::cli::{ConfigArgs, TensorFile, as_bad_input};

/// The input's tensors that are not the layer's.
const OPERANDS: [&str; 3] = ["a", "c", ENDS];

/// The flags that say where a layer is, and how it is stored.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "A model's layer, for linear")]
pub struct LayerArgs {
    /// A model's folder, an index of shards, a safetensors file or a GGUF file [default: IN.safetensors]
    #[arg(long, value_name = "PATH")]
    weights: Option<PathBuf>,

    /// The layer's name as `inspect` lists it, or the start of its tensors' names, as in blk.0.ffn_up.
    #[arg(long, value_name = "NAME.")]
    prefix: Option<String>,

    #[command(flatten)]
    config: ConfigArgs,

    /// Quantise a to e4m3 on the device, and multiply it by an fp8 layer in fp8
    #[arg(long)]
    quantize_activations: bool,
}

impl LayerArgs {
    /// Reads the activations and the layer. Tensors of other layers are passed over.
    pub fn read(&self, path: &Path) -> Result<Job> {
        let (input, expected) = (TensorFile::open(path)?, JobKind::Linear.expected_tensors());
        ensure!(input.contains("a"), InvalidArgument, "tensor 'a' is missing: {expected}");
        let [c, ends] = ["c", ENDS].map(|name| input.contains(name).then(|| input.tensor(name)).transpose());
        let (a, c, ends) = (input.tensor("a")?, c?, ends?);
        let activations = shared_type([&a].into_iter(), JobKind::Linear)?.unwrap_or(DataType::F32);
        let &[m, k] = a.shape() else { return Err(error!(Shape, "{a} must have two axes")) };
        if let (Some(_), Some(name)) = (&self.weights, input.names().find(|name| !OPERANDS.contains(name))) {
            return Err(error!(
                InvalidArgument,
                "tensor '{name}' is unexpected: with --weights, it holds only a, c and {ENDS}"
            ));
        }

        let layer = self.read_layer(path, k).map_err(as_bad_input)?;
        let Shape { batch: experts, rows: n, columns } = layer.shape();
        ensure!(columns == k, Shape, "the layer has K = {columns}, but K must be {k}, as in {a}");
        ensure!(
            ends.is_some() || experts == 1,
            InvalidArgument,
            "tensor '{ENDS}' is missing: the layer is a stack of {experts} experts"
        );
        if let Some(c) = &c {
            ensure!(
                layer.bias().is_none(),
                InvalidArgument,
                "only one of the layer's bias and {c} can be added"
            );
            ensure!(ends.is_none(), InvalidArgument, "{c} cannot be added to the ragged rows of experts");
            shared_type([c].into_iter(), JobKind::Linear)?;
            expect_repeatable(c, &[m, n])?;
        }
        let ends = ends.map(|ends| read_ends(&a, experts, "the layer", &ends)).transpose()?;
        let bias = layer.bias().map(Vec::from);
        let b = match self.quantize_activations {
            true => Factor::Narrow(layer.to_narrow().map_err(as_bad_input)?),
            false => Factor::Quantized(layer),
        };
        let group = Group { a, b, c, shape: vec![m, n], scales: [None, None] };
        Ok(Job { ends, bias, ..Job::checked(JobKind::Linear, vec![group], activations) })
    }

    fn read_layer(&self, input: &Path, k: usize) -> Result<Layer> {
        let model = match &self.weights {
            Some(path) => self.config.open(path)?,
            None => self.config.apply(Model::open_alone(input, &OPERANDS)?)?,
        };
        let prefix = self.prefix.as_deref().unwrap_or_default();
        let Some(storage) = model.storage(prefix) else {
            let format = model.importer().ok().flatten().map(Importer::format);
            let codes = format.map_or("weight", |format| format.tensor_names()[0]);
            let ending = prefix.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
            let other =
                model.layer_names().find(|name| name.ends_with(ending)).or(model.layer_names().next());
            let hint =
                other.map(|name| format!("; there is a layer at --prefix={name}.")).unwrap_or_default();
            return Err(error!(
                InvalidArgument,
                "no layer is at '{prefix}': tensor '{prefix}{codes}' is missing{hint}"
            ));
        };
        ensure!(
            !storage.needs_importer,
            InvalidArgument,
            "the layer is quantised and no config lies beside it, so it needs --weight-format or --config"
        );
        model.with_inputs(k).layer(prefix)
    }
}
