//! Finding the largest value of each row.

use super::{Described, Needed, expect_float};
use crate::base::{DataType, Result, ensure};
use crate::spec::Role;

/// Writes to a column of i32 [`Role::Output`], in either layout, the first place of the largest value in each row of
/// [`Role::Input`], or -1 if the row has a NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Argmax {
    /// The length of a row.
    pub columns: usize,
    /// f16, bf16 or f32.
    pub input: DataType,
}

impl Described for Argmax {
    fn name(&self) -> &'static str {
        "argmax"
    }

    fn validate(&self) -> Result<()> {
        ensure!(self.columns > 0, Shape, "a row of no columns has no largest value");
        expect_float(Role::Input, self.input)
    }

    fn operands(&self, batch: usize, rows: usize) -> Vec<Needed> {
        vec![
            Needed::new(Role::Input, self.input, [batch, rows, self.columns]),
            Needed::new(Role::Output, DataType::I32, [batch, rows, 1]).in_either_layout(),
        ]
    }
}
