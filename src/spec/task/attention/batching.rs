//! Where each sequence of a batch has its queries and its keys.

use super::expect_countable;
use crate::base::{DataType, Error, Result, Shape, ensure, error};
use crate::spec::Role;
use crate::spec::task::{Given, Needed};

/// What a column of i32, in either layout and with an entry for each sequence, says of a tensor's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Listed {
    /// Each sequence has a matrix, of which so many rows are its tokens.
    Lengths,
    /// The sequences lie end to end in one matrix, and each ends before this row.
    Ends,
}

/// The lists that a task has. Without any, each sequence has all the rows of one matrix. See [`Lengths`](crate::Lengths).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Batching {
    /// What [`Role::QueryLengths`] holds.
    pub queries: Option<Listed>,
    /// What [`Role::KeyLengths`] holds.
    pub keys: Option<Listed>,
    /// Whether a sequence's keys are the rows of the matrices that its row of i32 [`Role::Pages`] names, in turn.
    pub is_paged: bool,
}

impl Batching {
    /// The most sequences, if there is any list.
    pub const MOST_SEQUENCES: usize = 1 << 16;

    /// The error, of the run or of the next wait, for a sequence with a length or an end that is out of range.
    pub fn bad_length(sequence: usize) -> Error {
        error!(
            InvalidArgument,
            "sequence {sequence} has a length or an end that is out of range: its tokens must lie within their tensor"
        )
    }

    /// The same for a sequence that needs a page which the cache does not have.
    pub fn bad_page(sequence: usize) -> Error {
        error!(
            InvalidArgument,
            "sequence {sequence} has a page number that is negative, or past the cache's last"
        )
    }

    pub(crate) fn has_lists(self) -> bool {
        self != Self::default()
    }

    pub(super) fn validate(self) -> Result<()> {
        let is_packed = self.keys == Some(Listed::Ends);
        ensure!(!(self.is_paged && is_packed), InvalidArgument, "keys in pages take lengths, not ends");
        Ok(())
    }

    pub(super) fn lists(self) -> impl Iterator<Item = Needed> {
        let lists = [
            (self.queries.is_some(), Role::QueryLengths),
            (self.keys.is_some(), Role::KeyLengths),
            (self.is_paged, Role::Pages),
        ];
        let given = lists.into_iter().filter(|&(is_given, _)| is_given);
        given.map(|(_, role)| Needed::any_shape(role, DataType::I32).in_either_layout())
    }

    /// Checks the lists against the tensors in these roles, and returns the most keys that a sequence may have.
    pub(super) fn check_shapes(self, given: &Given<'_>, queries: Role, keys: Role) -> Result<usize> {
        const MOST: usize = Batching::MOST_SEQUENCES;
        let [matrices, heads, tokens, _] = given(queries).axes();
        expect_countable("rows of heads", matrices.saturating_mul(heads).saturating_mul(tokens))?;
        let sequences =
            if self.queries == Some(Listed::Ends) { given(Role::QueryLengths).shape.rows } else { matrices };
        ensure!(
            sequences <= MOST || !self.has_lists(),
            Unsupported,
            "{sequences} sequences pass the limit of {MOST}"
        );

        for (listed, list, role) in
            [(self.queries, Role::QueryLengths, queries), (self.keys, Role::KeyLengths, keys)]
        {
            if listed.is_some() {
                let found = given(list).shape;
                ensure!(
                    found == [sequences, 1].into(),
                    Shape,
                    "{list} is {found}, but there are {sequences} sequences"
                );
            }
            let found = given(role).shape.batch;
            match listed {
                _ if role == keys && self.is_paged => {}
                Some(Listed::Ends) => {
                    ensure!(
                        found == 1,
                        Shape,
                        "with ends, {role} must be one run of tokens, not a batch of {found}"
                    );
                }
                _ => {
                    ensure!(
                        found == sequences,
                        Shape,
                        "{role} has {found} sequences, but must have {sequences}"
                    );
                }
            }
        }

        let rows = given(keys).shape.rows;
        if !self.is_paged {
            return Ok(rows);
        }
        let table @ Shape { columns: pages, .. } = given(Role::Pages).shape;
        ensure!(
            table == [sequences, pages].into(),
            Shape,
            "{} is {table}, but there are {sequences} sequences",
            Role::Pages
        );
        ensure!(rows > 0, Shape, "a page must hold at least one token");
        expect_countable("keys in a sequence's pages", pages.saturating_mul(rows))?;
        Ok(pages * rows)
    }
}
