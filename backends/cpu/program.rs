//! A launch: every tile through the mainloop and an epilogue, then the passes that softmax needs.

use rayon::prelude::*;

use super::mainloop::Mainloop;
use super::memory::Allocation;
use super::product::{Pass, Product};
use crate::backend::{Buffer, Launch, Program};
use crate::error::Result;
use crate::manifest::{Kernel, Scratch, Strategy};
use crate::schedule::{Schedule, locate_tile};

pub(super) struct Tiled {
    pub kernel: Kernel,
}

impl Program for Tiled {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let derived = match launch.sizes().map(Buffer::get::<Allocation>).transpose()? {
            Some(sizes) => {
                // SAFETY: the derivation places the sizes inside their buffer, which nothing is writing.
                Some(launch.schedule.derive(|position| unsafe { sizes.at::<i32>(position).read() })?)
            }
            None => None,
        };
        let launch = &Launch { schedule: derived.as_ref().unwrap_or(launch.schedule), ..*launch };
        // SAFETY: the core validated the launch, and each pass ends before the next begins.
        unsafe {
            self.each_tile(launch, Pass::First)?;
            if self.kernel.scratch != Scratch::None {
                self.each_row(launch)?;
            }
            if self.kernel.strategy == Some(Strategy::Recompute) {
                self.each_tile(launch, Pass::Second)?;
            }
        }
        Ok(())
    }
}

impl Tiled {
    /// # Safety
    ///
    /// The launch must be valid, and a second pass must follow [`Self::each_row`].
    unsafe fn each_tile(&self, launch: &Launch<'_>, pass: Pass) -> Result<()> {
        let Schedule { order, groups, .. } = launch.schedule;
        (0..order.tile_count).into_par_iter().try_for_each_init(Mainloop::default, |mainloop, index| {
            let tile = locate_tile(order, groups, index);
            let product = Product::new(&self.kernel, launch, tile.group as usize, tile.batch as usize)?;
            // SAFETY: each index is a different tile.
            unsafe { product.tile(tile, pass, mainloop) };
            Ok(())
        })
    }

    /// # Safety
    ///
    /// The launch must be valid, and its tiles must have left their partials.
    unsafe fn each_row(&self, launch: &Launch<'_>) -> Result<()> {
        let groups = launch.schedule.groups.par_iter().enumerate();
        groups.filter(|(_, group)| group.n > 0).try_for_each(|(index, group)| {
            let m = group.m as usize;
            (0..group.batch as usize * m).into_par_iter().try_for_each_init(Vec::new, |values, line| {
                let product = Product::new(&self.kernel, launch, index, line / m)?;
                // SAFETY: each line is a different row of D.
                unsafe { product.combine_row(line % m, values) };
                Ok(())
            })
        })
    }
}
