//! What products and tasks share: memory, loads and stores, multiplying, and the activations.

mod activations;
mod memory;
mod multiply;
mod plane;

use std::ops::Range;

use warpweft::backend::{Launch, Operand, Role};

pub(super) use self::activations::{activated, gated};
pub(super) use self::memory::{Allocation, Ledger, system_field};
pub(super) use self::multiply::add_product;
pub(super) use self::plane::Plane;

/// Cuts a range into pieces of `size`, of which the last may be shorter.
pub(super) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// One that a task always has.
pub(super) fn operand<'a>(launch: &Launch<'a>, role: Role) -> Operand<'a> {
    launch.operand(0, role).expect("the core has checked the task's operands")
}
