//! What a backend is told of one run.

use std::ops::Range;

use super::schedule::{Placement, Schedule};
use super::{Buffer, Operand, Operands};
use crate::base::{DataType, Result, Scaling};
use crate::spec::{Extents, Gate, Picks, Role, WeightFormat};

/// One validated run of a product or a task. A task has one group of operands, and no products or tiles.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// The table, with this run's scalars and placements.
    pub(crate) schedule: &'a Schedule,
    /// The type of every C that is read.
    #[cfg_attr(
        not(any(feature = "cuda", feature = "wgpu")),
        expect(dead_code, reason = "operands say it too")
    )]
    pub(crate) c_type: DataType,
    /// See [`Product::weights`].
    pub(crate) weights: Option<WeightFormat>,
    /// See [`Product::scalings`].
    pub(crate) scalings: [Option<Scaling>; 3],
    /// See [`Product::gate`].
    pub(crate) gate: Option<Gate>,
    #[cfg_attr(not(feature = "wgpu"), expect(dead_code, reason = "others go by their plans"))]
    pub(crate) picks: Option<Picks>,
    /// See [`Options::overlap`](crate::Options::overlap).
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA overlaps kernels"))]
    pub(crate) overlap: bool,
    /// Whether the launch just before is another program's, which writes none of a product's inputs but A and its
    /// scales. The others may then be read while that launch ends.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA overlaps kernels"))]
    pub(crate) follows_a: bool,
    /// See [`Options::kernels_matching`](crate::Options::kernels_matching). A product's planner has applied it already.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA has two families for a task"))]
    pub(crate) kernel_pattern: Option<&'a str>,
    /// At least the selection's bytes of workspace, with any content.
    pub(crate) workspace: &'a Buffer,
    /// Groups derived from sizes on the device all share the one entry of their capacity.
    pub(crate) groups: &'a [Operands<'a>],
    /// Whether it is part of a sequence, so that it may be held back until [`crate::backends::flush`].
    #[cfg_attr(not(feature = "wgpu"), expect(dead_code, reason = "only wgpu submits in batches"))]
    pub(crate) may_wait: bool,
}

impl<'a> Launch<'a> {
    pub(crate) fn of_task(operands: &'a Operands<'a>, workspace: &'a Buffer, overlap: bool) -> Self {
        Self {
            schedule: Schedule::empty(),
            c_type: DataType::F32,
            weights: None,
            scalings: [None; 3],
            gate: None,
            picks: None,
            overlap,
            follows_a: false,
            kernel_pattern: None,
            workspace,
            groups: std::slice::from_ref(operands),
            may_wait: false,
        }
    }

    /// One of a group's operands, if it has one in this role.
    ///
    /// The group that zeroes the rows after the last of [ragged ends](crate::Gemm::ragged_rows) has no K, and
    /// no inputs but A and B.
    pub fn operand(&self, group: usize, role: Role) -> Option<Operand<'a>> {
        let row = self.schedule.groups.get(group);
        if role == Role::Workspace {
            return row.map(|row| Operand::of_scratch(self.workspace, row, self.schedule.scratch));
        }
        if self.schedule.tail == Some(group) && !matches!(role, Role::A | Role::B) && !role.is_written() {
            return None;
        }
        let given = self.given(group).get(role)?.clone();
        Some(match row.zip(role.place()) {
            Some((row, place)) => given.placed(row.placement(place)),
            None => given,
        })
    }

    /// Scratch memory of any content, which has at least [`Program::workspace_bytes`](super::Program::workspace_bytes).
    pub fn workspace(&self) -> &'a Buffer {
        self.workspace
    }

    /// A group's operands as the caller gave them, which for sizes on the device is the whole capacity.
    pub(crate) fn given(&self, group: usize) -> &'a Operands<'a> {
        &self.groups[group.min(self.groups.len() - 1)]
    }

    /// The groups of the run, in the order that [`Tile::group`] counts them.
    pub fn products(&self) -> impl ExactSizeIterator<Item = Product<'a>> {
        (0..self.schedule.groups.len()).map(|group| self.describe(group))
    }

    /// One of [`Self::products`].
    pub fn product(&self, group: usize) -> Option<Product<'a>> {
        (group < self.schedule.groups.len()).then(|| self.describe(group))
    }

    fn describe(&self, index: usize) -> Product<'a> {
        let (group, operand) = (&self.schedule.groups[index], |role| self.operand(index, role));
        let [a, b, d] = [Role::A, Role::B, Role::D].map(|role| operand(role).expect("every product has one"));
        Product {
            extents: group.extents(),
            alpha: group.alpha,
            beta: group.beta,
            causal: self.schedule.order.causal != 0,
            a,
            b,
            c: operand(Role::C).filter(|_| group.beta != 0.0),
            d,
            row_scales: operand(Role::RowScales).or_else(|| operand(Role::OutputScales)),
            column_scales: operand(Role::ColumnScales),
            picked_columns: operand(Role::PickedColumns),
            weights: self.weights.map(WeightFormat::as_stored),
            scalings: self.scalings,
            gate: self.gate,
        }
    }

    /// The number of places in the scheduler's order.
    pub fn tile_count(&self) -> usize {
        if self.schedule.derivation.is_none() { self.schedule.order.tile_count as usize } else { 0 }
    }

    /// The tile at one of those places, unless that only pads a cluster.
    pub fn tile(&self, index: usize) -> Option<Tile> {
        (index < self.tile_count()).then(|| self.schedule.tile(index as u32))?
    }

    /// Hands `run` this launch with its [sizes on the device](crate::Sizes), if it has any, cut into groups
    /// and tiles. `read` gives the i32 at a position in the buffer of [`Role::Sizes`].
    ///
    /// A size that is out of range is an error, and `run` is not called.
    pub fn with_sizes(
        &self,
        read: impl Fn(usize) -> i32,
        run: impl FnOnce(&Launch<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.schedule.derivation {
            Some(_) => run(&Launch { schedule: &self.schedule.derive(read)?, ..*self }),
            None => run(self),
        }
    }
}

impl From<&Operand<'_>> for Placement {
    fn from(
        &Operand { offset, strides: [batch_stride, row_stride, column_stride], .. }: &Operand<'_>,
    ) -> Self {
        Self {
            offset: offset as u64,
            batch_stride: batch_stride as u64,
            row_stride: row_stride as u32,
            column_stride: column_stride as u32,
        }
    }
}

/// One group of a run: a [`Gemm`](crate::Gemm) that has been validated. [`Launch::operand`] gives
/// the operands that come with a [capability](super::Capability).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Product<'a> {
    /// The batch, M, N and K.
    pub extents: Extents,
    /// The factor on the product.
    pub alpha: f32,
    /// The factor on C.
    pub beta: f32,
    /// See [`Gemm::causal`](crate::Gemm::causal).
    pub causal: bool,
    /// `[M, K]`.
    pub a: Operand<'a>,
    /// `[K, N]`.
    pub b: Operand<'a>,
    /// `[M, N]`, unless beta is 0. It may be D itself.
    pub c: Option<Operand<'a>>,
    /// `[M, N]`, or `[M, 1]` or `[M, 2]` for logsumexp.
    pub d: Operand<'a>,
    /// See [`Gemm::row_scales`](crate::Gemm::row_scales).
    pub row_scales: Option<Operand<'a>>,
    /// See [`Gemm::column_scales`](crate::Gemm::column_scales).
    pub column_scales: Option<Operand<'a>>,
    /// See [`Gemm::logsumexp_picking`](crate::Gemm::logsumexp_picking).
    pub picked_columns: Option<Operand<'a>>,
    /// The format of packed weights, whose group size counts stored inputs and is a multiple of 16.
    pub weights: Option<WeightFormat>,
    /// The scalings of a [narrow product](crate::Operation::Narrow)'s A, B and D, where they have scales.
    ///
    /// Element `[i, k]` of A has the scale `[i / lines, k / length]`, element `[k, j]` of B the scale
    /// `[k / length, j / lines]`, and element `[i, j]` of D the scale `[i, j / length]`. Only the scales of
    /// a group's own elements may be read or written: none of A's or B's when its K is 0. D's
    /// normalisation constant is already in alpha and beta.
    ///
    /// For A and B, `length` is a multiple of the kernel's scale span, and a size that covers its axis
    /// in every group is [`Scaling::WHOLE`], except that `lines` of 1 stay so. Both fit a `u32`.
    pub scalings: [Option<Scaling>; 3],
    /// See [`Gemm::gated`](crate::Gemm::gated). D is then `[M, N / 2]`, and a [`Tile`] makes its columns from half
    /// the tile's start to half its end.
    pub gate: Option<Gate>,
}

/// One unit of work, from [`Launch::tile`] or [`Selection::tiles`](crate::manifest::Selection::tiles).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tile {
    /// The group that it belongs to.
    pub group: usize,
    /// The matrix within the group's batch.
    pub batch: usize,
    /// Its rows of the product.
    pub rows: Range<usize>,
    /// Its columns of the product.
    pub columns: Range<usize>,
    /// What it must multiply of K: a part if K is cut, and none if a causal mask hides the whole tile.
    pub depth: Range<usize>,
}
