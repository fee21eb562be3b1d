//! Which row of which matrix each token of each sequence is.

use super::super::Copies;
use crate::base::Result;
use crate::spec::Role;
use crate::spec::task::{Batching, Listed};

/// The first row and the number of tokens.
type Tokens = [usize; 2];

pub(super) struct Batch<'c> {
    copies: &'c Copies,
    batching: Batching,
    keys: Role,
    /// Each sequence's queries and keys.
    sequences: Vec<[Tokens; 2]>,
}

/// A row of the queries' tensor that belongs to a sequence.
#[derive(Clone, Copy)]
pub(super) struct Query {
    pub sequence: usize,
    /// Its place among the sequence's keys, which may lie before the first.
    pub position: i64,
    pub first_key: usize,
    pub keys: usize,
}

impl<'c> Batch<'c> {
    /// For the tensors in these roles. A length that is out of range is an error, since any result is then right.
    pub fn new(copies: &'c Copies, batching: Batching, [queries, keys]: [Role; 2]) -> Result<Self> {
        let count = match batching.queries {
            Some(_) => copies.of(Role::QueryLengths).rows(),
            None => copies.of(queries).matrices(),
        };
        let pages = if batching.is_paged { copies.of(Role::Pages).columns() } else { 1 };
        let tokens = |listed: Option<Listed>, list: Role, capacity: usize, sequence: usize| {
            let entry = |at: usize| copies.of(list).element([0, at, 0]);
            let (start, end) = match listed {
                None => (0.0, capacity as f64),
                Some(Listed::Ends) if sequence > 0 => (entry(sequence - 1), entry(sequence)),
                Some(_) => (0.0, entry(sequence)),
            };
            match [0.0, start, end, capacity as f64].is_sorted() {
                true => Ok([start as usize, (end - start) as usize]),
                false => Err(Batching::bad_length(sequence)),
            }
        };
        let both = |sequence| {
            Ok([
                tokens(batching.queries, Role::QueryLengths, copies.of(queries).rows(), sequence)?,
                tokens(batching.keys, Role::KeyLengths, copies.of(keys).rows() * pages, sequence)?,
            ])
        };
        Ok(Self { copies, batching, keys, sequences: (0..count).map(both).collect::<Result<_>>()? })
    }

    pub fn query_at(&self, matrix: usize, row: usize) -> Option<Query> {
        let sequence = match self.batching.queries {
            Some(Listed::Ends) => self.sequences.partition_point(|[[first, count], _]| first + count <= row),
            _ => matrix,
        };
        let &[[first, count], [first_key, keys]] = self.sequences.get(sequence)?;
        let position = keys as i64 - (first + count) as i64 + row as i64;
        (row < first + count).then_some(Query { sequence, position, first_key, keys })
    }

    /// The matrix and the row of one of a query's sequence's keys.
    pub fn place_of(&self, Query { sequence, first_key, .. }: Query, key: usize) -> Result<[usize; 2]> {
        let cache = self.copies.of(self.keys);
        if !self.batching.is_paged {
            return Ok([
                if self.batching.keys == Some(Listed::Ends) { 0 } else { sequence },
                first_key + key,
            ]);
        }
        let page = self.copies.of(Role::Pages).element([0, sequence, key / cache.rows()]);
        match (0.0..cache.matrices() as f64).contains(&page) {
            true => Ok([page as usize, key % cache.rows()]),
            false => Err(Batching::bad_page(sequence)),
        }
    }
}
