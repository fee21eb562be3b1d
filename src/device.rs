//! The handle through which everything is allocated, planned and run.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::backend::{Backend, Buffer, DeviceInfo, Program};
use crate::backends;
use crate::blocking::{self, lock};
use crate::element::{DataType, Element};
use crate::error::{ErrorKind, Result};
use crate::gemm::Gemm;
use crate::manifest::{self, Failures, Kernel, Options, Selection};
use crate::matrix::{Matrix, expect_bytes};
use crate::plan::{Plan, Prepared};
use crate::problem::Problem;
use crate::region::{Geometry, MAX_ALIGNMENT, Region, Shape};

/// [`Device::run`] keeps this many plans, enough for the distinct shapes of a model's layer.
const CACHED_PLANS: usize = 16;
/// A plan with a larger workspace is not kept, since nobody asked to hold that memory.
const CACHED_WORKSPACE_BYTES: usize = 32 << 20;

/// A backend's device. Clones are cheap and share it, also between threads.
///
/// Work is queued in the order of the calls, and reading a matrix waits for it.
#[derive(Clone)]
pub struct Device {
    backend: Arc<dyn Backend>,
    failures: Arc<Failures>,
    planner: Arc<Planner>,
}

struct Planner {
    info: DeviceInfo,
    options: Options,
    /// The most recently used first.
    recent: Mutex<VecDeque<(Problem, Prepared)>>,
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
        Ok(Matrix { buffer, device: self.clone(), geometry })
    }

    /// Says how a problem would run and with how much workspace, or why it cannot. Compiles nothing.
    ///
    /// A plan differs from this only if the kernel then [fails to compile](Selection::passed_over), or cannot
    /// launch and [falls back](Options::fallback_cluster).
    pub fn select(&self, problem: &Problem) -> Result<Selection> {
        manifest::select(self.backend(), &self.failures, problem, &self.planner.options, |_| Ok(()))
            .map(|(selection, ())| selection)
    }

    /// Compiles the first choice of kernel that can launch.
    pub(crate) fn compile(&self, problem: &Problem) -> Result<(Selection, Box<dyn Program>)> {
        manifest::select(self.backend(), &self.failures, problem, &self.planner.options, |selection| {
            self.backend.compile(selection)
        })
    }

    /// Compiles and allocates for a problem, so that running it does neither.
    pub fn plan(&self, problem: &Problem) -> Result<Plan> {
        Ok(Plan::new(self.clone(), Prepared::new(self, problem, None)?))
    }

    /// [`Self::plan`] with the caller's workspace, of any type and of at least
    /// [`Selection::workspace_bytes`]. Nothing in it needs to last from one run to the next.
    /// Wrapped CUDA memory must start at a multiple of 128 bytes.
    pub fn plan_in(&self, problem: &Problem, workspace: Matrix) -> Result<Plan> {
        Ok(Plan::new(self.clone(), Prepared::new(self, problem, Some(workspace))?))
    }

    /// Queues one [`Gemm`], or a list of them as one grouped launch.
    ///
    /// It plans a problem that it has not met lately. Hold a [`Plan`] where that must not happen.
    pub fn run<'a>(&self, mut groups: impl AsMut<[Gemm<'a>]>) -> Result<()> {
        let groups = groups.as_mut();
        if groups.is_empty() {
            return Ok(());
        }
        let problem = Problem::of(&groups)?;
        let mut prepared = match self.take_recent(&problem) {
            Some(prepared) => prepared,
            None => Prepared::new(self, &problem, None)?,
        };
        prepared.run(self, groups)?;
        if prepared.selection.workspace_bytes <= CACHED_WORKSPACE_BYTES {
            let mut recent = self.recent();
            recent.truncate(CACHED_PLANS - 1);
            recent.push_front((problem, prepared));
        }
        Ok(())
    }

    /// Waits for queued work, and reports any failure in it.
    pub fn synchronize(&self) -> Result<()> {
        blocking::wait(self.synchronize_async())
    }

    /// [`Self::synchronize`] for a browser, which cannot block. Elsewhere it may.
    pub async fn synchronize_async(&self) -> Result<()> {
        self.backend.synchronize().await
    }

    fn recent(&self) -> MutexGuard<'_, VecDeque<(Problem, Prepared)>> {
        lock(&self.planner.recent)
    }

    fn take_recent(&self, problem: &Problem) -> Option<Prepared> {
        let mut recent = self.recent();
        let position = recent.iter().position(|(known, _)| known == problem)?;
        recent.remove(position).map(|(_, prepared)| prepared)
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backend, &other.backend)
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
