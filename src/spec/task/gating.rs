//! Gating, apart from any product.

use super::{Described, Needed, expect_float};
use crate::base::{DataType, Result};
use crate::spec::{Gate, Role};

/// Applies a [`Gate`] to gates in [`Role::Input`] and to [`Role::Ups`], into [`Role::Output`].
///
/// An [interleaved](Gate::interleaved) one has no ups apart: its input is twice as wide. Each type is f16, bf16 or f32.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gating {
    /// The length of a row of the output.
    pub columns: usize,
    /// The type of the gates and of the ups.
    pub input: DataType,
    /// The output's type.
    pub output: DataType,
    /// The function.
    pub gate: Gate,
}

impl Described for Gating {
    fn name(&self) -> &'static str {
        "gating"
    }

    fn validate(&self) -> Result<()> {
        expect_float(Role::Input, self.input)?;
        expect_float(Role::Output, self.output)?;
        self.gate.validate()
    }

    fn operands(&self, batch: usize, rows: usize) -> Vec<Needed> {
        let input = |role, columns| Needed::new(role, self.input, [batch, rows, columns]);
        let mut operands = vec![Needed::new(Role::Output, self.output, [batch, rows, self.columns])];
        match self.gate.is_interleaved() {
            true => operands.push(input(Role::Input, 2 * self.columns)),
            false => operands.extend([Role::Input, Role::Ups].map(|role| input(role, self.columns))),
        }
        operands
    }
}
