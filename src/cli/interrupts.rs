//! Putting off Ctrl-C and its kin until files are in order.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

use crate::base::blocking::lock;

const SIGNALS: &[c_int] = &[
    libc::SIGINT,
    libc::SIGTERM,
    #[cfg(unix)]
    libc::SIGHUP,
];

static HOLDS: Mutex<usize> = Mutex::new(0);
/// The signal that waits, or 0.
static PENDING: AtomicI32 = AtomicI32::new(0);

/// While any of these lives, a signal to stop waits. It ends the process when the last is dropped.
pub struct Hold(());

impl Hold {
    pub fn new() -> Self {
        let mut holds = lock(&HOLDS);
        if *holds == 0 {
            handle_with(remember as *const () as libc::sighandler_t);
        }
        *holds += 1;
        Self(())
    }

    pub fn is_interrupted(&self) -> bool {
        PENDING.load(Ordering::SeqCst) != 0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = lock(&HOLDS);
        *holds -= 1;
        if *holds == 0 {
            handle_with(libc::SIG_DFL);
            if let signal @ 1.. = PENDING.load(Ordering::SeqCst) {
                // SAFETY: it has no preconditions. Dying of the signal tells a shell to stop its script too.
                unsafe { libc::raise(signal) };
            }
        }
    }
}

extern "C" fn remember(signal: c_int) {
    PENDING.store(signal, Ordering::SeqCst);
}

/// A signal that is ignored, as under `nohup`, stays so.
fn handle_with(handler: libc::sighandler_t) {
    for &signal in SIGNALS {
        // SAFETY: the handler is the system's, or `remember`, which only stores to an atomic.
        unsafe {
            if libc::signal(signal, handler) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}
