//! The table of groups that every kernel reads.

use bytemuck::{Pod, Zeroable};

use super::{Derivation, Order, Raster, Tile, locate_tile};
use crate::error::{Result, ensure};
use crate::gemm::Gemm;
use crate::manifest::Kernel;
use crate::problem::{Extents, Problem};
use crate::region::{Geometry, MAX_EXTENT};
use crate::sizes::Sizes;
use crate::view::View;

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

    pub fn of(geometry: &Geometry) -> Self {
        let [batch_stride, row_stride, column_stride] = geometry.strides();
        let used =
            |extent: usize, stride: usize| if extent > 1 && !geometry.shape.is_empty() { stride } else { 0 };
        Self {
            offset: geometry.offset as u64,
            batch_stride: used(geometry.shape.batch, batch_stride) as u64,
            row_stride: used(geometry.shape.rows, row_stride) as u32,
            column_stride: used(geometry.shape.columns, column_stride) as u32,
        }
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
    /// The byte offset of the group's [scratch](crate::manifest::Scratch) in the workspace.
    pub scratch: u64,
    /// A `[m, k]`.
    pub a: Placement,
    /// B `[k, n]`.
    pub b: Placement,
    /// C `[m, n]`. It equals `d` when D is C.
    pub c: Placement,
    /// D `[m, n]`.
    pub d: Placement,
    /// What goes with A, if anything: int4's f32 row scales `[m, 1]`, logsumexp's i32 picked columns
    /// `[m, 1]`, the order `[1, k]` of reordered weights, the scales `[m, 1]` that quantising writes, or
    /// a narrow product's [block scales](crate::backend::Launch::scalings).
    pub a_side: Placement,
    /// What goes with B, if anything: int4's f32 column scales `[1, n]`, the rows of scales of
    /// 4-bit weights, or a narrow product's block scales.
    pub b_side: Placement,
    /// The scales that are [generated](Gemm::d_scales) for a narrow D, if any. Their normalisation
    /// constant is already in `alpha` and `beta`.
    pub d_side: Placement,
}

impl Group {
    pub(crate) fn extents(&self) -> Extents {
        [self.batch, self.m, self.n, self.k].map(|extent| extent as usize).into()
    }

    /// Takes the scalars and the operands' places from a run's operands.
    fn bind(&mut self, gemm: &Gemm<'_>) {
        [self.alpha, self.beta] = gemm.factors();
        self.a = Placement::of(&gemm.a.geometry);
        self.b = Placement::of(&gemm.b.geometry);
        self.d = Placement::of(&gemm.d.geometry);
        self.c = gemm.addend().map_or(self.d, |c| Placement::of(&c.geometry));
        let place =
            |side: Option<View<'_>>| side.map_or(Placement::zeroed(), |side| Placement::of(&side.geometry));
        [self.a_side, self.b_side] = gemm.sides().map(place);
        self.d_side = place(gemm.d_side());
    }
}

/// A problem cut into tiles for one kernel.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schedule {
    /// How indices map to tiles.
    pub order: Order,
    /// One row per group, empty groups included. With a derivation, one row for the capacity.
    pub groups: Vec<Group>,
    /// Present when the sizes lie on the device. [`Order::tile_count`] is then an upper bound, and
    /// [`Order::group_count`] counts the derived rows.
    pub derivation: Option<Derivation>,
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
        splits: u32,
    ) -> Result<Self> {
        let [cluster_m, cluster_n] = kernel.cluster;
        let (mut tile_count, mut scratch_bytes) = (0, 0);
        let mut table = Vec::with_capacity(groups.len());
        for &extents in groups {
            let (tile_rows, [clusters_m, clusters_n]) = kernel.cover(extents);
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
            scratch_bytes += kernel.scratch.bytes(extents).next_multiple_of(Self::SCRATCH_ALIGNMENT as u128);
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
        Ok(Self { order, groups: table, derivation: None, scratch_bytes: scratch_bytes as usize })
    }

    /// The schedule of a valid problem.
    pub(crate) fn of(
        problem: &Problem,
        kernel: &Kernel,
        raster: Raster,
        swizzle: u32,
        splits: u32,
    ) -> Result<Self> {
        let tile = |groups: &[Extents]| -> Result<Self> {
            let stored: Vec<_> = groups.iter().map(|&extents| problem.variant.stored(extents)).collect();
            let mut schedule = Self::new(&stored, kernel, raster, swizzle, splits)?;
            schedule.order.causal = problem.variant.causal.into();
            Ok(schedule)
        };
        if problem.variant.sizes == Sizes::Host {
            return tile(&problem.groups);
        }
        let capacity = problem.groups[0];
        let (mut schedule, mut rows) = (
            tile(&[Extents { batch: problem.variant.sizes.shapes(capacity)[2].batch, ..capacity }])?,
            capacity.batch,
        );
        if problem.variant.sizes == Sizes::RaggedRows {
            // Each end may add a row of tiles, and a last group zeroes what the others leave.
            let stubs = Extents { batch: capacity.batch.min(capacity.m), m: 1, ..capacity };
            schedule.order.tile_count = tile(&[Extents { batch: 1, ..capacity }, stubs])?.order.tile_count;
            rows += 1;
        }
        schedule.groups[0].batch = capacity.batch as u32;
        schedule.order.group_count = rows as u32;
        schedule.derivation =
            Some(Derivation::new(problem.variant.sizes, problem.variant.stored(capacity), kernel));
        Ok(schedule)
    }

    /// Enters a run's operands for one row.
    pub(crate) fn bind(&mut self, row: usize, gemm: &Gemm<'_>) {
        self.groups[row].bind(gemm);
        if let (Some(derivation), Some(sizes)) = (&mut self.derivation, gemm.live_sizes) {
            derivation.sizes = Placement::of(&sizes.geometry);
        }
    }

    /// Every tile of a table that needs no deriving, in order.
    pub fn tiles(&self) -> impl Iterator<Item = Tile> {
        (0..self.order.tile_count).map(|index| locate_tile(&self.order, &self.groups, index))
    }
}
