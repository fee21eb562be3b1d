//! Runs of several programs as one graph.

use std::any::Any;
use std::sync::Arc;

use super::Cuda;
use super::gpu::Gpu;
use super::program::CudaProgram;
use super::runtime::graph::Graph;
use super::runtime::module::Queue;
use super::runtime::stream::Stream;
use super::runtime::sys::CUstream;
use crate::backend::{Launch, Program};
use crate::backends::{Footprint, Recording, Run};
use crate::base::Result;

struct Captured {
    graph: Graph,
    stream: Arc<Stream>,
    gpu: Arc<Gpu>,
}

impl Recording for Captured {
    unsafe fn replay(&mut self, footprint: &Footprint) -> Result<()> {
        let _turn = self.stream.take_turn();
        // SAFETY: the caller's promises. Memory is freed in stream order, and modules once the stream is idle.
        let launch = || unsafe { self.graph.launch(&self.stream) };
        self.gpu.refusals.track_replay(self.stream.timeline.id(), footprint, launch)
    }
}

impl Cuda {
    /// See [`crate::backends::record`].
    pub fn record(&self, run: &mut Run<'_>) -> Result<Box<dyn Recording>> {
        let graph = Graph::capture(&self.gpu.context, |stream| run(&mut self.starting_on(stream)))?;
        Ok(Box::new(Captured { graph, stream: self.stream.clone(), gpu: self.gpu.clone() }))
    }

    /// See [`crate::backends::time_runs`].
    #[cfg(feature = "cli")]
    pub fn time_runs(
        &self,
        copies: usize,
        timing: &crate::backend::Timing,
        run: &mut crate::backends::RunOnCopy<'_>,
    ) -> Result<Vec<std::time::Duration>> {
        let _turn = self.stream.take_turn();
        let enqueue = |call, stream| {
            let (mut start, id) = (self.starting_on(stream), self.stream.timeline.id());
            run(call as usize % copies, &mut |program, launches| {
                self.gpu.refusals.track_on(id, launches, false, || start(program, launches))
            })
        };
        super::runtime::timing::measure(&self.stream, timing, enqueue)
    }

    /// A [`Start`](crate::backend::Start) for work that reaches this handle's stream by way of another.
    fn starting_on(
        &self,
        stream: CUstream,
    ) -> impl FnMut(&mut dyn Program, &[Launch<'_>]) -> Result<()> + Send {
        let mut queue = Queue { stream, overlap: false };
        move |program, launches| {
            let program: &mut CudaProgram =
                (program as &mut dyn Any).downcast_mut().expect("this backend compiled it");
            queue = Queue { overlap: program.queue(&launches[0]).overlap, ..queue };
            self.admit(launches)?;
            program.kernels.forget_runs();
            // SAFETY: a `Start` is given only valid launches, and both callers make the context current.
            let queued = unsafe { program.kernels.enqueue(&launches[0], queue) };
            program.kernels.forget_runs();
            queued
        }
    }
}
