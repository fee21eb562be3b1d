//! Waiting for asynchronous calls and for locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::{Result, ensure};

/// Waits for `work`. A browser finishes GPU work only between calls into the page, so there it refuses.
pub(crate) fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    ensure!(
        !cfg!(all(target_family = "wasm", target_os = "unknown")),
        Unsupported,
        "this call blocks, which a browser does not allow; \
         await open_async, read_async, synchronize_async or check_async instead"
    );
    pollster::block_on(work)
}

/// Locks a value that a panic cannot leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
