//! How a case is timed. `benches/peers.py` times the peers in the same way.

use std::time::{Duration, Instant};

use crate::api::Device;
use crate::base::Result;
use crate::cli::timer::{Clock, Timer, copies_past};

const MAX_COPIES: u128 = 128;
const MAX_CALLS: u32 = 400;

/// What one call must do, at the least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Work {
    pub operations: f64,
    pub bytes: u128,
}

impl Work {
    pub fn copies(self, cache_bytes: usize) -> u32 {
        copies_past(cache_bytes as u128, self.bytes).min(MAX_COPIES) as u32
    }
}

/// Whole rounds of the copies.
fn timer(copies: u32) -> Timer {
    Timer {
        replays: 7,
        replay_time: Duration::from_millis(10),
        calls_per_round: copies,
        rounds: 1..=MAX_CALLS / copies,
        rounding: f64::round,
        graph: true,
    }
}

/// The median time of one call, over replays in which `clock` rotates through copies of the operands.
/// It is measured anew for as long as `again`, which is given each result, asks.
pub(super) fn time(
    device: &Device,
    copies: u32,
    mut clock: impl Clock,
    mut again: impl FnMut(Duration) -> Result<bool>,
) -> Result<Duration> {
    let (timer, start) = (timer(copies), Instant::now());
    loop {
        let is_warm = start.elapsed() >= device.info().warm_up;
        let calls = timer.calls(timer.estimate(&mut clock, copies)?);
        let mut median = timer.median(&mut clock, calls)?;
        if is_warm {
            while again(median)? {
                median = timer.median(&mut clock, calls)?;
            }
            return Ok(median);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_and_calls_are_counted_as_the_peers_are() {
        let work = Work { operations: 0.0, bytes: 6 << 24 };
        assert_eq!([50 << 20, 1 << 20, 1 << 40].map(|cache| work.copies(cache)), [2, 1, 128]);
        assert_eq!(
            [0, 1, 200, 50_000].map(|us| timer(3).calls(Duration::from_micros(us))),
            [399, 399, 51, 3]
        );
    }
}
