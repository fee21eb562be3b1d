//! RMSNorm.

use super::{Described, Needed, expect_float};
use crate::base::{DataType, Result, ensure};
use crate::spec::Role;

/// From [`Role::Input`] and [`Role::Gains`] to [`Role::Output`], perhaps through [`Role::Residual`].
///
/// Each type is f16, bf16 or f32.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Norm {
    /// The length of a row.
    pub columns: usize,
    /// The input's type.
    pub input: DataType,
    /// The residual's type, if there is one.
    pub residual: Option<DataType>,
    /// The gains' type.
    pub gains: DataType,
    /// The output's type.
    pub output: DataType,
    /// What is added to the mean of the squares.
    pub epsilon: f32,
}

impl Described for Norm {
    fn name(&self) -> &'static str {
        "RMSNorm"
    }

    fn validate(&self) -> Result<()> {
        self.operands(1, 1).iter().try_for_each(|needed| expect_float(needed.role, needed.data_type))?;
        let epsilon = self.epsilon;
        ensure!(
            epsilon >= f32::MIN_POSITIVE && epsilon.is_finite(),
            InvalidArgument,
            "epsilon must be finite and at least {:e}, not {epsilon:e}",
            f32::MIN_POSITIVE
        );
        Ok(())
    }

    fn operands(&self, batch: usize, rows: usize) -> Vec<Needed> {
        let shape = [batch, rows, self.columns];
        let mut operands = vec![
            Needed::new(Role::Input, self.input, shape),
            Needed::new(Role::Gains, self.gains, [batch, 1, self.columns]),
            Needed::new(Role::Output, self.output, shape),
        ];
        operands.extend(self.residual.map(|data_type| Needed::new(Role::Residual, data_type, shape)));
        operands
    }
}
