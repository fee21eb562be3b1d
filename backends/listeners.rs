//! Which threads have yet to hear that a run on a GPU had bad sizes.
//!
//! A device counts such runs, but cannot say whose they were. So that no thread takes a stale result
//! for a good one, each that may have caused one hears of it, besides the first thread that waits.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use crate::blocking::lock;

#[derive(Default)]
pub(super) struct Listeners(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    /// The bad runs that some thread has heard of.
    heard: u32,
    /// That count at each thread's first run with sizes on the device since it last waited.
    at_first_run: HashMap<ThreadId, u32>,
}

impl Listeners {
    /// To be called before this thread queues a run with sizes on the device.
    pub fn join(&self) {
        let counts = &mut *lock(&self.0);
        counts.at_first_run.entry(thread::current().id()).or_insert(counts.heard);
    }

    /// Whether this thread has joined since it last waited.
    #[cfg(feature = "wgpu")]
    pub fn has_joined(&self) -> bool {
        lock(&self.0).at_first_run.contains_key(&thread::current().id())
    }

    /// Whether any of the `bad_runs` that a wait found is news to this thread.
    pub fn is_news(&self, bad_runs: u32) -> bool {
        let mut counts = lock(&self.0);
        let known = counts.at_first_run.remove(&thread::current().id()).unwrap_or(counts.heard);
        counts.heard = counts.heard.max(bad_runs);
        bad_runs > known
    }
}
