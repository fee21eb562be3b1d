//! A straight list of products and tasks, planned once and run with new operands.

use std::fmt;
use std::sync::Arc;

use super::compiled::{self, Compiled, Work};
use super::{Device, Matrix, Step};
use crate::backend::{Buffer, Launch};
use crate::backends;
use crate::base::{DataType, Region, Result, Shape, ensure, error};

/// Steps that are compiled, with memory for what passes between them. [`Device::plan_sequence`] makes one.
///
/// One function describes the steps both for planning and for each run. A run may have other operands and
/// fewer rows, and neither compiles nor allocates. On wgpu it is one submission, unless it is so long that
/// a watchdog would mind. On CUDA a graph can capture it.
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
    device: Device,
    steps: Vec<Compiled>,
    /// Shared by the steps, which run one after another.
    workspace: Buffer,
    /// Each is a buffer of its own, since WebGPU cannot bind one as both an input and an output.
    pool: Vec<Pooled>,
    /// Which of those each temporary takes, in the order of asking.
    temporaries: Vec<usize>,
}

struct Pooled {
    buffer: Arc<Buffer>,
    bytes: usize,
}

impl Pooled {
    fn is_free(&self) -> bool {
        Arc::strong_count(&self.buffer) == 1
    }
}

impl Device {
    /// Plans the steps that `describe` pushes, for as many rows as its operands have. Nothing is run.
    pub fn plan_sequence(&self, describe: impl FnOnce(&mut Steps<'_>) -> Result<()>) -> Result<Sequence> {
        let mut sequence = Sequence {
            device: self.clone(),
            steps: Vec::new(),
            workspace: Buffer::new(()),
            pool: Vec::new(),
            temporaries: Vec::new(),
        };
        describe(&mut Steps { sequence: &mut sequence, is_planning: true, steps: 0, temporaries: 0 })?;
        sequence.workspace = self.allocate_workspace(sequence.workspace_bytes())?;
        for Pooled { buffer, bytes } in &mut sequence.pool {
            *buffer = Arc::new(self.allocate(*bytes).map_err(|error| error.within("a temporary"))?);
        }
        Ok(sequence)
    }
}

impl Sequence {
    /// Queues the steps that `describe` pushes, which must be like the planned ones and in their order.
    ///
    /// If a step is refused, those before it have been queued.
    pub fn run(&mut self, describe: impl FnOnce(&mut Steps<'_>) -> Result<()>) -> Result<()> {
        let (device, planned) = (self.device.clone(), self.steps.len());
        let mut steps = Steps { sequence: self, is_planning: false, steps: 0, temporaries: 0 };
        describe(&mut steps).and(backends::flush(device.backend()))?;
        let given = steps.steps;
        ensure!(
            given == planned,
            InvalidArgument,
            "the sequence has {planned} steps, but the run has {given}"
        );
        Ok(())
    }

    /// The device memory that it holds for its temporaries and its workspace.
    pub fn byte_len(&self) -> usize {
        self.workspace_bytes() + self.pool.iter().map(|pooled| pooled.bytes).sum::<usize>()
    }

    fn workspace_bytes(&self) -> usize {
        self.steps.iter().map(Compiled::workspace_bytes).max().unwrap_or(0)
    }

    /// Takes for a temporary the free buffer that is nearest in size, or else a new one. None has memory yet.
    fn reserve(&mut self, bytes: usize) {
        let free = self.pool.iter().enumerate().filter(|(_, pooled)| pooled.is_free());
        let nearest = free.min_by_key(|(_, pooled)| (pooled.bytes < bytes, pooled.bytes.abs_diff(bytes)));
        let index = nearest.map_or(self.pool.len(), |(index, _)| index);
        match self.pool.get_mut(index) {
            Some(pooled) => pooled.bytes = pooled.bytes.max(bytes),
            None => self.pool.push(Pooled { buffer: Arc::new(Buffer::new(())), bytes }),
        }
        self.temporaries.push(index);
    }
}

/// What the steps of a [`Sequence`] are described to.
pub struct Steps<'s> {
    sequence: &'s mut Sequence,
    is_planning: bool,
    /// How many have been pushed, and how many asked for.
    steps: usize,
    temporaries: usize,
}

impl Steps<'_> {
    /// A matrix of any content, for one step to write and later ones to read. Dropping it lends its memory
    /// to the next temporary. While the sequence is being planned it has none.
    pub fn temporary(&mut self, data_type: DataType, shape: impl Into<Shape>) -> Result<Matrix> {
        let (geometry, number) = (Region::new(shape).resolve(data_type)?, self.temporaries);
        let (sequence, bytes) = (&mut *self.sequence, geometry.byte_span().end);
        if self.is_planning {
            sequence.reserve(bytes);
        }
        let unplanned = || error!(InvalidArgument, "the sequence was planned with only {number} temporaries");
        let pooled = &sequence.pool[*sequence.temporaries.get(number).ok_or_else(unplanned)?];
        let room = pooled.bytes;
        ensure!(bytes <= room, Shape, "temporary {number} takes {bytes} bytes, but only {room} were planned");
        ensure!(
            pooled.is_free(),
            InvalidArgument,
            "temporary {number} shares memory with an earlier one, which is kept longer than when it was planned"
        );
        self.temporaries += 1;
        Ok(Matrix::new(&sequence.device, pooled.buffer.clone(), geometry))
    }

    /// Adds a [`Step`], a [`Gemm`](crate::Gemm), or a `Vec` of them as one grouped launch.
    pub fn push<'a>(&mut self, step: impl Into<Step<'a>>) -> Result<()> {
        let (step, number) = (step.into(), self.steps);
        self.plan_or_run(&step).map_err(|error| error.within(format_args!("step {number}")))?;
        self.steps += 1;
        Ok(())
    }

    fn plan_or_run(&mut self, step: &Step<'_>) -> Result<()> {
        let (Sequence { device, steps, workspace, .. }, step) = (&mut *self.sequence, step.borrowed());
        if self.is_planning {
            let mut compiled = Compiled::new(device, Work::of(step)?)?;
            compiled.takes_fewer_rows = true;
            return compiled
                .run(device, workspace, &[step], &mut |_, _| Ok(()))
                .map(|()| steps.push(compiled));
        }
        let planned = steps.len();
        let compiled = steps
            .get_mut(self.steps)
            .ok_or_else(|| error!(InvalidArgument, "only {planned} were planned"))?;
        compiled.run(device, workspace, &[step], &mut |program, launches| {
            compiled::launch(program, &[Launch { may_wait: true, ..launches[0] }])
        })
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sequence({} steps on {})", self.steps.len(), self.device.info())
    }
}

impl fmt::Debug for Steps<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Steps({} of {:?})", self.steps, self.sequence)
    }
}
