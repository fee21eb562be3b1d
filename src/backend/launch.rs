//! What a backend is told of one run.

use std::ops::Range;

use super::Buffer;
use crate::element::DataType;
use crate::gemm::Gemm;
use crate::problem::Extents;
use crate::quant::WeightFormat;
use crate::scaling::Scaling;
use crate::schedule::{Placement, Schedule};
use crate::view::View;

/// One validated run of a plan.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// The table, with this run's scalars and placements.
    pub(crate) schedule: &'a Schedule,
    /// The type of every C that is read.
    pub(crate) c_type: DataType,
    /// The format of the weights, if the operation has any.
    pub(crate) weights: Option<WeightFormat>,
    /// The scalings of a [narrow product](crate::Operation::Narrow)'s A, B and D, where they have scales.
    ///
    /// Element `[i, k]` of A has the scale `[i / lines, k / length]` of `Group::a_side`, element
    /// `[k, j]` of B the scale `[k / length, j / lines]` of `Group::b_side`, and element `[i, j]`
    /// of D the scale `[i, j / length]` of `Group::d_side`. An absent scale is 1. Only the scales of
    /// a group's own elements may be read or written: none of A's or B's when its K is 0.
    ///
    /// For A and B, `length` is a multiple of the kernel's scale span, and a size that covers its axis
    /// in every group is [`Scaling::WHOLE`], except that `lines` of 1 stay so. Both fit a `u32`.
    pub(crate) scalings: [Option<Scaling>; 3],
    /// At least the selection's bytes of workspace, with any content.
    pub(crate) workspace: &'a Buffer,
    pub(crate) operands: &'a [Gemm<'a>],
}

impl<'a> Launch<'a> {
    /// The groups of the run, in the order that [`Tile::group`] counts them.
    pub fn products(&self) -> impl ExactSizeIterator<Item = Product<'a>> {
        self.schedule.groups.iter().zip(self.operands).map(|(group, gemm)| Product {
            extents: group.extents(),
            alpha: group.alpha,
            beta: group.beta,
            causal: gemm.causal,
            a: Operand::of(&gemm.a),
            b: Operand::of(&gemm.b),
            c: gemm.addend().as_ref().map(Operand::of),
            d: Operand::of(&gemm.d),
            row_scales: gemm.row_scales.as_ref().map(Operand::of),
            column_scales: gemm.column_scales.as_ref().map(Operand::of),
            picked_columns: gemm.picks.as_ref().map(Operand::of),
        })
    }

    /// The buffers of a group's A, B, C and D. C's is D's when D is C, or when beta is 0.
    ///
    /// Groups derived from sizes on the device all share those of their capacity.
    pub(crate) fn buffers(&self, group: usize) -> [&'a Buffer; 4] {
        self.gemm(group).matrices().map(|matrix| &matrix.buffer)
    }

    /// The buffers of a group's `Group::a_side` and `Group::b_side`. All groups have the same ones or none.
    pub(crate) fn side_buffers(&self, group: usize) -> [Option<&'a Buffer>; 2] {
        let [a_side, b_side] = self.gemm(group).sides().map(|side| side.map(|side| &side.matrix.buffer));
        [a_side.filter(|_| self.weights.is_none_or(|format| format.reordered)), b_side]
    }

    /// Every buffer that the run writes.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub(crate) fn written_buffers(&self) -> impl Iterator<Item = &'a Buffer> {
        self.operands
            .iter()
            .flat_map(|gemm| {
                let scales = gemm.row_scales.filter(|_| gemm.operation == crate::Operation::Quantize);
                [gemm.d.matrix].into_iter().chain(scales.or(gemm.d_side()).map(|scales| scales.matrix))
            })
            .map(|matrix| &matrix.buffer)
    }

    /// Every buffer that the run reads or writes, but for its sizes.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub(crate) fn all_buffers(&self) -> impl Iterator<Item = &'a Buffer> {
        (0..self.operands.len()).flat_map(|group| {
            let sides = self.side_buffers(group).into_iter().chain([self.d_side_buffer(group)]);
            self.buffers(group).into_iter().chain(sides.flatten())
        })
    }

    /// The buffer of a group's `Group::d_side`. Either all groups have one or none has.
    pub(crate) fn d_side_buffer(&self, group: usize) -> Option<&'a Buffer> {
        self.gemm(group).d_side().map(|side| &side.matrix.buffer)
    }

    fn gemm(&self, group: usize) -> &'a Gemm<'a> {
        &self.operands[group.min(self.operands.len() - 1)]
    }

    /// The buffer that holds the sizes, when the schedule has a derivation.
    pub(crate) fn sizes(&self) -> Option<&'a Buffer> {
        self.operands[0].live_sizes.map(|sizes| &sizes.matrix.buffer)
    }
}

/// One group of a run: a [`Gemm`] that has been validated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Product<'a> {
    /// The batch, M, N and K.
    pub extents: Extents,
    /// The factor on the product.
    pub alpha: f32,
    /// The factor on C.
    pub beta: f32,
    /// See [`Gemm::causal`].
    pub causal: bool,
    /// `[M, K]`.
    pub a: Operand<'a>,
    /// `[K, N]`.
    pub b: Operand<'a>,
    /// `[M, N]`, unless beta is 0. It may be D itself.
    pub c: Option<Operand<'a>>,
    /// `[M, N]`, or `[M, 1]` or `[M, 2]` for logsumexp.
    pub d: Operand<'a>,
    /// See [`Gemm::row_scales`].
    pub row_scales: Option<Operand<'a>>,
    /// See [`Gemm::column_scales`].
    pub column_scales: Option<Operand<'a>>,
    /// See [`Gemm::logsumexp_picking`].
    pub picked_columns: Option<Operand<'a>>,
}

/// Where an operand's elements lie in its buffer, counted in elements.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operand<'a> {
    /// Its memory.
    pub buffer: &'a Buffer,
    /// The type of its elements.
    pub data_type: DataType,
    /// The position of the first element.
    pub offset: usize,
    /// The distances between matrices, rows and columns. An axis that is shared or repeated has 0.
    pub strides: [usize; 3],
}

impl<'a> Operand<'a> {
    fn of<Access>(view: &View<'a, Access>) -> Self {
        let Placement { offset, batch_stride, row_stride, column_stride } = Placement::of(&view.geometry);
        Self {
            buffer: &view.matrix.buffer,
            data_type: view.data_type(),
            offset: offset as usize,
            strides: [batch_stride as usize, row_stride as usize, column_stride as usize],
        }
    }

    /// The position of one element.
    pub fn position(&self, batch: usize, row: usize, column: usize) -> usize {
        self.offset + batch * self.strides[0] + row * self.strides[1] + column * self.strides[2]
    }
}

/// One unit of work, from [`Selection::tiles`](crate::manifest::Selection::tiles).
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
}
