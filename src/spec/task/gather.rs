//! Copying the rows that a list names.

use super::{Described, Needed, expect_float};
use crate::base::{DataType, Error, Result, error};
use crate::spec::Role;

/// Copies to each row of [`Role::Output`] the bits of the row of [`Role::Input`] that a column of i32 [`Role::Rows`],
/// in either layout, names. A negative one gives zeros, and one past the input is [refused](Self::refusal).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gather {
    /// The length of a row.
    pub columns: usize,
    /// f16, bf16 or f32.
    pub data_type: DataType,
}

impl Gather {
    /// The error, of the run or of the next wait, for an entry of the list that lies past the input.
    pub fn refusal(entry: usize) -> Error {
        error!(InvalidArgument, "entry {entry} of a list of rows to gather is past the last row")
    }
}

impl Described for Gather {
    fn name(&self) -> &'static str {
        "gathering"
    }

    fn validate(&self) -> Result<()> {
        expect_float(Role::Input, self.data_type)
    }

    fn operands(&self, _: usize, rows: usize) -> Vec<Needed> {
        vec![
            Needed::new(Role::Output, self.data_type, [rows, self.columns]),
            Needed::new(Role::Input, self.data_type, [rows, self.columns]).of_any_height(),
            Needed::new(Role::Rows, DataType::I32, [rows, 1]).in_either_layout(),
        ]
    }
}
