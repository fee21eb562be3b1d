//! Counting the arithmetic and the bytes of a call, from which its rates follow.
//!
//! Counts saturate, since sizes are counted before they are known to be valid.

use crate::base::{DataType, Scaling};
use crate::spec::{Arithmetic, Extents, GemmSpec, WeightFormat, WeightLayout};

/// The operands that a run may add to those of its [`GemmSpec`].
#[derive(Clone, Copy, Default)]
pub(super) struct Extras {
    pub c: Option<DataType>,
    /// An f32 for each row and each column of an int4 product.
    pub int4_scales: bool,
}

/// 2MNK over the groups.
pub(super) fn operations(groups: &[Extents]) -> f64 {
    total(groups.iter().map(|&Extents { batch, m, n, k }| product([2, batch, m, n, k]))) as f64
}

/// The least that a run must read and write. A group with no output costs nothing.
pub(super) fn bytes_moved(spec: &GemmSpec, extras: Extras, groups: &[Extents]) -> u128 {
    let live = groups.iter().filter(|group| group.m > 0 && group.n > 0);
    total(live.map(|&group| bytes_stored(spec, extras, group)))
}

/// The memory that one group's operands take, without padding.
pub(super) fn bytes_stored(spec: &GemmSpec, extras: Extras, extents: Extents) -> u128 {
    let Extents { batch, m, n, k } = extents;
    let scales = |scaling: Option<Scaling>, lines| {
        scaling.map_or(0, |scaling| {
            let shape = scaling.shape(lines);
            matrix_bytes(scaling.data_type, [shape.rows, shape.columns])
        })
    };
    let per_line = |is_present: bool| is_present.then_some(Scaling::PER_LINE);
    let quantizes = spec.arithmetic == Arithmetic::Quantize;
    let b_lines = if quantizes { 0 } else { n };
    let per_matrix = total([
        matrix_bytes(spec.a.format.data_type, [m, k]),
        match spec.b.weights {
            Some(format) => weight_bytes(format, spec.a.format.data_type, [n, k]),
            None => matrix_bytes(spec.b.format.data_type, [b_lines, k]),
        },
        matrix_bytes(spec.epilogue.output, [m, spec.output_columns(extents)]),
        extras.c.map_or(0, |c| matrix_bytes(c, [m, n])),
        scales(spec.a.scaling.or(per_line(extras.int4_scales)), [m, k]),
        scales(spec.b.scaling.or(per_line(extras.int4_scales)), [n, k]),
        scales(spec.epilogue.scaling.or(per_line(quantizes)), [m, n]),
    ]);
    per_matrix.saturating_mul(batch as u128)
}

pub(super) fn matrix_bytes(data_type: DataType, [rows, columns]: [usize; 2]) -> u128 {
    product([rows, columns, data_type.bits()]).div_ceil(8)
}

/// The codes of packed weights, their scales, and their zero points or offsets.
pub(super) fn weight_bytes(format: WeightFormat, activations: DataType, [n, k]: [usize; 2]) -> u128 {
    let WeightLayout { scales, zeros, .. } = WeightLayout::new(format, activations, 0);
    let groups = product([n, k.div_ceil(format.group_size.max(1)), scales.entry_bytes + zeros.entry_bytes]);
    product([n, k, format.codes.bits()]).div_ceil(8).saturating_add(groups)
}

pub(super) fn total(counts: impl IntoIterator<Item = u128>) -> u128 {
    counts.into_iter().fold(0, u128::saturating_add)
}

fn product<const N: usize>(factors: [usize; N]) -> u128 {
    factors.into_iter().fold(1, |product, factor| product.saturating_mul(factor as u128))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Operation, Problem};

    #[test]
    fn every_operand_and_its_scales_are_counted() {
        let (m, n, k) = (4, 256, 512);
        let problem = |operation, input| Problem::new(operation, input, [[3, m, n, k], [1, 0, n, k]]);
        let (none, scaled) = (Extras::default(), Extras { int4_scales: true, c: Some(DataType::F16) });
        let blockwise = problem(Operation::Narrow, DataType::E4M3)
            .a_scales(Scaling::blocks(1, 128))
            .b_scales(Scaling::blocks(128, 128));
        for (problem, extras, per_matrix) in [
            (problem(Operation::Gemm, DataType::F32), none, 4 * (m * k + n * k + m * n)),
            (problem(Operation::LogSumExp, DataType::F16), none, 2 * (m * k + n * k) + 4 * m),
            (problem(Operation::Int4, DataType::S4), scaled, (m + n) * (k / 2 + 4) + 6 * m * n),
            (problem(Operation::W4A16, DataType::F16), none, 2 * m * (k + n) + n * (k / 2 + 2 * 4)),
            (problem(Operation::Quantize, DataType::F16), none, m * (2 * k + k / 2 + 4)),
            (blockwise, none, (m + n) * k + 2 * m * n + 4 * 4 * (m + 2)),
        ] {
            let moved = bytes_moved(&problem.spec, extras, problem.groups());
            assert_eq!(moved, 3 * per_matrix as u128, "{problem:?}");
            assert_eq!(operations(problem.groups()), (6 * m * n * k) as f64);
        }
    }

    #[test]
    fn vast_sizes_saturate() {
        let problem = Problem::new(Operation::Gemm, DataType::F32, [[usize::MAX; 4]; 2]);
        assert_eq!(bytes_moved(&problem.spec, Extras::default(), problem.groups()), u128::MAX);
    }
}
