//! Where each format keeps its codes, scales and zeros. G is the number of groups.

use half::f16;

use super::StoredTensor;
use super::layer::{Grouping, Layer};
use super::tensor::{BYTES, FLOATS, INTEGERS, WORDS};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure, error};

/// GPTQ v1 subtracts this from each whole word of zero points, so a zero borrows from its neighbour.
pub(super) const GPTQ_V1_BIAS: u32 = 0x1111_1111;
/// The codes in a 32-bit word.
const PER_WORD: usize = 8;
/// The nibble in which AWQ keeps each of a word's eight columns.
const AWQ_NIBBLES: [usize; PER_WORD] = [0, 4, 1, 5, 2, 6, 3, 7];
const GGUF_BLOCK: usize = 32;

/// A value for each output and group, as `[N, G]`.
fn per_group<T>([n, groups]: [usize; 2], value: impl Fn(usize, usize) -> T) -> Vec<T> {
    (0..n * groups).map(|at| value(at / groups, at % groups)).collect()
}

/// Refuses `count` values in `words` words by their width, if that is a usual one other than 4.
fn refuse_other_widths(tensor: &StoredTensor<'_>, count: usize, words: usize) -> Result<()> {
    let fills = |bits: &usize| count.saturating_mul(*bits).div_ceil(32) == words;
    match [4, 8, 2, 3].into_iter().find(fills) {
        None | Some(4) => Ok(()),
        Some(bits) => {
            Err(error!(Shape, "{tensor} holds {bits}-bit values, and only 4-bit weights are supported"))
        }
    }
}

/// The scales and zero points of GPTQ and AWQ, which both keep a row for each group.
struct GroupRows<'t> {
    n: usize,
    groups: usize,
    scales: &'t StoredTensor<'t>,
    zeros: &'t StoredTensor<'t>,
}

impl<'t> GroupRows<'t> {
    fn find(layer: &'t Layer<'t, '_>) -> Result<Self> {
        let (scales, zeros) = (layer.required("scales")?.of(FLOATS)?, layer.required("qzeros")?.of(WORDS)?);
        let ([groups, n], [rows, words]) = (scales.extents("[G, N]")?, zeros.extents("[G, N/8]")?);
        if rows == groups {
            refuse_other_widths(zeros, n, words)?;
        }
        zeros.shaped("[G, N/8]", &[groups, n.div_ceil(PER_WORD)])?;
        Ok(Self { n, groups, scales, zeros })
    }

    /// `point` takes a column's zero point out of its word.
    fn assemble(
        &self,
        layer: &Layer<'_, '_>,
        k: usize,
        code: impl Fn(usize, usize) -> u8 + Sync,
        point: impl Fn(u32, usize) -> u32,
    ) -> Result<QuantizedWeights> {
        let (&Self { n, groups, .. }, stored) = (self, self.scales.floats());
        let scales = per_group([n, groups], |output, group| stored[group * n + output]);
        let points = per_group([n, groups], |output, group| {
            let word = self.zeros.word(group * n.div_ceil(PER_WORD) + output / PER_WORD);
            (point(word, output % PER_WORD) & 0xF) as u8
        });
        let grouping =
            Grouping { count: groups, size: None, source: self.scales, order: layer.optional("g_idx") };
        layer.assemble([n, k], grouping, scales, code)?.with_zero_points(points)
    }
}

pub(super) fn gptq(layer: &Layer<'_, '_>, bias: u32) -> Result<QuantizedWeights> {
    let (codes, rows) = (layer.required("qweight")?.of(WORDS)?, GroupRows::find(layer)?);
    let ([words, _], n) = (codes.extents("[K/8, N]")?, rows.n);
    codes.shaped("[K/8, N]", &[words, n])?;
    layer.expect_inputs(words * PER_WORD, codes)?;
    let code = |output, input| codes.nibble((input / PER_WORD * n + output) * PER_WORD + input % PER_WORD);
    rows.assemble(layer, words * PER_WORD, code, |word, column| word.wrapping_add(bias) >> (4 * column))
}

pub(super) fn awq(layer: &Layer<'_, '_>) -> Result<QuantizedWeights> {
    let (codes, rows) = (layer.required("qweight")?.of(WORDS)?, GroupRows::find(layer)?);
    let ([k, _], words) = (codes.extents("[K, N/8]")?, rows.n.div_ceil(PER_WORD));
    codes.shaped("[K, N/8]", &[k, words])?;
    layer.expect_inputs(k, codes)?;
    let code = |output: usize, input: usize| {
        codes.nibble((input * words + output / PER_WORD) * PER_WORD + AWQ_NIBBLES[output % PER_WORD])
    };
    rows.assemble(layer, k, code, |word, column| word >> (4 * AWQ_NIBBLES[column]))
}

pub(super) fn compressed_tensors(layer: &Layer<'_, '_>) -> Result<QuantizedWeights> {
    const LAYOUT: &str = "[N, ceil(K/8)]";
    let codes = layer.required("weight_packed")?.of(WORDS)?;
    let shape = layer.required("weight_shape")?.of(INTEGERS)?.shaped("N and K", &[2])?;
    let extents = shape.integers();
    let (Ok(n), Ok(k)) = (usize::try_from(extents[0]), usize::try_from(extents[1])) else {
        return Err(error!(Shape, "{shape} holds {extents:?}, which is no shape"));
    };
    let [_, words] = codes.extents(LAYOUT)?;
    refuse_other_widths(codes, k, words)?;
    codes.shaped(LAYOUT, &[n, k.div_ceil(PER_WORD)])?;
    layer.expect_inputs(k, codes)?;

    let scales = layer.required("weight_scale")?.of(FLOATS)?;
    let [_, groups] = scales.extents("[N, G]")?;
    scales.shaped("[N, G]", &[n, groups])?;
    let grouping =
        Grouping { count: groups, size: None, source: scales, order: layer.optional("weight_g_idx") };
    let code = |output, input| codes.nibble(output * words * PER_WORD + input);
    let weights = layer.assemble([n, k], grouping, scales.floats(), code)?;

    let Some(zeros) = layer.optional("weight_zero_point") else { return Ok(weights) };
    zeros.of(WORDS)?.shaped("[ceil(N/8), G]", &[n.div_ceil(PER_WORD), groups])?;
    weights.with_zero_points(per_group([n, groups], |output, group| {
        zeros.nibble((output / PER_WORD * groups + group) * PER_WORD + output % PER_WORD)
    }))
}

/// A block is an f16 scale, perhaps an f16 offset, then 16 bytes that hold inputs `j` and `j + 16`.
pub(super) fn gguf(layer: &Layer<'_, '_>, has_offsets: bool) -> Result<QuantizedWeights> {
    const HALF: usize = GGUF_BLOCK / 2;
    let header = size_of::<f16>() * (1 + usize::from(has_offsets));
    let (blocks, block_bytes) = (layer.required("blocks")?.of(BYTES)?, header + HALF);
    let layout = format!("[N, K/{GGUF_BLOCK} * {block_bytes}]");
    let [n, row_bytes] = blocks.extents(&layout)?;
    ensure!(row_bytes.is_multiple_of(block_bytes), Shape, "{blocks} must be {layout}");
    let groups = row_bytes / block_bytes;
    layer.expect_inputs(groups * GGUF_BLOCK, blocks)?;

    let block = |output: usize, group: usize| &blocks.bytes()[(output * groups + group) * block_bytes..];
    let field = |index: usize| {
        per_group([n, groups], |output, group| {
            f16::from_le_bytes(block(output, group).as_chunks().0[index]).to_f32()
        })
    };
    let code = |output, input: usize| {
        block(output, input / GGUF_BLOCK)[header + input % HALF] >> (input % GGUF_BLOCK / HALF * 4) & 0xF
    };
    let grouping = Grouping { count: groups, size: Some(GGUF_BLOCK), source: blocks, order: None };
    let weights = layer.assemble([n, groups * GGUF_BLOCK], grouping, field(0), code)?;
    if has_offsets { weights.with_offsets(field(1)) } else { Ok(weights) }
}

pub(super) fn matmulnbits(layer: &Layer<'_, '_>) -> Result<QuantizedWeights> {
    let codes = layer.required("B")?.of(BYTES)?;
    let [n, groups, block_bytes] = codes.extents("[N, G, block/2]")?;
    let (block, padded) = (2 * block_bytes, 2 * block_bytes * groups);
    // Only the last block may hold padding.
    let k = layer.importer.inputs.filter(|k| k.div_ceil(block) == groups).unwrap_or(padded);
    layer.expect_inputs(k, codes)?;

    let scales = layer.required("scales")?.of(FLOATS)?.shaped_or_flat("[N, G]", &[n, groups])?.floats();
    let grouping =
        Grouping { count: groups, size: Some(block), source: codes, order: layer.optional("g_idx") };
    let weights =
        layer.assemble([n, k], grouping, scales, |output, input| codes.nibble(output * padded + input))?;
    match layer.optional("zero_points") {
        None => Ok(weights),
        // Zero points in a float type are unpacked, and need not be whole.
        Some(zeros) if zeros.is_of(FLOATS) => {
            let points = zeros.of(FLOATS)?.shaped_or_flat("[N, G]", &[n, groups])?.floats();
            let offsets = points.iter().zip(&weights.scales).map(|(point, scale)| -point * scale).collect();
            weights.with_offsets(offsets)
        }
        Some(zeros) => {
            let row_bytes = groups.div_ceil(2);
            zeros.of(BYTES)?.shaped_or_flat("[N, ceil(G/2)]", &[n, row_bytes])?;
            weights.with_zero_points(per_group([n, groups], |output, group| {
                zeros.nibble(2 * output * row_bytes + group)
            }))
        }
    }
}
