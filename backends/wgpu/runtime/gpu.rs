//! A wgpu device whose failures come back as errors.
//!
//! Left alone, wgpu panics on most failures and ignores all work on a lost device.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use futures_channel::oneshot;
use wgpu::ErrorFilter;

use super::backlog::Backlog;
use super::held::Held;
use crate::base::blocking::lock;
use crate::base::{Error, ErrorKind, Result, error};

/// The outcome of calls that wgpu has been asked to check.
type Verdict = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    /// How long a wait polls before it sleeps.
    #[cfg(not(target_family = "wasm"))]
    spin: std::time::Duration,
    /// Why the device can no longer be trusted.
    failure: Arc<OnceLock<String>>,
    /// A browser gives its verdicts later. The next wait collects them.
    undecided: Mutex<VecDeque<Verdict>>,
    pub(super) backlog: Mutex<Backlog>,
    pub(super) held: Mutex<Held>,
    /// The buffers and pipelines that have been made.
    #[cfg(test)]
    pub made: std::sync::atomic::AtomicUsize,
    #[cfg(test)]
    pub submissions: std::sync::atomic::AtomicUsize,
}

impl Gpu {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let gpu = Self::borrow(device, queue);
        let (on_loss, on_error) = (Arc::clone(&gpu.failure), Arc::clone(&gpu.failure));
        gpu.device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| format!("{reason:?} {message}").trim().to_owned());
        });
        gpu.device.on_uncaptured_error(Arc::new(move |cause: wgpu::Error| {
            on_error.get_or_init(|| cause.to_string());
        }));
        gpu
    }

    /// Leaves the device's callbacks to its owner.
    pub fn borrow(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self {
            limits: device.limits(),
            // Waking from a driver's sleep adds to every token. Software would lose a core to the polling.
            #[cfg(not(target_family = "wasm"))]
            spin: match device.adapter_info().device_type {
                wgpu::DeviceType::DiscreteGpu => std::time::Duration::from_millis(4),
                _ => std::time::Duration::ZERO,
            },
            device,
            queue,
            failure: Arc::default(),
            undecided: Mutex::default(),
            backlog: Mutex::default(),
            held: Mutex::default(),
            #[cfg(test)]
            made: 0.into(),
            #[cfg(test)]
            submissions: 0.into(),
        }
    }

    pub fn has_timestamps(&self) -> bool {
        self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY)
    }

    /// Makes calls to wgpu, and turns a failure in them into an error of `kind` or of memory.
    pub fn checked<T>(&self, kind: ErrorKind, calls: impl FnOnce() -> T) -> Result<T> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let [validation, internal, memory] = filters.map(|filter| self.device.push_error_scope(filter));
        let value = calls();
        // Memory comes first, since whatever uses a buffer that was refused is invalid too.
        let scopes =
            [(memory.pop(), ErrorKind::OutOfMemory), (internal.pop(), kind), (validation.pop(), kind)];
        let mut verdict: Verdict = Box::pin(async move {
            for (scope, kind) in scopes {
                if let Some(cause) = scope.await {
                    return Err(Error::new(kind, format!("wgpu: {}", cause.to_string().trim())));
                }
            }
            Ok(())
        });
        self.ensure_alive()?;
        match poll_once(&mut verdict) {
            Poll::Ready(outcome) => outcome?,
            Poll::Pending => self.postpone(verdict),
        }
        Ok(value)
    }

    /// Keeps a verdict for the next wait. Those that have come in meanwhile make way, but for the
    /// first failure, since a page may never wait.
    fn postpone(&self, verdict: Verdict) {
        let (mut undecided, mut outcome) = (lock(&self.undecided), Ok(()));
        while let Some(Poll::Ready(decided)) = undecided.front_mut().map(poll_once) {
            undecided.pop_front();
            outcome = outcome.and(decided);
        }
        if outcome.is_err() {
            undecided.push_front(Box::pin(std::future::ready(outcome)));
        }
        undecided.push_back(verdict);
    }

    /// Records commands and submits them, after any that were held back.
    pub fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<()> {
        self.flush()?;
        self.checked(ErrorKind::Device, || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            self.enqueue(encoder.finish());
        })
    }

    /// Makes one submission. Call it within [`Self::checked`].
    pub(super) fn enqueue(&self, commands: wgpu::CommandBuffer) {
        #[cfg(test)]
        self.submissions.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.queue.submit([commands]);
    }

    pub async fn synchronize(&self) -> Result<()> {
        // Writes wait for a submission.
        self.submit(|_| ())?;
        let (sender, done) = oneshot::channel();
        self.queue.on_submitted_work_done(move || _ = sender.send(()));
        self.wait_for(done).await
    }

    /// Waits for a callback on work that has been submitted, and reports any failure so far.
    pub async fn wait_for<T>(&self, callback: oneshot::Receiver<T>) -> Result<T> {
        self.drain()?;
        let outcome = callback.await;
        let undecided = std::mem::take(&mut *lock(&self.undecided));
        for verdict in undecided {
            verdict.await?;
        }
        self.ensure_alive()?;
        outcome.map_err(|_| error!(Device, "wgpu dropped queued work without finishing it"))
    }

    /// Blocks until submitted work has finished. A browser cannot, and runs callbacks by itself.
    pub fn drain(&self) -> Result<()> {
        // `wgpu::Device::poll` panics on a lost device, where the layer below returns an error.
        #[cfg(not(target_family = "wasm"))]
        if let Some(core) = self.device.as_core() {
            let (start, is_busy) =
                (std::time::Instant::now(), |status: wgpu::PollStatus| !status.is_queue_empty());
            while start.elapsed() < self.spin && core.poll(wgpu::wgt::PollType::Poll).is_ok_and(is_busy) {}
            let polled = core.poll(wgpu::wgt::PollType::wait_indefinitely());
            polled.map_err(|cause| error!(Device, "waiting for the wgpu device failed: {cause}"))?;
        }
        self.ensure_alive()
    }

    fn ensure_alive(&self) -> Result<()> {
        // The callback comes only with the next wait.
        #[cfg(not(target_family = "wasm"))]
        if self.device.as_core().is_some_and(|core| !core.is_valid()) {
            self.failure.get_or_init(|| "it was destroyed, or its driver failed".to_owned());
        }
        self.failure.get().map_or(Ok(()), |reason| Err(error!(Device, "the wgpu device is lost: {reason}")))
    }
}

fn poll_once(verdict: &mut Verdict) -> Poll<Result<()>> {
    verdict.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}
