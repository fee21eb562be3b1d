//! Attention, a tile at a time on each thread, and appending to its cache.
//!
//! Both check all their lists first, so a run that is refused writes nothing.

mod batch;
mod mainloop;
mod softmax;

use std::sync::{Mutex, PoisonError};

use warpweft::backend::task::{Append, Attend, Batching, Listed};
use warpweft::backend::{Launch, Operand, Program, Role};
use warpweft::{Result, Shape};

use self::batch::{Batch, Stretch};
use self::mainloop::{Inputs, Part, Tile};
use self::softmax::Running;
use super::runtime::{Plane, in_parallel, operand, pieces};

/// Enough rows to repay widening the keys and values.
const TILE_ROWS: usize = 256;
/// With fewer tiles for each thread, their keys are cut into parts.
const TILES_PER_THREAD: usize = 4;
/// The fewest keys that are worth a part.
const LEAST_PART: usize = 512;
/// Roughly, on one core. Reading a key takes as long as multiplying it by a few rows.
const PRODUCTS_PER_NS: usize = 16;
const ROWS_FOR_READING: usize = 3;

pub(super) struct Attender(pub Attend);

impl Program for Attender {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let (task, group) = (self.0, self.0.group());
        let [queries, keys, values, output] =
            [Role::Queries, Role::Keys, Role::Values, Role::Output].map(|role| operand(launch, role));
        let [mask, sinks, logsumexp] =
            [Role::Mask, Role::Sinks, Role::LogSumExp].map(|role| launch.operand(0, role));
        // SAFETY: the launch is this task's.
        let batch = unsafe { Batch::read(launch, task.batching, [Role::Queries, Role::Keys], task.window) }?;
        let inputs = Inputs { task, batch, queries, keys, values, mask };
        let outputs =
            Outputs { task, output, logsumexp, sinks: sinks.map(|sinks| Plane::of(&sinks, 0)).transpose()? };

        let mut tiles = Vec::new();
        for sequence in &inputs.batch.sequences {
            for key_head in 0..task.key_heads {
                let blocks = pieces(0..sequence.queries.rows.len() * group, TILE_ROWS);
                tiles.extend(blocks.map(|rows| Tile { sequence, key_head, rows }));
            }
        }
        let parts = (TILES_PER_THREAD * rayon::current_num_threads()).div_ceil(tiles.len().max(1));
        let (mut shares, mut ended, mut products) = (Vec::new(), Vec::new(), 0usize);
        for (number, tile) in tiles.iter().enumerate() {
            let seen = tile
                .sequence
                .seen_by_any(tile.rows.start / group..tile.rows.end.div_ceil(group), task.window);
            let mut own = Vec::from_iter(pieces(seen.clone(), seen.len().div_ceil(parts).max(LEAST_PART)));
            own.resize(own.len().max(1), 0..0);
            ended.push(Mutex::new(Vec::from_iter(own.iter().map(|_| None))));
            shares.extend(own.into_iter().enumerate().map(|(part, keys)| (number, part, keys)));
            products = products.saturating_add(
                ((tile.rows.len() + ROWS_FOR_READING) * task.size).saturating_mul(seen.len()),
            );
        }
        // SAFETY: each tile's keys are those that its rows see, and its rows of the outputs are its alone.
        in_parallel(shares.len(), products / PRODUCTS_PER_NS, |(), share| unsafe {
            let (tile, place, keys) = shares[share].clone();
            let part = inputs.attend(&tiles[tile], keys)?;
            let mut parts = ended[tile].lock().unwrap_or_else(PoisonError::into_inner);
            parts[place] = Some(part);
            // The last to end merges them all, in their own order.
            let whole =
                parts.iter().all(Option::is_some).then(|| parts.drain(..).flatten().reduce(Part::merge));
            whole.flatten().map_or(Ok(()), |whole| outputs.finish(&tiles[tile], whole))
        })?;
        // SAFETY: the tiles have ended.
        unsafe { outputs.clear_rows_of_no_sequence(&inputs.batch) }
    }
}

struct Outputs<'a> {
    task: Attend,
    output: Operand<'a>,
    logsumexp: Option<Operand<'a>>,
    sinks: Option<Plane<'a>>,
}

impl Outputs<'_> {
    /// # Safety
    ///
    /// As for [`Self::store`], for each of the tile's rows.
    unsafe fn finish(&self, tile: &Tile<'_>, mut part: Part) -> Result<()> {
        let Stretch { matrix, rows } = &tile.sequence.queries;
        let states = part.rows.into_iter().zip(part.sums.chunks_exact_mut(self.task.size));
        for ((head, query), (mut running, sums)) in tile.seats(self.task.group()).zip(states) {
            // SAFETY: each head has a sink, and the caller vouches for the rows.
            unsafe {
                if let Some(sinks) = self.sinks {
                    running.take(&mut [sinks.element(0, head)], sums);
                }
                self.store([*matrix, head, rows.start + query], running, sums)?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// No other thread may be writing the outputs.
    unsafe fn clear_rows_of_no_sequence(&self, batch: &Batch<'_>) -> Result<()> {
        let (Shape { batch: matrices, rows, .. }, zeros) =
            (self.output.shape, &mut vec![0.0; self.task.size]);
        let is_packed = self.task.batching.queries == Some(Listed::Ends);
        for matrix in 0..matrices {
            let last = if is_packed { batch.sequences.last() } else { batch.sequences.get(matrix) };
            for row in last.map_or(0, |last| last.queries.rows.end)..rows {
                for head in 0..self.task.heads {
                    // SAFETY: the caller's promise.
                    unsafe { self.store([matrix, head, row], Running::EMPTY, zeros) }?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The row must lie inside the outputs, and no other thread may be using it.
    unsafe fn store(
        &self,
        [matrix, head, row]: [usize; 3],
        running: Running,
        sums: &mut [f32],
    ) -> Result<()> {
        let factor = if running.total == 0.0 { 0.0 } else { running.total.recip() };
        sums.iter_mut().for_each(|sum| *sum *= factor);
        // SAFETY: the caller's promises.
        unsafe {
            Plane::of(&self.output.head(head), matrix)?.store(row, 0, sums);
            if let Some(logsumexp) = &self.logsumexp {
                Plane::of(logsumexp, matrix)?.store(head, row, &[running.peak + running.total.ln()]);
            }
        }
        Ok(())
    }
}

pub(super) struct Appender(pub Append);

impl Program for Appender {
    // One thread does it all, since two sequences may name the same page.
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Append { data_type, heads, size, batching, .. } = self.0;
        // SAFETY: the launch is this task's. Through a window of one key, each new token sees just its own place.
        let batch = unsafe { Batch::read(launch, batching, [Role::Keys, Role::CachedKeys], Some(1)) }?;
        if let Some(short) = batch.sequences.iter().find(|it| it.keys.rows.len() < it.queries.rows.len()) {
            return Err(Batching::bad_length(short.number));
        }
        for roles in [[Role::Keys, Role::CachedKeys], [Role::Values, Role::CachedValues]] {
            let [new, cache] = roles.map(|role| operand(launch, role));
            for (sequence, head) in
                batch.sequences.iter().flat_map(|it| (0..heads).map(move |head| (it, head)))
            {
                let (source, mut tokens) =
                    (Plane::of(&new.head(head), sequence.queries.matrix)?, sequence.queries.rows.clone());
                // SAFETY: the batch has checked these rows.
                unsafe {
                    for Stretch { matrix, rows } in
                        batch.locate(sequence, sequence.seen_by_any(0..tokens.len(), Some(1)))
                    {
                        let target = Plane::of(&cache.head(head), matrix)?;
                        for (row, token) in rows.zip(&mut tokens) {
                            target.store_bytes(row, 0, source.bytes(token, 0, size * data_type.bits() / 8));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
