//! The parts that operands play.

use std::fmt;

/// The part that an operand plays in a product or a [task](super::Task).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// A product's left factor, `[M, K]`.
    A,
    /// A product's right factor, `[K, N]`.
    B,
    /// What beta multiplies. It may be D itself.
    C,
    /// A product's result.
    D,
    /// See [`Gemm::bias`](crate::Gemm::bias).
    Bias,
    /// See [`Gemm::row_scales`](crate::Gemm::row_scales).
    RowScales,
    /// See [`Gemm::column_scales`](crate::Gemm::column_scales).
    ColumnScales,
    /// See [`Gemm::logsumexp_picking`](crate::Gemm::logsumexp_picking).
    PickedColumns,
    /// See [`Gemm::a_scales`](crate::Gemm::a_scales).
    AScales,
    /// See [`Gemm::b_scales`](crate::Gemm::b_scales).
    BScales,
    /// See [`Gemm::d_scales`](crate::Gemm::d_scales).
    DScales,
    /// See [`WeightLayout`](super::WeightLayout).
    WeightScales,
    /// See [`WeightLayout`](super::WeightLayout).
    WeightOrder,
    /// The i32 [sizes on the device](super::Sizes), with a row for each group.
    Sizes,
    /// A group's [scratch](crate::backend::Scratch), as a row of f32 for each row of D.
    Workspace,
    /// The rows that a task reads.
    Input,
    /// The rows that a task writes. A task with no input changes them in place.
    Output,
    /// The scales that quantising writes.
    OutputScales,
    /// The rows that a norm adds its input to, in place.
    Residual,
    /// A norm's factor for each column.
    Gains,
    /// A rotary embedding's angle for one position, for each pair of columns.
    Frequencies,
    /// Each row's position in its sequence.
    Positions,
    /// The numbers of the rows to gather.
    Rows,
    /// What gates multiply.
    Ups,
    /// A row of weights for each expert, which makes its logit.
    Router,
    /// The expert in each of a token's slots.
    Ids,
    /// The weight of each slot in its token's sum.
    Shares,
    /// The row that holds each slot's result.
    Places,
    /// What a sum of experts is added to.
    Addend,
    /// The [shares](Self::Shares) that routing writes.
    OutputShares,
    /// The [rows](Self::Rows) that sorting writes.
    OutputRows,
    /// The ends of [ragged rows](crate::Gemm::ragged_rows) that sorting writes.
    OutputEnds,
    /// What attends.
    Queries,
    /// What queries are multiplied by, or the new keys to append.
    Keys,
    /// What attention takes the mean of, or the new values to append.
    Values,
    /// See [`Attention::mask`](crate::Attention::mask).
    Mask,
    /// See [`Attention::sinks`](crate::Attention::sinks).
    Sinks,
    /// See [`Attention::logsumexp`](crate::Attention::logsumexp).
    LogSumExp,
    /// Each sequence's number of queries, or their end.
    QueryLengths,
    /// Each sequence's number of keys, or their end.
    KeyLengths,
    /// See [`Lengths::pages`](crate::Lengths::pages).
    Pages,
    /// What keys are appended to.
    CachedKeys,
    /// What values are appended to.
    CachedValues,
}

/// Where a row of the scheduler's table says that an operand lies.
///
/// Roles that no product has together share an extra place, which keeps the rows short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    A,
    B,
    /// Or the ids of [picks](super::Picks), which have no C.
    C,
    D,
    /// An extra that has A's rows.
    WithA,
    /// An extra that has B's matrices and columns.
    WithB,
    /// An extra that has D's rows.
    WithD,
}

/// The number of extra places.
pub(crate) const EXTRAS: usize = 3;

impl Place {
    pub const ALL: [Self; 4 + EXTRAS] =
        [Self::A, Self::B, Self::C, Self::D, Self::WithA, Self::WithB, Self::WithD];

    /// Its index among the extras, if it is one.
    pub fn extra(self) -> Option<usize> {
        (self as usize).checked_sub(Self::WithA as usize)
    }
}

#[derive(PartialEq)]
enum Access {
    Read,
    Written,
}

/// Each role in order, with its name in messages and its place in the table.
const ROLES: &[(Role, &str, Access, Option<Place>)] = &[
    (Role::A, "A", Access::Read, Some(Place::A)),
    (Role::B, "B", Access::Read, Some(Place::B)),
    (Role::C, "C", Access::Read, Some(Place::C)),
    (Role::D, "D", Access::Written, Some(Place::D)),
    (Role::Bias, "the bias", Access::Read, Some(Place::WithD)),
    (Role::RowScales, "the matrix of row scales", Access::Read, Some(Place::WithA)),
    (Role::ColumnScales, "the matrix of column scales", Access::Read, Some(Place::WithB)),
    (Role::PickedColumns, "the matrix of picked columns", Access::Read, Some(Place::WithA)),
    (Role::AScales, "the matrix of A's scales", Access::Read, Some(Place::WithA)),
    (Role::BScales, "the matrix of B's scales", Access::Read, Some(Place::WithB)),
    (Role::DScales, "the matrix of D's scales", Access::Written, Some(Place::WithD)),
    (Role::WeightScales, "the matrix of the weights' scales", Access::Read, Some(Place::WithB)),
    (Role::WeightOrder, "the weights' order", Access::Read, Some(Place::WithA)),
    (Role::Sizes, "the list of sizes", Access::Read, None),
    (Role::Workspace, "the workspace", Access::Written, None),
    (Role::Input, "the input", Access::Read, None),
    (Role::Output, "the output", Access::Written, None),
    (Role::OutputScales, "the matrix of scales", Access::Written, Some(Place::WithA)),
    (Role::Residual, "the residual", Access::Written, None),
    (Role::Gains, "the row of gains", Access::Read, None),
    (Role::Frequencies, "the row of frequencies", Access::Read, None),
    (Role::Positions, "the list of positions", Access::Read, None),
    (Role::Rows, "the list of rows", Access::Read, None),
    (Role::Ups, "the matrix of ups", Access::Read, None),
    (Role::Router, "the router", Access::Read, None),
    (Role::Ids, "the matrix of ids", Access::Read, Some(Place::C)),
    (Role::Shares, "the matrix of weights", Access::Read, None),
    (Role::Places, "the matrix of places", Access::Read, None),
    (Role::Addend, "the addend", Access::Read, None),
    (Role::OutputShares, "the matrix of weights", Access::Written, None),
    (Role::OutputRows, "the list of rows", Access::Written, None),
    (Role::OutputEnds, "the list of ends", Access::Written, None),
    (Role::Queries, "the tensor of queries", Access::Read, None),
    (Role::Keys, "the tensor of keys", Access::Read, None),
    (Role::Values, "the tensor of values", Access::Read, None),
    (Role::Mask, "the mask", Access::Read, None),
    (Role::Sinks, "the row of sinks", Access::Read, None),
    (Role::LogSumExp, "the log-sum-exp", Access::Written, None),
    (Role::QueryLengths, "the queries' list", Access::Read, None),
    (Role::KeyLengths, "the keys' list", Access::Read, None),
    (Role::Pages, "the table of pages", Access::Read, None),
    (Role::CachedKeys, "the cache of keys", Access::Written, None),
    (Role::CachedValues, "the cache of values", Access::Written, None),
];

impl Role {
    #[cfg(any(test, feature = "cuda", feature = "wgpu"))]
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        ROLES.iter().map(|&(role, ..)| role)
    }

    pub(crate) fn is_written(self) -> bool {
        ROLES[self as usize].2 == Access::Written
    }

    pub(crate) fn place(self) -> Option<Place> {
        ROLES[self as usize].3
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(ROLES[*self as usize].1)
    }
}

#[cfg(test)]
#[test]
fn the_table_is_in_the_order_of_the_roles() {
    assert!(Role::all().enumerate().all(|(index, role)| role as usize == index));
}
