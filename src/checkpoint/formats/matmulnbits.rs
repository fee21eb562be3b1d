//! The inputs of ONNX Runtime's MatMulNBits. K, the width and the block size are attributes, and in no tensor.

use super::grouping::Grouping;
use super::{INTEGER_WIDTHS, Source, per_group};
use crate::api::QuantizedWeights;
use crate::base::{Result, error};
use crate::checkpoint::StoredTensor;
use crate::checkpoint::tensor::{BYTES, FLOATS};
use crate::spec::WeightFormat;

pub(super) fn matmulnbits(source: &Source<'_, '_>) -> Result<QuantizedWeights> {
    let codes = source.parts.required("B")?.of(BYTES)?;
    let [n, groups, block_bytes] = codes.extents("[N, G, block * bits/8]")?;
    let bits = width(source, codes, [n, groups, block_bytes])?;
    let block = block_bytes * 8 / bits;
    let padded = block * groups;
    // Only the last block may hold padding.
    let k = source.inputs.filter(|k| k.div_ceil(block) == groups).unwrap_or(padded);
    source.expect_inputs(k, codes)?;

    let scales =
        source.parts.required("scales")?.of(FLOATS)?.shaped_or_flat("[N, G]", &[n, groups])?.floats()?;
    let grouping = Grouping { count: groups, size: Some(block), tensor: codes, order: "g_idx" };
    let code = |output, input| codes.field(bits, output * padded + input);
    let weights = source.assemble(bits, [n, k], grouping, scales, code)?;
    match source.parts.optional("zero_points") {
        None => Ok(weights),
        // Zero points in a float type are unpacked, and need not be whole.
        Some(zeros) if zeros.is_of(FLOATS) => {
            let points = zeros.of(FLOATS)?.shaped_or_flat("[N, G]", &[n, groups])?.floats()?;
            let offsets = points.iter().zip(&weights.scales).map(|(point, scale)| -point * scale).collect();
            weights.with_offsets(offsets)
        }
        Some(zeros) => {
            let row_bytes = (groups * bits).div_ceil(8);
            zeros.of(BYTES)?.shaped_or_flat("[N, ceil(G * bits/8)]", &[n, row_bytes])?;
            let point = |output, group| zeros.field(bits, output * row_bytes * (8 / bits) + group);
            weights.with_zero_points(per_group([n, groups], point))
        }
    }
}

fn width(
    source: &Source<'_, '_>,
    codes: &StoredTensor<'_>,
    [n, groups, block_bytes]: [usize; 3],
) -> Result<usize> {
    let zeros = source.parts.optional("zero_points").filter(|zeros| zeros.is_of(BYTES));
    let fits = |&bits: &usize| {
        let block = block_bytes * 8 / bits;
        block >= WeightFormat::MIN_GROUP_SIZE
            && source.inputs.is_none_or(|k| k.div_ceil(block) == groups)
            && source.scheme.group_size.is_none_or(|size| size == block)
            && zeros.is_none_or(|zeros| zeros.bytes().len() == n * (groups * bits).div_ceil(8))
    };
    let fitting = Vec::from_iter(INTEGER_WIDTHS.into_iter().filter(fits));
    let (Some(k), [_, _, ..]) = (source.inputs, &fitting[..]) else {
        return Ok(fitting.first().copied().unwrap_or(INTEGER_WIDTHS[0]));
    };
    // One block a row may be full of wide codes, or hold narrow ones and then padding, which is one code repeated.
    let rows = || codes.bytes().chunks(groups * block_bytes);
    let is_repeated = |bytes: &[u8]| bytes.iter().all(|byte| *byte == bytes[0]);
    let is_padded = |bits: usize| {
        let mut paddings = rows().map(|row| &row[(k * bits).div_ceil(8)..]);
        let is_one_code = |byte: &u8| byte.rotate_left(bits as u32) == *byte;
        paddings.all(|rest| rest.first().is_some_and(is_one_code) && is_repeated(rest))
            && !rows().all(is_repeated)
    };
    let padded = fitting.iter().copied().filter(|&bits| is_padded(bits)).min();
    let full = fitting.iter().copied().find(|bits| k * bits == groups * block_bytes * 8);
    let usual = fitting.iter().copied().max().filter(|&widest| widest == 4);
    padded.or(full).or(usual).filter(|&bits| bits != 2).ok_or_else(|| {
        error!(
            InvalidArgument,
            "{codes} has one block for K = {k}, which leaves its width open: give the group size"
        )
    })
}
