//! Stream-K, which leaves no unit idle in the last wave.
//!
//! The steps along K of the last tiles are laid end to end, and each cluster of blocks takes an equal stretch: its
//! *stream*. Those tiles are between one wave and two, so a stream is at least a tile long and cuts none twice, unless
//! all tiles together are less than a wave. `kernels/gemm/turn.cuh` is the twin.

use bytemuck::{Pod, Zeroable};

use super::Schedule;

/// A stream has at least this fraction of a tile, since one block adds up all the parts.
const MOST_STREAMS_IN_A_TILE: u32 = 4;

/// What a kernel is told of the streams. Both are 0 without any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Streams {
    /// Of the longest K, which every tile is taken to have.
    pub steps: u32,
    pub least_share: u32,
}

impl Streams {
    pub fn over(steps: u32) -> Self {
        Self { steps, least_share: steps.div_ceil(MOST_STREAMS_IN_A_TILE) }
    }

    /// Of so many clusters of tiles among `count` streams: those that stay whole, and the steps of one stream.
    pub fn share_out(self, clusters: u32, count: u32) -> (u32, u32) {
        let whole = ((clusters / count).max(1) - 1) * count;
        (whole, ((clusters - whole).saturating_mul(self.steps)).div_ceil(count).max(self.least_share))
    }
}

impl Schedule {
    /// Tiles stay whole if their steps are too many to count.
    #[cfg(any(test, feature = "cuda"))]
    pub(crate) fn streams(&self) -> Streams {
        let steps = || self.groups.iter().map(|group| group.k.div_ceil(self.order.tile_k)).max().unwrap_or(0);
        let is_streamed = self.cut.streams > 0 && steps().checked_mul(4 * self.cut.streams).is_some();
        if is_streamed { Streams::over(steps()) } else { Streams::zeroed() }
    }

    /// The blocks that have a stream.
    pub(crate) fn streaming_blocks(&self) -> u32 {
        self.cut.streams * self.order.cluster_m * self.order.cluster_n
    }

    /// The tiles of sums that parts may leave in the workspace. A stream's first part and its last have one each.
    pub(crate) fn partial_tiles(&self) -> usize {
        if self.cut.splits > 1 {
            self.order.tile_count as usize
        } else {
            2 * self.streaming_blocks() as usize
        }
    }
}

/// What a block does in one turn. A whole tile has only its `index`, and after the block's last that is `u32::MAX`.
#[cfg(test)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Turn {
    pub index: u32,
    pub part: u32,
    pub k_begin: u32,
    pub k_end: u32,
    pub parts: u32,
    pub first_slot: u32,
    pub later_slots: u32,
}

#[cfg(test)]
impl Streams {
    /// A block's `position` starts at its own number, and grows by the number of `blocks` in each turn.
    ///
    /// Each tile's K is counted from its end. So every stream starts at the start of a K and ends at the end of one, and
    /// blocks that share an operand read it at about the same time.
    pub fn turn(self, tile_count: u32, cluster_size: u32, blocks: u32, position: u32) -> Turn {
        let (whole, share) = self.share_out(tile_count / cluster_size, blocks / cluster_size);
        let (whole, steps) = (whole * cluster_size, self.steps);
        if position < whole {
            return Turn { index: position, ..Turn::default() };
        }
        let (stream, rank) = (position % blocks / cluster_size, position % cluster_size);
        let tile = stream * share / steps + (position - whole) / blocks;
        let (index, [start, end]) = (whole + tile * cluster_size + rank, [tile * steps, (tile + 1) * steps]);
        let own = start.max(stream * share)..end.min((stream + 1) * share);
        if own.is_empty() || index >= tile_count {
            return Turn { index: u32::MAX, ..Turn::default() };
        }
        let (first, last) = (start / share, (end - 1) / share);
        let slot = first * cluster_size + rank;
        Turn {
            index,
            part: stream - first,
            k_begin: end - own.end,
            k_end: end - own.start,
            parts: last - first + 1,
            first_slot: blocks + slot,
            later_slots: slot,
        }
    }
}
