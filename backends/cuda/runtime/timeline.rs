//! What has been queued on one CUDA stream, as others need to wait for it.
//!
//! The caller may destroy a stream once its last handle is dropped, while memory that it used lives on. So
//! memory refers to a timeline, which closes with an event that stands for all its work.
//!
//! The context must be current for every call, and in a mode that allows waiting beside a capture.

use std::ptr::null_mut;
use std::sync::Mutex;

use super::driver::{check, output};
use super::sys;
use crate::base::blocking::lock;
use crate::base::{Result, ensure};

pub struct Event(sys::CUevent);

impl Event {
    fn new() -> Result<Self> {
        // SAFETY: the driver checks that a context is current.
        let create = |event| unsafe { sys::cuEventCreate(event, sys::EVENT_DISABLE_TIMING) };
        output(null_mut(), "to create an event", create).map(Self)
    }

    /// # Safety
    ///
    /// The stream must be valid.
    pub(super) unsafe fn record(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the caller's promise, and the event is ours.
        check(unsafe { sys::cuEventRecord(self.0, stream) }, "to record an event")
    }

    /// Blocks the host until it has happened.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is ours.
        check(unsafe { sys::cuEventSynchronize(self.0) }, "in queued work")
    }

    /// Makes a stream's later work wait until it has happened.
    ///
    /// # Safety
    ///
    /// The stream must be valid.
    pub(super) unsafe fn hold_up(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the caller's promise, and the event is ours.
        unsafe {
            // A graph cannot depend on what lies outside it.
            if is_capturing(stream)? {
                return self.wait();
            }
            check(sys::cuStreamWaitEvent(stream, self.0, 0), "to order two streams")
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. The driver lets those who wait for it finish.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}

/// Whether the caller is recording the stream into a graph.
///
/// # Safety
///
/// The stream must be valid.
pub(super) unsafe fn is_capturing(stream: sys::CUstream) -> Result<bool> {
    let mut state = sys::STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the caller's promise.
    match unsafe { sys::cuStreamIsCapturing(stream, &mut state) } {
        sys::ERROR_STREAM_CAPTURE_IMPLICIT => Ok(true),
        status => check(status, "to ask whether a stream is captured")
            .map(|()| state != sys::STREAM_CAPTURE_STATUS_NONE),
    }
}

pub struct Timeline {
    pub(super) stream: sys::CUstream,
    /// Follows the clearing of the stream's latest allocation.
    pub(super) allocated: Event,
    pub(super) turn: Mutex<()>,
    end: Event,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    handles: usize,
    /// Whether `end` is final, and the stream may be gone.
    is_closed: bool,
}

// SAFETY: the driver's handles may be used from any thread, and from several at once.
unsafe impl Send for Timeline {}
// SAFETY: as above.
unsafe impl Sync for Timeline {}

impl Timeline {
    /// # Safety
    ///
    /// It must be [opened](Self::open) before any other use.
    pub(super) unsafe fn new(stream: sys::CUstream) -> Result<Self> {
        let (turn, state) = Default::default();
        Ok(Self { stream, allocated: Event::new()?, turn, end: Event::new()?, state })
    }

    pub fn id(&self) -> usize {
        self.stream.addr()
    }

    /// Counts a handle in.
    ///
    /// # Safety
    ///
    /// The stream must stay valid until the timeline has [closed](Self::leave).
    pub(super) unsafe fn open(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.is_closed {
            // SAFETY: the caller's promise. This may be a new stream, at the address of one that is gone.
            unsafe { self.end.hold_up(self.stream) }?;
        }
        *state = State { handles: state.handles + 1, is_closed: false };
        Ok(())
    }

    /// Counts a handle out. The last one closes the timeline, unless the stream is being captured.
    pub(super) fn leave(&self) {
        let mut state = lock(&self.state);
        state.handles -= 1;
        // SAFETY: the timeline is open.
        unsafe {
            if state.handles == 0 && is_capturing(self.stream) != Ok(true) {
                state.is_closed = true;
                let _ = self.end.record(self.stream);
            }
        }
    }

    /// An event after all that has been queued. There can be none while the stream is being captured.
    pub fn end(&self) -> Result<&Event> {
        let state = lock(&self.state);
        if !state.is_closed {
            // SAFETY: the timeline is open, and stays so while it is locked.
            unsafe {
                ensure!(
                    !is_capturing(self.stream)?,
                    InvalidArgument,
                    "a stream that has used the matrix is being captured, so the host cannot wait for it"
                );
                self.end.record(self.stream)?;
            }
        }
        Ok(&self.end)
    }
}
