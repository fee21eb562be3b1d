//! One run of a sequence, recorded so that repeating it costs the host almost nothing.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{Sequence, Steps};
use crate::api::ViewMut;
use crate::backend::Start;
use crate::backends::{self, Footprint, Recording};
use crate::base::{Result, error};

type Describe<'a, const N: usize> = dyn FnMut(&mut Steps<'_>, [ViewMut<'_>; N]) -> Result<()> + Send + 'a;

/// A run that can be repeated on the same matrices, whatever they then hold. [`Sequence::record`] makes one.
///
/// On CUDA it is one graph. On wgpu it is one submission, which is encoded while the last one runs.
pub struct Replay<'a, const N: usize> {
    /// Absent on a backend that records nothing, where each run is described again.
    recording: Option<Box<dyn Recording>>,
    /// It keeps the memory that the recording uses, since `describe` could drop a matrix of its own.
    footprint: Footprint,
    sequence: &'a mut Sequence,
    operands: [ViewMut<'a>; N],
    describe: Box<Describe<'a, N>>,
}

impl Sequence {
    /// Records one [run](Self::run), such as a model's step for one token. Nothing is queued.
    ///
    /// `describe` is lent the `operands`, which are those that the host is to write or read between runs. It may be
    /// called once or for every run, so it must always push the same steps, and do nothing else.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, Steps, ViewMut};
    /// let device = Device::auto()?;
    /// let weight = device.upload(&[3.0f32], [1, 1])?;
    /// let (mut x, mut y) = (device.zeros(DataType::F32, [1, 1])?, device.zeros(DataType::F32, [1, 1])?);
    /// let layer = |steps: &mut Steps<'_>, [x, y]: [ViewMut<'_>; 2]| steps.push(Gemm::new(&x, &weight, y));
    /// let mut sequence = device.plan_sequence(|steps| layer(steps, [x.view_mut(), y.view_mut()]))?;
    /// let mut replay = sequence.record([x.view_mut(), y.view_mut()], layer)?;
    /// for value in [1.0f32, 2.0] {
    ///     replay.operands()[0].write(&[value])?;
    ///     replay.run()?;
    ///     assert_eq!(replay.operands()[1].read::<f32>()?, [3.0 * value]);
    /// }
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn record<'a, const N: usize>(
        &'a mut self,
        mut operands: [ViewMut<'a>; N],
        mut describe: impl FnMut(&mut Steps<'_>, [ViewMut<'_>; N]) -> Result<()> + Send + 'a,
    ) -> Result<Replay<'a, N>> {
        let (device, mut panic) = (self.device.clone(), None);
        self.pool.kept = Some(Vec::new());
        let recording = backends::record(device.backend(), &mut |start: &mut Start<'_>| {
            let run =
                || self.run_by(|steps| describe(steps, operands.each_mut().map(ViewMut::reborrow)), start);
            // A capture must be ended before a panic goes on.
            catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
                panic = Some(payload);
                Err(error!(InvalidArgument, "describing the run panicked"))
            })
        });
        let footprint = self.pool.kept.take().unwrap_or_default();
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
        Ok(Replay {
            recording: recording?,
            footprint,
            sequence: self,
            operands,
            describe: Box::new(describe),
        })
    }
}

impl<const N: usize> Replay<'_, N> {
    /// Queues the run.
    pub fn run(&mut self) -> Result<()> {
        let Self { recording, footprint, sequence, operands, describe } = self;
        match recording {
            // SAFETY: the programs and the pool are borrowed with the sequence, and all other memory is kept.
            Some(recording) => unsafe { recording.replay(footprint) },
            None => sequence.run(|steps| describe(steps, operands.each_mut().map(ViewMut::reborrow))),
        }
    }

    /// Those that it was recorded with, to write its inputs and read its outputs.
    pub fn operands(&mut self) -> [ViewMut<'_>; N] {
        self.operands.each_mut().map(ViewMut::reborrow)
    }
}

impl<const N: usize> fmt::Debug for Replay<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Replay({:?})", self.sequence)
    }
}
