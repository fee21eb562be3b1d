//! The operands that a trial makes up besides A, B, C and D.

use super::setup::Setup;
use crate::base::{DataType, Layout, Scaling, Shape};
use crate::spec::{EXTRAS, Extents, Format, GemmSpec, Operation, Role};

/// Their roles and formats, by [place](crate::spec::Place::extra).
pub(super) fn of(spec: &GemmSpec, setup: &Setup) -> [Option<(Role, Format)>; EXTRAS] {
    let plain = |is_wanted: bool, data_type| is_wanted.then_some(Format::new(data_type, Layout::RowMajor));
    let blocks = |scaling: Option<Scaling>, is_transposed: bool| {
        let layout = Layout::ALL[usize::from(is_transposed != setup.transposed_scales)];
        scaling.map(|scaling| Format::new(scaling.data_type, layout))
    };
    let wanted = [
        (Role::OutputScales, plain(spec.operation() == Operation::Quantize, DataType::F32)),
        (Role::Bias, spec.epilogue.bias.and_then(|data_type| plain(true, data_type))),
        (Role::RowScales, plain(setup.scales[0], DataType::F32)),
        (Role::ColumnScales, plain(setup.scales[1], DataType::F32)),
        (Role::PickedColumns, plain(setup.picking, DataType::I32)),
        (Role::AScales, blocks(spec.a.scaling, false)),
        (Role::BScales, blocks(spec.b.scaling, true)),
        (Role::DScales, blocks(spec.epilogue.scaling, false)),
    ];
    let mut extras = [None; EXTRAS];
    for (role, format) in wanted {
        if let Some((format, extra)) = format.zip(role.place().and_then(|place| place.extra())) {
            extras[extra] = Some((role, format));
        }
    }
    extras
}

/// The shape of one, beside an A, B and D of these shapes.
pub(super) fn shape(role: Role, spec: &GemmSpec, extents: Extents, [a, b, d]: [Shape; 3]) -> Shape {
    let transposed = |Shape { batch, rows, columns }| Shape::from([batch, columns, rows]);
    let of_blocks = |scaling: Option<Scaling>, lines| scaling.unwrap_or(Scaling::PER_LINE).shape(lines);
    match role {
        Role::AScales => of_blocks(spec.a.scaling, a),
        Role::BScales | Role::ColumnScales => transposed(of_blocks(spec.b.scaling, transposed(b))),
        Role::RowScales | Role::PickedColumns | Role::OutputScales | Role::DScales => {
            of_blocks(spec.epilogue.scaling, d)
        }
        _ => [extents.batch, 1, extents.n].into(),
    }
}
