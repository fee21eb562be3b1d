//! From the tensors under a name to a [`Layer`].

use super::names::{self, Gathered};
use super::{Layer, Model, layout, saved};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure, error};
use crate::checkpoint::formats::{self, Parts};
use crate::checkpoint::scheme::Scheme;
use crate::checkpoint::tensor::FLOATS;
use crate::checkpoint::{CheckpointFormat, Importer, StoredTensor};

struct Expert {
    weights: QuantizedWeights,
    bias: Option<Vec<f32>>,
    block_rows: usize,
}

impl Model {
    pub(super) fn read_layer(&self, name: &str) -> Result<Layer> {
        if let Some(description) = self.saved.get(name) {
            let layer = saved::read(&self.files, name, description);
            self.files.names_under(&names::dotted(name)).for_each(|tensor| self.files.release(tensor));
            return layer.map_err(|error| error.within(format_args!("layer '{name}'")));
        }
        let mut experts = Vec::new();
        for gathered in names::gather_all(&self.files, name)? {
            let read = self.read_gathered(&gathered);
            gathered.parts.iter().for_each(|(_, tensor)| self.files.release(&tensor.name));
            experts.extend(read?);
        }
        let first =
            experts.first().ok_or_else(|| error!(InvalidArgument, "the model has no layer '{name}'"))?;
        let (block_rows, has_bias) = (first.block_rows, first.bias.is_some());
        let agree = experts.iter().all(|expert| expert.bias.is_some() == has_bias);
        ensure!(agree, InvalidArgument, "only some experts of '{name}' have a bias");

        let bias = Vec::from_iter(experts.iter_mut().filter_map(|expert| expert.bias.take()).flatten());
        let weights = experts.into_iter().map(|expert| expert.weights).collect();
        let mut layer = Layer::new(weights).map_err(|error| error.within(format_args!("layer '{name}'")))?;
        layer.block_rows = block_rows;
        if has_bias { layer.with_bias(bias) } else { Ok(layer) }
    }

    /// The importer of a layer, unless its tensor describes itself.
    pub(super) fn importer_of(&self, layer: &Gathered<'_>) -> Result<Option<&Importer>> {
        let (configured, (part, codes)) = (self.importer.as_ref().map_err(Clone::clone)?, layer.codes());
        match configured {
            _ if *part == "weight" && (self.files.is_gguf() || codes.is_of(FLOATS)) => Ok(None),
            Some(importer) => Ok(Some(importer)),
            None if *part == "blocks" && layer.part("scales").is_some() => Ok(Some(&self.gpt_oss)),
            None => Err(error!(InvalidArgument, "{codes} is quantised, and there is no config to say how")),
        }
    }

    fn read_gathered(&self, layer: &Gathered<'_>) -> Result<Vec<Expert>> {
        let importer = self.importer_of(layer)?;
        let is_transposed = layout::is_transposed(layer, &self.files, &self.architecture, self.inputs())?;
        let axes = match importer.map(Importer::format) {
            Some(CheckpointFormat::MatMulNBits | CheckpointFormat::Mxfp4) => 3,
            _ => 2,
        };
        let (_, codes) = layer.codes();
        if codes.shape.len() != axes + 1 || codes.bytes.is_empty() {
            return Ok(vec![self.read_expert(
                importer,
                &layer.prefix,
                layer.parts.clone(),
                is_transposed,
            )?]);
        }
        let count = codes.shape[0];
        let experts = (0..count).map(|expert| {
            let shares = layer
                .parts
                .iter()
                .map(|(part, whole)| Ok((*part, layout::share(part, whole, expert, count)?)));
            self.read_expert(importer, &layer.prefix, shares.collect::<Result<_>>()?, is_transposed)
        });
        experts.collect()
    }

    fn read_expert(
        &self,
        importer: Option<&Importer>,
        prefix: &str,
        tensors: Vec<(&str, StoredTensor<'_>)>,
        is_transposed: bool,
    ) -> Result<Expert> {
        let (biases, tensors): (Vec<_>, Vec<_>) = tensors.into_iter().partition(|(part, _)| *part == "bias");
        let copies = tensors
            .iter()
            .map(|(_, tensor)| if is_transposed { layout::transpose(tensor) } else { Ok(None) });
        let copies = copies.collect::<Result<Vec<_>>>()?;
        let upright = tensors.into_iter().zip(&copies).map(|((part, tensor), copy)| match copy {
            Some(bytes) => {
                (part, StoredTensor { shape: vec![tensor.shape[1], tensor.shape[0]], bytes, ..tensor })
            }
            None => (part, tensor),
        });
        let parts = Parts::new(prefix, upright);
        let (weights, scheme) = match importer {
            Some(importer) => importer.read_parts(&parts, self.inputs())?,
            None => (self.read_plain(&parts)?, Scheme::default()),
        };

        if let [_, (_, second), ..] = &biases[..] {
            return Err(error!(InvalidArgument, "{second} is the layer's second bias"));
        }
        let n = weights.shape()[0];
        // Some tools write an empty tensor for none.
        let bias = biases.first().filter(|(_, bias)| !bias.bytes.is_empty()).map(|(_, bias)| {
            match bias.is_scalar() {
                true => Ok(bias.to_f32()?.repeat(n)),
                false => bias.shaped_or_flat("[N] or [1, N]", &[1, n])?.to_f32(),
            }
        });
        Ok(Expert { weights, bias: bias.transpose()?, block_rows: scheme.block_rows.unwrap_or(1) })
    }

    fn read_plain(&self, parts: &Parts<'_>) -> Result<QuantizedWeights> {
        let (tensor, mut scheme) = (parts.required("weight")?, Scheme::default());
        parts.expect_all_read(tensor.data_type())?;
        // A GGUF file needs no importer, but must not contradict one.
        if let (true, Ok(Some(Importer { format, rules, .. }))) = (self.files.is_gguf(), &self.importer) {
            let agrees = tensor.is_of(FLOATS) || format.to_string().eq_ignore_ascii_case(tensor.data_type());
            ensure!(agrees, Type, "{tensor} is not {format}");
            scheme.group_size = rules
                .iter()
                .find_map(|rule| rule.scheme.as_ref().ok()?.group_size)
                .filter(|_| !tensor.is_of(FLOATS));
        }
        formats::read_alone(tensor, &scheme, self.inputs())
    }

    fn inputs(&self) -> Option<usize> {
        self.inputs.or(self.importer.as_ref().ok()?.as_ref()?.inputs)
    }
}
