//! The table for sizes that lie in device memory.
//!
//! The host's table then has one row, the capacity, which places the whole operands. Each GPU
//! backend has a twin of `derive_group` that cuts the live groups out of it with no readback.

use bytemuck::{Pod, Zeroable};

use super::{Group, Placement, Schedule};
use crate::backend::{Kernel, cover};
use crate::base::{Error, Result, error, zeroed_vec};
use crate::spec::{Extents, Place, Sizes};

/// What deriving the table needs besides the capacity, laid out as the GPU reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Derivation {
    /// Where the i32 sizes lie in their buffer: a row for each group.
    pub sizes: Placement,
    /// A [`Sizes`]: 1 ragged rows, 2 masked rows, 3 ragged K, 4 shapes.
    pub form: u32,
    /// The kernel's tile height.
    pub tile_m: u32,
    /// The kernel's tile width.
    pub tile_n: u32,
    /// The kernel's [`Kernel::row_step`].
    pub row_step: u32,
    /// The scratch that one row of D takes at full capacity.
    pub scratch_per_row: u64,
    /// What a group takes beside that.
    pub scratch_per_group: u64,
}

impl Derivation {
    pub(super) fn new(sizes: Sizes, capacity: Extents, kernel: &Kernel) -> Self {
        Self {
            sizes: Placement::zeroed(),
            form: sizes as u32,
            tile_m: kernel.tile[0],
            tile_n: kernel.tile[1],
            row_step: kernel.row_step,
            scratch_per_row: kernel.scratch.row_bytes(capacity),
            scratch_per_group: kernel.scratch.matrix_bytes(capacity),
        }
    }

    /// Which kind of sizes these are.
    pub fn form(&self) -> Sizes {
        Sizes::from_number(self.form)
    }
}

/// The error for a group whose sizes on the device were out of range.
pub(crate) fn bad_sizes(form: Sizes, group: u32) -> Error {
    error!(
        InvalidArgument,
        "group {group} of a run with {form} is out of range, so it wrote nothing: {}",
        form.rule()
    )
}

impl Schedule {
    /// The live table, as a GPU derives it. `read` gives the i32 at a position of the sizes' buffer.
    ///
    /// With sizes on the host, that is the table as it is.
    pub fn derive(&self, read: impl Fn(usize) -> i32) -> Result<Self> {
        let Some(derivation) = &self.derivation else { return Ok(self.clone()) };
        let size = |group: u32, which| read(derivation.sizes.index(0, group as usize, which)) as u32;
        let mut order = self.order;
        order.tile_count = 0;
        let mut groups = zeroed_vec(order.group_count as usize)?;
        for index in 0..order.group_count {
            let group = derive_group(&self.groups[0], derivation, index, size);
            let mut group = group.ok_or_else(|| bad_sizes(derivation.form(), index))?;
            let (tile, cluster) =
                ([derivation.tile_m, derivation.tile_n], [order.cluster_m, order.cluster_n]);
            (group.tile_rows, [group.clusters_m, group.clusters_n]) =
                cover([group.m, group.n], tile, cluster, derivation.row_step);
            group.first_tile = order.tile_count;
            order.tile_count += group.clusters_m * group.clusters_n * cluster[0] * cluster[1] * order.splits;
            groups[index as usize] = group;
        }
        let tail = (derivation.form() == Sizes::RaggedRows).then(|| groups.len() - 1);
        Ok(Self { order, groups, derivation: None, tail, ..*self })
    }
}

/// One live group, not yet tiled, or `None` if its sizes are out of range.
///
/// Sizes are read as unsigned, so a negative one is simply too large.
fn derive_group(
    capacity: &Group,
    derivation: &Derivation,
    index: u32,
    size: impl Fn(u32, usize) -> u32,
) -> Option<Group> {
    let form = derivation.form();
    // Ragged rows have one more group, with no K, which zeroes the rows after the last end.
    let is_tail = index == capacity.batch;
    let own = if is_tail { capacity.m } else { size(index, 0) };
    let is_ragged = matches!(form, Sizes::RaggedRows | Sizes::RaggedK);
    let begin = if is_ragged && index > 0 { size(index - 1, 0) } else { 0 };
    if begin > own || own > if form == Sizes::RaggedK { capacity.k } else { capacity.m } {
        return None;
    }

    let mut group = Group { batch: 1, ..*capacity };
    let (first_row, first_k) = if form == Sizes::RaggedK { (0, begin) } else { (begin, 0) };
    match form {
        Sizes::RaggedK => group.k = own - begin,
        Sizes::LiveShapes => [group.m, group.n, group.k] = [own, size(index, 1), size(index, 2)],
        _ => group.m = own - begin,
    }
    if is_tail {
        (group.k, group.alpha, group.beta) = (0, 1.0, 0.0);
    }
    let matrix = if is_tail { 0 } else { index };
    for (kind, place) in Place::ALL.into_iter().zip(group.placements_mut()) {
        let (row, column) = match kind {
            Place::A => (first_row, first_k),
            Place::B => (first_k, 0),
            Place::WithB => (0, 0),
            Place::C | Place::D | Place::WithA | Place::WithD => (first_row, 0),
        };
        place.offset = place.index(matrix as usize, row as usize, column as usize) as u64;
        place.batch_stride = 0;
    }
    let rows_before =
        if form == Sizes::RaggedRows { begin.into() } else { u64::from(index) * u64::from(capacity.m) };
    group.scratch +=
        rows_before * derivation.scratch_per_row + u64::from(matrix) * derivation.scratch_per_group;
    (group.n <= capacity.n && group.k <= capacity.k).then_some(group)
}
