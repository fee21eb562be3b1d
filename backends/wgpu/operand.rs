//! The memory that a part of a group's work touches, and the windows through which it is bound.

use std::ops::Range;
use std::ptr;

use super::bounds::VECTOR_BYTES;
use super::memory::Memory;
use crate::backend::schedule::{Group, Placement};
use crate::backend::{Kernel, Launch, Scratch};
use crate::base::{DataType, Result, Scaling, ensure};
use crate::spec::{Operation, Place, Role, Sizes};

/// One number for each axis of a group's work: its matrices, rows, columns and depth along K.
pub(crate) type Point = [u32; 4];
pub(crate) const MATRICES: usize = 0;
pub(crate) const ROWS: usize = 1;
pub(crate) const COLUMNS: usize = 2;
pub(crate) const DEPTH: usize = 3;

/// What a shader binds after the table and the parameters, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    A,
    B,
    C,
    D,
    Workspace,
    ASide,
    BSide,
}

impl Slot {
    pub const COUNT: usize = 7;

    /// Where a group says that this operand starts.
    fn offset(self, group: &mut Group) -> &mut u64 {
        match self {
            Self::A => &mut group.a.offset,
            Self::B => &mut group.b.offset,
            Self::C => &mut group.c.offset,
            Self::D => &mut group.d.offset,
            Self::Workspace => &mut group.scratch,
            Self::ASide => &mut group.extras[0].offset,
            Self::BSide => &mut group.extras[1].offset,
        }
    }
}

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

/// A range of a buffer's bytes.
#[derive(Clone, Debug)]
pub(crate) struct Window<'a> {
    pub buffer: &'a wgpu::Buffer,
    pub bytes: Range<u64>,
}

impl<'a> Window<'a> {
    pub fn whole(buffer: &'a wgpu::Buffer) -> Self {
        Self { buffer, bytes: 0..buffer.size() }
    }

    pub fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// The least window that holds both, if they are of one buffer.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let bytes = self.bytes.start.min(other.bytes.start)..self.bytes.end.max(other.bytes.end);
        (self.buffer == other.buffer).then_some(Self { buffer: self.buffer, bytes })
    }
}

/// One of a group's operands.
pub(crate) struct Operand<'a> {
    pub name: &'static str,
    pub slot: Slot,
    /// Whether it is D's scales, which take the workspace's slot.
    is_d_side: bool,
    memory: &'a Memory,
    placement: Placement,
    bits: u64,
    extents: [Extent; 3],
}

impl<'a> Operand<'a> {
    /// All that a group reads or writes in the buffers of the launch's group at `index`.
    pub fn all(launch: &Launch<'a>, kernel: &Kernel, index: usize, group: &Group) -> Result<Vec<Self>> {
        use Extent::{Along, Whole};
        let signature = kernel.signature;
        let [rows, columns, depth] = [ROWS, COLUMNS, DEPTH].map(Along);
        let buffer = |place| launch.given(index).at(place).map(|operand| operand.buffer);
        let [a, b, c, d, a_side, b_side, d_side] = Place::ALL.map(buffer);

        let is_quantizer = signature.operation == Operation::Quantize;
        let is_reordered = launch.weights.is_some() && a_side.is_some();
        let a_axes = [rows, if is_reordered { Whole(group.k) } else { depth }];
        let d_axes = match signature.operation {
            Operation::Quantize => [rows, depth],
            Operation::LogSumExp => [rows, Whole(1 + u32::from(a_side.is_some()))],
            _ => [rows, columns],
        };
        let (a_side_axes, b_side_axes, b_side_type) = match launch.weights {
            Some(format) => {
                // The longest kind of row holds scales and offsets.
                let row = group.n.next_multiple_of(16).saturating_mul(2);
                let factors = [group.k.div_ceil(format.stored_group_size() as u32), row].map(Whole);
                ([Whole(1), depth], factors, signature.a.data_type)
            }
            None => ([rows, Whole(1)], [Whole(1), columns], DataType::F32),
        };
        let scales = |operand: usize, [lines, length]: [usize; 2]| {
            let Scaling { data_type, lines: height, length: width } = launch.scalings[operand]?;
            let blocks = |axis: usize, size| {
                Extent::of_blocks(axis, [group.batch, group.m, group.n, group.k][axis], size)
            };
            Some((data_type, [blocks(lines, height), blocks(length, width)]))
        };
        let (a_side_type, a_side_axes) = scales(0, [ROWS, DEPTH]).unwrap_or((DataType::I32, a_side_axes));
        let b_scales =
            scales(1, [COLUMNS, DEPTH]).map(|(data_type, [across, down])| (data_type, [down, across]));
        let (b_side_type, b_side_axes) = b_scales.unwrap_or((b_side_type, b_side_axes));
        let (d_side_type, d_side_axes) = scales(2, [ROWS, COLUMNS]).unwrap_or((DataType::F32, d_axes));
        let listed = [
            ("A", Slot::A, a, group.a, signature.a.data_type, a_axes),
            ("B", Slot::B, b.filter(|_| !is_quantizer), group.b, signature.b.data_type, [depth, columns]),
            ("C", Slot::C, c.filter(|_| group.beta != 0.0), group.c, launch.c_type, [rows, columns]),
            ("D", Slot::D, d, group.d, signature.d, d_axes),
            (
                if is_quantizer { "the scales" } else { "what goes with A" },
                Slot::ASide,
                a_side,
                group.extras[0],
                a_side_type,
                a_side_axes,
            ),
            ("what goes with B", Slot::BSide, b_side, group.extras[1], b_side_type, b_side_axes),
            ("the matrix of D's scales", Slot::Workspace, d_side, group.extras[2], d_side_type, d_side_axes),
        ];
        let mut operands = Vec::with_capacity(Slot::COUNT);
        for (name, slot, buffer, placement, data_type, [down, across]) in listed {
            let Some(buffer) = buffer else { continue };
            let (memory, bits) = (buffer.get()?, data_type.bits() as u64);
            operands.push(Self {
                name,
                slot,
                is_d_side: slot == Slot::Workspace,
                memory,
                placement,
                bits,
                extents: [Along(MATRICES), down, across],
            });
        }
        if !is_quantizer && d_side.is_none() {
            operands.push(Self::scratch(launch, kernel.scratch, group)?);
        }
        refuse_aliases(&operands, is_quantizer)?;
        Ok(operands)
    }

    /// The group's share of the workspace, as rows of bytes.
    fn scratch(launch: &Launch<'a>, scratch: Scratch, group: &Group) -> Result<Self> {
        let row = scratch.row_bytes(group.extents()) as u32;
        // A narrower matrix than the capacity packs its rows closer.
        let rows =
            if form_of(launch) == Sizes::LiveShapes { Extent::Whole(group.m) } else { Extent::Along(ROWS) };
        Ok(Self {
            name: "the workspace",
            slot: Slot::Workspace,
            is_d_side: false,
            memory: launch.workspace.get()?,
            placement: Placement {
                offset: group.scratch,
                batch_stride: u64::from(group.m) * u64::from(row),
                row_stride: row,
                column_stride: 1,
            },
            bits: 8,
            extents: [Extent::Along(MATRICES), rows, Extent::Whole(row)],
        })
    }

    /// The sizes that lie on the device, if they do. Only the pass that derives the table reads them.
    pub fn sizes(launch: &Launch<'a>) -> Result<Option<Self>> {
        let Some((derivation, buffer)) =
            launch.schedule.derivation.zip(launch.operand(0, Role::Sizes).map(|sizes| sizes.buffer))
        else {
            return Ok(None);
        };
        let extents = [1, launch.schedule.groups[0].batch, derivation.form().per_group() as u32];
        Ok(Some(Self {
            name: "the list of sizes",
            slot: Slot::A,
            is_d_side: false,
            memory: buffer.get()?,
            placement: derivation.sizes,
            bits: i32::BITS.into(),
            extents: extents.map(Extent::Whole),
        }))
    }

    /// Where a group says that it starts.
    pub fn offset<'g>(&self, group: &'g mut Group) -> &'g mut u64 {
        if self.is_d_side { &mut group.extras[2].offset } else { self.slot.offset(group) }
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

    pub fn bytes(&self, elements: u64) -> u64 {
        (elements * self.bits).div_ceil(8)
    }

    /// What to bind for the work of `sizes` that starts at `corner`. It is never empty.
    pub fn window(&self, corner: Point, sizes: Point, alignment: u64) -> Window<'a> {
        let Memory { buffer, offset } = self.memory;
        let skipped: u64 = self.strides().map(|(axis, stride)| u64::from(corner[axis]) * stride).sum();
        let first = self.placement.offset + skipped;
        let end = (offset + self.bytes(first + self.span(sizes).max(1))).next_multiple_of(VECTOR_BYTES);
        let end = end.min(buffer.size() / VECTOR_BYTES * VECTOR_BYTES);
        let start = (offset + first * self.bits / 8).min(end - VECTOR_BYTES);
        Window { buffer, bytes: start - start % alignment..end }
    }

    /// The first element's position as seen through `window`. One before the window wraps around.
    pub fn offset_in(&self, window: &Window<'_>) -> u64 {
        if self.bits == 6 {
            // See `byte_of` in `shaders/narrow/codes.wgsl`.
            let byte =
                (self.memory.offset + self.bytes(self.placement.offset)) as i64 - window.bytes.start as i64;
            return ((4 * byte.div_euclid(3) + byte.rem_euclid(3)) as u32).into();
        }
        let elements = |bytes: u64| bytes * 8 / self.bits;
        let in_buffer = elements(self.memory.offset) + self.placement.offset;
        (in_buffer.wrapping_sub(elements(window.bytes.start)) as u32).into()
    }
}

pub(crate) fn form_of(launch: &Launch<'_>) -> Sizes {
    launch.schedule.derivation.map_or(Sizes::Host, |derivation| derivation.form())
}

/// Only matrices that wrap one buffer of the caller's, and outputs cut from one matrix, can fail this.
fn refuse_aliases(operands: &[Operand<'_>], is_quantizer: bool) -> Result<()> {
    let is_written = |slot| matches!(slot, Slot::D | Slot::Workspace) || is_quantizer && slot == Slot::ASide;
    for output in operands.iter().filter(|operand| is_written(operand.slot)) {
        for other in operands.iter().filter(|operand| operand.slot != output.slot) {
            let is_in_place =
                (other.slot, output.slot) == (Slot::C, Slot::D) && ptr::eq(other.memory, output.memory);
            ensure!(
                is_in_place || other.memory.buffer != output.memory.buffer,
                InvalidArgument,
                "{} and {} lie in one wgpu buffer, which WebGPU cannot bind twice if it is written",
                other.name,
                output.name
            );
        }
    }
    Ok(())
}
