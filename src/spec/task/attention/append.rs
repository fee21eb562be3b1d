//! Appending new keys and values to a cache.

use super::{Batching, expect_axes, expect_heads};
use crate::base::{DataType, Result, ensure};
use crate::spec::Role;
use crate::spec::task::{Described, Given, Needed, expect_float};

/// Copies the bits of each sequence's [`Role::Keys`] and [`Role::Values`] to its last tokens in [`Role::CachedKeys`] and
/// [`Role::CachedValues`]. The new tokens lie as queries do, and a sequence with more of them than keys has a
/// [bad length](Batching::bad_length).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Append {
    /// f16, bf16 or f32.
    pub data_type: DataType,
    /// The heads of all four tensors.
    pub heads: usize,
    /// The length of a head's row.
    pub size: usize,
    /// Where each sequence lies.
    pub batching: Batching,
}

impl Described for Append {
    fn name(&self) -> &'static str {
        "appending"
    }

    fn validate(&self) -> Result<()> {
        expect_float(Role::Keys, self.data_type)?;
        expect_heads(self.heads, self.size)?;
        self.batching.validate()
    }

    fn operands(&self, _: usize, _: usize) -> Vec<Needed> {
        let tensors = [Role::Keys, Role::Values, Role::CachedKeys, Role::CachedValues];
        tensors
            .map(|role| Needed::any_shape(role, self.data_type))
            .into_iter()
            .chain(self.batching.lists())
            .collect()
    }

    fn check_shapes(&self, given: &Given<'_>) -> Result<()> {
        let new @ [_, heads, tokens, size] = given(Role::Keys).axes();
        let [matrices, _, rows, _] = given(Role::CachedKeys).axes();
        expect_axes(given, Role::Values, new)?;
        expect_axes(given, Role::CachedKeys, [matrices, heads, rows, size])?;
        expect_axes(given, Role::CachedValues, [matrices, heads, rows, size])?;
        let capacity = self.batching.check_shapes(given, Role::Keys, Role::CachedKeys)?;
        let room = if matrices == 0 { 0 } else { capacity };
        let fits = tokens <= room || self.batching.queries.is_some() && room > 0;
        ensure!(fits || new.contains(&0), Shape, "{tokens} new tokens do not fit a cache of {room}");
        Ok(())
    }
}
