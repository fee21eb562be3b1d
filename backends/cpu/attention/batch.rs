//! Reading the lists that say where each sequence lies.

use std::ops::Range;

use warpweft::backend::task::{Batching, Listed};
use warpweft::backend::{Launch, Operand, Role};
use warpweft::{Error, ErrorKind, Result};

use super::super::runtime::{Plane, operand};

/// Rows of one matrix of a tensor.
#[derive(Clone)]
pub struct Stretch {
    pub matrix: usize,
    pub rows: Range<usize>,
}

pub struct Sequence {
    pub number: usize,
    pub queries: Stretch,
    /// If they are in pages, these count their rows in turn.
    pub keys: Stretch,
}

impl Sequence {
    /// The keys that one of its queries sees through a causal `window`, counted from its first.
    pub fn seen_by(&self, query: usize, window: Option<usize>) -> Range<usize> {
        let Some(window) = window else { return 0..self.keys.rows.len() };
        let end = (query + 1 + self.keys.rows.len()).saturating_sub(self.queries.rows.len());
        end.saturating_sub(window)..end
    }

    /// All that any of some `queries` sees.
    pub fn seen_by_any(&self, queries: Range<usize>, window: Option<usize>) -> Range<usize> {
        if queries.is_empty() {
            return 0..0;
        }
        self.seen_by(queries.start, window).start..self.seen_by(queries.end - 1, window).end
    }
}

/// Sequences whose tokens all lie inside their tensors.
pub struct Batch<'a> {
    pub sequences: Vec<Sequence>,
    /// With the tokens of a page.
    pages: Option<(Plane<'a>, usize)>,
}

impl<'a> Batch<'a> {
    /// For the tensors in these `roles`, of which the second is read only through the `window`.
    ///
    /// # Safety
    ///
    /// The launch must be of a task with this batching.
    pub unsafe fn read(
        launch: &Launch<'a>,
        batching: Batching,
        roles: [Role; 2],
        window: Option<usize>,
    ) -> Result<Self> {
        let [queries, keys] = roles.map(|role| operand(launch, role).shape);
        let [query_list, key_list, table] =
            [Role::QueryLengths, Role::KeyLengths, Role::Pages].map(|role| launch.operand(0, role));
        let count = query_list.as_ref().map_or(queries.batch, |list| list.shape.rows);
        let capacity = table.as_ref().map_or(1, |table| table.shape.columns) * keys.rows;
        let pages = table.map(|table| Plane::of(&table, 0).map(|table| (table, keys.rows))).transpose()?;

        let mut sequences = Vec::new();
        sequences
            .try_reserve_exact(count)
            .map_err(|_| Error::new(ErrorKind::OutOfMemory, "the host cannot list the sequences"))?;
        for number in 0..count {
            // SAFETY: each list has an entry for each sequence, and the table a page for each key within the capacity.
            unsafe {
                let sequence = Sequence {
                    number,
                    queries: stretch(batching.queries.zip(query_list.as_ref()), number, queries.rows)?,
                    keys: stretch(batching.keys.zip(key_list.as_ref()), number, capacity)?,
                };
                let seen = sequence.seen_by_any(0..sequence.queries.rows.len(), window);
                if let Some((table, size)) = pages.filter(|_| !seen.is_empty()) {
                    let exists = |page| table.position(number, page).is_some_and(|page| page < keys.batch);
                    if !(seen.start / size..seen.end.div_ceil(size)).all(exists) {
                        return Err(Batching::bad_page(number));
                    }
                }
                sequences.push(sequence);
            }
        }
        Ok(Self { sequences, pages })
    }

    /// Where some of a sequence's keys lie, in their order.
    ///
    /// # Safety
    ///
    /// One of its queries must see each of them.
    pub unsafe fn locate(
        &self,
        sequence: &Sequence,
        mut keys: Range<usize>,
    ) -> impl Iterator<Item = Stretch> {
        let (pages, Stretch { matrix, rows }) = (self.pages, sequence.keys.clone());
        std::iter::from_fn(move || {
            let first = keys.clone().next()?;
            let (matrix, row, room) = match pages {
                // SAFETY: the caller's promise, for which `read` has checked the table.
                Some((table, size)) => (
                    unsafe { table.integer(matrix, first / size) } as usize,
                    first % size,
                    size - first % size,
                ),
                None => (matrix, rows.start + first, keys.len()),
            };
            keys.start += room.min(keys.len());
            Some(Stretch { matrix, rows: row..row + (keys.start - first) })
        })
    }
}

/// # Safety
///
/// The list must have an entry for the sequence.
unsafe fn stretch(list: Option<(Listed, &Operand<'_>)>, sequence: usize, capacity: usize) -> Result<Stretch> {
    let Some((listed, list)) = list else { return Ok(Stretch { matrix: sequence, rows: 0..capacity }) };
    let list = Plane::of(list, 0)?;
    // SAFETY: the caller's promise.
    let entry = |at| unsafe { list.position(at, 0) }.filter(|&entry| entry <= capacity);
    let (matrix, start) = match listed {
        Listed::Ends => (0, sequence.checked_sub(1).map_or(Some(0), entry)),
        _ => (sequence, Some(0)),
    };
    let rows = start.zip(entry(sequence)).filter(|(start, end)| start <= end);
    rows.map(|(start, end)| Stretch { matrix, rows: start..end })
        .ok_or_else(|| Batching::bad_length(sequence))
}
