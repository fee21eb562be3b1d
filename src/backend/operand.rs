//! Where a run's operands lie.

use super::schedule::{Group, Placement};
use super::{Buffer, Scratch};
use crate::base::{DataType, Geometry, Shape};
use crate::spec::{Extents, Place, Role};

/// Where an operand's elements lie in its buffer, counted in elements.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operand<'a> {
    /// Its memory.
    pub buffer: &'a Buffer,
    /// The type of its elements.
    pub data_type: DataType,
    /// Its extents as it was given. A product goes by its own [extents](super::Product::extents).
    pub shape: Shape,
    /// The position of the first element.
    pub offset: usize,
    /// The distances between matrices, rows and columns. An axis that is shared or repeated has 0.
    pub strides: [usize; 3],
    /// The distance between the heads of a tensor of [attention](crate::Attention), of which the rest is the first.
    /// It is 0 for a lone head, and for any other operand.
    pub head_stride: usize,
}

impl<'a> Operand<'a> {
    /// Every stride of an empty operand is 0 too, since no memory bounds them.
    pub(crate) fn new(buffer: &'a Buffer, geometry: &Geometry) -> Self {
        let Geometry { data_type, shape, offset, .. } = *geometry;
        let (extents, strides) = ([shape.batch, shape.rows, shape.columns], geometry.strides());
        let used = |axis: usize| if extents[axis] > 1 && !shape.is_empty() { strides[axis] } else { 0 };
        let head_stride = if geometry.heads > 1 && !shape.is_empty() { geometry.head_stride } else { 0 };
        Self { buffer, data_type, shape, offset, strides: std::array::from_fn(used), head_stride }
    }

    /// One of its heads.
    pub fn head(&self, head: usize) -> Self {
        Self { offset: self.offset + head * self.head_stride, head_stride: 0, ..*self }
    }

    pub(super) fn of_scratch(workspace: &'a Buffer, group: &Group, scratch: Scratch) -> Self {
        let extents @ Extents { batch, m, .. } = group.extents();
        let row = scratch.row_bytes(extents) as usize / size_of::<f32>();
        Self {
            buffer: workspace,
            data_type: DataType::F32,
            shape: [batch, m, row].into(),
            offset: group.scratch as usize / size_of::<f32>(),
            strides: [m * row, row, 1],
            head_stride: 0,
        }
    }

    pub(super) fn placed(self, placement: &Placement) -> Self {
        let Placement { offset, batch_stride, row_stride, column_stride } = *placement;
        let strides = [batch_stride as usize, row_stride as usize, column_stride as usize];
        Self { offset: offset as usize, strides, ..self }
    }

    /// The position of one element.
    pub fn position(&self, batch: usize, row: usize, column: usize) -> usize {
        self.offset + batch * self.strides[0] + row * self.strides[1] + column * self.strides[2]
    }
}

/// The operands of one group of a product, or of a task.
#[derive(Clone, Debug)]
pub(crate) struct Operands<'a>(pub Vec<(Role, Operand<'a>)>);

impl<'a> Operands<'a> {
    pub fn get(&self, role: Role) -> Option<&Operand<'a>> {
        self.iter().find(|(own, _)| *own == role).map(|(_, operand)| operand)
    }

    /// The operand that a row of the table places there.
    pub fn at(&self, place: Place) -> Option<&Operand<'a>> {
        self.iter().find(|(role, _)| role.place() == Some(place)).map(|(_, operand)| operand)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Role, &Operand<'a>)> {
        self.0.iter().map(|(role, operand)| (*role, operand))
    }
}
