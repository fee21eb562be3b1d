//! Times runs between two events, replayed from a graph or launched one by one.

use std::ptr::null_mut;
use std::time::Duration;

use super::driver::{check, output};
use super::stream::{Stream, create_stream};
use super::sys::{self, CUevent, CUstream, Status};
use crate::backend::Timing;
use crate::base::Result;

/// A driver handle that is destroyed when dropped, while its context is still current.
struct Owned<T: Copy>(T, unsafe fn(T) -> Status);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each is made with the function that destroys its kind of handle.
        let _ = unsafe { self.1(self.0) };
    }
}

/// The time of each replay. `enqueue` queues the call of that number on a stream.
pub fn measure(
    stream: &Stream,
    timing: &Timing,
    mut enqueue: impl FnMut(u32, CUstream) -> Result<()>,
) -> Result<Vec<Duration>> {
    let (context, stream) = (&stream.context, stream.handle());
    context.with(|| {
        // Every replay but the first follows the last call, so the first must too.
        enqueue(timing.calls - 1, stream)?;
        let mut all_calls = |stream| (0..timing.calls).try_for_each(|call| enqueue(call, stream));
        let graph = timing.graph.then(|| capture(&mut all_calls)).transpose()?;
        let mut replay = || match &graph {
            // SAFETY: the graph and the stream are valid, and the operands are still borrowed.
            Some(graph) => check(unsafe { sys::cuGraphLaunch(graph.0, stream) }, "to launch a graph"),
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

/// Records on a stream of its own, so that other threads' work on the device stays out of the graph.
fn capture(record: impl FnOnce(CUstream) -> Result<()>) -> Result<Owned<sys::CUgraphExec>> {
    const DOING: &str = "to capture a graph";
    let stream = Owned(create_stream()?, sys::cuStreamDestroy_v2);
    // SAFETY: the context is current, each handle is valid, and the capture is ended whatever happens.
    unsafe {
        check(sys::cuStreamBeginCapture_v2(stream.0, sys::STREAM_CAPTURE_MODE_RELAXED), DOING)?;
        let recorded = record(stream.0);
        let graph = output(null_mut(), DOING, |graph| sys::cuStreamEndCapture(stream.0, graph));
        let graph = graph.map(|graph| Owned(graph, sys::cuGraphDestroy));
        let graph = recorded.and(graph)?;
        let executable =
            output(null_mut(), DOING, |made| sys::cuGraphInstantiateWithFlags(made, graph.0, 0))?;
        Ok(Owned(executable, sys::cuGraphExecDestroy))
    }
}
