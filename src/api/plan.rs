//! A problem made ready to run many times.

use std::fmt;
use std::time::Duration;

use super::compiled::{self, Work};
use super::planned::{Planned, Room};
use super::{Device, Gemm, Matrix, StepRef};
use crate::backend::{Selection, Start, Timing};
use crate::base::{Result, ensure};
use crate::spec::Problem;

/// A compiled kernel with its schedule and workspace, from [`Device::plan`].
///
/// ```
/// # use warpweft::{DataType, Device, Gemm, Operation, Problem};
/// let device = Device::auto()?;
/// let mut plan = device.plan(&Problem::new(Operation::Gemm, DataType::F32, [[1, 2, 4]]))?;
/// let weight = device.upload(&[0.5f32; 8], [2, 4])?;
/// let mut y = device.zeros(DataType::F32, [1, 2])?;
/// for value in [1.0f32, 3.0] {
///     let x = device.upload(&[value; 4], [1, 4])?;
///     plan.run(Gemm::new(&x, weight.t(), &mut y))?;
///     assert_eq!(y.read::<f32>()?, [2.0 * value; 2]);
/// }
/// # Ok::<(), warpweft::Error>(())
/// ```
pub struct Plan {
    pub(super) device: Device,
    planned: Planned,
    room: Room,
}

impl Plan {
    /// Allocates the workspace, unless the caller brings one.
    pub(super) fn new(device: &Device, problem: &Problem, workspace: Option<Matrix>) -> Result<Self> {
        let planned = Planned::new(device, Work::Product(problem.clone()))?;
        if let Some(matrix) = &workspace {
            let (needed, given) = (planned.workspace_bytes(), matrix.geometry.byte_span().len());
            ensure!(matrix.device.is(device), WrongDevice, "the workspace lives on another device");
            ensure!(given >= needed, Shape, "the plan needs {needed} bytes of workspace, not {given}");
            matrix.expect_writable().map_err(|error| error.within("the workspace"))?;
        }
        let room = planned.allocate(device, workspace.map(|matrix| matrix.buffer))?;
        Ok(Self { device: device.clone(), planned, room })
    }

    /// The kernel, the schedule and the workspace size.
    pub fn selection(&self) -> &Selection {
        self.planned.selection().expect("a plan is for a product")
    }

    /// Queues one run, with no compiling or device allocation. It waits only if the device's queue is full.
    ///
    /// The groups must have the problem's sizes, types and input layouts. Their matrices, strides,
    /// scalars and C may change from run to run, within the problem's [alignment](Problem::alignment)
    /// and [leading dimensions](Problem::leading_dimensions).
    pub fn run<'a>(&mut self, mut groups: impl AsMut<[Gemm<'a>]>) -> Result<()> {
        self.run_by(groups.as_mut(), &mut compiled::launch)
    }

    /// Checks a run, and leaves it to `start` to queue.
    pub(crate) fn run_by(&mut self, groups: &[Gemm<'_>], start: &mut Start<'_>) -> Result<()> {
        self.planned.run(&self.device, &self.room, &[StepRef::Product(groups)], start)
    }

    /// Measures the time of one run, once for each replay, by the device's clock where it has one.
    ///
    /// The runs take the `copies` of the operands in turn, so that enough of them defeat the cache.
    /// The copies must differ only in their matrices. It blocks, so a browser cannot call it.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, Problem, Timing};
    /// let device = Device::auto()?;
    /// let (x, mut y) = (device.zeros(DataType::F32, [8, 8])?, device.zeros(DataType::F32, [8, 8])?);
    /// let gemm = Gemm::new(&x, x.t(), &mut y);
    /// let times = device.plan(&Problem::of(&gemm)?)?.time(&mut [gemm], &Timing::new(10, 3))?;
    /// assert_eq!(times.len(), 3);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn time<'a>(
        &mut self,
        copies: &mut [impl AsMut<[Gemm<'a>]>],
        timing: &Timing,
    ) -> Result<Vec<Duration>> {
        let copies = Vec::from_iter(copies.iter_mut().map(|copy| StepRef::Product(copy.as_mut())));
        self.planned.time(&self.device, &self.room, &copies, timing)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({})", self.selection().kernel)
    }
}
