//! What products and tasks share: memory, threads, vectors, loads and stores, multiplying, and functions of one number.

mod activations;
mod dots;
mod elementary;
mod floats;
mod memory;
mod multiply;
mod plane;
mod threads;
mod vectors;

use std::ops::Range;

use warpweft::backend::{Launch, Operand, Role};

pub(super) use self::activations::{activate, apply_gate, split_pairs};
pub(super) use self::dots::{LINES_AHEAD, QUAD, dots, dots_with_stored, padded, widen_bf16};
pub(super) use self::elementary::{add_multiple, exponential, reduce, sine_and_cosine};
pub(super) use self::floats::Floats;
pub(super) use self::memory::{Allocation, Ledger, system_field};
pub(super) use self::multiply::{add_product, side_by_side};
pub(super) use self::plane::Plane;
pub(super) use self::threads::in_parallel;
pub(crate) use self::vectors::Vectors;
pub(super) use self::vectors::{CACHE_LINE_BYTES, Instructions, LANES, prefetch, unrolled, vectorized};

/// Cuts a range into pieces of `size`, of which the last may be shorter.
pub(super) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// One that a task always has.
pub(super) fn operand<'a>(launch: &Launch<'a>, role: Role) -> Operand<'a> {
    launch.operand(0, role).expect("the core has checked the task's operands")
}
