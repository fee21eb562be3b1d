//! The ways to fit a kernel's tiles to a problem, among which the cost model chooses.

use super::options::SPLITS;
use super::{Options, cost};
use crate::backend::schedule::Cut;
use crate::backend::{DeviceInfo, Kernel};
use crate::spec::{Extents, Sizes};

/// A shorter K does not repay handing on its parts, and their workspace.
const LEAST_STREAMED_STEPS: usize = 8;

/// Idle units leave their power and bandwidth to the others, so streams gain nothing where less of their time is idle.
const LEAST_STREAMED_IDLENESS: f64 = 1.0 / 6.0;

/// Those that the options allow. Of equally fast ones, the plainest comes first.
pub(crate) fn cuts(
    kernel: &Kernel,
    groups: &[Extents],
    sizes: Sizes,
    options: &Options,
    device: &DeviceInfo,
) -> Vec<Cut> {
    if let Some(forced) = options.cut {
        return vec![forced];
    }
    let blocks = cost::usable_units(kernel, device) as u32 * kernel.cost.blocks_per_unit;
    let streams = (blocks / (kernel.cluster[0] * kernel.cluster[1])).max(1);
    // Streams take every tile to be equally long, and more workspace than a layer of experts may have.
    let is_long_and_alike = |extents: &Extents| {
        extents.k == groups[0].k && extents.k >= LEAST_STREAMED_STEPS * kernel.tile[2] as usize
    };
    let suits_streams = sizes == Sizes::Host && groups.iter().all(is_long_and_alike);
    let mut cuts = Vec::new();
    for height in heights(kernel, groups, sizes) {
        let tiles: f64 = groups.iter().map(|&extents| cost::tiles_of(kernel, extents, height).1).sum();
        // Two waves of parts at most, which bounds the workspace by the number of units.
        let room = (2.0 * f64::from(device.compute_units) / tiles) as u32;
        let splits = match options.splits {
            Some(forced) => forced..=forced,
            None if kernel.splits_k() => 1..=room.clamp(1, *SPLITS.end()),
            None => 1..=1,
        };
        if options.stream_k != Some(true) {
            cuts.extend(splits.map(|splits| Cut { height, splits, streams: 0 }));
        }
        let waves = tiles / f64::from(streams * kernel.cluster[0] * kernel.cluster[1]);
        let repays_streams = suits_streams && 1.0 - waves / waves.ceil() >= LEAST_STREAMED_IDLENESS;
        let may_stream =
            options.stream_k.unwrap_or(options.splits.is_none() && repays_streams) && kernel.streams_k();
        cuts.extend(may_stream.then_some(Cut { height, splits: 1, streams }));
    }
    cuts
}

/// Lower tiles are more, and may fill the last wave. Far lower ones are better left to another kernel.
fn heights(kernel: &Kernel, groups: &[Extents], sizes: Sizes) -> Vec<u32> {
    let tallest = kernel.tile[0];
    let ([lone], Sizes::Host, true) = (groups, sizes, kernel.cost.is_persistent) else {
        return vec![tallest];
    };
    let mut heights = Vec::from_iter((tallest / 3 + 1..=tallest).rev().step_by(kernel.row_step as usize));
    heights.dedup_by_key(|height| kernel.cover(*lone, *height).0);
    heights
}
