//! The dispatches of one launch, and the script of tables and parameters that steers them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::carry;
use super::format::{Format, formats};
use super::operand::{DEPTH, Operand, Point, Slot, Window, form_of};
use super::section::{Cutter, Part, Section};
use crate::backend::schedule::{Derivation, Group, Order};
use crate::base::{Result, ensure};
use crate::spec::{Operation, Sizes};

/// `Dispatch` in `shaders/dispatch.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Parameters {
    pub order: Order,
    padding: [u32; 2],
    pub first_tile: u32,
    pub end_tile: u32,
    pub c_type: u32,
    pub c_is_d: u32,
    pub has_a_side: u32,
    pub has_b_side: u32,
    pub zeros: u32,
    pub group_size: u32,
    pub part_begin: Point,
    pub part_end: Point,
    pub matrix_count: u32,
    pub has_ragged_k: u32,
    pub has_d_side: u32,
    format_padding: u32,
    pub a: Format,
    pub b: Format,
    pub d: Format,
}

/// What a dispatch is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Any pass, over all of K.
    Whole,
    /// A pass that multiplies adds a part of K to the [carry].
    Add,
    /// That pass finishes the sums in the carry.
    Finish,
    /// The other passes, for the same tiles.
    Follow,
}

#[derive(Clone)]
pub(crate) struct Dispatch<'a> {
    pub role: Role,
    /// The bytes of the script that hold its table, and its [`Parameters`].
    pub table: Range<u64>,
    pub parameters: Range<u64>,
    /// By [`Slot`]. `None` is a place that is not read.
    pub windows: [Option<Window<'a>>; Slot::COUNT],
    pub grid: [u32; 2],
    pub estimated_ns: f64,
}

/// A launch, as dispatches in the order in which each pass takes them.
#[derive(Default)]
pub(crate) struct Script<'a> {
    pub bytes: Vec<u8>,
    pub dispatches: Vec<Dispatch<'a>>,
    /// The sizes on the device, and the bytes of the script that hold their [`Derivation`].
    pub sizes: Option<(Window<'a>, Range<u64>)>,
}

impl<'a> Script<'a> {
    pub fn new(cutter: &Cutter<'_, 'a>) -> Result<Self> {
        let (Cutter { launch, bounds, .. }, mut script) = (cutter, Self::default());
        for section in cutter.sections()? {
            script.add_section(cutter, &section)?;
        }
        if let Some((list, mut derivation)) = Operand::sizes(launch)?.zip(launch.schedule.derivation) {
            let window = list.window([0; 4], [0; 4], bounds.alignment);
            ensure!(
                window.len() <= bounds.reach,
                Unsupported,
                "{} spans {} bytes, past this wgpu device's binding limit of {}",
                list.name,
                window.len(),
                bounds.reach
            );
            derivation.sizes.offset = list.offset_in(&window);
            script.sizes = Some((window, script.append::<Derivation>(&[derivation], bounds.alignment)));
        }
        Ok(script)
    }

    /// The bytes that suffice if each group takes a dispatch, and for any one dispatch.
    pub fn capacity(groups: usize, alignment: u64) -> u64 {
        /// Enough for a few hundred cuts.
        const SPARE_BYTES: u64 = 64 << 10;
        let padded = |bytes: usize| (bytes as u64).next_multiple_of(alignment);
        groups as u64 * (padded(size_of::<Group>()) + padded(size_of::<Parameters>())) + SPARE_BYTES
    }

    /// The script of one of the dispatches alone.
    pub fn excerpt(&self, dispatch: &Dispatch<'a>, alignment: u64) -> Self {
        let mut excerpt = Self::default();
        let mut copy = |bytes: &Range<u64>| {
            excerpt.append(&self.bytes[bytes.start as usize..bytes.end as usize], alignment)
        };
        let (table, parameters) = (copy(&dispatch.table), copy(&dispatch.parameters));
        let sizes = self.sizes.as_ref().map(|(list, derivation)| (list.clone(), copy(derivation)));
        Self { dispatches: vec![Dispatch { table, parameters, ..dispatch.clone() }], sizes, ..excerpt }
    }

    fn append<T: Pod>(&mut self, values: &[T], alignment: u64) -> Range<u64> {
        let start = (self.bytes.len() as u64).next_multiple_of(alignment);
        self.bytes.resize(start as usize, 0);
        self.bytes.extend(bytemuck::cast_slice(values));
        start..self.bytes.len() as u64
    }

    fn add_section(&mut self, cutter: &Cutter<'_, 'a>, section: &Section<'a>) -> Result<()> {
        let bounds = cutter.bounds;
        let mut steps = Vec::new();
        for part in &section.parts {
            steps.push((Role::Add, part, self.append(&table(cutter, section, part)?, bounds.alignment)));
        }
        let wave_ns = wave_ns(cutter, section);
        let waves = (bounds.submission_ns / wave_ns).max(1.0) as u32;
        let mut most_tiles =
            waves.saturating_mul(bounds.compute_units).min(bounds.grid_side.saturating_pow(2));
        if let [(role, ..)] = &mut steps[..] {
            *role = Role::Whole;
        } else {
            let (_, part, table) = steps[0].clone();
            steps.extend([Role::Finish, Role::Follow].map(|role| (role, part, table.clone())));
            most_tiles = most_tiles.min(carry::capacity(bounds));
        }

        for first in section.tiles.clone().step_by(most_tiles as usize) {
            let tiles = first..first.saturating_add(most_tiles).min(section.tiles.end);
            let count = tiles.len() as u32;
            let grid_rows = count.div_ceil(bounds.grid_side);
            for (role, part, table) in &steps {
                let parameters = parameters(cutter, section, part, &tiles);
                let dispatch = Dispatch {
                    role: *role,
                    table: table.clone(),
                    parameters: self.append(&[parameters], bounds.alignment),
                    windows: windows(cutter, part),
                    grid: [count.div_ceil(grid_rows), grid_rows],
                    estimated_ns: wave_ns * f64::from(count.div_ceil(bounds.compute_units)),
                };
                self.dispatches.push(dispatch);
            }
        }
        Ok(())
    }
}

/// A section's rows of the table, with their operands placed as a part's windows show them.
fn table(cutter: &Cutter<'_, '_>, section: &Section<'_>, part: &Part<'_>) -> Result<Vec<Group>> {
    let place = |row: usize| {
        let mut group = section.narrowed.unwrap_or(cutter.launch.schedule.groups[row]);
        for operand in Operand::all(cutter.launch, cutter.kernel, row, &group)? {
            let through = if operand.slot == Slot::C && part.c_is_d() { Slot::D } else { operand.slot };
            let window = part.windows[through as usize].as_ref();
            *operand.offset(&mut group) = window.map_or(0, |window| operand.offset_in(window));
        }
        Ok(group)
    };
    section.rows.clone().map(place).collect()
}

fn windows<'a>(cutter: &Cutter<'_, 'a>, part: &Part<'a>) -> [Option<Window<'a>>; Slot::COUNT] {
    let mut windows = part.windows.clone();
    if part.c_is_d() {
        windows[Slot::C as usize] = None;
    }
    // The quantiser writes its side, which therefore takes the one other writable place.
    if cutter.kernel.signature.operation == Operation::Quantize {
        windows.swap(Slot::ASide as usize, Slot::Workspace as usize);
    }
    windows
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
    let has = |slot: Slot| part.windows[slot as usize].is_some().into();
    let [a, b, d] = formats(launch, cutter.kernel.signature);
    Parameters {
        order,
        first_tile: tiles.start,
        end_tile: tiles.end,
        c_type: launch.c_type as u32,
        c_is_d: part.c_is_d().into(),
        has_a_side: has(Slot::ASide),
        has_b_side: has(Slot::BSide),
        zeros: launch.weights.map_or(0, |format| format.zeros as u32),
        group_size: launch.weights.map_or(0, |format| format.stored_group_size() as u32),
        part_begin: part.starts.start,
        part_end: part.starts.end,
        matrix_count: launch.schedule.groups[section.rows.start].batch.max(1),
        has_ragged_k: (form_of(launch) == Sizes::RaggedK).into(),
        has_d_side: launch.scalings[2].is_some().into(),
        a,
        b,
        d,
        ..Parameters::zeroed()
    }
}

/// The estimated time of a section's longest tile in one dispatch.
fn wave_ns(Cutter { launch, kernel, .. }: &Cutter<'_, '_>, section: &Section<'_>) -> f64 {
    // The matrices of a ragged K share it, but one may have it all. A watchdog allows for that much.
    const MOST_UNEVEN: u32 = 8;
    let share =
        |group: &Group| if form_of(launch) == Sizes::RaggedK { group.batch.clamp(1, MOST_UNEVEN) } else { 1 };
    let groups = launch.schedule.groups[section.rows.clone()].iter();
    let longest = groups.map(|group| group.k / share(group)).max().unwrap_or(0);
    let depth = longest.min(section.parts[0].starts.end[DEPTH]);
    let operations = 2.0 * f64::from(kernel.tile[0] * kernel.tile[1]) * f64::from(depth);
    kernel.cost.tile_ns + operations / kernel.cost.ops_per_ns
}
