//! Refusing, before any work, a check that the host has too little memory for.
//!
//! A check works on bounded stretches and blocks, but a few of its lists grow with the problem. They
//! are made deep in parallel code, where a failed allocation aborts, so their sum is tried for first.

use std::hint::black_box;

use super::case::{BLOCK_ELEMENTS, BLOCK_ROWS};
use super::host::STRETCH;
use super::panel::LANES;
use super::screen::BAND;
use crate::api::QuantizedWeights;
use crate::base::{Result, Shape, ensure};
use crate::spec::{Extents, Operation, WeightFormat};

/// An f64, or an index.
const VALUE: u128 = 8;
/// A value and its slack.
const ESTIMATE: u128 = 2 * VALUE;
/// The places that a row takes in lists, which may be half empty.
const LIST_BYTES_PER_ROW: u128 = 6 * VALUE;

/// What is kept of each group whose sizes lie on the device.
pub(super) const BYTES_PER_LIVE_GROUP: u128 = 2 << 10;

/// Checks that `bytes` more can be allocated now.
pub(super) fn expect(bytes: u128) -> Result<()> {
    let mut trial = Vec::<u8>::new();
    let fits = usize::try_from(bytes).is_ok_and(|bytes| trial.try_reserve_exact(bytes).is_ok());
    // The optimiser takes an allocation that is never used to succeed.
    black_box(trial);
    ensure!(
        fits,
        OutOfMemory,
        "the host cannot allocate the {bytes} bytes that verifying this problem takes"
    );
    Ok(())
}

/// About the most that comparing these groups takes, beside their operands.
pub(super) fn to_compare(groups: impl Iterator<Item = (Operation, Extents)>) -> u128 {
    let threads = rayon::current_num_threads() as u128;
    let (mut matrices, mut rows, mut blocks) = (0, 0, 0);
    let [mut per_matrix, mut per_block, mut per_row, mut per_thread] = [0; 4];
    for (operation, Extents { batch, m, n, k }) in groups {
        let width = if operation.is_softmax() { n } else { n.min(STRETCH) }.max(1);
        let height = (BLOCK_ELEMENTS / width).clamp(1, BLOCK_ROWS).min(m.max(1));
        let is_probed = !operation.is_softmax() && operation != Operation::Quantize;
        let bands = if is_probed && m > 0 { n.div_ceil(BAND) } else { 0 };
        let [batch, m, n, k, width, height, bands] =
            [batch, m, n, k, width, height, bands].map(|x| x as u128);
        let depth = k.min(STRETCH as u128);
        matrices += batch;
        rows += batch * m * n.div_ceil(width);
        blocks += batch * m.div_ceil(height) * n.div_ceil(width);
        per_matrix = per_matrix.max(m * LIST_BYTES_PER_ROW + bands * (k + BAND as u128) * VALUE);
        per_block = per_block.max(height * (width * ESTIMATE + depth * VALUE));
        per_row = per_row.max(width * (ESTIMATE + VALUE));
        per_thread = per_thread.max(depth * (LANES as u128 + 1) * VALUE);
    }
    let at_once = [(matrices, per_matrix), (blocks, per_block), (rows, per_row), (threads, per_thread)];
    at_once.iter().map(|&(count, bytes)| count.min(threads) * bytes).sum()
}

/// About what making up and packing the layers for a B of this shape takes.
pub(super) fn to_make_weights(format: WeightFormat, shape: Shape) -> u128 {
    let groups = shape.rows.div_ceil(format.group_size).max(1) as u128;
    let [batch, k, n] = [shape.batch, shape.rows, shape.columns].map(|extent| extent as u128);
    // The codes come plain, packed and on the device, and so do the scales with their zeros.
    let order = if format.reordered { 2 * k * VALUE } else { 0 };
    batch * (3 * n * (QuantizedWeights::row_bytes(format.codes, shape.rows) as u128 + groups * VALUE) + order)
}
