//! An input whose tensors have fixed names.

use super::JobKind;
use crate::base::{Result, ensure, error};
use crate::cli::{Tensor, TensorFile};

pub(super) struct Named<'f> {
    file: &'f TensorFile,
    expected: &'static str,
}

impl<'f> Named<'f> {
    /// Checks that each tensor is one of the `known`, and has its number of axes.
    pub fn new(file: &'f TensorFile, kind: JobKind, known: &[(&str, usize)]) -> Result<Self> {
        let expected = kind.expected_tensors();
        for name in file.names() {
            let found = known.iter().find(|(known, _)| *known == name);
            let &(_, axes) =
                found.ok_or_else(|| error!(InvalidArgument, "tensor '{name}' is unexpected: {expected}"))?;
            let (tensor, noun) = (file.tensor(name)?, if axes == 1 { "axis" } else { "axes" });
            ensure!(tensor.shape().len() == axes, Shape, "{tensor} must have {axes} {noun}");
        }
        Ok(Self { file, expected })
    }

    pub fn optional(&self, name: &str) -> Option<Tensor> {
        self.file.tensor(name).ok()
    }

    pub fn needed(&self, name: &str) -> Result<Tensor> {
        self.optional(name)
            .ok_or_else(|| error!(InvalidArgument, "tensor '{name}' is missing: {}", self.expected))
    }
}
