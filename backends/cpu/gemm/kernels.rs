//! The backend's part of the manifest.

use warpweft::backend::{Capability, Scratch};
use warpweft::manifest::{Kernel, Strategy};
use warpweft::quant::Codes;
use warpweft::{DataType, Operation, Problem, Signature};

use super::epilogue;
use super::softmax::Partial;

/// Each tile, with a core's rough rate on it. Large ones widen and pack each input fewer times;
/// small ones give every core a share of a small problem.
const TILES: [([u32; 3], f64); 3] = [([512, 512, 256], 90.0), ([128, 256, 256], 84.0), ([32, 64, 256], 68.0)];

/// Quantising runs as a task, so this only names its kernel.
const QUANTIZER_TILE: [u32; 3] = [8, 1, 256];

/// Every CPU kernel.
pub(crate) fn manifest() -> Vec<Kernel> {
    let beside_f32 = Problem::new(Operation::W4A16, DataType::F32, [[1; 3]]).signature();
    Signature::all().chain([beside_f32]).flat_map(kernels_for).collect()
}

const CAPABILITIES: [Capability; 3] =
    [Capability::SizesOnDevice, Capability::FewerRows, Capability::BlockScales];

fn kernels_for(signature: Signature) -> Vec<Kernel> {
    let plain = |tile| {
        let mut kernel = Kernel::new("cpu", "simd", signature, tile);
        kernel.capabilities = CAPABILITIES.into_iter().chain(epilogue::capabilities()).collect();
        if signature.operation == Operation::W4A16 {
            let packed = Codes::all().filter(|codes| codes.are_packed_beside(signature.a.data_type));
            kernel.capabilities.extend(packed.map(Capability::Weights));
        }
        kernel
    };
    let strategies = match signature.operation {
        Operation::Quantize => return vec![plain(QUANTIZER_TILE)],
        Operation::Softmax | Operation::LogSoftmax => {
            [Strategy::OnePass, Strategy::Recompute, Strategy::Finalize].map(Some).to_vec()
        }
        _ => vec![None],
    };
    let kernel = |strategy, (tile, ops_per_ns): ([u32; 3], f64)| {
        let mut kernel = plain(tile).with_rates(ops_per_ns, 8.0, 4.0);
        (kernel.row_step, kernel.strategy) = (1, strategy);
        if reduces_rows(&kernel) && strategy != Some(Strategy::OnePass) {
            kernel.scratch = Scratch::AlongN { span: tile[1], bytes: size_of::<Partial>() as u32 };
        }
        kernel
    };
    strategies.into_iter().flat_map(|strategy| TILES.map(|tile| kernel(strategy, tile))).collect()
}

pub(super) fn reduces_rows(kernel: &Kernel) -> bool {
    matches!(kernel.signature.operation, Operation::Softmax | Operation::LogSoftmax | Operation::LogSumExp)
}
