//! A launch: every tile through the mainloop and an epilogue, then the passes that softmax needs.

use rayon::prelude::*;

use warpweft::Result;
use warpweft::backend::{Launch, Program, Role, Scratch};
use warpweft::manifest::{Selection, Strategy};

use super::super::runtime::Allocation;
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
        let tiles = (0..launch.tile_count()).into_par_iter().filter_map(|index| launch.tile(index));
        tiles.try_for_each_init(Mainloop::default, |mainloop, tile| {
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
        (0..launch.products().len()).into_par_iter().try_for_each(|group| {
            let Some(product) = launch.product(group).filter(|product| product.extents.n > 0) else {
                return Ok(());
            };
            let m = product.extents.m;
            (0..if m == 0 { 0 } else { product.extents.batch }).into_par_iter().try_for_each(|batch| {
                let matrices = Matrices::new(&self.selection, launch, &product, group, batch)?;
                // SAFETY: each is a different row of D.
                (0..m)
                    .into_par_iter()
                    .for_each_init(Vec::new, |values, row| unsafe { matrices.combine_row(row, values) });
                Ok(())
            })
        })
    }
}
