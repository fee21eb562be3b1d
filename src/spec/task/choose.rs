//! A router's product and its routing, in one.

use super::{Described, Needed, Route, expect_float};
use crate::base::{DataType, Result};
use crate::spec::Role;

/// A [`Route`] of the f32 logits that the tokens in [`Role::Input`] make with the rows of a [`Role::Router`].
///
/// It saves a launch where tokens are few. A backend need not have it, since a layer can take the two steps.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Choose {
    /// The length of a token.
    pub columns: usize,
    /// The type of the tokens and of the router: f16, bf16 or f32.
    pub data_type: DataType,
    /// What is done with the logits.
    pub route: Route,
}

impl Described for Choose {
    fn name(&self) -> &'static str {
        "choosing experts"
    }

    fn validate(&self) -> Result<()> {
        expect_float(Role::Input, self.data_type).and(self.route.validate())
    }

    fn operands(&self, _: usize, rows: usize) -> Vec<Needed> {
        let factors = [(Role::Input, rows), (Role::Router, self.route.experts)];
        let factors = factors.map(|(role, rows)| Needed::new(role, self.data_type, [rows, self.columns]));
        let others = self.route.operands(1, rows).into_iter().filter(|needed| needed.role != Role::Input);
        factors.into_iter().chain(others).collect()
    }
}
