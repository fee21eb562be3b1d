//! Checking the tasks that a product may also do: gathering and gating.

use super::Copies;
use crate::spec::{Gate, Role};
use crate::verify::bound::Estimate;
use crate::verify::epilogue::gate_row;
use crate::verify::report::Report;

pub(super) fn compare_gathered(
    before: &Copies,
    after: &Copies,
    place @ [_, row]: [usize; 2],
    report: &mut Report,
) {
    let (input, named) = (before.of(Role::Input), before.of(Role::Rows).element([0, row, 0]));
    let expected = match (0.0..input.rows() as f64).contains(&named) {
        true => input.line([0, named as usize, 0], input.columns()),
        false => vec![0.0; input.columns()],
    };
    report.record_row(after.of(Role::Output), place, expected.into_iter().map(Estimate::exactly));
}

pub(super) fn compare_gated(
    gate: Gate,
    before: &Copies,
    after: &Copies,
    [batch, row]: [usize; 2],
    report: &mut Report,
) {
    let roles = if gate.is_interleaved() { &[Role::Input][..] } else { &[Role::Input, Role::Ups] };
    let both =
        roles.iter().flat_map(|&role| before.of(role).elements([batch, row, 0], before.of(role).columns()));
    let expected = gate_row(gate, &Vec::from_iter(both.map(Estimate::exactly)));
    report.record_row(after.of(Role::Output), [batch, row], expected);
}
