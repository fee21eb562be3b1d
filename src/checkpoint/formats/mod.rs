//! Where each format keeps its codes, scales and zeros. G is the number of groups.

mod compressed;
mod gptq;
mod grouping;
mod matmulnbits;
mod parts;
mod scaled;

pub(super) use self::parts::Parts;
use super::scheme::{Scheme, spell_size};
use super::{CheckpointFormat, StoredTensor, gguf};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure};
use crate::spec::Codes;

/// The widths of packed integers, with the most usual first.
pub(super) const INTEGER_WIDTHS: [usize; 3] = [4, 8, 2];

/// A layer's tensors, and what is known of it from elsewhere.
struct Source<'s, 'a> {
    parts: &'s Parts<'a>,
    scheme: &'s Scheme,
    /// The K that it must have.
    inputs: Option<usize>,
}

pub(super) fn read(
    format: CheckpointFormat,
    scheme: &Scheme,
    inputs: Option<usize>,
    parts: &Parts<'_>,
) -> Result<QuantizedWeights> {
    let source = Source { parts, scheme, inputs };
    match format {
        CheckpointFormat::Gptq => gptq::gptq(&source, true),
        CheckpointFormat::GptqV2 => gptq::gptq(&source, false),
        CheckpointFormat::Awq => gptq::awq(&source),
        CheckpointFormat::CompressedTensors => compressed::compressed_tensors(&source),
        CheckpointFormat::Q4_0 | CheckpointFormat::Q4_1 => {
            let blocks = parts.required("blocks")?;
            source.expect_agreement(gguf::read_rows(&format.to_string(), blocks)?, blocks)
        }
        CheckpointFormat::MatMulNBits => matmulnbits::matmulnbits(&source),
        CheckpointFormat::Fp8 => scaled::fp8(&source),
        CheckpointFormat::ModelOpt => scaled::modelopt(&source),
        CheckpointFormat::Mxfp4 => scaled::mxfp4(&source),
    }
}

/// Reads a tensor that describes itself: floats, or GGUF's blocks. The scheme can only contradict it.
pub(super) fn read_alone(
    tensor: &StoredTensor<'_>,
    scheme: &Scheme,
    inputs: Option<usize>,
) -> Result<QuantizedWeights> {
    let parts = &Parts::new("", []);
    Source { parts, scheme, inputs }.expect_agreement(gguf::read_tensor(tensor)?, tensor)
}

impl Source<'_, '_> {
    /// Checks the K that a tensor shows against the caller's.
    fn expect_inputs(&self, k: usize, tensor: &StoredTensor<'_>) -> Result<()> {
        let wanted = self.inputs.unwrap_or(k);
        ensure!(k == wanted, Shape, "{tensor} holds weights with K = {k}, but K must be {wanted}");
        Ok(())
    }

    /// Checks the codes that a tensor's type shows against the config's.
    fn expect_codes(&self, bits: usize, is_float: bool, tensor: &StoredTensor<'_>) -> Result<()> {
        let spell = |bits, is_float| format!("{bits}-bit {}", if is_float { "floats" } else { "integers" });
        let found = spell(bits, is_float);
        let stated = spell(self.scheme.bits.unwrap_or(bits), self.scheme.is_float.unwrap_or(is_float));
        ensure!(found == stated, Type, "{tensor} holds {found}, but the config says {stated}");
        Ok(())
    }

    fn expect_agreement(
        &self,
        weights: QuantizedWeights,
        tensor: &StoredTensor<'_>,
    ) -> Result<QuantizedWeights> {
        self.expect_inputs(weights.k, tensor)?;
        let (own, stated) = (weights.group_size, self.scheme.group_size.unwrap_or(weights.group_size));
        ensure!(
            own == stated,
            Shape,
            "{tensor} has groups of {}, not {}",
            spell_size(own),
            spell_size(stated)
        );
        Ok(weights)
    }

    /// The width of packed integers: the config's, or else the most usual one that `fits` their shapes.
    fn width(&self, tensor: &StoredTensor<'_>, fits: impl Fn(usize) -> bool) -> Result<usize> {
        let stated = self.scheme.bits;
        let found = stated.into_iter().chain(INTEGER_WIDTHS).find(|&bits| fits(bits));
        let bits = found.or(stated).unwrap_or(INTEGER_WIDTHS[0]);
        self.expect_codes(bits, false, tensor).map(|()| bits)
    }
}

fn integer_codes(bits: usize) -> Codes {
    match bits {
        2 => Codes::Int2,
        8 => Codes::Int8,
        _ => Codes::Integers,
    }
}

/// A value for each output and group, as `[N, G]`.
fn per_group<T>([n, groups]: [usize; 2], value: impl Fn(usize, usize) -> T) -> Vec<T> {
    (0..n * groups).map(|at| value(at / groups, at % groups)).collect()
}
