//! Checking rotary embedding.

use super::Copies;
use crate::spec::task::Rope;
use crate::spec::{Pairing, Role};
use crate::verify::bound::{Estimate, FLUSHED, UNIT};
use crate::verify::report::Report;

/// A sine or cosine may be off by 2^-21, and the two products and their sum are rounded.
const UNITS: f64 = 8.0 + 2.0;
/// Past this, neighbouring f32 angles lie radians apart, and any turn is as right as another.
const LARGEST_ANGLE: f64 = (1 << 24) as f64;

/// Compares one row.
pub(super) fn compare(
    task: &Rope,
    before: &Copies,
    after: &Copies,
    [batch, row]: [usize; 2],
    report: &mut Report,
) {
    let (x, pairs) = (before.of(Role::Output), task.pairs);
    let position = before.of(Role::Positions).element([batch, row, 0]) as f32;
    let estimate = |column: usize| {
        let own = x.element([batch, row, column]);
        let (pair, partner) = match task.pairing {
            _ if column >= 2 * pairs => return Estimate::exactly(own),
            Pairing::Halves => (column % pairs, (column + pairs) % (2 * pairs)),
            Pairing::Neighbours => (column / 2, column ^ 1),
        };
        let angle = f64::from(position * before.of(Role::Frequencies).element([batch, 0, pair]) as f32);
        let other = x.element([batch, row, partner]) * if column < partner { -1.0 } else { 1.0 };
        let is_defined = angle.abs() <= LARGEST_ANGLE && (own + other).is_finite();
        let slack =
            if is_defined { UNITS * UNIT * (own.abs() + other.abs()) + 2.0 * FLUSHED } else { f64::INFINITY };
        Estimate { value: own * angle.cos() + other * angle.sin(), slack }
    };
    report.record_row(after.of(Role::Output), [batch, row], (0..task.columns).map(estimate));
}
