//! Keeping the host from running far ahead of the device, since queued work holds memory until it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::gpu::Gpu;
use crate::base::blocking::lock;
use crate::base::{ErrorKind, Result};

/// About what wgpu and a driver hold for a queued dispatch or copy.
pub const DISPATCH_BYTES: usize = 32 << 10;

/// The host may be one or two such laps ahead.
const LAP_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Backlog {
    bytes_in_lap: usize,
    /// Set until the device has finished the laps before this one.
    is_behind: Arc<AtomicBool>,
}

impl Gpu {
    /// Counts the memory of work just submitted, and waits if the device is a whole lap behind.
    pub fn keep_pace(&self, bytes: usize) -> Result<()> {
        let mut backlog = lock(&self.backlog);
        backlog.bytes_in_lap += bytes;
        if backlog.bytes_in_lap < LAP_BYTES {
            return Ok(());
        }
        let is_behind = Arc::new(AtomicBool::new(true));
        let last =
            std::mem::replace(&mut *backlog, Backlog { bytes_in_lap: 0, is_behind: is_behind.clone() });
        drop(backlog);
        // Small writes may still wait for a submission.
        self.checked(ErrorKind::Device, || self.queue.submit([]))?;
        self.queue.on_submitted_work_done(move || is_behind.store(false, Ordering::Relaxed));
        if last.is_behind.load(Ordering::Relaxed) { self.drain() } else { Ok(()) }
    }
}
