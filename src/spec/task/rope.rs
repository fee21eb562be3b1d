//! Rotary position embedding.

use super::{Described, Needed, expect_float};
use crate::base::{DataType, Result, ensure};
use crate::spec::Role;

/// Which columns a [rotary embedding](crate::Step::rope) of `P` frequencies turns together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pairing {
    /// Columns `i` and `i + P`, as in GPT-NeoX and transformers' Llama.
    Halves,
    /// Columns `2i` and `2i + 1`, as in GPT-J and GGUF's Llama.
    Neighbours,
}

/// Turns [`Role::Output`] in place, by f32 [`Role::Frequencies`] and a column of i32 [`Role::Positions`]
/// in either layout.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rope {
    /// The length of a row.
    pub columns: usize,
    /// f16, bf16 or f32.
    pub data_type: DataType,
    /// The number of frequencies. Columns past twice as many stay as they are.
    pub pairs: usize,
    /// Which columns make a pair.
    pub pairing: Pairing,
}

impl Described for Rope {
    fn name(&self) -> &'static str {
        "rotary embedding"
    }

    fn validate(&self) -> Result<()> {
        let Self { columns, pairs, .. } = *self;
        ensure!(pairs <= columns / 2, Shape, "{pairs} frequencies need twice as many columns, not {columns}");
        expect_float(Role::Output, self.data_type)
    }

    fn operands(&self, batch: usize, rows: usize) -> Vec<Needed> {
        vec![
            Needed::new(Role::Output, self.data_type, [batch, rows, self.columns]),
            Needed::new(Role::Frequencies, DataType::F32, [batch, 1, self.pairs]),
            Needed::new(Role::Positions, DataType::I32, [batch, rows, 1]).in_either_layout(),
        ]
    }
}
