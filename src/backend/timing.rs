//! How runs are timed.

/// How [`Plan::time`](crate::Plan::time) measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// The runs in one measurement.
    pub calls: u32,
    /// The number of measurements.
    pub replays: u32,
    /// Whether CUDA records the runs in a graph, which takes the host out of the measurement.
    pub graph: bool,
}

impl Timing {
    /// `replays` measurements of `calls` runs each, recorded in a graph where the device has them.
    pub fn new(calls: u32, replays: u32) -> Self {
        Self { calls, replays, graph: true }
    }
}
