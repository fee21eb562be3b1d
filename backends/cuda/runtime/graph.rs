//! Launches that are captured once, and replayed with one call.

use std::ptr::null_mut;
use std::sync::Arc;

use super::driver::{Context, Owned, check, output};
use super::stream::{Stream, create_stream};
use super::sys::{self, CUstream};
use crate::base::Result;

const CAPTURING: &str = "to capture a graph";

pub struct Graph {
    handle: sys::CUgraphExec,
    context: Arc<Context>,
}

// SAFETY: the driver's handles may be used from any thread, and a launch takes `&mut self`.
unsafe impl Send for Graph {}

impl Graph {
    /// `record` queues on a stream of the graph's own, so that other threads' work on the device stays out of it.
    pub fn capture(context: &Arc<Context>, record: impl FnOnce(CUstream) -> Result<()>) -> Result<Self> {
        // SAFETY: the context is current, each handle is valid, and the capture is ended whatever happens.
        let handle = context.with(|| unsafe {
            let stream = Owned(create_stream()?, sys::cuStreamDestroy_v2);
            check(sys::cuStreamBeginCapture_v2(stream.0, sys::STREAM_CAPTURE_MODE_RELAXED), CAPTURING)?;
            let recorded = record(stream.0);
            let graph = output(null_mut(), CAPTURING, |graph| sys::cuStreamEndCapture(stream.0, graph));
            let graph = recorded.and(graph.map(|graph| Owned(graph, sys::cuGraphDestroy)))?;
            output(null_mut(), CAPTURING, |made| sys::cuGraphInstantiateWithFlags(made, graph.0, 0))
        })?;
        Ok(Self { handle, context: context.clone() })
    }

    /// # Safety
    ///
    /// The stream must be of its context. Its kernels and their memory must stay until they have run.
    pub unsafe fn launch(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promises, with the context current.
        self.context
            .with(|| check(unsafe { sys::cuGraphLaunch(self.handle, stream.handle()) }, "to launch a graph"))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours. The driver lets a launch of it finish.
        let _ = self.context.with(|| Ok(unsafe { sys::cuGraphExecDestroy(self.handle) }));
    }
}
