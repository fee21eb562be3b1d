//! The sizes of groups.

use std::fmt;

use crate::base::{Result, Shape};

/// The size of one group, written `[m, n, k]` or `[batch, m, n, k]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Extents {
    /// The number of products.
    pub batch: usize,
    /// The rows of A and D.
    pub m: usize,
    /// The columns of B and D.
    pub n: usize,
    /// The columns of A and the rows of B.
    pub k: usize,
}

impl Extents {
    /// The shapes of A, B and D.
    pub(crate) fn shapes(self) -> [Shape; 3] {
        let Self { batch, m, n, k } = self;
        [[batch, m, k], [batch, k, n], [batch, m, n]].map(Shape::from)
    }
}

impl From<[usize; 3]> for Extents {
    fn from([m, n, k]: [usize; 3]) -> Self {
        [1, m, n, k].into()
    }
}

impl From<[usize; 4]> for Extents {
    fn from([batch, m, n, k]: [usize; 4]) -> Self {
        Self { batch, m, n, k }
    }
}

impl fmt::Display for Extents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.batch != 1 {
            write!(f, "{} of ", self.batch)?;
        }
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}

/// Visits the groups in order. An error names the group, if there are several.
pub(crate) fn each_group<T>(groups: &[T], mut visit: impl FnMut(usize, &T) -> Result<()>) -> Result<()> {
    groups.iter().enumerate().try_for_each(|(index, group)| {
        visit(index, group).map_err(|error| match groups.len() {
            1 => error,
            _ => error.within(format_args!("group {index}")),
        })
    })
}
