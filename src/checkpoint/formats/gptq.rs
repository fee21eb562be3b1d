//! GPTQ and AWQ, which both pack integers into words, and keep a row of scales and zero points for each group.

use super::grouping::Grouping;
use super::{Source, per_group};
use crate::api::QuantizedWeights;
use crate::base::{Result, ensure};
use crate::checkpoint::StoredTensor;
use crate::checkpoint::tensor::{FLOATS, WORDS};

const WORD_BITS: usize = 32;
/// The nibble in which AWQ keeps each of a word's eight columns.
const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

struct GroupRows<'t> {
    n: usize,
    groups: usize,
    scales: &'t StoredTensor<'t>,
    /// Symmetric layers may have none, or an empty tensor.
    zeros: Option<&'t StoredTensor<'t>>,
}

impl<'t> GroupRows<'t> {
    fn find(Source { parts, scheme, .. }: &Source<'t, 't>) -> Result<Self> {
        let scales = parts.required("scales")?.of(FLOATS)?;
        let [groups, n] = scales.extents("[G, N]")?;
        if scheme.is_symmetric != Some(true) {
            parts.required("qzeros")?;
        }
        let zeros = parts.promised("qzeros", scheme.is_symmetric == Some(false))?;
        Ok(Self { n, groups, scales, zeros: zeros.map(|zeros| zeros.of(WORDS)).transpose()? })
    }

    fn zeros_shape(&self, bits: usize) -> [usize; 2] {
        [self.groups, self.n.div_ceil(WORD_BITS / bits)]
    }

    /// `point` takes a column's zero point out of its word, and may leave higher bits set.
    fn assemble(
        &self,
        source: &Source<'_, '_>,
        [bits, k]: [usize; 2],
        code: impl Fn(usize, usize) -> u8 + Sync,
        point: impl Fn(u32, usize) -> u32,
    ) -> Result<QuantizedWeights> {
        let (&Self { n, groups, .. }, stored) = (self, self.scales.floats()?);
        let (shape, per_word) = (self.zeros_shape(bits), WORD_BITS / bits);
        let zeros =
            self.zeros.map(|zeros| zeros.shaped(&format!("[G, N/{per_word}]"), &shape)).transpose()?;
        let scales = per_group([n, groups], |output, group| stored[group * n + output]);
        let grouping = Grouping { count: groups, size: None, tensor: self.scales, order: "g_idx" };
        let weights = source.assemble(bits, [n, k], grouping, scales, code)?;

        let Some(zeros) = zeros else { return Ok(weights) };
        let points = per_group([n, groups], |output, group| {
            point(zeros.word(group * shape[1] + output / per_word), output % per_word) as u8
                & u8::MAX >> (8 - bits)
        });
        if source.scheme.is_symmetric == Some(true) {
            let (middle, first) = (weights.kind.middle(), points[0]);
            let is_uniform = points.iter().all(|&point| point == first);
            if is_uniform && first == middle {
                // Kernels are faster without.
                return Ok(weights);
            }
            ensure!(
                !is_uniform || first.abs_diff(middle) != 1,
                InvalidArgument,
                "the config says that the weights are symmetric, but in its format the zero points of {zeros} are all \
                 {first}, not {middle}. Its checkpoint_format may be wrong: gptq stores them less one, and gptq_v2 does not"
            );
            log::warn!("the config says that the weights are symmetric, but {zeros} is not, and is applied");
        }
        weights.with_zero_points(points)
    }
}

pub(super) fn gptq(source: &Source<'_, '_>, stores_less_one: bool) -> Result<QuantizedWeights> {
    let (codes, rows) = (source.parts.required("qweight")?.of(WORDS)?, GroupRows::find(source)?);
    let ([words, _], n) = (codes.extents("[K * bits/32, N]")?, rows.n);
    codes.shaped("[K * bits/32, N]", &[words, n])?;
    let bits = source.width(rows.zeros.unwrap_or(codes), |bits| match rows.zeros {
        Some(zeros) => zeros.shape == rows.zeros_shape(bits),
        None => source.inputs == Some(words * (WORD_BITS / bits)),
    })?;
    let per_word = WORD_BITS / bits;
    source.expect_inputs(words * per_word, codes)?;
    // The first version subtracts a one in each field from the whole word, so a zero borrows from its neighbour.
    let ones = if stores_less_one { u32::MAX / ((1 << bits) - 1) } else { 0 };
    let (shift, mask) = (per_word.ilog2(), per_word - 1);
    let code = |output, input| codes.field(bits, ((input >> shift) * n + output) * per_word + (input & mask));
    rows.assemble(source, [bits, words * per_word], code, |word, column| {
        word.wrapping_add(ones) >> (bits * column)
    })
}

pub(super) fn awq(source: &Source<'_, '_>) -> Result<QuantizedWeights> {
    const PER_WORD: usize = AWQ_NIBBLES.len();
    let (codes, rows) = (source.parts.required("qweight")?.of(WORDS)?, GroupRows::find(source)?);
    let ([k, _], words) = (codes.extents("[K, N/8]")?, rows.n.div_ceil(PER_WORD));
    codes.shaped("[K, N/8]", &[k, words])?;
    source.expect_inputs(k, codes)?;
    let code = |output: usize, input: usize| {
        codes.field(4, (input * words + output / PER_WORD) * PER_WORD + AWQ_NIBBLES[output % PER_WORD])
    };
    rows.assemble(source, [4, k], code, |word, column| word >> (4 * AWQ_NIBBLES[column]))
}
