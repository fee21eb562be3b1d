//! A launch: every tile through the mainloop and an epilogue, then softmax's finalising pass.

use std::slice;

use rayon::prelude::*;

use super::epilogue::{self, Partial};
use super::mainloop::{Block, Mainloop};
use super::memory::Allocation;
use super::operand::Operand;
use crate::backend::{Buffer, Group, Launch, Program, Schedule, Tile, locate_tile};
use crate::error::Result;
use crate::manifest::Kernel;
use crate::problem::Operation;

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
        let Schedule { order, groups, .. } = launch.schedule;
        let run = Run { kernel: &self.kernel, launch, workspace: launch.workspace.get()? };
        (0..order.tile_count).into_par_iter().try_for_each_init(Mainloop::default, |mainloop, index| {
            // SAFETY: the core validated the launch, and each index is a different tile.
            unsafe { run.tile(locate_tile(order, groups, index), mainloop) }
        })?;
        if self.kernel.signature.operation != Operation::Softmax {
            return Ok(());
        }
        groups.par_iter().enumerate().filter(|(_, group)| group.n > 0).try_for_each(|(index, group)| {
            let lines = (0..group.batch as usize * group.m as usize).into_par_iter();
            // SAFETY: as above. Every tile has finished, and each line is a different row of D.
            lines.try_for_each_init(Vec::new, |values, line| unsafe { run.finalise(index, line, values) })
        })
    }
}

struct Run<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    workspace: &'a Allocation,
}

impl Run<'_> {
    fn tile_columns(&self) -> usize {
        self.kernel.tile[1] as usize
    }

    /// A, B, C and D of one product.
    fn operands(&self, index: usize, batch: usize) -> Result<[Operand<'_>; 4]> {
        let (group, signature) = (&self.launch.schedule.groups[index], self.kernel.signature);
        let [a, b, c, d] = self.launch.buffers(index);
        Ok([
            Operand::new(a.get()?, signature.a.data_type, &group.a, batch),
            Operand::new(b.get()?, signature.b.data_type, &group.b, batch),
            Operand::new(c.get()?, self.launch.c_type, &group.c, batch),
            Operand::new(d.get()?, signature.d, &group.d, batch),
        ])
    }

    /// The first partial of a row, which `line` counts through the group's whole batch.
    fn partials(&self, group: &Group, line: usize) -> *mut Partial {
        self.workspace.at(group.scratch as usize / size_of::<Partial>() + line * group.clusters_n as usize)
    }

    /// # Safety
    ///
    /// The launch must be valid, and no other thread may be working on this tile.
    unsafe fn tile(&self, tile: Tile, mainloop: &mut Mainloop) -> Result<()> {
        let group = &self.launch.schedule.groups[tile.group as usize];
        let [a, b, c, d] = self.operands(tile.group as usize, tile.batch as usize)?;
        let cut = |index: u32, size: usize, extent: u32| {
            index as usize * size..(extent as usize).min((index as usize + 1) * size)
        };
        let rows = cut(tile.row, group.tile_rows as usize, group.m);
        let columns = cut(tile.column, self.tile_columns(), group.n);
        if rows.is_empty() {
            return Ok(());
        }
        let (column, width, step) = (columns.start, columns.len(), self.kernel.tile[2] as usize);
        let block = Block { a, b, rows: rows.clone(), columns, depth: group.k as usize, step };

        if self.kernel.signature.operation == Operation::Int4 {
            // SAFETY: the block lies inside the operands, and its part of D is this tile's alone.
            unsafe {
                for (row, totals) in rows.zip(mainloop.integers(&block).chunks_exact(width)) {
                    d.scatter(row, column, totals, |total| total);
                }
            }
            return Ok(());
        }
        let mut c_row = vec![0.0; width];
        // SAFETY: as above, and so are its partials. A C that is D is read before it is written.
        unsafe {
            for (row, values) in rows.zip(mainloop.floats(&block).chunks_exact_mut(width)) {
                let addend = (group.beta != 0.0).then(|| {
                    c.load(row, column, &mut c_row);
                    (group.beta, &c_row[..])
                });
                epilogue::scale_and_add(values, group.alpha, addend);
                if self.kernel.signature.operation == Operation::Softmax {
                    let line = tile.batch as usize * group.m as usize + row;
                    self.partials(group, line)
                        .add(tile.column as usize)
                        .write(epilogue::exponentiate(values));
                }
                d.store(row, column, values);
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The launch's tiles must have finished, and no other thread may be working on this row.
    unsafe fn finalise(&self, index: usize, line: usize, values: &mut Vec<f32>) -> Result<()> {
        let group = &self.launch.schedule.groups[index];
        let (batch, row) = (line / group.m as usize, line % group.m as usize);
        let [.., d] = self.operands(index, batch)?;
        let starts = (0..group.n as usize).step_by(self.tile_columns());
        // SAFETY: the tiles wrote one partial each, and the row is this thread's alone.
        unsafe {
            let partials = slice::from_raw_parts(self.partials(group, line), starts.len());
            for (column, factor) in starts.zip(epilogue::normalisers(partials)) {
                values.resize(self.tile_columns().min(group.n as usize - column), 0.0);
                d.load(row, column, values);
                values.iter_mut().for_each(|value| *value *= factor);
                d.store(row, column, values);
            }
        }
        Ok(())
    }
}
