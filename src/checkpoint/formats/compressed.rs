//! compressed-tensors: integers packed into words, or the codes of [`super::scaled`].

use super::grouping::Grouping;
use super::scaled::{Global, scaled};
use super::{Source, per_group};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure, error};
use crate::checkpoint::StoredTensor;
use crate::checkpoint::tensor::{BYTES, FLOATS, INTEGERS, SIGNED_BYTES, WORDS};

pub(super) fn compressed_tensors(source: &Source<'_, '_>) -> Result<QuantizedWeights> {
    let Source { parts, scheme, .. } = source;
    parts.excuse_rounding();
    let codes = parts.required("weight_packed").or_else(|error| parts.optional("weight").ok_or(error))?;
    let weights = match parts.optional("weight_packed") {
        Some(_) if !codes.is_of(BYTES) => packed_integers(source, codes.of(WORDS)?)?,
        _ => scaled(source, codes, parts.required("weight_scale")?, Global::Divides("weight_global_scale"))?,
    };
    if let Some(shape) = parts.optional("weight_shape") {
        let found = weights.shape();
        ensure!(read_shape(shape)? == found, Shape, "{shape} disagrees with the weights' shape, {found:?}");
    }
    match parts.promised("weight_zero_point", scheme.is_symmetric == Some(false))? {
        Some(zeros) => with_zero_points(source, weights, zeros),
        None => Ok(weights),
    }
}

/// N and K, which follow the number of experts if there is one.
fn read_shape(tensor: &StoredTensor<'_>) -> Result<[usize; 2]> {
    let extents = tensor.of(INTEGERS)?.integers()?;
    let shape = match extents[..] {
        [n, k] | [_, n, k] => usize::try_from(n).ok().zip(usize::try_from(k).ok()),
        _ => None,
    };
    shape.map(Into::into).ok_or_else(|| error!(Shape, "{tensor} must hold N and K"))
}

fn packed_integers(source: &Source<'_, '_>, codes: &StoredTensor<'_>) -> Result<QuantizedWeights> {
    const LAYOUT: &str = "[N, ceil(K * bits/32)]";
    let ([n, k], [_, words]) = (read_shape(source.parts.required("weight_shape")?)?, codes.extents(LAYOUT)?);
    let bits = source.width(codes, |bits| k.div_ceil(32 / bits) == words)?;
    codes.shaped(LAYOUT, &[n, k.div_ceil(32 / bits)])?;
    source.expect_inputs(k, codes)?;

    let tensor = source.parts.required("weight_scale")?.of(FLOATS)?;
    let mut scales = tensor.floats()?;
    if tensor.is_scalar() {
        scales = scales.repeat(n);
    } else {
        tensor.shaped("[N, G]", &[n, tensor.extents::<2>("[N, G]")?[1]])?;
    }
    let grouping = Grouping { count: scales.len() / n, size: None, tensor, order: "weight_g_idx" };
    let per_row = words * (32 / bits);
    source
        .assemble(bits, [n, k], grouping, scales, |output, input| codes.field(bits, output * per_row + input))
}

/// Zero points are signed, as the codes are. Newer versions pack them along N, with the codes' offset.
fn with_zero_points(
    source: &Source<'_, '_>,
    weights: QuantizedWeights,
    zeros: &StoredTensor<'_>,
) -> Result<QuantizedWeights> {
    let (n, groups, middle, bits) = (weights.n, weights.groups(), weights.kind.middle(), weights.kind.bits());
    let are_zero = !zeros.is_of(WORDS) && zeros.bytes().iter().all(|&byte| byte == 0);
    if are_zero && (middle == 0 || source.scheme.is_symmetric != Some(false)) {
        return Ok(weights);
    }
    let points = if zeros.is_of(SIGNED_BYTES) {
        let points = zeros.of(SIGNED_BYTES)?.decode(|[point]| point.wrapping_add(middle))?;
        if zeros.is_scalar() {
            points.repeat(n)
        } else {
            zeros.shaped("[N, G]", &[n, groups]).map(|_| points)?
        }
    } else {
        let per_word = 32 / bits;
        zeros.of(WORDS)?.shaped("[ceil(N * bits/32), G]", &[n.div_ceil(per_word), groups])?;
        per_group([n, groups], |output, group| {
            zeros.field(bits, (output / per_word * groups + group) * per_word + output % per_word)
        })
    };
    weights.with_zero_points(points).map_err(|error| error.within(zeros))
}
