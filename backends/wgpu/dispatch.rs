//! Cutting a launch into dispatches, and checking it against the device's limits.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use wgpu::{Buffer, Limits};

use crate::backend::{Group, Launch, Order, Placement};
use crate::element::DataType;
use crate::error::{Result, ensure};
use crate::problem::{Operation, Signature, each_group};

/// `Dispatch` in `shaders/dispatch.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Parameters {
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
}

/// The buffers of A, B, C, D, the workspace, A's side and B's side.
pub(super) type Operands<'a> = [&'a Buffer; 7];

/// Consecutive tiles whose groups have one buffer for each operand.
pub(super) struct Dispatch<'a> {
    tiles: Range<u32>,
    /// The buffers of A, B and D.
    operands: [&'a Buffer; 3],
    /// The buffer of C, if any of the groups reads one.
    c: Option<&'a Buffer>,
    /// The buffers of what goes with A and with B.
    sides: [Option<&'a Buffer>; 2],
}

impl<'a> Dispatch<'a> {
    /// The fewest dispatches that cover a launch in order: at most one for each group.
    pub fn cover(launch: &Launch<'a>) -> Result<Vec<Self>> {
        let mut dispatches: Vec<Self> = Vec::new();
        let schedule = launch.schedule;
        for (index, group) in schedule.groups.iter().enumerate() {
            let end =
                schedule.groups.get(index + 1).map_or(schedule.order.tile_count, |next| next.first_tile);
            if end == group.first_tile {
                continue;
            }
            let [a, b, c, d] = launch.buffers(index).map(|buffer| buffer.get::<Buffer>());
            let c = (group.beta != 0.0).then_some(c?);
            let [a_side, b_side] =
                launch.side_buffers(index).map(|side| side.map(|buffer| buffer.get::<Buffer>()).transpose());
            let next =
                Self { tiles: group.first_tile..end, operands: [a?, b?, d?], c, sides: [a_side?, b_side?] };
            match dispatches.last_mut() {
                Some(last) if last.shares_buffers(&next) => (last.tiles.end, last.c) = (end, last.c.or(c)),
                _ => dispatches.push(next),
            }
        }
        Ok(dispatches)
    }

    fn shares_buffers(&self, other: &Self) -> bool {
        (self.operands, self.sides) == (other.operands, other.sides)
            && self.c.zip(other.c).is_none_or(|(own, other)| own == other)
    }

    fn c_is_d(&self) -> bool {
        self.c == Some(self.operands[2])
    }

    /// What to bind. A fills the place of whatever is not read there.
    pub fn buffers(&self, operation: Operation, workspace: &'a Buffer) -> Operands<'a> {
        let [a, b, d] = self.operands;
        let c = self.c.filter(|_| !self.c_is_d()).unwrap_or(a);
        let [a_side, b_side] = self.sides.map(|side| side.unwrap_or(a));
        match operation {
            // It writes its side, which therefore takes the one other writable place.
            Operation::Quantize => [a, b, c, d, a_side, a, a],
            _ => [a, b, c, d, workspace, a_side, b_side],
        }
    }

    pub fn parameters(&self, launch: &Launch<'_>) -> Parameters {
        Parameters {
            order: launch.schedule.order,
            padding: [0; 2],
            first_tile: self.tiles.start,
            end_tile: self.tiles.end,
            c_type: launch.c_type as u32,
            c_is_d: self.c_is_d().into(),
            has_a_side: self.sides[0].is_some().into(),
            has_b_side: self.sides[1].is_some().into(),
            zeros: launch.weights.map_or(0, |format| format.zeros as u32),
            group_size: launch.weights.map_or(0, |format| format.stored_group_size() as u32),
        }
    }

    /// The workgroups along x and y. WebGPU's least limit on each, squared, passes any tile count.
    pub fn grid(&self, limits: &Limits) -> [u32; 2] {
        let tiles = self.tiles.end - self.tiles.start;
        let rows = tiles.div_ceil(limits.max_compute_workgroups_per_dimension);
        [tiles.div_ceil(rows), rows]
    }
}

/// The bytes at the start of a buffer that a shader can reach: whole vectors, at 32-bit offsets.
pub(super) fn reach(limits: &Limits) -> u64 {
    limits.max_storage_buffer_binding_size.min(u32::MAX.into()) / 16 * 16
}

/// Checks that the shaders can reach every element that a launch addresses.
pub(super) fn check_reach(launch: &Launch<'_>, signature: Signature, limits: &Limits) -> Result<()> {
    let has_e2m1 = launch.weights.is_some_and(|format| format.codes == crate::quant::Codes::E2M1);
    ensure!(!has_e2m1, Unsupported, "the wgpu backend has no kernel for e2m1 weights");
    each_group(&launch.schedule.groups, |index, group| {
        let &Group { batch, m, n, k, .. } = group;
        // Ragged rows zero D even when there is no group.
        let batch = batch.max(launch.schedule.derivation.is_some().into());
        if batch == 0 || m == 0 || n == 0 {
            return Ok(());
        }
        let has_a_side = launch.side_buffers(index)[0].is_some();
        let is_reduced = signature.operation == Operation::LogSumExp;
        let d_columns =
            signature.operation.output_columns(group.extents()) as u32 + u32::from(is_reduced && has_a_side);
        let c_columns = if group.beta == 0.0 { 0 } else { n };
        // An absent side has strides of zero, so its extents do not matter.
        let (a_side, b_side, b_side_type) = match launch.weights {
            Some(format) => {
                let rows = k.div_ceil(format.stored_group_size() as u32);
                // The longest kind of row: scales and offsets.
                let row = n.next_multiple_of(16).saturating_mul(2);
                ([batch, 1, k], [batch, rows, row], signature.a.data_type)
            }
            None => ([batch, m, 1], [batch, 1, n], DataType::F32),
        };
        let operands = [
            ("A", group.a, [batch, m, k], signature.a.data_type),
            ("B", group.b, [batch, k, n], signature.b.data_type),
            ("D", group.d, [batch, m, d_columns], signature.d),
            ("C", group.c, [batch, m, c_columns], launch.c_type),
            ("what goes with A", group.a_side, a_side, DataType::I32),
            ("what goes with B", group.b_side, b_side, b_side_type),
        ];
        operands.into_iter().try_for_each(|(name, placement, extents, data_type)| {
            check_operand(placement, extents, data_type, reach(limits)).map_err(|error| error.within(name))
        })
    })
}

pub(super) fn check_operand(
    placement: Placement,
    extents: [u32; 3],
    data_type: DataType,
    reach: u64,
) -> Result<()> {
    if extents.contains(&0) {
        return Ok(());
    }
    let [batch, row, column] = extents.map(|extent| extent as usize - 1);
    let last = placement.index(batch, row, column);
    let end = data_type.bytes(last + 1) as u64;
    ensure!(
        end <= reach,
        Unsupported,
        "it ends {end} bytes into its buffer, past this wgpu device's binding limit of {reach}"
    );
    ensure!(
        u32::try_from(last).is_ok(),
        Unsupported,
        "it ends at element {last} of its buffer, past the limit of WGSL's 32-bit indices"
    );
    Ok(())
}
