//! The argument of a task's kernel, made of the structs in `kernels/rows/spans.cuh`.

use bytemuck::Zeroable;

use super::Recipe;
use crate::backend::{Operand, Operands};
use crate::backends::cuda::runtime::memory::Memory;
use crate::base::{MAX_ALIGNMENT, Result};
use crate::spec::{Role, Task};

/// The elements of a piece in `kernels/rows/piece.cuh`.
pub const PIECE: usize = 8;
/// The heads that `kernels/rows/rope.cu` turns together.
const HEADS: usize = 2;

#[derive(Clone, Copy)]
#[repr(C)]
struct Radix {
    inverse: u64,
    count: u64,
}

impl Radix {
    fn new(count: usize) -> Self {
        Self { inverse: u64::MAX / count.max(1) as u64, count: count as u64 }
    }
}

#[repr(C)]
struct Spans {
    count: u64,
    per_row: Radix,
    inner: Radix,
    batch_first: u32,
    columns: u32,
    length: u32,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Rows {
    start: u64,
    /// Between matrices, rows and spans, in bytes.
    strides: [u64; 3],
    data_type: u32,
}

/// Each kernel declares as many operands as it has.
#[repr(C)]
pub struct Arguments {
    spans: Spans,
    setting: u32,
    operands: [Rows; 4],
}

impl Arguments {
    /// Also says whether all pieces are whole and aligned.
    pub(super) fn new(task: &Task, recipe: &Recipe, given: &Operands<'_>) -> Result<(Self, bool)> {
        let operand = |role| given.get(role).expect("the core has checked the task's operands");
        let (mut operands, mut is_aligned) = ([Rows::zeroed(); 4], recipe.columns.is_multiple_of(PIECE));
        for (rows, &role) in operands.iter_mut().zip(recipe.operands) {
            let &Operand { buffer, data_type, offset, strides: [batch, row, column], .. } = operand(role);
            let bytes = |elements| data_type.bytes(elements) as u64;
            let is_one_for_each_span = matches!(role, Role::OutputScales | Role::Positions);
            let span = if is_one_for_each_span { column } else { recipe.span };
            let (start, strides) =
                (buffer.get::<Memory>()?.address + bytes(offset), [batch, row, span].map(bytes));
            let starts = strides.iter().fold(start, |bits, stride| bits | stride);
            is_aligned &=
                is_one_for_each_span || starts.is_multiple_of(bytes(PIECE).min(MAX_ALIGNMENT as u64));
            *rows = Rows { start, strides, data_type: data_type as u32 };
        }

        let Operand { shape, strides: [batch_stride, row_stride, _], .. } = *operand(recipe.operands[0]);
        let is_shared = |&role: &Role| operand(role).strides[0] == 0;
        let (batch, setting) = match task {
            Task::Norm(norm) => (shape.batch, norm.epsilon.to_bits()),
            Task::Rope(_) if recipe.operands[1..].iter().all(is_shared) => {
                (shape.batch.div_ceil(HEADS), shape.batch as u32)
            }
            _ => (shape.batch, 0),
        };
        // Spans follow each other as they do in memory.
        let batch_first = batch_stride < row_stride;
        let spans = Spans {
            count: batch as u64 * shape.rows as u64 * recipe.spans_per_row as u64,
            per_row: Radix::new(recipe.spans_per_row),
            inner: Radix::new(if batch_first { batch } else { shape.rows }),
            batch_first: batch_first.into(),
            columns: recipe.columns as u32,
            length: recipe.span as u32,
        };
        Ok((Self { spans, setting, operands }, is_aligned))
    }

    pub fn span_count(&self) -> u64 {
        self.spans.count
    }
}

/// What the kernels' structs must be like, as C++ that fails to compile if they are not.
#[cfg(test)]
pub fn assertions(task: &str, operands: usize) -> String {
    let size = std::mem::offset_of!(Arguments, operands) + operands * size_of::<Rows>();
    let sizes = [("Spans", size_of::<Spans>()), ("Rows", size_of::<Rows>()), (task, size)];
    let sizes = sizes.map(|(name, size)| format!("static_assert(sizeof({name}) == {size});\n")).concat();
    let heads = if task == "Rope" { format!(" && HEADS == {HEADS}") } else { String::new() };
    format!("{sizes}static_assert(PIECE == {PIECE}{heads});\n")
}
