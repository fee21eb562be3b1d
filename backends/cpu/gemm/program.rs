//! A launch: every tile through the mainloop and an epilogue, then the passes that softmax needs.

use warpweft::backend::{Launch, Product, Program, Role, Scratch};
use warpweft::manifest::{Selection, Strategy};
use warpweft::{Extents, Result};

use super::super::runtime::{Allocation, in_parallel};
use super::mainloop::Mainloop;
use super::product::{Matrices, Pass};

pub struct Tiled {
    selection: Selection,
}

impl Program for Tiled {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let sizes =
            launch.operand(0, Role::Sizes).map(|sizes| sizes.buffer.get::<Allocation>()).transpose()?;
        // SAFETY: the core asks only for positions inside the buffer, which nothing is writing.
        let read = |position| sizes.map_or(0, |sizes| unsafe { sizes.at::<i32>(position).read() });
        // SAFETY: the core validated the launch, and each pass ends before the next begins.
        launch.with_sizes(read, |launch| unsafe {
            self.each_tile(launch, Pass::First)?;
            if self.selection.kernel.scratch != Scratch::None {
                self.each_row(launch)?;
            }
            if self.selection.kernel.strategy == Some(Strategy::Recompute) {
                self.each_tile(launch, Pass::Second)?;
            }
            Ok(())
        })
    }
}

impl Tiled {
    pub fn new(selection: &Selection) -> Self {
        Self { selection: selection.clone() }
    }

    /// # Safety
    ///
    /// The launch must be valid, and a second pass must follow [`Self::each_row`].
    unsafe fn each_tile(&self, launch: &Launch<'_>, pass: Pass) -> Result<()> {
        let total_ns = launch.products().map(rough_ns).fold(0, usize::saturating_add);
        in_parallel(launch.tile_count(), total_ns, |mainloop: &mut Mainloop, index| {
            let Some(tile) = launch.tile(index) else { return Ok(()) };
            let Some(product) = launch.product(tile.group) else { return Ok(()) };
            let matrices = Matrices::new(&self.selection, launch, &product, tile.group, tile.batch)?;
            // SAFETY: each index is a different tile.
            unsafe { matrices.tile(tile, pass, mainloop) };
            Ok(())
        })
    }

    /// # Safety
    ///
    /// The launch must be valid, and its tiles must have left their partials.
    unsafe fn each_row(&self, launch: &Launch<'_>) -> Result<()> {
        const ELEMENTS_PER_NS: usize = 4;
        let (mut first_rows, mut rows, mut elements) = (Vec::new(), 0, 0usize);
        for Extents { batch, m, n, .. } in launch.products().map(|product| product.extents) {
            first_rows.push(rows);
            rows += batch * m * n.min(1);
            elements = elements.saturating_add((batch * m).saturating_mul(n));
        }
        in_parallel(rows, elements / ELEMENTS_PER_NS, |values: &mut Vec<f32>, row| {
            let group = first_rows.partition_point(|&first| first <= row) - 1;
            let (product, row) = (launch.product(group).expect("it has rows"), row - first_rows[group]);
            let matrices = Matrices::new(&self.selection, launch, &product, group, row / product.extents.m)?;
            // SAFETY: each is a different row of D.
            unsafe { matrices.combine_row(row % product.extents.m, values) };
            Ok(())
        })
    }
}

/// On one core. Reading B takes as long as multiplying it by a few rows.
fn rough_ns(Product { extents: Extents { batch, m, n, k, .. }, .. }: Product<'_>) -> usize {
    const EPILOGUE_PRODUCTS: usize = 100;
    const PRODUCTS_PER_NS: usize = 64;
    [batch, m + 3 * m.min(1), n, k + EPILOGUE_PRODUCTS].into_iter().fold(1, usize::saturating_mul)
        / PRODUCTS_PER_NS
}
