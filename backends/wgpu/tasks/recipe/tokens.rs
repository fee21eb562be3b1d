//! The recipes of a lookup and of an argmax.

use super::Recipe;
use crate::backends::refusals::BAD_ROW;
use crate::backends::wgpu::runtime::shader::{Shader, constant, each, files, number};
use crate::backends::wgpu::runtime::{THREADS, fault};
use crate::spec::task::{Argmax, Lookup};
use crate::spec::{Role, Section, WeightFormat, WeightLayout, Zeros};

/// The loads that a thread of an argmax has in flight.
const VALUES_HELD: u32 = 16;

pub fn lookup(task @ Lookup { columns, scale, .. }: Lookup) -> Recipe {
    let (lines, scalars, whole): (_, &[_], &[_]) = match task.layout() {
        Some(layout) => (
            packed_lines(task.format, layout),
            &[Role::Rows, Role::Input, Role::WeightScales],
            &[Role::Input, Role::WeightScales],
        ),
        None => (files!("rows/lines/plain"), &[Role::Rows], &[Role::Input]),
    };
    let parts = number("BAD_ROW", BAD_ROW) + fault::reporter() + files!("rows/lookup") + lines;
    Recipe { scalars, whole, settings: [scale.to_bits(), 0, 0, 0], ..Recipe::of_pieces(parts, columns, 1) }
}

fn packed_lines(format: WeightFormat, layout: WeightLayout) -> Shader {
    let numbers = [
        ("BAND", WeightLayout::BAND),
        ("BLOCK", WeightFormat::BLOCK),
        ("LINE_BITS", layout.line_bits),
        ("HIGH_BITS", format.codes.high_bits()),
        ("GROUP_SIZE", format.stored_group_size()),
        ("MIDDLE", format.shared_point().into()),
    ];
    let names = ["ROW_FACTORS", "SCALE_FACTORS", "OFFSET_FACTORS", "SCALES", "HIGH_ENTRIES", "ZEROS"];
    let section = |(name, Section { start, entry_bytes })| {
        constant(name, format_args!("vec2u({}u, {entry_bytes}u)", start as u32))
    };
    let (code_type, levels) = format.codes.as_type_or_levels();
    numbers.into_iter().map(|(name, value)| number(name, value as u32)).sum::<Shader>()
        + names.into_iter().zip(layout.sections()).map(section).sum()
        + constant("HAS_POINTS", format.zeros == Zeros::Points)
        + constant("SCALE_TYPE", format_args!("{:?}", layout.scale_type))
        + constant("CODE_TYPE", format_args!("{code_type:?}"))
        + constant("LEVELS", format_args!("array({})", levels.map(|level| format!("{level:e}f")).join(", ")))
        + files!("common/codes", "rows/lines/packed")
}

pub fn argmax(Argmax { columns, .. }: Argmax) -> Recipe {
    const HELD: &str = "ptr<function, Held>";
    let team = (columns as u32).div_ceil(VALUES_HELD).next_power_of_two().min(THREADS);
    let parts = number("TEAM", team)
        + number("HELD", VALUES_HELD)
        + files!("rows/team", "rows/keys", "rows/argmax")
        + each("take_value", &[HELD, "Seat", "u32"], VALUES_HELD)
        + each("weigh_value", &[HELD, "ptr<function, vec2u>", "u32"], VALUES_HELD);
    Recipe {
        scalars: &[Role::Input, Role::Output],
        has_whole_pieces: false,
        threads_per_row: team,
        settings: [columns as u32, 0, 0, 0],
        loop_turns: (columns as u32).div_ceil(team * VALUES_HELD),
        ..Recipe::of_pieces(parts, 0, 1)
    }
}
