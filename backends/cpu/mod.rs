//! The CPU backend: the scheduler's tiles on the caller's thread and rayon's, multiplied with the processor's vectors.
//!
//! A launch has finished when it returns, so there is never queued work to wait for. The backend uses
//! only the crate's public API, and `tests/layers.rs` builds it as one from outside.

#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(dead_code, unused_variables, reason = "no vectors are used on other processors")
)]

mod attention;
mod gemm;
mod runtime;
mod tasks;

use std::future::ready;
use std::ptr::NonNull;
use std::sync::Arc;

use warpweft::Result;
use warpweft::backend::task::Task;
use warpweft::backend::{Backend, Buffer, DeviceInfo, Pending, Program};
use warpweft::manifest::{Kernel, Selection};

pub(crate) use self::gemm::manifest;
pub(crate) use self::runtime::Vectors;
use self::runtime::{Allocation, Ledger, system_field};

pub(crate) struct Cpu {
    info: DeviceInfo,
    kernels: Vec<Kernel>,
    ledger: Arc<Ledger>,
    vectors: Vectors,
}

impl Cpu {
    pub fn open() -> Result<Self> {
        Vectors::from_environment().map(Self::new)
    }

    pub fn new(vectors: Vectors) -> Self {
        let threads = rayon::current_num_threads();
        let ledger = Ledger::of_this_machine();
        let name = system_field("/proc/cpuinfo", "model name");
        let mut info = DeviceInfo::new("cpu", name.unwrap_or_else(|| std::env::consts::ARCH.into()));
        info.abilities = vec![("threads", threads.to_string()), ("vectors", vectors.to_string())];
        (info.compute_units, info.memory_bytes) = (threads as u32, ledger.capacity());
        Self { info, kernels: manifest(), ledger: Arc::new(ledger), vectors }
    }
}

impl Backend for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Allocation::zeroed(&self.ledger, bytes, self.vectors).map(Buffer::new)
    }

    unsafe fn borrow(&self, bytes: &[u8], owner: Arc<dyn Send + Sync>) -> Option<Buffer> {
        // SAFETY: the caller's promises.
        Some(Buffer::new(unsafe { Allocation::borrowed(bytes.into(), Some(owner), self.vectors) }))
    }

    unsafe fn wrap(&self, bytes: NonNull<[u8]>) -> Option<Buffer> {
        // SAFETY: the caller's promises.
        Some(Buffer::new(unsafe { Allocation::borrowed(bytes, None, self.vectors) }))
    }

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: no other call uses the bytes, and no launch outlives its call.
        unsafe { buffer.get::<Allocation>()?.write(offset, bytes) }
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        Box::pin(ready(buffer.get::<Allocation>().and_then(|memory| memory.read(offset, target))))
    }

    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>> {
        Ok(Box::new(gemm::Tiled::new(selection)))
    }

    fn compile_task(&self, task: &Task) -> Result<Box<dyn Program>> {
        match *task {
            Task::Attend(task) => Ok(Box::new(attention::Attender(task))),
            Task::Append(task) => Ok(Box::new(attention::Appender(task))),
            _ => tasks::compile(task),
        }
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(ready(Ok(())))
    }
}
