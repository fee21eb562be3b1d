//! The handle through which everything is allocated, planned and run.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use super::compiled::{self, Work};
use super::matrix::expect_bytes;
use super::planned::{self, Planned, Room};
use super::{Gemm, Matrix, Plan, Step, StepRef};
use crate::backend::{Backend, Buffer, DeviceInfo, Kernel, Selection};
use crate::backends;
use crate::base::blocking::{self, lock};
use crate::base::{DataType, Element, ErrorKind, Geometry, MAX_ALIGNMENT, Region, Result, Shape};
use crate::planner::{self, Failures, Options};
use crate::spec::Problem;

/// [`Device::run`] keeps this many plans, enough for the distinct shapes of a model's layer.
const CACHED_PLANS: usize = 16;
/// A plan with a larger workspace is not kept, since nobody asked to hold that memory. Stream-K fits.
const CACHED_WORKSPACE_BYTES: usize = 40 << 20;

/// A backend's device. Clones are cheap and share it, also between threads.
///
/// Work is queued in the order of the calls, and reading a matrix waits for it.
#[derive(Clone)]
pub struct Device {
    backend: Arc<dyn Backend>,
    /// Shared by every handle to one opening of the device.
    failures: Arc<Failures>,
    planner: Arc<Planner>,
}

struct Planner {
    info: DeviceInfo,
    options: Options,
    /// Plans with their workspaces, the most recently used first.
    recent: Mutex<VecDeque<(Planned, Room)>>,
}

impl Device {
    /// Opens a CUDA GPU, or else a hardware wgpu adapter, or else the CPU.
    ///
    /// [`DeviceInfo::passed_over`] says why the earlier ones were not taken. If the environment
    /// variable `WARPWEFT_BACKEND` names a backend, that one opens or the call fails.
    pub fn auto() -> Result<Self> {
        Self::open("auto")
    }

    /// Opens the backend of this name, one of [`Self::backend_names`], or `auto`.
    ///
    /// A number after the name, as in `cuda:1`, chooses among its devices.
    /// A backend that cannot open is an error, never a fallback. `wgpu` accepts a software adapter.
    pub fn open(backend: &str) -> Result<Self> {
        blocking::wait(Self::open_async(backend))
    }

    /// [`Self::open`] for a browser, which cannot block. Elsewhere it may.
    pub async fn open_async(backend: &str) -> Result<Self> {
        let options = Options::from_environment()?;
        let (backend, info) = backends::open(backend).await?;
        Ok(Self::assemble(backend.into(), info, options))
    }

    /// A built-in backend that was opened in a way of its own.
    #[cfg(any(feature = "cuda", feature = "wgpu-31"))]
    pub(crate) fn built_in(backend: impl Backend) -> Result<Self> {
        Ok(Self::from_backend(backend).with_options(Options::from_environment()?))
    }

    /// The built-in backends, in the order that [`Self::auto`] tries them.
    pub fn backend_names() -> &'static [&'static str] {
        &backends::NAMES
    }

    /// Wraps a backend from another crate. It takes a [tuning](Options::tuning) only through its options.
    pub fn from_backend(backend: impl Backend) -> Self {
        let info = backend.info().clone();
        Self::assemble(Arc::new(backend), info, Options::new())
    }

    /// A handle to the same device and matrices that plans under `options`.
    ///
    /// ```
    /// # use warpweft::{Device, Options, Raster};
    /// let device = Device::auto()?.with_options(Options::new().raster(Raster::AlongN).swizzle(4));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    #[must_use]
    pub fn with_options(&self, mut options: Options) -> Self {
        options.tuning = options.tuning.or_else(|| self.planner.options.tuning.clone());
        Self {
            failures: self.failures.clone(),
            ..Self::assemble(self.backend.clone(), self.info().clone(), options)
        }
    }

    /// A handle to the same device and matrices, through a backend that differs only in its queue.
    #[cfg(feature = "cuda")]
    pub(super) fn with_queue(&self, backend: impl Backend) -> Self {
        Self { backend: Arc::new(backend), ..self.with_options(self.planner.options.clone()) }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.planner.options
    }

    fn assemble(backend: Arc<dyn Backend>, info: DeviceInfo, options: Options) -> Self {
        Self {
            backend,
            failures: Arc::default(),
            planner: Arc::new(Planner { info, options, recent: Mutex::default() }),
        }
    }

    /// Which backend and hardware this is, and why.
    pub fn info(&self) -> &DeviceInfo {
        &self.planner.info
    }

    /// The part of the manifest that this device can run.
    pub fn kernels(&self) -> &[Kernel] {
        self.backend.kernels()
    }

    /// Allocates a matrix of zeros.
    pub fn zeros(&self, data_type: DataType, shape: impl Into<Shape>) -> Result<Matrix> {
        self.zeros_like(Region::new(shape).resolve(data_type)?)
    }

    /// Copies row-major elements to a new matrix.
    pub fn upload<T: Element>(&self, elements: &[T], shape: impl Into<Shape>) -> Result<Matrix> {
        self.upload_bytes(bytemuck::cast_slice(elements), T::DATA_TYPE, shape)
    }

    /// [`Self::upload`] from little-endian bytes, for any type. Packed rows are [padded](DataType).
    pub fn upload_bytes(&self, bytes: &[u8], data_type: DataType, shape: impl Into<Shape>) -> Result<Matrix> {
        let geometry = Region::new(shape).resolve(data_type)?;
        expect_bytes(&geometry, bytes.len())?;
        let mut matrix = self.zeros_like(geometry)?;
        matrix.write_bytes(bytes)?;
        Ok(matrix)
    }

    fn zeros_like(&self, geometry: Geometry) -> Result<Matrix> {
        let buffer = self.allocate(geometry.byte_span().end)?;
        Ok(Matrix::new(self, buffer, geometry))
    }

    /// Says how a problem would run and with how much workspace, or why it cannot. Compiles nothing.
    ///
    /// A plan differs from this only if the kernel then [fails to compile](Selection::passed_over), or cannot
    /// launch and [falls back](Options::fallback_cluster).
    pub fn select(&self, problem: &Problem) -> Result<Selection> {
        planned::for_kernel(self, problem, |problem| self.choose(problem, |_| Ok(())))
            .map(|(selection, ())| selection)
    }

    /// Offers the planner's choices to `accept`, until it takes one.
    pub(super) fn choose<T>(
        &self,
        problem: &Problem,
        accept: impl FnMut(&Selection) -> Result<T>,
    ) -> Result<(Selection, T)> {
        planner::select(self.backend(), &self.failures, problem, &self.planner.options, accept)
    }

    /// Compiles and allocates for a problem, so that running it does neither.
    pub fn plan(&self, problem: &Problem) -> Result<Plan> {
        Plan::new(self, problem, None)
    }

    /// [`Self::plan`] with the caller's workspace, of any type and of at least
    /// [`Selection::workspace_bytes`]. Nothing in it needs to last from one run to the next.
    /// Wrapped CUDA memory must start at a multiple of 128 bytes.
    pub fn plan_in(&self, problem: &Problem, workspace: Matrix) -> Result<Plan> {
        Plan::new(self, problem, Some(workspace))
    }

    /// Queues one [`Gemm`], or a list of them as one grouped launch.
    ///
    /// It plans a problem that it has not met lately. Hold a [`Plan`] where that must not happen.
    pub fn run<'a>(&self, mut groups: impl AsMut<[Gemm<'a>]>) -> Result<()> {
        self.run_borrowed(StepRef::Product(groups.as_mut()))
    }

    /// [`Self::run`] for any [`Step`], such as a task. Hold a [`Sequence`](crate::Sequence) where it must not plan.
    pub fn run_step<'a>(&self, step: impl Into<Step<'a>>) -> Result<()> {
        self.run_borrowed(step.into().borrowed())
    }

    pub(crate) fn run_borrowed(&self, step: StepRef<'_, '_>) -> Result<()> {
        if let StepRef::Product([]) = step {
            return Ok(());
        }
        self.with_plan(step, |plan, room| plan.run(self, room, &[step], &mut compiled::launch))
    }

    /// [`Plan::time`] for copies of any step.
    #[cfg(feature = "cli")]
    pub(crate) fn time_steps(
        &self,
        copies: &[Step<'_>],
        timing: &crate::backend::Timing,
    ) -> Result<Vec<std::time::Duration>> {
        let copies = Vec::from_iter(copies.iter().map(Step::borrowed));
        let Some(&first) = copies.first() else { return Ok(Vec::new()) };
        self.with_plan(first, |plan, room| plan.time(self, room, &copies, timing))
    }

    /// Lends out a recent plan for the step, or a new one, with its workspace.
    fn with_plan<T>(
        &self,
        step: StepRef<'_, '_>,
        work: impl FnOnce(&mut Planned, &Room) -> Result<T>,
    ) -> Result<T> {
        let wanted = Work::of(step)?;
        let (mut plan, room) = match self.take_recent(&wanted) {
            Some(recent) => recent,
            None => {
                let plan = Planned::new(self, wanted)?;
                let room = plan.allocate(self, None)?;
                (plan, room)
            }
        };
        let outcome = work(&mut plan, &room)?;
        if plan.temporary_bytes().fold(plan.workspace_bytes(), usize::saturating_add)
            <= CACHED_WORKSPACE_BYTES
        {
            let mut recent = self.recent();
            recent.truncate(CACHED_PLANS - 1);
            recent.push_front((plan, room));
        }
        Ok(outcome)
    }

    /// Waits for queued work, and reports any failure in it.
    pub fn synchronize(&self) -> Result<()> {
        blocking::wait(self.synchronize_async())
    }

    /// [`Self::synchronize`] for a browser, which cannot block. Elsewhere it may.
    pub async fn synchronize_async(&self) -> Result<()> {
        self.backend.synchronize().await
    }

    fn recent(&self) -> MutexGuard<'_, VecDeque<(Planned, Room)>> {
        lock(&self.planner.recent)
    }

    fn take_recent(&self, work: &Work) -> Option<(Planned, Room)> {
        let mut recent = self.recent();
        let position = recent.iter().position(|(plan, _)| plan.work() == work)?;
        recent.remove(position)
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Whether the two are handles to one opening of a device, and so share their matrices.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.failures, &other.failures)
    }

    pub(super) fn allocate_for(&self, purpose: &str, bytes: usize) -> Result<Arc<Buffer>> {
        self.allocate(bytes).map(Arc::new).map_err(|error| error.within(purpose))
    }

    /// Rounds up so that kernels may read the whole aligned 16 bytes around any element.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let bytes = bytes.clamp(1, isize::MAX as usize).next_multiple_of(MAX_ALIGNMENT);
        self.making_room(|| self.backend.allocate(bytes))
    }

    /// If memory runs out, lets go of the plans that [`Self::run`] keeps and tries again.
    pub(crate) fn making_room<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            self.recent().clear();
            attempt()
        })
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.info())
    }
}
