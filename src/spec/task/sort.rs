//! Sorting a layer's slots by their experts.

use super::{Described, Needed, expect_experts};
use crate::base::{DataType, MAX_EXTENT, Result, ensure};
use crate::spec::Role;

/// The experts that one device holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LocalExperts {
    /// The id of the first.
    pub first: usize,
    /// How many there are.
    pub count: usize,
    /// How many the whole layer has.
    pub total: usize,
}

impl LocalExperts {
    /// The place among them of the expert with this id, if it is one of them.
    pub fn place_of(self, id: i32) -> Option<usize> {
        usize::try_from(id).ok()?.checked_sub(self.first).filter(|&place| place < self.count)
    }

    /// Whether an id is -1 or names an expert of the layer.
    pub fn allows(self, id: i32) -> bool {
        (-1..self.total as i64).contains(&id.into())
    }

    pub(crate) fn validate(self) -> Result<()> {
        let Self { first, count, total } = self;
        expect_experts(count)?;
        ensure!(
            first.saturating_add(count) <= total && total <= MAX_EXTENT,
            InvalidArgument,
            "{count} experts from id {first} on do not lie among {total}"
        );
        Ok(())
    }
}

/// Gives a row to each *slot* of [`Role::Ids`] `[T, top]` that names a local expert: expert after expert, and within
/// one in the order of the slots.
///
/// It writes three lists of i32. [`Role::Output`] `[T, top]` is each slot's row, or -1. [`Role::OutputRows`]
/// `[T * top, 1]` is each row's token, or -1 after the last. [`Role::OutputEnds`] `[1, count]` is one past each
/// expert's last row.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sort {
    /// The slots of each token.
    pub top: usize,
    /// The experts that get rows.
    pub experts: LocalExperts,
}

impl Described for Sort {
    fn name(&self) -> &'static str {
        "sorting by expert"
    }

    fn validate(&self) -> Result<()> {
        self.experts.validate()
    }

    fn operands(&self, _: usize, rows: usize) -> Vec<Needed> {
        vec![
            Needed::new(Role::Ids, DataType::I32, [rows, self.top]),
            Needed::new(Role::Output, DataType::I32, [rows, self.top]),
            Needed::new(Role::OutputRows, DataType::I32, [rows.saturating_mul(self.top), 1]),
            Needed::new(Role::OutputEnds, DataType::I32, [1, self.experts.count]),
        ]
    }
}
