//! The CPU backend: the scheduler's tiles on rayon's threads, multiplied in f32 by the `gemm` crate.
//!
//! A launch has finished when it returns, so there is never queued work to wait for.

mod mainloop;
mod memory;
mod narrow;
mod operand;
mod product;
mod program;
mod quantize;
mod softmax;
mod weights;

use std::future::ready;
use std::sync::Arc;

use crate::backend::{Backend, Buffer, DeviceInfo, Pending, Program};
use crate::error::Result;
use crate::manifest::{Cost, Kernel, Scratch, Selection, Strategy};
use crate::problem::{Operation, Signature};
use memory::{Allocation, Ledger};

/// Each tile, with a core's rough rate on it. Large ones widen and pack each input fewer times;
/// small ones give every core a share of a small problem.
const TILES: [([u32; 3], f64); 3] = [([512, 512, 256], 90.0), ([128, 256, 256], 70.0), ([32, 64, 256], 35.0)];

/// A few whole rows at a time.
const QUANTIZER_TILE: [u32; 3] = [8, 1, 256];

/// Every CPU kernel.
pub(crate) fn manifest() -> Vec<Kernel> {
    Signature::all().flat_map(kernels_for).collect()
}

fn kernels_for(signature: Signature) -> Vec<Kernel> {
    let plain = |tile| Kernel::new("cpu", "simd", signature, tile);
    let strategies = match signature.operation {
        Operation::Quantize => return vec![plain(QUANTIZER_TILE)],
        Operation::Softmax | Operation::LogSoftmax => {
            [Strategy::OnePass, Strategy::Recompute, Strategy::Finalize].map(Some).to_vec()
        }
        _ => vec![None],
    };
    let kernel = |strategy, (tile, ops_per_ns): ([u32; 3], f64)| Kernel {
        row_step: 1,
        derives_table: true,
        strategy,
        scratch: match signature.operation.is_softmax() && strategy != Some(Strategy::OnePass) {
            true => Scratch::RowPartials { span: tile[1] },
            false => Scratch::None,
        },
        cost: Cost { ops_per_ns, bytes_per_ns: 8.0, store_bytes_per_ns: 4.0, ..Cost::default() },
        ..plain(tile)
    };
    strategies.into_iter().flat_map(|strategy| TILES.map(|tile| kernel(strategy, tile))).collect()
}

pub(crate) struct Cpu {
    info: DeviceInfo,
    kernels: Vec<Kernel>,
    ledger: Arc<Ledger>,
}

impl Cpu {
    pub fn open() -> Result<Self> {
        let threads = rayon::current_num_threads();
        let ledger = Ledger::of_this_machine();
        let name = memory::system_field("/proc/cpuinfo", "model name");
        let info = DeviceInfo {
            abilities: vec![("threads", threads.to_string())],
            compute_units: threads as u32,
            memory_bytes: ledger.capacity(),
            ..DeviceInfo::new("cpu", name.unwrap_or_else(|| std::env::consts::ARCH.into()))
        };
        Ok(Self { info, kernels: manifest(), ledger: Arc::new(ledger) })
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
        Allocation::zeroed(&self.ledger, bytes).map(Buffer::new)
    }

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: no other call uses the bytes, and no launch outlives its call.
        unsafe { buffer.get::<Allocation>()?.write(offset, bytes) }
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        Box::pin(ready(buffer.get::<Allocation>().and_then(|memory| memory.read(offset, target))))
    }

    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>> {
        Ok(Box::new(program::Tiled { kernel: selection.kernel.clone() }))
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(ready(Ok(())))
    }
}
