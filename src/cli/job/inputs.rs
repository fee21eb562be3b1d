//! The tensors of one group, and whether they fit each other.

use std::fmt::Display;

use super::JobKind;
use super::narrow::Scales;
use crate::api::NarrowMatrix;
use crate::base::{DataType, Result, ensure, error};
use crate::checkpoint::Layer;
use crate::cli::Tensor;

/// The tensors of one group.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// `[M, K]`.
    pub a: Tensor,
    /// `[N, K]`, as a linear layer stores its weight, or `[G, N, K]` for ragged rows.
    pub b: Tensor,
    /// `[M, N]`, or a shape that repeats to it, such as a bias of `[N]`.
    pub c: Option<Tensor>,
}

impl Inputs {
    /// Checks the tensors against each other.
    pub(super) fn check(self, kind: JobKind) -> Result<Group> {
        let Self { a, b, c } = self;
        let (shape, depths) = match (a.shape(), b.shape(), kind) {
            (&[m, k], &[_, n, b_k], JobKind::Ragged) => (vec![m, n], [k, b_k]),
            (.., JobKind::Ragged) => return Err(error!(Shape, "{a} must have two axes, and {b} three")),
            (&[m, k], &[n, b_k], _) => (vec![m, n], [k, b_k]),
            (&[batch, m, k], &[n, b_k], JobKind::Softmax) => (vec![batch, m, n], [k, b_k]),
            (&[batch, m, k], &[b_batch, n, b_k], JobKind::Softmax) => {
                ensure!(batch == b_batch, Shape, "{a} and {b} differ in their batch");
                (vec![batch, m, n], [k, b_k])
            }
            (.., JobKind::Softmax) => {
                return Err(error!(
                    Shape,
                    "{a} and {b} must both have two axes, or both three, unless a batch shares b"
                ));
            }
            _ => return Err(error!(Shape, "{a} and {b} must both have two axes")),
        };
        ensure!(depths[0] == depths[1], Shape, "{a} and {b} differ in K, which is the last axis of both");
        c.iter().try_for_each(|c| expect_repeatable(c, &shape))?;
        Ok(Group { a, b: Factor::Dense(b), c, shape, scales: [None, None] })
    }
}

/// Reads each group's end row, for an A of two axes and a B of `count` matrices.
pub(super) fn read_ends(a: &Tensor, count: usize, b: impl Display, ends: &Tensor) -> Result<Vec<i32>> {
    ensure!(
        ends.shape() == [count],
        Shape,
        "{ends} must list one end for each matrix of {b}, which has {count}"
    );
    let (values, mut begin, rows) = (ends.indices()?, 0, a.shape()[0] as i64);
    for (group, end) in values.iter().copied().map(i64::from).enumerate() {
        ensure!(
            (begin..=rows).contains(&end),
            InvalidArgument,
            "group {group} of {ends} ends at row {end}, not between its start at {begin} and the {rows} rows of {a}"
        );
        begin = end;
    }
    Ok(values)
}

/// What A is multiplied by.
#[derive(Clone, Debug)]
pub(super) enum Factor {
    Dense(Tensor),
    Quantized(Layer),
    /// An fp8 layer, beside which A is quantised too.
    Narrow(NarrowMatrix),
}

/// Inputs that fit each other.
#[derive(Clone, Debug)]
pub(super) struct Group {
    pub a: Tensor,
    pub b: Factor,
    pub c: Option<Tensor>,
    /// The block scales of A and B.
    pub scales: [Scales; 2],
    /// The shape of the product.
    pub shape: Vec<usize>,
}

/// Checks that `c` has the product's shape, or could be repeated to it as NumPy would.
pub(super) fn expect_repeatable(c: &Tensor, shape: &[usize]) -> Result<()> {
    let mut pairs = c.shape().iter().rev().zip(shape.iter().rev());
    ensure!(
        (1..=shape.len()).contains(&c.shape().len()) && pairs.all(|(&own, &full)| own == full || own == 1),
        Shape,
        "{c} must have the product's shape, {shape:?}, or 1 on the axes along which it repeats"
    );
    Ok(())
}

/// A's type, where some factor is narrow. Every A must have one type, and every B one narrow type.
pub(super) fn narrow_input(groups: &[Inputs]) -> Result<Option<DataType>> {
    for Inputs { a, b, .. } in groups {
        let is_input = |found: DataType| found.is_narrow() || found.bits() == 16;
        ensure!(
            a.data_type().is_some_and(is_input),
            Type,
            "beside {b}, {a} must be F16, BF16 or narrow; --A says what a U8 holds"
        );
        ensure!(
            b.data_type().is_some_and(DataType::is_narrow),
            Type,
            "beside narrow floats, {b} must be narrow; --B says what a U8 holds"
        );
        for (tensor, first) in [(a, &groups[0].a), (b, &groups[0].b)] {
            ensure!(tensor.data_type() == first.data_type(), Type, "{tensor} must have the type of {first}");
        }
    }
    Ok(groups.first().and_then(|inputs| inputs.a.data_type()))
}

/// The one type that all of `tensors` have, which must suit the operation.
pub(super) fn shared_type<'a>(
    tensors: impl Iterator<Item = &'a Tensor>,
    kind: JobKind,
) -> Result<Option<DataType>> {
    let mut first = None;
    for tensor in tensors {
        let found = tensor.data_type();
        match kind {
            JobKind::W4a4 => {
                ensure!(found == Some(DataType::S4), Type, "{tensor} must be U8");
            }
            _ => {
                ensure!(
                    found.is_some_and(DataType::is_wide_float),
                    Type,
                    "{tensor} must be F16, BF16 or F32"
                );
            }
        }
        let first = *first.get_or_insert(tensor);
        ensure!(found == first.data_type(), Type, "{tensor} must have the type of {first}");
    }
    Ok(first.and_then(Tensor::data_type))
}
