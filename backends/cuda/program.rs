//! What products and tasks share as programs: their turn on the stream, their bad sizes and their timing.

use std::time::Duration;

use super::Cuda;
use super::runtime::module::Queue;
use super::runtime::timing;
use super::runtime::version::Version;
use crate::backend::{Launch, Program, Timing};
use crate::backends::refusals::may_be_refused;
use crate::base::Result;

/// The first driver whose graphs can hold a dependent launch.
const CAPTURES_OVERLAP: Version = Version(12, 3);

/// The kernels of a product or a task, ready to launch.
pub trait Kernels: Send + 'static {
    /// See [`Program::workspace_bytes`].
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// Queues one run.
    ///
    /// # Safety
    ///
    /// As for [`Program::launch`], and the context must be current.
    unsafe fn enqueue(&mut self, launch: &Launch<'_>, queue: Queue) -> Result<()>;

    /// Says that runs which were queued may never happen, or not in their order.
    fn forget_runs(&mut self) {}
}

pub struct CudaProgram {
    cuda: Cuda,
    pub kernels: Box<dyn Kernels>,
}

impl CudaProgram {
    pub fn boxed(cuda: &Cuda, kernels: impl Kernels) -> Box<dyn Program> {
        Box::new(Self { cuda: cuda.clone(), kernels: Box::new(kernels) })
    }

    pub fn queue(&self, launch: &Launch<'_>) -> Queue {
        let Cuda { gpu, stream } = &self.cuda;
        let can_overlap = gpu.architecture >= 90 && gpu.context.driver >= CAPTURES_OVERLAP;
        Queue { stream: stream.handle(), overlap: launch.overlap && can_overlap }
    }
}

impl Program for CudaProgram {
    fn workspace_bytes(&self) -> usize {
        self.kernels.workspace_bytes()
    }

    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let (queue, Self { cuda, kernels }) = (self.queue(launch), self);
        let (Cuda { gpu, stream }, launches) = (&*cuda, std::slice::from_ref(launch));
        let _turn = stream.take_turn();
        cuda.admit(launches)?;
        gpu.context.with(|| {
            let is_replayed = may_be_refused(launch) && stream.is_capturing()?;
            // SAFETY: the caller's promises, with the context current.
            let enqueue = || unsafe { kernels.enqueue(launch, queue) };
            gpu.refusals.track_on(stream.timeline.id(), launches, is_replayed, enqueue)
        })
    }

    unsafe fn time(&mut self, launches: &[Launch<'_>], timing: &Timing) -> Result<Option<Vec<Duration>>> {
        let (queue, Self { cuda, kernels }) = (self.queue(&launches[0]), self);
        let Cuda { gpu, stream } = &*cuda;
        let _turn = stream.take_turn();
        cuda.admit(launches)?;
        // SAFETY: the caller's promises; `measure` makes the context current, and waits for its work.
        let enqueue = |call: u32, stream| unsafe {
            kernels.enqueue(&launches[call as usize % launches.len()], Queue { stream, ..queue })
        };
        let measure = || timing::measure(stream, timing, enqueue);
        let totals = gpu.refusals.track_on(stream.timeline.id(), launches, false, measure);
        kernels.forget_runs();
        totals.map(Some)
    }
}
