//! What each pass dispatches for a section: the tables and parameters, and the tiles that they steer.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::carry;
use super::coding::{Coding, codings};
use super::footprint::{DEPTH, Footprint, Point, sizes_of};
use super::section::{Cutter, Part, Section};
use crate::backend::schedule::{Group, Order};
use crate::backends::wgpu::runtime::script::Script;
use crate::backends::wgpu::runtime::shader::Binding;
use crate::base::Result;
use crate::spec::{EXTRAS, Picks, Role, Sizes};

pub const TABLE: Binding = Binding::Read(0);
pub const PARAMETERS: Binding = Binding::Uniform(1);

/// The type of an operand that a launch does not have.
pub const ABSENT: u32 = u32::MAX;

/// `Dispatch` in `shaders/gemm/dispatch.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Parameters {
    pub order: Order,
    order_padding: [u32; 2],
    pub first_tile: u32,
    pub end_tile: u32,
    pub c_type: u32,
    pub c_is_d: u32,
    pub hidden_zero: u32,
    pub group_size: u32,
    pub matrix_count: u32,
    pub has_ragged_k: u32,
    pub part_begin: Point,
    pub part_end: Point,
    pub extra_types: [u32; EXTRAS],
    pub tail_group: u32,
    pub a: Coding,
    pub b: Coding,
    pub d: Coding,
    pub picks: [u32; 4],
}

/// What a stint is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Any pass, over all of K.
    Whole,
    /// A pass that multiplies adds a part of K to the [carry].
    Add,
    /// That pass finishes the sums in the carry.
    Finish,
    /// The other passes, for the same tiles.
    Follow,
}

/// Tiles that a pass takes in one dispatch.
pub struct Stint<'a> {
    pub duty: Duty,
    /// The bytes of the script that hold its table, and its [`Parameters`].
    pub table: Range<u64>,
    pub parameters: Range<u64>,
    pub part: Part<'a>,
    pub grid: [u32; 2],
    pub estimated_ns: f64,
}

/// The stints of a launch, in the order in which each pass takes them. `script` gets their bytes.
pub fn stints<'a>(cutter: &Cutter<'_, 'a>, script: &mut Script<'_>) -> Result<Vec<Stint<'a>>> {
    let (bounds, splits, mut stints) = (cutter.bounds, cutter.launch.schedule.order.splits, Vec::new());
    for section in &cutter.sections()? {
        let mut steps = Vec::new();
        for part in &section.parts {
            steps.push((Duty::Add, part, script.append(&table(cutter, section, part)?)));
        }
        let wave_ns = wave_ns(cutter, section);
        let waves = (bounds.submission_ns / wave_ns).max(1.0) as u32;
        let mut most_tiles =
            waves.saturating_mul(bounds.compute_units).min(bounds.grid_side.saturating_pow(2));
        if let ([(duty, ..)], 1) = (&mut steps[..], splits) {
            *duty = Duty::Whole;
        } else {
            let (_, part, table) = steps[0].clone();
            steps.extend([Duty::Finish, Duty::Follow].map(|duty| (duty, part, table.clone())));
            most_tiles = (most_tiles.min(carry::capacity(cutter.kernel, bounds)) / splits).max(1) * splits;
        }

        for first in section.tiles.clone().step_by(most_tiles as usize) {
            let tiles = first..first.saturating_add(most_tiles).min(section.tiles.end);
            let count = tiles.len() as u32;
            stints.extend(steps.iter().cloned().map(|(duty, part, table)| Stint {
                duty,
                table,
                parameters: script.append(&[parameters(cutter, section, part, &tiles)]),
                part: part.clone(),
                grid: bounds.grid(count),
                estimated_ns: wave_ns * f64::from(count.div_ceil(bounds.compute_units)),
            }));
        }
    }
    Ok(stints)
}

/// A section's rows of the table, with their operands placed as a part's windows show them.
fn table(cutter: &Cutter<'_, '_>, section: &Section<'_>, part: &Part<'_>) -> Result<Vec<Group>> {
    let place = |row: usize| {
        let mut group = section.narrowed.unwrap_or(cutter.launch.schedule.groups[row]);
        for operand in Footprint::all(cutter.launch, cutter.kernel, row, &group)? {
            let through = if operand.role == Role::C && part.c_is_d() { Role::D } else { operand.role };
            *operand.offset(&mut group) = part.window(through).map_or(0, |window| operand.offset_in(window));
        }
        Ok(group)
    };
    section.rows.clone().map(place).collect()
}

fn parameters(
    cutter: &Cutter<'_, '_>,
    section: &Section<'_>,
    part: &Part<'_>,
    tiles: &Range<u32>,
) -> Parameters {
    let (launch, mut order) = (cutter.launch, cutter.launch.schedule.order);
    if launch.schedule.derivation.is_none() {
        order.group_count = section.rows.len() as u32;
    }
    let extra_type = |extra| {
        let mut shown = part.shown.iter();
        let found = shown.find(|shown| shown.role.place().is_some_and(|place| place.extra() == Some(extra)));
        found.map_or(ABSENT, |shown| shown.data_type as u32)
    };
    let [a, b, d] = codings(launch, cutter.kernel.signature);
    Parameters {
        order,
        first_tile: tiles.start,
        end_tile: tiles.end,
        c_type: launch.c_type as u32,
        c_is_d: part.c_is_d().into(),
        hidden_zero: 0,
        group_size: launch.weights.map_or(0, |format| format.stored_group_size() as u32),
        matrix_count: cutter.matrices_of(&launch.schedule.groups[section.rows.start]),
        has_ragged_k: (sizes_of(launch) == Sizes::RaggedK).into(),
        part_begin: part.starts.start,
        part_end: part.starts.end,
        extra_types: std::array::from_fn(extra_type),
        tail_group: if sizes_of(launch) == Sizes::RaggedRows {
            launch.schedule.groups[0].batch
        } else {
            ABSENT
        },
        a,
        b,
        d,
        picks: launch.picks.map(Picks::words).unwrap_or_default(),
        ..Parameters::zeroed()
    }
}

/// The estimated time of a section's longest tile in one dispatch.
fn wave_ns(Cutter { launch, kernel, .. }: &Cutter<'_, '_>, section: &Section<'_>) -> f64 {
    // The matrices of a ragged K share it, but one may have it all. A watchdog allows for that much.
    const MOST_UNEVEN: u32 = 8;
    let share = |group: &Group| {
        if sizes_of(launch) == Sizes::RaggedK { group.batch.clamp(1, MOST_UNEVEN) } else { 1 }
    };
    let groups = launch.schedule.groups[section.rows.clone()].iter();
    let longest = groups.map(|group| group.k / share(group)).max().unwrap_or(0);
    let depth = (longest / launch.schedule.order.splits).min(section.parts[0].starts.end[DEPTH]);
    let operations = 2.0 * f64::from(kernel.tile[0] * kernel.tile[1]) * f64::from(depth);
    kernel.cost.rates.tile_ns + operations / kernel.cost.rates.ops_per_ns
}
