//! Checking a lookup and an argmax.

use super::Copies;
use crate::base::Result;
use crate::spec::Role;
use crate::spec::task::Lookup;
use crate::verify::bound::Estimate;
use crate::verify::report::Report;
use crate::verify::weight_sources::Arrays;
use crate::verify::weights::HostWeights;

/// Those of a lookup, if they are packed.
pub(super) fn packed_weights(task: &Lookup, before: &Copies) -> Result<Option<HostWeights>> {
    let lines = before.of(Role::Input);
    let unpack = |_| {
        HostWeights::unpack(&Arrays {
            format: task.format,
            activations: task.activations,
            shape: [lines.rows(), task.columns].into(),
            lines: lines.bytes(),
            bands: before.of(Role::WeightScales).bytes(),
            orders: None,
        })
    };
    task.layout().map(unpack).transpose()
}

pub(super) fn compare_looked_up(
    task: &Lookup,
    packed: Option<&HostWeights>,
    before: &Copies,
    after: &Copies,
    place @ [_, row]: [usize; 2],
    report: &mut Report,
) {
    let (input, named) = (before.of(Role::Input), before.of(Role::Rows).element([0, row, 0]));
    let weights = match packed {
        _ if !(0.0..input.rows() as f64).contains(&named) => vec![Estimate::exactly(0.0); task.columns],
        Some(packed) => packed.in_f32(named as usize),
        None => input.elements([0, named as usize, 0], task.columns).map(Estimate::exactly).collect(),
    };
    let expected = weights.into_iter().map(|weight| weight.scaled(task.scale.into(), 0.0));
    report.record_row(after.of(Role::Output), place, expected);
}

pub(super) fn compare_largest(
    before: &Copies,
    after: &Copies,
    [batch, row]: [usize; 2],
    report: &mut Report,
) {
    let input = before.of(Role::Input);
    let values = || input.elements([batch, row, 0], input.columns());
    let largest = values().fold(f64::NEG_INFINITY, f64::max);
    let place = values().position(|value| value == largest).filter(|_| !values().any(f64::is_nan));
    let expected = Estimate::exactly(place.map_or(-1.0, |place| place as f64));
    report.record_row(after.of(Role::Output), [batch, row], [expected]);
}
