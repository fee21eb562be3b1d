//! The table of groups that every kernel reads.

use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};

use super::{Derivation, Order, Raster, locate_tile};
use crate::backend::{Kernel, Operands, Scratch, Tile};
use crate::base::{MAX_EXTENT, Result, ensure};
use crate::spec::{EXTRAS, Extents, GemmSpec, Place, Role, Sizes};

/// Where an operand's elements lie in its buffer, counted in elements.
///
/// The stride of an axis of extent 1 is 0, which is also how a shared or repeated operand reads.
/// So is every stride of an empty operand, since no memory bounds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Placement {
    /// The position of the first element.
    pub offset: u64,
    /// The distance between matrices.
    pub batch_stride: u64,
    /// The distance between rows.
    pub row_stride: u32,
    /// The distance between columns.
    pub column_stride: u32,
}

impl Placement {
    /// The position of one element.
    pub fn index(&self, batch: usize, row: usize, column: usize) -> usize {
        self.offset as usize
            + batch * self.batch_stride as usize
            + row * self.row_stride as usize
            + column * self.column_stride as usize
    }
}

/// One row of the table, laid out as the GPU reads it.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Group {
    /// The rows of A and D.
    pub m: u32,
    /// The columns of B and D.
    pub n: u32,
    /// The columns of A and the rows of B.
    pub k: u32,
    /// The number of products.
    pub batch: u32,
    /// The number of tiles in the groups before this one.
    pub first_tile: u32,
    /// The height of this group's tiles: the kernel's, or less if its [rows flex](Kernel::row_step).
    pub tile_rows: u32,
    /// The clusters down one matrix of D.
    pub clusters_m: u32,
    /// The clusters across one matrix of D.
    pub clusters_n: u32,
    /// The factor on the product.
    pub alpha: f32,
    /// The factor on C. When it is 0, C must not be read.
    pub beta: f32,
    /// The byte offset of the group's [scratch](Scratch) in the workspace.
    pub scratch: u64,
    /// A `[m, k]`.
    pub a: Placement,
    /// B `[k, n]`.
    pub b: Placement,
    /// C `[m, n]`, which may be D.
    pub c: Placement,
    /// D `[m, n]`.
    pub d: Placement,
    /// The operands of the other [roles](crate::spec::Role::place).
    pub extras: [Placement; EXTRAS],
}

impl Group {
    pub(crate) fn extents(&self) -> Extents {
        [self.batch, self.m, self.n, self.k].map(|extent| extent as usize).into()
    }

    pub fn placement(&self, place: Place) -> &Placement {
        place
            .extra()
            .map_or_else(|| [&self.a, &self.b, &self.c, &self.d][place as usize], |extra| &self.extras[extra])
    }

    /// In the order of [`Place::ALL`].
    pub fn placements_mut(&mut self) -> impl Iterator<Item = &mut Placement> {
        [&mut self.a, &mut self.b, &mut self.c, &mut self.d].into_iter().chain(&mut self.extras)
    }
}

/// How a kernel's tiles are fitted to a problem and a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cut {
    /// The most rows of a tile: the kernel's, or fewer if its [rows flex](Kernel::row_step) and the sizes lie on the host.
    pub height: u32,
    /// The equal parts of each tile's K.
    pub splits: u32,
    /// The clusters that share out the [last tiles' K](super::Streams), or 0.
    pub streams: u32,
}

impl Cut {
    /// Into the kernel's own tiles.
    #[cfg(test)]
    pub fn plain(kernel: &Kernel) -> Self {
        Self { height: kernel.tile[0], splits: 1, streams: 0 }
    }
}

/// A problem cut into tiles for one kernel.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schedule {
    /// How indices map to tiles.
    pub order: Order,
    pub cut: Cut,
    /// One row per group, empty groups included. With a derivation, one row for the capacity.
    pub groups: Vec<Group>,
    /// Present when the sizes lie on the device. [`Order::tile_count`] is then an upper bound, and
    /// [`Order::group_count`] counts the derived rows.
    pub derivation: Option<Derivation>,
    /// In a table that was derived from ragged rows, the group that only zeroes the rows after the last end.
    pub tail: Option<usize>,
    pub scratch: Scratch,
    /// The bytes of workspace that the groups' scratch takes, from its start.
    pub scratch_bytes: usize,
}

impl Schedule {
    /// Scratch areas start on cache lines, which also satisfies every load's alignment.
    pub(crate) const SCRATCH_ALIGNMENT: usize = 128;

    /// Tiles `groups`, whose extents are valid. Their operands are [bound](Self::bind) later.
    pub(crate) fn new(
        groups: &[Extents],
        kernel: &Kernel,
        raster: Raster,
        swizzle: u32,
        cut: Cut,
    ) -> Result<Self> {
        let ([cluster_m, cluster_n], splits) = (kernel.cluster, cut.splits);
        let (mut tile_count, mut scratch_bytes) = (0, 0);
        let mut table = Vec::with_capacity(groups.len());
        for &extents in groups {
            let (tile_rows, [clusters_m, clusters_n]) = kernel.cover(extents, cut.height);
            table.push(Group {
                m: extents.m as u32,
                n: extents.n as u32,
                k: extents.k as u32,
                batch: extents.batch as u32,
                first_tile: tile_count as u32,
                tile_rows,
                clusters_m,
                clusters_n,
                scratch: scratch_bytes as u64,
                ..Group::zeroed()
            });
            let factors = [extents.batch as u32, clusters_m, clusters_n, cluster_m * cluster_n, splits];
            tile_count += factors.map(u128::from).iter().product::<u128>();
            let of_rows = extents.m as u128 * u128::from(kernel.scratch.row_bytes(extents));
            scratch_bytes += (extents.batch as u128
                * (of_rows + u128::from(kernel.scratch.matrix_bytes(extents))))
            .next_multiple_of(Self::SCRATCH_ALIGNMENT as u128);
            ensure!(
                tile_count <= MAX_EXTENT as u128,
                Overflow,
                "the problem has more than {MAX_EXTENT} tiles"
            );
            ensure!(
                scratch_bytes < isize::MAX as u128 / 2,
                Overflow,
                "the problem's workspace is too large to address"
            );
        }
        let order = Order {
            tile_count: tile_count as u32,
            raster: raster as u32,
            swizzle,
            splits,
            cluster_m,
            cluster_n,
            tile_k: kernel.tile[2],
            group_count: groups.len() as u32,
            tile_n: kernel.tile[1],
            causal: 0,
        };
        Ok(Self {
            order,
            cut,
            groups: table,
            derivation: None,
            tail: None,
            scratch: kernel.scratch,
            scratch_bytes: scratch_bytes as usize,
        })
    }

    /// The schedule of a valid problem.
    pub(crate) fn of(
        spec: &GemmSpec,
        groups: &[Extents],
        kernel: &Kernel,
        raster: Raster,
        swizzle: u32,
        cut: Cut,
    ) -> Result<Self> {
        let tile = |groups: &[Extents]| -> Result<Self> {
            let stored: Vec<_> = groups.iter().map(|&extents| spec.stored(extents)).collect();
            let mut schedule = Self::new(&stored, kernel, raster, swizzle, cut)?;
            schedule.order.causal = spec.epilogue.causal.into();
            Ok(schedule)
        };
        if spec.sizes == Sizes::Host {
            return tile(groups);
        }
        let capacity = groups[0];
        let (mut schedule, mut rows) =
            (tile(&[Extents { batch: spec.sizes.shapes(capacity)[2].batch, ..capacity }])?, capacity.batch);
        if spec.sizes == Sizes::RaggedRows {
            // Each end may add a row of tiles, and a last group zeroes what the others leave.
            let stubs = Extents { batch: capacity.batch.min(capacity.m), m: 1, ..capacity };
            schedule.order.tile_count = tile(&[Extents { batch: 1, ..capacity }, stubs])?.order.tile_count;
            // The rows share their scratch, but each group has its own beside that.
            schedule.scratch_bytes += tile(&[Extents { m: 0, ..capacity }])?.scratch_bytes;
            rows += 1;
        }
        schedule.groups[0].batch = capacity.batch as u32;
        schedule.order.group_count = rows as u32;
        schedule.derivation = Some(Derivation::new(spec.sizes, spec.stored(capacity), kernel));
        Ok(schedule)
    }

    /// The same order over other groups.
    pub(crate) fn retiled(&self, spec: &GemmSpec, groups: &[Extents], kernel: &Kernel) -> Result<Self> {
        Self::of(spec, groups, kernel, self.order.raster(), self.order.swizzle, self.cut)
    }

    /// The schedule of a task.
    pub(crate) fn empty() -> &'static Self {
        static EMPTY: LazyLock<Schedule> = LazyLock::new(|| Schedule {
            order: Order::zeroed(),
            cut: Cut::default(),
            groups: Vec::new(),
            derivation: None,
            tail: None,
            scratch: Scratch::None,
            scratch_bytes: 0,
        });
        &EMPTY
    }

    /// Enters a run's alpha, beta and operands for one row. An absent operand lies at 0.
    pub(crate) fn bind(&mut self, row: usize, factors: [f32; 2], operands: &Operands<'_>) {
        let group = &mut self.groups[row];
        [group.alpha, group.beta] = factors;
        for (place, placement) in Place::ALL.into_iter().zip(group.placements_mut()) {
            *placement = operands.at(place).map_or(Placement::zeroed(), Placement::from);
        }
        if let Some((derivation, sizes)) = self.derivation.as_mut().zip(operands.get(Role::Sizes)) {
            derivation.sizes = sizes.into();
        }
    }

    /// The tile at an index of a table that needs no deriving, unless it only pads a cluster.
    pub fn tile(&self, index: u32) -> Option<Tile> {
        let tile = locate_tile(&self.order, &self.groups, index);
        let group = &self.groups[tile.group as usize];
        let cut = |first: u32, end: u32, size: u32, extent: u32| {
            let edge = |index: u32| (extent as usize).min(index as usize * size as usize);
            edge(first)..edge(end)
        };
        let rows = cut(tile.row, tile.row + 1, group.tile_rows, group.m);
        let columns = cut(tile.column, tile.column + 1, self.order.tile_n, group.n);
        let depth = cut(tile.k_begin, tile.k_end, self.order.tile_k, group.k);
        let is_inside = !rows.is_empty() && !columns.is_empty();
        is_inside.then_some(Tile {
            group: tile.group as usize,
            batch: tile.batch as usize,
            rows,
            columns,
            depth,
        })
    }

    /// Every tile of a table that needs no deriving, in order and as the GPUs see it.
    #[cfg(test)]
    pub fn tiles(&self) -> impl Iterator<Item = super::order::Tile> {
        (0..self.order.tile_count).map(|index| locate_tile(&self.order, &self.groups, index))
    }
}
