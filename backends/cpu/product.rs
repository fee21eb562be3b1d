//! One matrix of one group: what happens to each of its tiles, and to each of its rows afterwards.

use std::ops::Range;
use std::slice;

use super::mainloop::{Block, Mainloop};
use super::memory::Allocation;
use super::narrow::{self, Scales};
use super::operand::Operand;
use super::quantize::quantize_row;
use super::softmax::{self, Partial, Scale};
use super::weights::Decoder;
use crate::backend::{Buffer, Launch};
use crate::element::DataType;
use crate::error::Result;
use crate::manifest::{Kernel, Strategy};
use crate::problem::{Operation, Signature};
use crate::schedule::{Group, Tile};

/// Only [`Strategy::Recompute`] visits the tiles twice.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    First,
    Second,
}

pub(super) struct Product<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    group: &'a Group,
    batch: usize,
    workspace: &'a Allocation,
    a: Operand<'a>,
    b: Operand<'a>,
    c: Operand<'a>,
    d: Operand<'a>,
    a_side: Option<Operand<'a>>,
    b_side: Option<Operand<'a>>,
    d_side: Option<Operand<'a>>,
}

impl<'a> Product<'a> {
    pub fn new(kernel: &'a Kernel, launch: &'a Launch<'a>, index: usize, batch: usize) -> Result<Self> {
        let (group, signature) = (&launch.schedule.groups[index], kernel.signature);
        let operand = |buffer: &'a Buffer, data_type, placement| {
            buffer.get().map(|memory| Operand::new(memory, data_type, placement, batch))
        };
        let ([a, b, c, d], [a_side, b_side]) = (launch.buffers(index), launch.side_buffers(index));
        let [a_side_type, b_side_type, d_side_type] = match signature.operation {
            Operation::W4A16 | Operation::LogSumExp => [DataType::I32, signature.a.data_type, DataType::F32],
            _ => launch.scalings.map(|scaling| scaling.map_or(DataType::F32, |scaling| scaling.data_type)),
        };
        Ok(Self {
            kernel,
            launch,
            group,
            batch,
            workspace: launch.workspace.get()?,
            a: operand(a, signature.a.data_type, &group.a)?,
            b: operand(b, signature.b.data_type, &group.b)?,
            c: operand(c, launch.c_type, &group.c)?,
            d: operand(d, signature.d, &group.d)?,
            a_side: a_side.map(|side| operand(side, a_side_type, &group.a_side)).transpose()?,
            b_side: b_side.map(|side| operand(side, b_side_type, &group.b_side)).transpose()?,
            d_side: launch
                .d_side_buffer(index)
                .map(|side| operand(side, d_side_type, &group.d_side))
                .transpose()?,
        })
    }

    fn scale(&self) -> Scale {
        if self.kernel.signature.operation == Operation::Softmax { Scale::Linear } else { Scale::Logarithmic }
    }

    /// The first partial of a row.
    fn partials(&self, row: usize) -> *mut Partial {
        let (group, line) = (self.group, self.batch * self.group.m as usize + row);
        self.workspace.at(group.scratch as usize / size_of::<Partial>() + line * group.clusters_n as usize)
    }

    fn scales(&self, operand: usize, by_lines: Option<Operand<'a>>) -> Option<Scales<'a>> {
        Some(Scales { scaling: self.launch.scalings[operand]?, by_lines: by_lines? })
    }

    fn block(&self, tile: Tile) -> Block<'a> {
        let (group, [_, width, step]) = (self.group, self.kernel.tile);
        let cut = |steps: Range<u32>, size: u32, extent: u32| {
            let edge = |index: u32| (extent as usize).min(index as usize * size as usize);
            edge(steps.start)..edge(steps.end)
        };
        let decoder =
            |(format, scales)| Decoder { format, outputs: group.n as usize, scales, order: self.a_side };
        Block {
            a: self.a,
            b: self.b,
            decoder: self.launch.weights.zip(self.b_side).map(decoder),
            scales: [self.scales(0, self.a_side), self.scales(1, self.b_side.map(Operand::transposed))],
            rows: cut(tile.row..tile.row + 1, group.tile_rows, group.m),
            columns: cut(tile.column..tile.column + 1, width, group.n),
            depth: cut(tile.k_begin..tile.k_end, step, group.k),
            step: step as usize,
        }
    }

    /// # Safety
    ///
    /// The launch must be valid, and no other thread may be working on this tile.
    pub unsafe fn tile(&self, tile: Tile, pass: Pass, mainloop: &mut Mainloop) {
        let (block, Signature { operation, d: output, .. }) = (self.block(tile), self.kernel.signature);
        let (rows, column, width) = (block.rows.clone(), block.columns.start, block.columns.len());
        if rows.is_empty() || width == 0 {
            return;
        }
        // SAFETY: the block lies inside the operands, and its parts of D and of the workspace are
        // this tile's alone. A C that is D is read before it is written.
        unsafe {
            let sums = match operation {
                Operation::Quantize => return rows.for_each(|row| self.quantize_row(row)),
                Operation::Int4 if output == DataType::I32 => {
                    let lines = rows.zip(mainloop.integers(&block).chunks_exact(width));
                    return lines
                        .for_each(|(row, totals)| self.d.scatter(row, column, totals, |total| total));
                }
                Operation::Int4 => mainloop.integers_as_floats(&block),
                Operation::Narrow => mainloop.scaled_floats(&block),
                _ => mainloop.floats(&block),
            };
            let mut spare = vec![0.0; width];
            for (row, values) in rows.zip(sums.chunks_exact_mut(width)) {
                // An empty sum is 0, even where the scales are left over from other work.
                if operation == Operation::Int4 && self.group.k > 0 {
                    self.apply_scales(row, column, values, &mut spare);
                }
                self.scale_and_add(row, column, values, &mut spare);
                if let Some(scales) = self.scales(2, self.d_side) {
                    narrow::generate_scales(scales, output, [row, column], values);
                }
                if !operation.is_softmax() || self.reduce_span(row, column, values, pass) {
                    self.d.store(row, column, values);
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::tile`], of which `values` is one row. `spare` must be as long.
    unsafe fn apply_scales(&self, row: usize, column: usize, values: &mut [f32], spare: &mut [f32]) {
        // SAFETY: there is a scale for each row and column of D.
        unsafe {
            let row_scale = self.a_side.map_or(1.0, |scales| scales.element(row, 0));
            match self.b_side {
                Some(scales) => scales.load(0, column, spare),
                None => spare.fill(1.0),
            }
            values.iter_mut().zip(spare).for_each(|(value, scale)| *value *= row_scale * *scale);
        }
    }

    /// # Safety
    ///
    /// As for [`Self::apply_scales`].
    unsafe fn scale_and_add(&self, row: usize, column: usize, values: &mut [f32], spare: &mut [f32]) {
        let Group { alpha, beta, .. } = *self.group;
        values.iter_mut().for_each(|value| *value *= alpha);
        if beta != 0.0 {
            // SAFETY: C has D's extents.
            unsafe { self.c.load(row, column, spare) };
            values.iter_mut().zip(spare).for_each(|(value, c)| *value += beta * *c);
        }
    }

    /// Takes a span of logits as far as this pass can, and says whether it is to be stored.
    ///
    /// # Safety
    ///
    /// As for [`Self::apply_scales`].
    unsafe fn reduce_span(&self, row: usize, column: usize, logits: &mut [f32], pass: Pass) -> bool {
        let (scale, strategy, span) =
            (self.scale(), self.kernel.strategy, column / self.kernel.tile[1] as usize);
        if self.launch.schedule.order.causal != 0 {
            let visible = (row + self.group.n as usize + 1).saturating_sub(self.group.m as usize + column);
            logits.iter_mut().skip(visible).for_each(|logit| *logit = f32::NEG_INFINITY);
        }
        // SAFETY: the span's partial is this tile's, and so is the picked logit if it holds it.
        unsafe {
            let picked = self.a_side.and_then(|picks| picks.position(row, 0)?.checked_sub(column));
            if let Some(&logit) = picked.and_then(|at| logits.get(at)) {
                self.d.store(row, 1, &[logit]);
            }
            let mut partial = scale.reduce(logits);
            if strategy == Some(Strategy::OnePass) {
                scale.combine(slice::from_mut(&mut partial));
            } else if pass == Pass::Second {
                partial = self.partials(row).add(span).read();
            } else {
                self.partials(row).add(span).write(partial);
                return strategy == Some(Strategy::Finalize);
            }
            scale.adjust(logits, partial.sum);
        }
        true
    }

    /// Brings a row's partials together, and finishes the row unless it is to be recomputed.
    ///
    /// # Safety
    ///
    /// The first pass must have finished, and no other thread may be working on this row.
    pub unsafe fn combine_row(&self, row: usize, values: &mut Vec<f32>) {
        let (scale, n, width) = (self.scale(), self.group.n as usize, self.kernel.tile[1] as usize);
        // SAFETY: the tiles wrote one partial each, and the row is this thread's alone.
        unsafe {
            let spans = slice::from_raw_parts_mut(self.partials(row), n.div_ceil(width));
            if self.kernel.signature.operation == Operation::LogSumExp {
                if self.a_side.is_some_and(|picks| picks.position(row, 0).is_none_or(|column| column >= n)) {
                    self.d.store(row, 1, &[f32::NAN]);
                }
                return self.d.store(row, 0, &[softmax::logsumexp(spans)]);
            }
            scale.combine(spans);
            if self.kernel.strategy == Some(Strategy::Finalize) {
                for (column, span) in (0..n).step_by(width).zip(spans) {
                    values.resize(width.min(n - column), 0.0);
                    self.d.load(row, column, values);
                    scale.adjust(values, span.sum);
                    self.d.store(row, column, values);
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::tile`], which must hold the row.
    unsafe fn quantize_row(&self, row: usize) {
        // SAFETY: the row of A, its codes and its scale lie inside their operands.
        unsafe {
            let scale = quantize_row(self.a, self.d, row, self.group.k as usize);
            self.a_side.inspect(|scales| scales.store(row, 0, &[scale]));
        }
    }
}
