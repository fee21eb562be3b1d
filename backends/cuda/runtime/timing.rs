//! Times runs between two events, replayed from a graph or launched one by one.

use std::ptr::null_mut;
use std::time::Duration;

use super::driver::{Owned, check, output};
use super::graph::Graph;
use super::stream::Stream;
use super::sys::{self, CUevent, CUstream};
use crate::backend::Timing;
use crate::base::Result;

/// The time of each replay. `enqueue` queues the call of that number on a stream.
pub fn measure(
    stream: &Stream,
    timing: &Timing,
    mut enqueue: impl FnMut(u32, CUstream) -> Result<()>,
) -> Result<Vec<Duration>> {
    let (own, context, stream) = (stream, &stream.context, stream.handle());
    context.with(|| {
        // Every replay but the first follows the last call, so the first must too.
        enqueue(timing.calls - 1, stream)?;
        let mut all_calls = |stream| (0..timing.calls).try_for_each(|call| enqueue(call, stream));
        let mut graph = timing.graph.then(|| Graph::capture(context, &mut all_calls)).transpose()?;
        let mut replay = || match &mut graph {
            // SAFETY: the programs and the operands are still borrowed.
            Some(graph) => unsafe { graph.launch(own) },
            None => all_calls(stream),
        };
        if timing.graph {
            // The first launch also uploads the graph.
            replay()?;
        }
        let (start, end) = (event()?, event()?);
        let mut timed_replay = |_| {
            // SAFETY: the events and the stream are valid, and both events complete before the last call.
            unsafe {
                check(sys::cuEventRecord(start.0, stream), "to record an event")?;
                replay()?;
                check(sys::cuEventRecord(end.0, stream), "to record an event")?;
                check(sys::cuEventSynchronize(end.0), "in timed work")?;
                let elapsed = |time| sys::cuEventElapsedTime(time, start.0, end.0);
                let milliseconds = output(0.0, "to read its clock", elapsed)?;
                Ok(Duration::from_secs_f64(f64::from(milliseconds).max(0.0) / 1e3))
            }
        };
        (0..timing.replays).map(&mut timed_replay).collect()
    })
}

fn event() -> Result<Owned<CUevent>> {
    // SAFETY: the context is current.
    let event = output(null_mut(), "to create an event", |event| unsafe { sys::cuEventCreate(event, 0) })?;
    Ok(Owned(event, sys::cuEventDestroy_v2))
}
