//! A straight list of products and tasks, planned once and run with new operands.

mod pool;
mod replay;
mod steps;

use std::fmt;

use self::pool::Pool;
pub use self::replay::Replay;
use self::steps::Script;
pub use self::steps::Steps;
use super::{Device, compiled};
use crate::backend::{Launch, Start};
use crate::backends;
use crate::base::Result;

/// Steps that are compiled, with memory for what passes between them. [`Device::plan_sequence`] makes one.
///
/// One function describes the steps both for planning and for each run. A run may have other operands and
/// fewer rows, and neither compiles nor allocates. On wgpu a layer is one submission, and a whole model
/// is submitted in parts while it is described. A run that is repeated as it is can be [recorded](Self::record).
///
/// ```
/// # use warpweft::{DataType, Device, Gemm, Step, Steps, View, ViewMut};
/// let device = Device::auto()?;
/// let (gains, weight) = (device.upload(&[1.0f32; 4], [1, 4])?, device.upload(&[0.5f32; 8], [2, 4])?);
/// let block = |steps: &mut Steps<'_>, x: View<'_>, y: ViewMut<'_>| {
///     let mut normed = steps.temporary(DataType::F32, x.shape())?;
///     steps.push(Step::rms_norm(x, &gains, 1e-6, &mut normed))?;
///     steps.push(Gemm::new(&normed, weight.t(), y))
/// };
/// let (x, mut y) = (device.upload(&[3.0f32; 64], [16, 4])?, device.zeros(DataType::F32, [16, 2])?);
/// let mut sequence = device.plan_sequence(|steps| block(steps, x.view(), y.view_mut()))?;
/// sequence.run(|steps| block(steps, x.view().rows(..1)?, y.view_mut().rows(..1)?))?;
/// assert!((y.read::<f32>()?[0] - 2.0).abs() < 1e-5);
/// # Ok::<(), warpweft::Error>(())
/// ```
pub struct Sequence {
    pub(super) device: Device,
    script: Script,
    pool: Pool,
}

impl Device {
    /// Plans the steps that `describe` pushes, for as many rows as its operands have. Nothing is run.
    pub fn plan_sequence(&self, describe: impl FnOnce(&mut Steps<'_>) -> Result<()>) -> Result<Sequence> {
        Sequence { device: self.clone(), script: Script::default(), pool: Pool::new() }.plan_also(describe)
    }
}

impl Sequence {
    /// Plans the same steps for other operands too, such as a layer whose weights have another format.
    ///
    /// Each step of a run then takes the smallest of its plans that serves. So planning for fewer rows as well gives
    /// such runs kernels that suit them. All share one memory, which moves: a graph must be captured again.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, Matrix, Steps};
    /// let device = Device::auto()?;
    /// let (short, long) = (device.upload(&[1.0f32; 2], [1, 2])?, device.upload(&[1.0f32; 8], [1, 8])?);
    /// let square = |steps: &mut Steps<'_>, x: &Matrix, y: &mut Matrix| steps.push(Gemm::new(x, x.t(), y));
    /// let mut y = device.zeros(DataType::F32, [1, 1])?;
    /// let sequence = device.plan_sequence(|steps| square(steps, &short, &mut y))?;
    /// let mut sequence = sequence.plan_also(|steps| square(steps, &long, &mut y))?;
    /// sequence.run(|steps| square(steps, &long, &mut y))?;
    /// assert_eq!(y.read::<f32>()?, [8.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn plan_also(mut self, describe: impl FnOnce(&mut Steps<'_>) -> Result<()>) -> Result<Self> {
        self.pool.release();
        self.script.follow(&self.device, &mut self.pool, None, describe)?;
        self.pool.allocate(&self.device)?;
        Ok(self)
    }

    /// Queues the steps that `describe` pushes, which must be like the planned ones and in their order.
    ///
    /// If a step is refused, those before it have been queued.
    pub fn run(&mut self, describe: impl FnOnce(&mut Steps<'_>) -> Result<()>) -> Result<()> {
        let queued = self.run_by(describe, &mut |program, launches| {
            compiled::launch(program, &[Launch { may_wait: true, ..launches[0] }])
        });
        queued.and(backends::flush(self.device.backend()))
    }

    /// Checks each step of a run, and leaves it to `start` to queue.
    pub(crate) fn run_by(
        &mut self,
        describe: impl FnOnce(&mut Steps<'_>) -> Result<()>,
        start: &mut Start<'_>,
    ) -> Result<()> {
        self.script.follow(&self.device, &mut self.pool, Some(start), describe)
    }

    /// The kernels of its products, in a run of as many rows as were planned.
    #[cfg(feature = "cli")]
    pub(crate) fn kernels(&self) -> Vec<String> {
        self.script.kernels()
    }

    /// [`Plan::time`](crate::Plan::time) for whole runs. `describe` is told which of so many `copies` to take.
    #[cfg(feature = "cli")]
    pub(crate) fn time(
        &mut self,
        copies: usize,
        timing: &crate::backend::Timing,
        mut describe: impl FnMut(usize, &mut Steps<'_>) -> Result<()>,
    ) -> Result<Vec<std::time::Duration>> {
        let device = self.device.clone();
        let mut run = |copy, start: &mut Start<'_>| self.run_by(|steps| describe(copy, steps), start);
        let totals = match backends::time_runs(device.backend(), copies, timing, &mut run)? {
            Some(totals) => totals,
            None => {
                compiled::time_on_host(&device, timing, |call| run(call % copies, &mut compiled::launch))?
            }
        };
        Ok(totals.into_iter().map(|total| total / timing.calls).collect())
    }

    /// The device memory that it holds for its temporaries and its workspace.
    pub fn byte_len(&self) -> usize {
        self.pool.byte_len()
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sequence({} steps on {})", self.script.len(), self.device.info())
    }
}
