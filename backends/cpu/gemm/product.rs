//! One matrix of one group: what happens to each of its tiles, and to each of its rows afterwards.

use std::slice;

use warpweft::backend::{Launch, Product, Role, Tile, WeightLayout};
use warpweft::manifest::{Kernel, Selection, Strategy};
use warpweft::{DataType, Extents, Operation, Result, Signature};

use super::super::runtime::Plane;
use super::epilogue::Epilogue;
use super::kernels::reduces_rows;
use super::mainloop::{Block, Mainloop};
use super::narrow::{self, Scales};
use super::softmax::{self, Partial, Scale};
use super::weights::Decoder;

/// Only [`Strategy::Recompute`] visits the tiles twice.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    First,
    Second,
}

pub(super) struct Matrices<'a> {
    kernel: &'a Kernel,
    extents: Extents,
    is_causal: bool,
    a: Plane<'a>,
    b: Plane<'a>,
    d: Plane<'a>,
    decoder: Option<Decoder<'a>>,
    /// Of A, B and D.
    scales: [Option<Scales<'a>>; 3],
    picks: Option<Plane<'a>>,
    workspace: Option<Plane<'a>>,
    epilogue: Epilogue<'a>,
}

impl<'a> Matrices<'a> {
    pub fn new(
        selection: &'a Selection,
        launch: &Launch<'a>,
        product: &Product<'a>,
        group: usize,
        batch: usize,
    ) -> Result<Self> {
        let plane = |role| launch.operand(group, role).map(|operand| Plane::of(&operand, batch)).transpose();
        let order = plane(Role::WeightOrder)?;
        let layout = |format| WeightLayout::new(format, product.a.data_type, product.extents.k);
        let decoder = |(format, bands)| Decoder { format, layout: layout(format), bands, order };
        let by_lines =
            [plane(Role::AScales)?, plane(Role::BScales)?.map(Plane::transposed), plane(Role::DScales)?];
        let scales = |at: usize| Some(Scales { scaling: product.scalings[at]?, by_lines: by_lines[at]? });
        Ok(Self {
            kernel: &selection.kernel,
            extents: product.extents,
            is_causal: product.causal,
            a: Plane::of(&product.a, batch)?,
            b: Plane::of(&product.b, batch)?,
            d: Plane::of(&product.d, batch)?,
            decoder: product.weights.zip(plane(Role::WeightScales)?).map(decoder),
            scales: [0, 1, 2].map(scales),
            picks: plane(Role::PickedColumns)?,
            workspace: plane(Role::Workspace)?,
            epilogue: Epilogue::new(selection, product, plane)?,
        })
    }

    fn scale(&self) -> Scale {
        if self.kernel.signature.operation == Operation::Softmax { Scale::Linear } else { Scale::Logarithmic }
    }

    /// The first partial of a row.
    fn partials(&self, row: usize) -> *mut Partial {
        self.workspace.expect("every product has a workspace").address(row, 0)
    }

    /// # Safety
    ///
    /// The launch must be valid, and no other thread may be working on this tile.
    pub unsafe fn tile(&self, tile: Tile, pass: Pass, mainloop: &mut Mainloop) {
        let (Tile { rows, columns, depth, .. }, &Self { a, b, decoder, .. }) = (tile, self);
        let Signature { operation, d: output, .. } = self.kernel.signature;
        let (scales, step) = ([self.scales[0], self.scales[1]], self.kernel.tile[2] as usize);
        let (column, width) = (columns.start, columns.len());
        let block = Block { a, b, decoder, scales, rows: rows.clone(), columns, depth, step };
        // SAFETY: the block lies inside the operands, and its parts of D and of the workspace are
        // this tile's alone. A C that is D is read before it is written.
        unsafe {
            let sums = match operation {
                Operation::Int4 if output == DataType::I32 => {
                    let lines = rows.zip(mainloop.integers(&block).chunks_exact(width));
                    return self.d.store_integers(lines, column);
                }
                Operation::Int4 => mainloop.integers_as_floats(&block),
                Operation::Narrow => mainloop.scaled_floats(&block),
                _ => mainloop.floats(&block),
            };
            let (mut spare, mut is_stored) = (vec![0.0; width], true);
            for (row, values) in rows.clone().zip(sums.chunks_exact_mut(width)) {
                self.epilogue.apply(row, column, values, &mut spare);
                if let Some(scales) = self.scales[2] {
                    narrow::generate_scales(scales, output, [row, column], values);
                }
                if reduces_rows(self.kernel) {
                    is_stored = self.reduce_span(row, column, values, pass);
                }
            }
            if is_stored {
                self.d.store_rows(rows.zip(sums.chunks_exact(width)), column);
            }
        }
    }

    /// Takes a span of logits as far as this pass can, and says whether this pass stores its spans.
    ///
    /// # Safety
    ///
    /// As for [`Self::tile`], of which `logits` is one row.
    unsafe fn reduce_span(&self, row: usize, column: usize, logits: &mut [f32], pass: Pass) -> bool {
        let (scale, strategy, span) =
            (self.scale(), self.kernel.strategy, column / self.kernel.tile[1] as usize);
        if self.is_causal {
            let visible = (row + self.extents.n + 1).saturating_sub(self.extents.m + column);
            logits.iter_mut().skip(visible).for_each(|logit| *logit = f32::NEG_INFINITY);
        }
        // SAFETY: the span's partial is this tile's, and so is the picked logit if it holds it.
        unsafe {
            let picked = self.picks.and_then(|picks| picks.position(row, 0)?.checked_sub(column));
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
        let (scale, n, width) = (self.scale(), self.extents.n, self.kernel.tile[1] as usize);
        // SAFETY: the tiles wrote one partial each, and the row is this thread's alone.
        unsafe {
            let spans = slice::from_raw_parts_mut(self.partials(row), n.div_ceil(width));
            if self.kernel.signature.operation == Operation::LogSumExp {
                if self.picks.is_some_and(|picks| picks.position(row, 0).is_none_or(|column| column >= n)) {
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
}
