//! The tensors of one layer. Each must be read, so none that changes the result can be passed over.

use std::cell::Cell;
use std::fmt::Display;

use crate::base::{Result, error};
use crate::checkpoint::StoredTensor;

/// These belong to attention's cache or to a router's choice, and not to the layer's product.
const BYSTANDERS: [&str; 8] = [
    "q_scale",
    "k_scale",
    "v_scale",
    "kv_scale",
    "k_bias",
    "v_bias",
    "e_score_correction_bias",
    "expert_bias",
];
/// As single numbers, these only set the grid to which other engines round activations.
const ROUNDING: [&str; 7] = [
    "input_scale",
    "input_zero_point",
    "input_global_scale",
    "input_scale_ub",
    "activation_scale",
    "output_scale",
    "output_zero_point",
];

/// Tensors under their names without the layer's prefix.
pub(in crate::checkpoint) struct Parts<'a> {
    prefix: &'a str,
    tensors: Vec<(&'a str, StoredTensor<'a>, Cell<bool>)>,
}

impl<'a> Parts<'a> {
    pub fn new(prefix: &'a str, tensors: impl IntoIterator<Item = (&'a str, StoredTensor<'a>)>) -> Self {
        let unread = |(part, tensor)| (part, tensor, Cell::new(BYSTANDERS.contains(&part)));
        Self { prefix, tensors: tensors.into_iter().map(unread).collect() }
    }

    pub fn layer_name(&self) -> &str {
        self.prefix.trim_end_matches(['.', '_'])
    }

    /// Forgets what an attempt with another scheme has read.
    pub fn start_afresh(&self) {
        self.tensors.iter().for_each(|(part, _, is_read)| is_read.set(BYSTANDERS.contains(part)));
    }

    /// A tensor that the caller will apply. Some tools write an empty one for none.
    pub fn optional(&self, part: &str) -> Option<&StoredTensor<'a>> {
        self.find(part).filter(|tensor| !tensor.shape.contains(&0))
    }

    pub fn required(&self, part: &str) -> Result<&StoredTensor<'a>> {
        self.find(part).ok_or_else(|| error!(InvalidArgument, "tensor '{}{part}' is missing", self.prefix))
    }

    /// A tensor that is optional, unless the config has promised it.
    pub fn promised(&self, part: &str, is_promised: bool) -> Result<Option<&StoredTensor<'a>>> {
        match self.optional(part) {
            None if is_promised => Err(error!(
                InvalidArgument,
                "tensor '{}{part}' is missing or empty, but the config needs it", self.prefix
            )),
            found => Ok(found),
        }
    }

    fn find(&self, part: &str) -> Option<&StoredTensor<'a>> {
        let (_, tensor, is_read) = self.tensors.iter().find(|(known, ..)| *known == part)?;
        is_read.set(true);
        Some(tensor)
    }

    /// Accepts the scales of rounded activations, for which activations that are not rounded have no use.
    pub fn excuse_rounding(&self) {
        let scalars =
            self.tensors.iter().filter(|(part, tensor, _)| ROUNDING.contains(part) && tensor.is_scalar());
        scalars.for_each(|(.., is_read)| is_read.set(true));
    }

    pub fn expect_all_read(&self, format: impl Display) -> Result<()> {
        match self.tensors.iter().find(|(.., is_read)| !is_read.get()) {
            Some((_, StoredTensor { name, .. }, _)) => Err(error!(
                InvalidArgument,
                "tensor '{name}' is unexpected: it may change the result, and this {format} layer has no use for it"
            )),
            None => Ok(()),
        }
    }
}
