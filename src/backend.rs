//! The trait that puts a device under the library. Other crates may implement it.
//!
//! The core validates operands, picks a kernel, sizes the workspace and builds the schedule. A
//! backend only describes its device, moves bytes, and runs what it is handed. Operations arrive
//! as data, in a [`Kernel`]'s signature, so a new one asks nothing of an existing backend.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use crate::element::DataType;
use crate::error::{Result, error};
use crate::gemm::Gemm;
use crate::manifest::{Kernel, Selection};
use crate::plan::Timing;
use crate::quant::WeightFormat;
use crate::scaling::Scaling;

pub use crate::schedule::{Derivation, Group, Order, Placement, Schedule, Tile, bad_sizes, locate_tile};

/// The result of a backend's asynchronous step.
pub type Pending<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

/// One device, with one queue: writes, launches and reads take effect in the order of their calls.
///
/// Failures are errors, never panics, and leave the device usable unless it is lost.
pub trait Backend: Any + Send + Sync {
    /// Describes the device.
    fn info(&self) -> &DeviceInfo;

    /// The kernels that this device can run.
    fn kernels(&self) -> &[Kernel];

    /// Allocates `bytes` of zeros, aligned to at least 16. `bytes` is a positive multiple of 16.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;

    /// Copies `bytes` to the start of `buffer`. The rest of the last 16 may be zeroed.
    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()>;

    /// Waits for queued work, then fills `target` from byte `offset` of `buffer`.
    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a>;

    /// Compiles the selected kernel, and allocates all that its launches need but the workspace.
    ///
    /// A kernel that cannot launch on this device is `Unsupported`, on which the planner falls back.
    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>>;

    /// Waits for queued work, and reports any failure in it.
    fn synchronize(&self) -> Pending<'_>;
}

/// A kernel made ready for one problem.
pub trait Program: Any + Send {
    /// Queues one run, without compiling, allocating device memory or waiting.
    ///
    /// It writes every element of each D and no byte beside them, assumes nothing of the
    /// workspace's content, and keeps the buffers' memory alive until it has finished. Where a row of
    /// a narrow D ends inside a byte, that byte's other bits stay as they were.
    ///
    /// # Safety
    ///
    /// `launch` must come from the plan that this program was compiled for. The core then promises
    /// that every element that the table addresses lies inside its buffer, that the inputs have the
    /// kernel's alignment, and that no D overlaps any operand other than its own C.
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()>;

    /// Times [`Timing::calls`] runs that take `launches` in turn, by the device's own clock, once
    /// for each of [`Timing::replays`]. Without such a clock it returns `None` and the host's serves.
    ///
    /// The launches differ only in their buffers.
    ///
    /// # Safety
    ///
    /// As for [`Self::launch`], for each of `launches`.
    unsafe fn time(&mut self, launches: &[Launch<'_>], timing: &Timing) -> Result<Option<Vec<Duration>>> {
        let _ = (launches, timing);
        Ok(None)
    }
}

/// One validated run of a plan.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// The table, with this run's scalars and placements.
    pub schedule: &'a Schedule,
    /// The type of every C that is read.
    pub c_type: DataType,
    /// The format of the weights, if the operation has any.
    pub weights: Option<WeightFormat>,
    /// The scalings of a [narrow product](crate::Operation::Narrow)'s A, B and D, where they have scales.
    ///
    /// Element `[i, k]` of A has the scale `[i / lines, k / length]` of [`Group::a_side`], element
    /// `[k, j]` of B the scale `[k / length, j / lines]` of [`Group::b_side`], and element `[i, j]`
    /// of D the scale `[i, j / length]` of [`Group::d_side`]. An absent scale is 1. Only the scales of
    /// a group's own elements may be read or written: none of A's or B's when its K is 0.
    ///
    /// For A and B, `length` is a multiple of [`Kernel::scale_span`], and a size that covers its axis
    /// in every group is [`Scaling::WHOLE`], except that `lines` of 1 stay so. Both fit a `u32`.
    pub scalings: [Option<Scaling>; 3],
    /// At least [`Selection::workspace_bytes`] of memory.
    pub workspace: &'a Buffer,
    pub(crate) operands: &'a [Gemm<'a>],
}

impl<'a> Launch<'a> {
    /// The buffers of a group's A, B, C and D. C's is D's when D is C, or when beta is 0.
    ///
    /// Groups derived from sizes on the device all share those of their capacity.
    pub fn buffers(&self, group: usize) -> [&'a Buffer; 4] {
        self.gemm(group).matrices().map(|matrix| &matrix.buffer)
    }

    /// The buffers of a group's [`Group::a_side`] and [`Group::b_side`]. All groups have the same ones or none.
    pub fn side_buffers(&self, group: usize) -> [Option<&'a Buffer>; 2] {
        self.gemm(group).sides().map(|side| side.map(|side| &side.matrix.buffer))
    }

    /// The buffer of a group's [`Group::d_side`]. Either all groups have one or none has.
    pub fn d_side_buffer(&self, group: usize) -> Option<&'a Buffer> {
        self.gemm(group).d_side().map(|side| &side.matrix.buffer)
    }

    fn gemm(&self, group: usize) -> &'a Gemm<'a> {
        &self.operands[group.min(self.operands.len() - 1)]
    }

    /// The buffer that holds the sizes, when the schedule has a [derivation](Schedule::derivation).
    pub fn sizes(&self) -> Option<&'a Buffer> {
        self.operands[0].live_sizes.map(|sizes| &sizes.matrix.buffer)
    }
}

/// Device memory, as whatever type its backend chose.
pub struct Buffer(Box<dyn Any + Send + Sync>);

impl Buffer {
    /// Wraps a backend's allocation, which frees itself when dropped.
    pub fn new(allocation: impl Any + Send + Sync) -> Self {
        Self(Box::new(allocation))
    }

    /// The allocation, or an error if it is not a `T`.
    pub fn get<T: Any>(&self) -> Result<&T> {
        self.0.downcast_ref().ok_or_else(|| error!(WrongDevice, "the buffer belongs to another backend"))
    }
}

/// What a device is and what it can do.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend's name, such as `cuda`.
    pub backend: &'static str,
    /// The hardware's name.
    pub name: String,
    /// Whether the work runs on a GPU, and not on the host's processors.
    pub is_gpu: bool,
    /// Abilities and limits as labelled text, for people to read.
    pub abilities: Vec<(&'static str, String)>,
    /// How many tiles it works on side by side: multiprocessors or cores.
    pub compute_units: u32,
    /// The bandwidth of its memory.
    pub memory_bytes_per_ns: f64,
    /// The size of its memory, if known.
    pub memory_bytes: Option<u64>,
    /// The size of its last cache, or a guess on the large side.
    pub cache_bytes: usize,
    /// How long it must be kept busy, after idling, before it runs at its full clock.
    pub warm_up: Duration,
    /// Why [`Device::auto`](crate::Device::auto) passed over each backend that it prefers.
    pub passed_over: Vec<(&'static str, String)>,
}

impl DeviceInfo {
    /// A host device of one compute unit. Set the fields that differ.
    pub fn new(backend: &'static str, name: impl Into<String>) -> Self {
        Self {
            backend,
            name: name.into(),
            is_gpu: false,
            abilities: Vec::new(),
            compute_units: 1,
            memory_bytes_per_ns: 50.0,
            memory_bytes: None,
            cache_bytes: 32 << 20,
            warm_up: Duration::ZERO,
            passed_over: Vec::new(),
        }
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.backend, self.name)
    }
}
