//! How a case is timed. `benches/peers.py` times the peers in the same way.

use std::time::{Duration, Instant};

use crate::api::Device;
use crate::backend::Timing;
use crate::base::Result;
use crate::spec::{Problem, Signature};

/// The copies of the operands together exceed this many times the last cache.
const CACHE_MULTIPLE: f64 = 3.0;
const MAX_COPIES: usize = 128;
const REPLAYS: u32 = 7;
const REPLAY_TIME: Duration = Duration::from_millis(10);
const MAX_CALLS: u32 = 400;

/// What one call must do, at the least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Work {
    pub operations: f64,
    /// Of A, B, D and their scales.
    pub bytes: f64,
}

impl Work {
    pub fn of(problem: &Problem, groups: &[[usize; 4]]) -> Self {
        let Signature { operation, a, b, d } = problem.signature();
        let [a, b, d] = [a.data_type, b.data_type, d].map(|data_type| data_type.bits() as f64 / 8.0);
        let mut work = Self { operations: 0.0, bytes: 0.0 };
        for group in groups.iter().filter(|&&[_, m, n, _]| m > 0 && n > 0) {
            let [batch, m, n, k] = group.map(|extent| extent as f64);
            let columns = operation.output_columns((*group).into()) as f64;
            let scales = problem.spec.b.weights.map_or(0, |format| format.side_bytes(group[3])) as f64;
            work.operations += 2.0 * batch * m * n * k;
            work.bytes += batch * (a * m * k + (b * k + scales) * n + d * m * columns);
            work.bytes += problem.spec.scale_bytes((*group).into()) as f64;
        }
        work
    }

    pub fn copies(self, cache_bytes: usize) -> usize {
        (1 + (CACHE_MULTIPLE * cache_bytes as f64 / self.bytes) as usize).min(MAX_COPIES)
    }
}

/// The median time of one call, over replays in which `clock` rotates through copies of the operands.
/// It is measured anew for as long as `again`, which is given each result, asks.
pub(super) fn time(
    device: &Device,
    copies: usize,
    mut clock: impl FnMut(&Timing) -> Result<Vec<Duration>>,
    mut again: impl FnMut(Duration) -> Result<bool>,
) -> Result<Duration> {
    let start = Instant::now();
    while start.elapsed() < device.info().warm_up {
        let one_call = clock(&Timing::new(copies as u32, 1))?[0];
        clock(&Timing::new(calls(copies as u32, one_call), REPLAYS))?;
    }
    let one_call = clock(&Timing::new(copies as u32, 1))?[0];
    loop {
        let mut times = clock(&Timing::new(calls(copies as u32, one_call), REPLAYS))?;
        times.sort();
        let median = times[times.len() / 2];
        if !again(median)? {
            return Ok(median);
        }
    }
}

/// Whole rounds of the copies, for about [`REPLAY_TIME`].
fn calls(copies: u32, one_call: Duration) -> u32 {
    let rounds = REPLAY_TIME.div_duration_f64(one_call * copies).round() as u32;
    copies * rounds.clamp(1, MAX_CALLS / copies)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DataType, Operation};

    #[test]
    fn copies_and_calls_are_counted_as_the_peers_are() {
        let groups = [[1, 4096, 4096, 4096], [1, 0, 4096, 4096]];
        let work = Work::of(&Problem::new(Operation::Gemm, DataType::BF16, groups), &groups);
        assert_eq!(work, Work { operations: 2f64.powi(37), bytes: 6.0 * 2f64.powi(24) });
        assert_eq!([50 << 20, 1 << 20, 1 << 40].map(|cache| work.copies(cache)), [2, 1, 128]);
        assert_eq!([0, 1, 200, 50_000].map(|us| calls(3, Duration::from_micros(us))), [399, 399, 51, 3]);
    }
}
