//! The job of `run moe`: a mixture-of-experts layer of SwiGLU experts.

use std::path::Path;

use super::JobKind;
use super::named::Named;
use crate::api::{Device, Matrix};
use crate::base::{DataType, Result, ensure, error};
use crate::cli::{Tensor, TensorFile};
use crate::layers::moe::{Experts, Moe, Projection};
use crate::spec::{Gate, Routing};

/// Every tensor that the input may hold, with its number of axes.
const TENSORS: [(&str, usize); 8] = [
    ("x", 2),
    ("gate_up", 3),
    ("down", 3),
    ("gate_up_bias", 2),
    ("down_bias", 2),
    ("ids", 2),
    ("weights", 2),
    ("router", 2),
];

/// The flags that say how a router chooses.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "A router, for moe")]
pub struct RouterArgs {
    /// The experts that each token gets: the best of a softmax over all
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    /// Scale each token's weights to sum to 1
    #[arg(long)]
    renormalize: bool,
}

/// A layer's tensors, or what they become on a device.
pub struct MoeJob<T = Tensor> {
    x: T,
    /// `gate_up` and `down`, each with any bias.
    projections: [(T, Option<T>); 2],
    choices: Choices<T>,
}

enum Choices<T> {
    Given { ids: T, weights: T },
    Routed(T, Routing),
}

impl MoeJob {
    /// Checks the tensors' names and axes. The layer itself checks them against each other.
    pub fn read(path: &Path, flags: &RouterArgs) -> Result<Self> {
        Self::of(&TensorFile::open(path)?, flags).map_err(|error| error.within(path.display()))
    }

    fn of(file: &TensorFile, flags: &RouterArgs) -> Result<Self> {
        let named = Named::new(file, JobKind::Moe, &TENSORS)?;
        let (optional, needed) = (|name: &str| named.optional(name), |name| named.needed(name));
        let projection = |name| needed(name).map(|weights| (weights, optional(&format!("{name}_bias"))));
        let (x, projections) = (needed("x")?, [projection("gate_up")?, projection("down")?]);
        let Some(router) = optional("router") else {
            ensure!(
                *flags == RouterArgs::default(),
                InvalidArgument,
                "--top and --renormalize need the tensor 'router'"
            );
            return Ok(Self {
                x,
                projections,
                choices: Choices::Given { ids: needed("ids")?, weights: needed("weights")? },
            });
        };
        if let Some(given) = optional("ids").or(optional("weights")) {
            return Err(error!(
                InvalidArgument,
                "{given} is unexpected beside a router, which makes the choices"
            ));
        }
        let top = flags.top.ok_or_else(|| {
            error!(InvalidArgument, "a router needs --top to say how many experts a token gets")
        })?;
        let routing = Routing { renormalizes: flags.renormalize, ..Routing::softmax(top) };
        Ok(Self { x, projections, choices: Choices::Routed(router, routing) })
    }

    pub fn upload(&self, device: &Device) -> Result<MoeJob<Matrix>> {
        let [gate_up, down] = self.projections.each_ref().map(|(weights, bias)| -> Result<_> {
            Ok((weights.upload(device)?, bias.as_ref().map(|bias| bias.upload(device)).transpose()?))
        });
        let choices = match &self.choices {
            Choices::Given { ids, weights } => {
                Choices::Given { ids: ids.upload_indices(device)?, weights: weights.upload(device)? }
            }
            Choices::Routed(router, routing) => Choices::Routed(router.upload(device)?, *routing),
        };
        Ok(MoeJob { x: self.x.upload(device)?, projections: [gate_up?, down?], choices })
    }
}

impl MoeJob<Matrix> {
    /// Queues the layer. Its output has the tokens' type, unless another is given.
    pub fn run(&self, device: &Device, output: Option<DataType>) -> Result<Matrix> {
        let [gate_up, down] = self.projections.each_ref().map(|(weights, bias)| {
            bias.as_ref().map_or(weights.into(), |bias| Projection::biased(weights, bias))
        });
        let (x, experts) = (&self.x, Experts::gated(gate_up, Gate::SWIGLU, down));
        let mut y = device.zeros(output.unwrap_or(x.data_type()), x.shape())?;
        device.run_moe(match &self.choices {
            Choices::Given { ids, weights } => Moe::chosen(x, ids, weights, experts, &mut y),
            Choices::Routed(router, routing) => Moe::routed(x, router, *routing, experts, &mut y),
        })?;
        Ok(y)
    }
}
