//! The stream that is a device handle's queue.

use std::ptr::null_mut;
use std::sync::{Arc, MutexGuard};

use super::driver::{Context, check, output};
use super::sys;
use super::timeline::{Event, Timeline, is_capturing};
use crate::base::Result;
use crate::base::blocking::lock;

pub struct Stream {
    /// Shared by all handles on the same stream. Its events must be dropped before their context.
    pub timeline: Arc<Timeline>,
    pub context: Arc<Context>,
    /// Whether it is ours to destroy, and not the caller's.
    owned: bool,
    /// The stream that allocates for it while it is being captured.
    pub deputy: Option<Arc<Self>>,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        // SAFETY: the stream is destroyed only once its timeline has closed.
        unsafe { Self::on(context, context.with(create_stream)?, true) }.map(Arc::new)
    }

    /// Uses the caller's stream.
    ///
    /// # Safety
    ///
    /// It must be of this context, and valid for as long as the result lives. If that is dropped while the
    /// stream is being captured, it must be valid for as long as the context.
    pub unsafe fn borrow(context: &Arc<Context>, handle: sys::CUstream) -> Result<Arc<Self>> {
        // SAFETY: the caller's promises.
        unsafe { Self::on(context, handle, false) }.map(Arc::new)
    }

    /// The same with a deputy.
    ///
    /// # Safety
    ///
    /// As for [`Self::borrow`], in the deputy's context.
    pub unsafe fn borrow_beside(deputy: &Arc<Self>, handle: sys::CUstream) -> Result<Arc<Self>> {
        // SAFETY: the caller's promises.
        let mut stream = unsafe { Self::on(&deputy.context, handle, false) }?;
        stream.deputy = Some(deputy.clone());
        Ok(Arc::new(stream))
    }

    unsafe fn on(context: &Arc<Context>, handle: sys::CUstream, owned: bool) -> Result<Self> {
        // SAFETY: the caller's promises, and nobody else sees a new timeline before it is open.
        let timeline = context.beside_captures(|| unsafe {
            let mut timelines = lock(&context.timelines);
            if let Some(known) = timelines.iter().find(|timeline| timeline.stream == handle) {
                return known.open().map(|()| known.clone());
            }
            let timeline = Arc::new(Timeline::new(handle)?);
            timeline.open()?;
            timelines.push(timeline.clone());
            Ok(timeline)
        })?;
        Ok(Self { context: context.clone(), timeline, owned, deputy: None })
    }

    pub fn handle(&self) -> sys::CUstream {
        self.timeline.stream
    }

    /// Whether the context has had any other stream.
    pub fn has_siblings(&self) -> bool {
        lock(&self.context.timelines).len() > 1
    }

    /// Whether the caller is recording it into a graph. The context must be current.
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream lives as long as `self`.
        Ok(!self.owned && unsafe { is_capturing(self.handle()) }?)
    }

    /// Keeps other threads' passes from coming between those of one run, since plans may share a workspace.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        lock(&self.timeline.turn)
    }

    /// Makes its later work wait for an event. The context must be current.
    pub fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { event.hold_up(self.handle()) }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        self.context
            .beside_captures(|| check(unsafe { sys::cuStreamSynchronize(self.handle()) }, "in queued work"))
    }

    /// Frees an allocation once its `users` have done what they have queued, along with any that a capture held up.
    ///
    /// # Safety
    ///
    /// It must be of this context, and no other stream and no later work may use it.
    pub unsafe fn free(&self, address: u64, users: Vec<Arc<Timeline>>) -> Result<()> {
        lock(&self.context.unfreed).push((address, users));
        self.free_unfreed()
    }

    pub fn free_unfreed(&self) -> Result<()> {
        let (mut unfreed, pooled) = (lock(&self.context.unfreed), self.context.pooled);
        if unfreed.is_empty() {
            return Ok(());
        }
        let follow = |user: &Arc<Timeline>| match pooled {
            true if Arc::ptr_eq(user, &self.timeline) => Ok(()),
            true => self.follow(user.end()?),
            false => user.end()?.wait(),
        };
        // SAFETY: `free`'s caller gave it up, and all work on it is earlier in this stream's order or finished.
        let free = |address| unsafe {
            if pooled { sys::cuMemFreeAsync(address, self.handle()) } else { sys::cuMemFree_v2(address) }
        };
        self.context.beside_captures(|| {
            if self.is_capturing()? {
                return Ok(());
            }
            let mut done = unfreed.extract_if(.., |(_, users)| users.iter().try_for_each(follow).is_ok());
            done.try_for_each(|(address, _)| check(free(address), "to free memory"))
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.free_unfreed();
        let _ = self.context.beside_captures(|| {
            self.timeline.leave();
            if self.owned {
                let _ = self.synchronize();
                // SAFETY: the stream is ours, and its timeline has closed.
                unsafe { sys::cuStreamDestroy_v2(self.handle()) };
            }
            Ok(())
        });
    }
}

/// A stream in the current context that does not wait for the default one.
pub fn create_stream() -> Result<sys::CUstream> {
    // SAFETY: the driver checks that a context is current.
    let create = |stream| unsafe { sys::cuStreamCreate(stream, sys::STREAM_NON_BLOCKING) };
    output(null_mut(), "to create a stream", create)
}
