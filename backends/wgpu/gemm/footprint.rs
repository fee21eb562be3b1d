//! The memory that a part of a group's work touches, and the windows through which it is bound.

use std::ptr;

use super::epilogue;
use crate::backend::schedule::{Group, Placement};
use crate::backend::{Kernel, Launch, Scratch};
use crate::backends::wgpu::runtime::memory::Memory;
use crate::backends::wgpu::runtime::window::{Window, refuse_aliases};
use crate::base::{DataType, Result, Scaling, Shape};
use crate::spec::{Picks, Place, Role, Sizes};

/// One number for each axis of a group's work: its matrices, rows, columns and depth along K.
pub type Point = [u32; 4];
pub const MATRICES: usize = 0;
pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;
pub const DEPTH: usize = 3;

/// How one of an operand's three axes relates to the work.
#[derive(Clone, Copy)]
enum Extent {
    /// It follows this axis of a [`Point`].
    Along(usize),
    /// Every tile may touch all of this length.
    Whole(u32),
}

impl Extent {
    /// Of the scales of blocks of `size`, along an axis of this length.
    fn of_blocks(axis: usize, length: u32, size: usize) -> Self {
        if size == 1 { Self::Along(axis) } else { Self::Whole(length.div_ceil(size as u32)) }
    }
}

/// Where one of a group's operands lies, and how its axes follow the work.
pub struct Footprint<'a> {
    pub role: Role,
    pub data_type: DataType,
    memory: &'a Memory,
    placement: Placement,
    extents: [Extent; 3],
}

impl<'a> Footprint<'a> {
    /// All that a group reads or writes in the buffers of the launch's group at `index`.
    pub fn all(launch: &Launch<'a>, kernel: &Kernel, index: usize, group: &Group) -> Result<Vec<Self>> {
        let mut operands = Vec::with_capacity(Place::ALL.len());
        for place in Place::ALL {
            let mut given =
                launch.given(index).iter().filter(|&(role, _)| role != Role::C || group.beta != 0.0);
            let Some((role, operand)) = given.find(|(role, _)| role.place() == Some(place)) else { continue };
            let [down, across] = axes_of(launch, kernel, group, role, operand.shape);
            // Picks are cut along their experts, any of which a slot may have.
            let is_whole = launch.picks.is_some() && !Picks::follows_b(role);
            let matrices =
                if is_whole { Extent::Whole(operand.shape.batch as u32) } else { Extent::Along(MATRICES) };
            operands.push(Self {
                role,
                data_type: operand.data_type,
                memory: operand.buffer.get()?,
                placement: *group.placement(place),
                extents: [matrices, down, across],
            });
        }
        if kernel.scratch != Scratch::None {
            operands.push(Self::of_scratch(launch, kernel.scratch, group)?);
        }
        // A C that lies in D's matrix is read through D.
        let is_d =
            |memory| operands.iter().any(|other| other.role == Role::D && ptr::eq(other.memory, memory));
        let bound = operands.iter().filter(|operand| operand.role != Role::C || !is_d(operand.memory));
        let splits = (launch.schedule.order.splits > 1).then_some((Role::Workspace, launch.workspace.get()?));
        refuse_aliases(bound.map(|operand| (operand.role, operand.memory)).chain(splits))?;
        Ok(operands)
    }

    /// The group's share of the workspace, as rows of bytes.
    fn of_scratch(launch: &Launch<'a>, scratch: Scratch, group: &Group) -> Result<Self> {
        /// Any type of 8 bits.
        const BYTE: DataType = DataType::UE8M0;
        let row = scratch.row_bytes(group.extents()) as u32;
        // A narrower matrix than the capacity packs its rows closer.
        let rows =
            if sizes_of(launch) == Sizes::LiveShapes { Extent::Whole(group.m) } else { Extent::Along(ROWS) };
        Ok(Self {
            role: Role::Workspace,
            data_type: BYTE,
            memory: launch.workspace.get()?,
            placement: Placement {
                offset: group.scratch,
                batch_stride: u64::from(group.m) * u64::from(row),
                row_stride: row,
                column_stride: 1,
            },
            extents: [Extent::Along(MATRICES), rows, Extent::Whole(row)],
        })
    }

    /// The sizes that lie on the device, if they do. Only the pass that derives the table reads them.
    pub fn of_sizes(launch: &Launch<'a>) -> Result<Option<Self>> {
        let Some((derivation, sizes)) = launch.schedule.derivation.zip(launch.operand(0, Role::Sizes)) else {
            return Ok(None);
        };
        let extents = [1, launch.schedule.groups[0].batch, derivation.form().per_group() as u32];
        Ok(Some(Self {
            role: Role::Sizes,
            data_type: sizes.data_type,
            memory: sizes.buffer.get()?,
            placement: derivation.sizes,
            extents: extents.map(Extent::Whole),
        }))
    }

    /// Where a group says that it starts. The workspace alone has no place.
    pub fn offset<'g>(&self, group: &'g mut Group) -> &'g mut u64 {
        match self.role.place() {
            Some(place) => {
                &mut group.placements_mut().nth(place as usize).expect("a row has every place").offset
            }
            None => &mut group.scratch,
        }
    }

    /// Each of its axes that follows the work, with its stride.
    pub fn strides(&self) -> impl Iterator<Item = (usize, u64)> {
        self.axes().filter_map(|(extent, stride)| match extent {
            Extent::Along(axis) if stride > 0 => Some((axis, stride)),
            _ => None,
        })
    }

    fn axes(&self) -> impl Iterator<Item = (Extent, u64)> {
        let Placement { batch_stride, row_stride, column_stride, .. } = self.placement;
        self.extents.into_iter().zip([batch_stride, row_stride.into(), column_stride.into()])
    }

    /// The elements from the first to the last that work of these sizes touches, gaps included.
    pub fn span(&self, sizes: Point) -> u64 {
        let span = self.axes().try_fold(1, |span, (extent, stride)| {
            let length = match extent {
                Extent::Along(axis) => sizes[axis],
                Extent::Whole(length) => length,
            };
            Some(span + u64::from(length.checked_sub(1)?) * stride)
        });
        span.unwrap_or(0)
    }

    fn bits(&self) -> u64 {
        self.data_type.bits() as u64
    }

    pub fn bytes(&self, elements: u64) -> u64 {
        (elements * self.bits()).div_ceil(8)
    }

    /// What to bind for the work of `sizes` that starts at `corner`.
    pub fn window(&self, corner: Point, sizes: Point, alignment: u64) -> Window<'a> {
        let skipped: u64 = self.strides().map(|(axis, stride)| u64::from(corner[axis]) * stride).sum();
        self.memory.window(self.placement.offset + skipped, self.span(sizes), self.bits(), alignment)
    }

    /// The first element's position as seen through `window`.
    pub fn offset_in(&self, window: &Window<'_>) -> u64 {
        self.memory.position_in(window, self.placement.offset, self.bits()).into()
    }
}

/// How the rows and the columns of an operand follow the work.
fn axes_of(launch: &Launch<'_>, kernel: &Kernel, group: &Group, role: Role, shape: Shape) -> [Extent; 2] {
    use Extent::{Along, Whole};
    let [rows, depth] = [ROWS, DEPTH].map(Along);
    // A gate's tiles lie elsewhere in B than in D, so its columns are never cut.
    let columns = if launch.gate.is_some() { Whole(group.n) } else { Along(COLUMNS) };
    let has = |role| launch.given(0).get(role).is_some();
    let blocks = |operand: usize, [across, along]: [usize; 2]| {
        let Scaling { lines, length, .. } = launch.scalings[operand].unwrap_or(Scaling::PER_TENSOR);
        let extents = [group.batch, group.m, group.n, group.k];
        [(across, lines), (along, length)].map(|(axis, size)| Extent::of_blocks(axis, extents[axis], size))
    };
    match (role, role.place()) {
        (Role::A, _) => [rows, if has(Role::WeightOrder) { Whole(group.k) } else { depth }],
        // A line of packed weights is not as long as K.
        (Role::B, _) if launch.weights.is_some() => [Whole(shape.rows as u32), columns],
        (Role::B, _) => [depth, columns],
        (Role::D, _) => [rows, epilogue::reduced_columns(launch, kernel, group).map_or(columns, Whole)],
        (Role::WeightOrder, _) => [Whole(1), depth],
        (Role::WeightScales | Role::Ids, _) => [shape.rows, shape.columns].map(|extent| Whole(extent as u32)),
        (Role::AScales, _) => blocks(0, [ROWS, DEPTH]),
        (Role::BScales, _) => {
            let [across, down] = blocks(1, [COLUMNS, DEPTH]);
            [down, if matches!(across, Along(_)) { columns } else { across }]
        }
        (Role::DScales, _) => blocks(2, [ROWS, COLUMNS]),
        (_, Some(Place::WithA)) => [rows, Whole(1)],
        (_, Some(Place::WithB)) => [Whole(1), columns],
        _ => [rows, columns],
    }
}

pub fn sizes_of(launch: &Launch<'_>) -> Sizes {
    launch.schedule.derivation.map_or(Sizes::Host, |derivation| derivation.form())
}
