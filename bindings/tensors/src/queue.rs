//! The devices that calls run on, and the plans that each stream keeps.

use std::any::Any;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap as HashMap;
use warpweft::{Device, Result, Sequence};

use crate::Place;
use crate::call::Key;

/// Beyond either of these, a queue drops the plans that it has not used for longest.
const MOST_PLANS: usize = 256;
const MOST_BYTES: usize = 512 << 20;
/// The host allocates quickly, so it keeps less.
const MOST_HOST_BYTES: usize = 16 << 20;

/// `CU_STREAM_PER_THREAD`, which is another stream on each thread.
const PER_THREAD: usize = 2;

/// Where a call runs.
#[derive(Clone)]
pub enum Site {
    /// On the CPU, in the tensors' own memory.
    Host,
    /// On a CUDA stream, in the tensors' own memory.
    Cuda {
        /// The device's.
        number: usize,
        /// A `CUstream` of its primary context.
        stream: usize,
        /// Whatever keeps the stream valid, unless it always is.
        owner: Option<Arc<dyn Any + Send + Sync>>,
        /// Whether the call is being captured in a graph.
        is_captured: bool,
    },
    /// On the backend of this name, to which the host's tensors are copied and from which the result returns.
    Copied(String),
}

impl Site {
    /// What [`Device::open`] calls its device.
    pub(crate) fn device_name(&self) -> String {
        match self {
            Self::Host => Place::Host.to_string(),
            Self::Cuda { number, .. } => Place::Cuda(*number).to_string(),
            Self::Copied(name) => name.clone(),
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A device's name, and a stream other than its own.
type Address = (String, Option<usize>);

static QUEUES: LazyLock<Mutex<HashMap<Address, Arc<Queue>>>> = LazyLock::new(Mutex::default);
thread_local!(static QUEUES_OF_THREAD: RefCell<HashMap<Address, Arc<Queue>>> = RefCell::default());

/// A handle on one stream, with its plans.
pub(crate) struct Queue {
    plans: Mutex<Plans>,
    pub device: Device,
    /// The handle that the device was opened with, which holds what all its streams share.
    pub opened: Device,
    _keeps_the_stream: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Default)]
struct Plans {
    /// Each with the number of its last use.
    idle: HashMap<Key, (Kept, u64)>,
    uses: u64,
}

/// A plan. One that a graph has captured is never freed, since nothing says when the graph is gone.
pub(crate) struct Kept {
    sequence: Option<Sequence>,
    pub was_captured: bool,
}

impl Kept {
    pub fn new(sequence: Sequence) -> Self {
        Self { sequence: Some(sequence), was_captured: false }
    }

    pub fn sequence(&mut self) -> &mut Sequence {
        self.sequence.as_mut().expect("only dropping takes it")
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        std::mem::forget(self.sequence.take_if(|_| self.was_captured));
    }
}

/// Threads and GPU drivers do not survive a fork, so a child would wait for them for ever.
fn expect_same_process() -> Result<()> {
    static IS_FORKED: AtomicBool = AtomicBool::new(false);
    // Asking for the process's id would be a system call in every operation.
    #[cfg(unix)]
    {
        static WATCH: std::sync::Once = std::sync::Once::new();
        extern "C" fn in_child() {
            IS_FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores a flag.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    }
    ensure!(
        !IS_FORKED.load(Ordering::Relaxed),
        Unavailable,
        "warpweft was used before this process was forked; start workers by spawning instead"
    );
    Ok(())
}

impl Queue {
    pub fn at(site: &Site) -> Result<Arc<Self>> {
        expect_same_process()?;
        let stream = if let Site::Cuda { stream, .. } = site { Some(*stream) } else { None };
        let address = (site.device_name(), stream);
        let known = match stream {
            Some(PER_THREAD) => QUEUES_OF_THREAD.with_borrow(|queues| queues.get(&address).cloned()),
            _ => lock(&QUEUES).get(&address).cloned(),
        };
        if let Some(known) = known {
            return Ok(known);
        }
        let made = Arc::new(Self::new(site)?);
        let keep = |queues: &mut HashMap<_, _>| Arc::clone(queues.entry(address).or_insert(made));
        Ok(if stream == Some(PER_THREAD) {
            QUEUES_OF_THREAD.with_borrow_mut(keep)
        } else {
            keep(&mut lock(&QUEUES))
        })
    }

    fn new(site: &Site) -> Result<Self> {
        let Site::Cuda { stream, owner, .. } = site else {
            let opened = Device::open(&site.device_name())?;
            return Ok(Self {
                plans: Mutex::default(),
                device: opened.clone(),
                opened,
                _keeps_the_stream: None,
            });
        };
        let opened = Self::at(&Site::Copied(site.device_name()))?.opened.clone();
        // SAFETY: a tensor has vouched for the stream, whose owner the queue keeps. Captured plans are never dropped,
        // and each thread has its own queue for `PER_THREAD`.
        let device = unsafe { opened.on_captured_cuda_stream(std::ptr::without_provenance_mut(*stream)) }?;
        Ok(Self { plans: Mutex::default(), device, opened, _keeps_the_stream: owner.clone() })
    }

    /// The plan is the caller's until it is [put back](Self::put_back), so that threads never wait for each other.
    pub fn take(&self, key: &Key) -> Option<Kept> {
        lock(&self.plans).idle.remove(key).map(|(kept, _)| kept)
    }

    pub fn put_back(&self, key: Key, kept: Kept, is_new: bool) {
        let plans = &mut *lock(&self.plans);
        plans.uses += 1;
        plans.idle.insert(key, (kept, plans.uses));
        if is_new {
            plans.trim(if self.device.info().is_gpu { MOST_BYTES } else { MOST_HOST_BYTES });
        }
    }

    /// Reports a bad index that an earlier call has met on the GPU.
    pub fn poll(&self) -> Result<()> {
        self.device.poll_cuda().map_err(|cause| {
            warpweft::Error::new(cause.kind(), format!("an earlier call had bad offs or ids: {cause}"))
        })
    }
}

impl Plans {
    /// Keeps the latest, whatever its size.
    fn trim(&mut self, most_bytes: usize) {
        let droppable = self.idle.values_mut().filter(|(kept, _)| !kept.was_captured);
        let mut sizes = Vec::from_iter(droppable.map(|(kept, used)| (*used, kept.sequence().byte_len())));
        sizes.sort_unstable_by(|left, right| right.cmp(left));
        let mut total = 0;
        let first_too_many = sizes.iter().enumerate().find(|&(rank, (_, bytes))| {
            total += bytes;
            rank >= MOST_PLANS || rank > 0 && total > most_bytes
        });
        if let Some((_, &(stale, _))) = first_too_many {
            self.idle.retain(|_, (kept, used)| kept.was_captured || *used > stale);
        }
    }
}

/// Waits for every call so far, and reports any bad index that one has met.
pub fn synchronize() -> Result<()> {
    expect_same_process()?;
    let mut queues = Vec::from_iter(lock(&QUEUES).values().cloned());
    QUEUES_OF_THREAD.with_borrow(|own| queues.extend(own.values().cloned()));
    queues.iter().try_for_each(|queue| queue.device.synchronize())
}
