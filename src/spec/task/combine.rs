//! The weighted sum of each token's experts.

use super::{Described, LocalExperts, Needed, expect_float};
use crate::base::{DataType, Error, Result, error};
use crate::spec::Role;

/// Writes to each token's row of [`Role::Output`] the sum, over its slots in order, of the slot's row of
/// [`Role::Input`] `[T * top, columns]` times its entry of [`Role::Shares`] `[T, top]`. Any addend comes last.
///
/// A slot counts only if [`Role::Ids`] gives it a local expert. An id that is not [allowed](LocalExperts::allows) is
/// [refused](Self::refusal). Each float is f16, bf16 or f32.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Combine {
    /// The length of a row.
    pub columns: usize,
    /// The slots of each token.
    pub top: usize,
    /// The experts that count.
    pub experts: LocalExperts,
    /// Whether [`Role::Places`] gives each slot's row, as [`Sort`](super::Sort) wrote them. Else the rows are in the
    /// order of the slots.
    pub is_sorted: bool,
    /// The type of the experts' rows.
    pub input: DataType,
    /// The type of the shares.
    pub shares: DataType,
    /// The type of the [`Role::Addend`], if there is one.
    pub addend: Option<DataType>,
    /// Whether the output's own content is the addend.
    pub accumulates: bool,
    /// The output's type.
    pub output: DataType,
}

impl Combine {
    /// The error, of the run or of the next wait, for a token with an id that is not allowed.
    pub fn refusal(token: usize) -> Error {
        error!(InvalidArgument, "token {token} has an expert id that is neither -1 nor one of the layer's")
    }
}

impl Described for Combine {
    fn name(&self) -> &'static str {
        "summing the experts"
    }

    fn validate(&self) -> Result<()> {
        let mut floats = self.operands(1, 1).into_iter();
        floats.try_for_each(|Needed { role, data_type, .. }| match role {
            Role::Ids | Role::Places => Ok(()),
            _ => expect_float(role, data_type),
        })?;
        self.experts.validate()
    }

    fn operands(&self, _: usize, rows: usize) -> Vec<Needed> {
        let (sums, slots) = ([rows, self.columns], [rows, self.top]);
        let mut operands = vec![
            Needed::new(Role::Output, self.output, sums),
            Needed::new(Role::Input, self.input, [rows.saturating_mul(self.top), self.columns]),
            Needed::new(Role::Ids, DataType::I32, slots),
            Needed::new(Role::Shares, self.shares, slots),
        ];
        operands.extend(self.is_sorted.then(|| Needed::new(Role::Places, DataType::I32, slots)));
        operands.extend(self.addend.map(|data_type| Needed::new(Role::Addend, data_type, sums)));
        operands
    }
}
