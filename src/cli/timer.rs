//! Timing calls on a device. Each command has its own settings, which its manual gives.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::backend::Timing;
use crate::base::Result;

/// Operands that fill the cache this many times are gone from it when their turn comes again.
const CACHE_FILLS: u128 = 3;

/// Gives the time of one call in each replay, as [`Plan::time`](crate::Plan::time) does.
pub(super) trait Clock: FnMut(&Timing) -> Result<Vec<Duration>> {}

impl<F: FnMut(&Timing) -> Result<Vec<Duration>>> Clock for F {}

/// Measures in replays, each of enough calls to outlast a clock's resolution.
pub(super) struct Timer {
    pub replays: u32,
    pub replay_time: Duration,
    /// A replay is a whole number of rounds of this many calls.
    pub calls_per_round: u32,
    pub rounds: RangeInclusive<u32>,
    /// Makes a whole number of the rounds that fit in `replay_time`.
    pub rounding: fn(f64) -> f64,
    /// See [`Timing::graph`].
    pub graph: bool,
}

impl Timer {
    /// The time of one call, from a single replay.
    pub fn estimate(&self, clock: &mut impl Clock, calls: u32) -> Result<Duration> {
        Ok(clock(&Timing { calls, replays: 1, graph: self.graph })?[0])
    }

    /// The calls in a replay, if each takes this long.
    pub fn calls(&self, one_call: Duration) -> u32 {
        let fitting = self.replay_time.div_duration_f64(one_call * self.calls_per_round);
        self.calls_per_round
            * ((self.rounding)(fitting) as u32).clamp(*self.rounds.start(), *self.rounds.end())
    }

    /// The time of one call, in the median replay.
    pub fn median(&self, clock: &mut impl Clock, calls: u32) -> Result<Duration> {
        let mut times = clock(&Timing { calls, replays: self.replays, graph: self.graph })?;
        times.sort();
        Ok(times[times.len() / 2])
    }
}

/// The copies of a call's operands that must rotate, for each call to find its own out of the cache.
pub(super) fn copies_past(cache_bytes: u128, bytes_moved: u128) -> u128 {
    CACHE_FILLS * cache_bytes / bytes_moved.max(1) + 1
}
