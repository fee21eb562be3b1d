//! The trait that puts a device under the library. Other crates may implement it.
//!
//! The core validates operands, picks a kernel, sizes the workspace and builds the schedule. A
//! backend only describes its device, moves bytes, and runs what it is handed.
//!
//! A kernel claims products by its [signature](crate::Signature), and any option beyond that by a
//! [`Capability`]. [Tasks](task) are claimed one by one in [`Backend::compile_task`]. So nothing that a
//! later release adds reaches a backend that does not know it.
//!
//! `tests/conformance/outside_backend.rs` is a small whole backend. The CPU backend is a complete one,
//! and uses nothing but what is public here.

mod cost;
mod info;
pub(crate) mod kernel;
mod launch;
mod operand;
mod rate_table;
pub(crate) mod schedule;
pub(crate) mod selection;
pub(crate) mod timing;

use std::any::Any;
use std::borrow::Cow;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use self::cost::{Cost, Rates};
pub use self::info::DeviceInfo;
#[cfg(feature = "cuda")]
pub(crate) use self::kernel::ScaleTypes;
pub use self::kernel::Scratch;
pub(crate) use self::kernel::{Kernel, Level, Strategy, cover};
pub use self::launch::{Launch, Product, Tile};
pub use self::operand::Operand;
pub(crate) use self::operand::Operands;
pub(crate) use self::rate_table::RateTable;
pub(crate) use self::schedule::Raster;
pub(crate) use self::selection::Selection;
pub(crate) use self::timing::Timing;
pub use crate::base::codes;
use crate::base::{Result, error};
pub use crate::spec::{Capability, Role, Section, WeightLayout, task};
use crate::spec::{Signature, Task};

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

    /// Those of [`Self::kernels`] with this signature, in their order. The planner asks for no others,
    /// so a backend with many can describe each signature's on demand.
    fn kernels_for(&self, signature: Signature) -> Cow<'_, [Kernel]> {
        self.kernels().iter().filter(|kernel| kernel.signature == signature).cloned().collect()
    }

    /// Allocates `bytes` of zeros, aligned to at least 16. `bytes` is a positive multiple of 16.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;

    /// A buffer over the host's `bytes` where they lie, if the device can use them so. It keeps `owner`.
    ///
    /// # Safety
    ///
    /// The bytes must stay as they are for as long as `owner` lives, and be aligned to one element. The
    /// buffer may be read only within them, and never written.
    unsafe fn borrow(&self, bytes: &[u8], owner: Arc<dyn Send + Sync>) -> Option<Buffer> {
        let _ = (bytes, owner);
        None
    }

    /// A buffer over the host's `bytes` that may also be written, if the device can use them where they lie.
    ///
    /// # Safety
    ///
    /// They must be aligned to one element, and be valid for all that is read or written through the buffer.
    unsafe fn wrap(&self, bytes: NonNull<[u8]>) -> Option<Buffer> {
        let _ = bytes;
        None
    }

    /// Copies `bytes` to byte `offset` of `buffer`, a multiple of 4. It may zero the rest of the last 4.
    ///
    /// # Safety
    ///
    /// No other call may be reading those bytes as operands, or writing them.
    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Waits for queued work, then fills `target` from byte `offset` of `buffer`.
    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a>;

    /// Compiles the selected kernel, and allocates all that its launches need.
    ///
    /// A kernel that cannot launch on this device is `Unsupported`, on which the planner falls back to
    /// another cluster. One that fails to build is `Compile`, on which it takes the next best kernel.
    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>>;

    /// Compiles a task, for any number of rows. One that the backend does not know is `Unsupported`.
    fn compile_task(&self, task: &Task) -> Result<Box<dyn Program>> {
        Err(task.unknown_to(self.info().backend))
    }

    /// Waits for queued work, and reports any failure in it.
    fn synchronize(&self) -> Pending<'_>;
}

/// A kernel made ready for one problem or task.
pub trait Program: Any + Send {
    /// The bytes of [workspace](Launch::workspace) that a task's launches need. A product's kernel has said so already.
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// Queues one run, without compiling or allocating device memory. It may wait only for room in the queue.
    ///
    /// It writes every element of each output and no byte beside them, and keeps the buffers' memory alive
    /// until it has finished.
    ///
    /// # Safety
    ///
    /// `launch` must come from the plan that this program was compiled for. The core then promises
    /// that every element of each [`Operand`] lies inside its buffer, that the inputs have the
    /// kernel's alignment, and that no output overlaps another operand, except that a C may be its own D.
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

/// What is done with a program and launches that meet the terms of [`Program::launch`].
pub(crate) type Start<'f> = dyn FnMut(&mut dyn Program, &[Launch<'_>]) -> Result<()> + Send + 'f;

/// Device memory, as whatever type its backend chose.
#[derive(Debug)]
pub struct Buffer {
    allocation: Box<dyn Any + Send + Sync>,
    #[cfg_attr(
        not(any(feature = "cuda", feature = "wgpu")),
        expect(dead_code, reason = "the CPU refuses at once")
    )]
    pub(crate) doubt: Mutex<Option<Doubt>>,
}

/// A buffer's content is stale if the device's count of refusals passed `refusals` by the end of `run`.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(
    not(any(feature = "cuda", feature = "wgpu")),
    expect(dead_code, reason = "the CPU refuses at once")
)]
pub(crate) struct Doubt {
    pub refusals: u32,
    pub run: u64,
}

impl Buffer {
    /// Wraps a backend's allocation, which frees itself when dropped.
    pub fn new(allocation: impl Any + Send + Sync) -> Self {
        Self { allocation: Box::new(allocation), doubt: Mutex::default() }
    }

    /// The allocation, or an error if it is not a `T`.
    pub fn get<T: Any>(&self) -> Result<&T> {
        self.allocation
            .downcast_ref()
            .ok_or_else(|| error!(WrongDevice, "the buffer belongs to another backend"))
    }
}
