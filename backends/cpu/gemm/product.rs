//! One matrix of one group: what happens to each of its tiles, and to each of its rows afterwards.

use std::ops::Range;
use std::slice;

use warpweft::backend::{Launch, Product, Role, Tile, WeightLayout};
use warpweft::manifest::{Kernel, Selection, Strategy};
use warpweft::{DataType, Extents, Gate, Operation, Result, Signature};

use super::super::runtime::{Plane, apply_gate, split_pairs};
use super::epilogue::Epilogue;
use super::kernels::reduces_rows;
use super::mainloop::{Block, Mainloop};
use super::narrow::{self, Scales};
use super::softmax::{self, Partial, Scale};
use super::weights::{self, Decoder};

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
    gate: Option<Gate>,
    a: Plane<'a>,
    b: Plane<'a>,
    d: Plane<'a>,
    decoder: Option<Decoder<'a>>,
    /// See [`Block::rounded_as`].
    rounded_as: Option<[usize; 2]>,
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
        let b = Plane::of(&product.b, batch)?;
        let decoder = |(format, bands)| Decoder { format, layout: layout(format), codes: b, bands, order };
        let rounds_a = selection.int8_activations && product.weights.is_some_and(weights::int8::serves);
        let by_lines =
            [plane(Role::AScales)?, plane(Role::BScales)?.map(Plane::transposed), plane(Role::DScales)?];
        let scales = |at: usize| Some(Scales { scaling: product.scalings[at]?, by_lines: by_lines[at]? });
        Ok(Self {
            kernel: &selection.kernel,
            extents: product.extents,
            is_causal: product.causal,
            gate: product.gate,
            a: Plane::of(&product.a, batch)?,
            b,
            rounded_as: rounds_a.then_some([group, batch]),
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
        let Signature { operation, d: output, .. } = self.kernel.signature;
        let (block, column, width) =
            (self.block(&tile, tile.columns.clone()), tile.columns.start, tile.columns.len());
        // SAFETY: the block lies inside the operands, and its parts of D and of the workspace are
        // this tile's alone. A C that is D is read before it is written.
        unsafe {
            if operation == Operation::Int4 && output == DataType::I32 {
                return self
                    .d
                    .store_integers(tile.rows.zip(mainloop.integers(&block).chunks_exact(width)), column);
            }
            if let Some(gate) = self.gate {
                let values = self.gated_values(&tile, gate, mainloop);
                return self.d.store_rows(tile.rows.zip(values.chunks_exact(width / 2)), column / 2);
            }
            let (values, mut is_stored) = (self.values(&block, mainloop), true);
            for (row, values) in tile.rows.clone().zip(values.chunks_exact_mut(width)) {
                if let Some(scales) = self.scales[2] {
                    narrow::generate_scales(scales, output, [row, column], values);
                }
                if reduces_rows(self.kernel) {
                    is_stored = self.reduce_span(row, column, values, pass);
                }
            }
            if is_stored {
                self.d.store_rows(tile.rows.zip(values.chunks_exact(width)), column);
            }
        }
    }

    fn block(&self, Tile { rows, depth, .. }: &Tile, columns: Range<usize>) -> Block<'a> {
        let (&Self { a, b, decoder, rounded_as, scales: [of_a, of_b, _], .. }, step) =
            (self, self.kernel.tile[2] as usize);
        Block {
            a,
            b,
            decoder,
            rounded_as,
            scales: [of_a, of_b],
            rows: rows.clone(),
            columns,
            depth: depth.clone(),
            step,
        }
    }

    /// A block's sums as floats, through the epilogue's steps.
    ///
    /// # Safety
    ///
    /// The block must lie inside the operands, and nothing may be writing its parts of them.
    unsafe fn values<'m>(&self, block: &Block<'_>, mainloop: &'m mut Mainloop) -> &'m mut [f32] {
        let mut spare = vec![0.0; block.columns.len()];
        // SAFETY: the caller vouches for the block.
        unsafe {
            let sums = match self.kernel.signature.operation {
                Operation::Int4 => mainloop.integers_as_floats(block),
                Operation::Narrow => mainloop.scaled_floats(block),
                _ => mainloop.floats(block),
            };
            for (row, values) in block.rows.clone().zip(sums.chunks_exact_mut(spare.len())) {
                self.epilogue.apply(self.d.vectors(), row, block.columns.start, values, &mut spare);
            }
            sums
        }
    }

    /// # Safety
    ///
    /// As for [`Self::tile`].
    unsafe fn gated_values(&self, tile: &Tile, gate: Gate, mainloop: &mut Mainloop) -> Vec<f32> {
        let pairs = tile.columns.start / 2..tile.columns.end / 2;
        let first_up = self.extents.n / 2 + pairs.start;
        // Packed weights are decoded from a whole strip on.
        let (early, vectors) = (first_up % weights::STRIP, self.d.vectors());
        // SAFETY: N is even, so each block lies inside the operands.
        unsafe {
            if gate.is_interleaved() {
                let pairs = self.values(&self.block(tile, tile.columns.clone()), mainloop);
                let [mut gates, mut ups] = [(); 2].map(|()| vec![0.0; pairs.len() / 2]);
                split_pairs(pairs, &mut gates, &mut ups);
                apply_gate(vectors, gate, &mut gates, &ups);
                return gates;
            }
            let mut gates = self.values(&self.block(tile, pairs.clone()), mainloop).to_vec();
            let ups = self.values(&self.block(tile, first_up - early..first_up + pairs.len()), mainloop);
            for (gates, ups) in gates.chunks_exact_mut(pairs.len()).zip(ups.chunks_exact(early + pairs.len()))
            {
                apply_gate(vectors, gate, gates, &ups[early..]);
            }
            gates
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
