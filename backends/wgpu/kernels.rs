//! The backend's part of the manifest.

use super::NAME;
use super::adapter::Abilities;
use crate::element::DataType;
use crate::manifest::{Cost, Kernel, Scratch, Strategy};
use crate::problem::{Operation, Signature};

/// Register tiles, in WGSL that every device accepts.
const TILED: &str = "tiled";
/// The same with `dot4I8Packed`, for int4.
pub(super) const DOT4: &str = "dot4";
/// A few rows of A by a K-major B that goes straight from memory to registers.
pub(super) const STREAM: &str = "stream";
/// A workgroup for each row, and no product.
pub(super) const ROWS: &str = "rows";

/// The threads of every workgroup, which is the most that WebGPU promises.
pub(super) const THREADS: u32 = 256;

/// The side of a block, in which all data moves.
const BLOCK: u32 = 4;

/// The cells in one step of A, and in one of B: a block for each of half the threads.
const PANEL_CELLS: u32 = BLOCK * BLOCK * THREADS / 2;

/// The workgroup memory of a block for each thread, which is all that WebGPU promises.
const WORKGROUP_BYTES: usize = (BLOCK * BLOCK * THREADS) as usize * size_of::<u32>();

/// The widest load.
const CHUNK_BYTES: usize = 16;

/// Each square tile's side, and the share of the large tile's speed that it reaches.
const TILES: [(u32, f64); 2] = [(128, 1.0), (64, 0.55)];

/// Each streaming tile's rows and columns, and its share of the best speed. The narrow one spreads
/// a small N over the device but reads A more often, and the tall one holds more registers.
const STREAM_TILES: [([u32; 2], f64); 3] = [([4, 32], 1.0), ([4, 8], 0.7), ([8, 32], 0.95)];

/// Every wgpu kernel, whichever device may run it.
pub(crate) fn manifest() -> Vec<Kernel> {
    let serve = |signature: Signature| match signature.operation {
        Operation::Quantize => vec![quantizer(signature)],
        Operation::Narrow => Vec::new(),
        _ => [tiled_kernels(signature), stream_kernels(signature)].concat(),
    };
    Signature::all().flat_map(serve).collect()
}

/// What all kernels share. Costs are estimates for one multiprocessor of a discrete GPU.
fn base(family: &'static str, signature: Signature, tile: [u32; 3]) -> Kernel {
    let mut kernel = Kernel::new(NAME, family, signature, tile);
    kernel.cost = Cost { tile_ns: 1000.0, store_bytes_per_ns: 15.0, launch_ns: 5000.0, ..Cost::default() };
    if family != ROWS {
        (kernel.stages, kernel.derives_table, kernel.shared_memory) = (2, true, WORKGROUP_BYTES);
    }
    kernel
}

fn quantizer(signature: Signature) -> Kernel {
    let word_codes = u32::BITS / signature.d.bits() as u32;
    Kernel { shared_memory: size_of::<u32>(), ..base(ROWS, signature, [1, 1, THREADS * word_codes]) }
}

fn tiled_kernels(signature: Signature) -> Vec<Kernel> {
    let input = signature.a.data_type;
    let families: &[_] = if signature.operation == Operation::Int4 { &[TILED, DOT4] } else { &[TILED] };
    let strategies: &[_] = match signature.operation {
        Operation::Softmax | Operation::LogSoftmax => {
            &[Strategy::OnePass, Strategy::Recompute, Strategy::Finalize].map(Some)
        }
        _ => &[None],
    };
    let mut kernels = Vec::new();
    for family in families {
        for tile in TILES {
            for alignment in [quad_bytes(input), input.bytes(1)] {
                let describe = |&strategy| tiled(family, signature, tile, alignment, strategy);
                kernels.extend(strategies.iter().map(describe));
            }
        }
    }
    kernels
}

fn tiled(
    family: &'static str,
    signature: Signature,
    (side, speed): (u32, f64),
    alignment: usize,
    strategy: Option<Strategy>,
) -> Kernel {
    let tile_k = PANEL_CELLS / side * cell_elements(signature.a.data_type);
    let mut kernel = Kernel { alignment, strategy, ..base(family, signature, [side, side, tile_k]) };
    let ops_per_ns = match (family, signature.operation) {
        (DOT4, _) => 600.0,
        (_, Operation::Int4) => 130.0,
        _ => 230.0,
    };
    let loader_speed = if is_aligned(&kernel) { 1.0 } else { 0.8 };
    kernel.cost.ops_per_ns = ops_per_ns * speed * loader_speed;
    kernel.cost.bytes_per_ns *= loader_speed;
    if signature.operation.is_softmax() {
        // About thirty instructions for a logit, since special values are told by their bits.
        kernel.cost.exponentials_per_ns = 5.0;
        if strategy != Some(Strategy::OnePass) {
            kernel.scratch = Scratch::RowPartials { span: side };
        }
    }
    kernel
}

fn stream_kernels(signature: Signature) -> Vec<Kernel> {
    let element = signature.a.data_type.bytes(1);
    // The alignment of A, the inputs that share a scale, and the share of the best speed.
    let loaders: &[_] = match signature.operation {
        Operation::Gemm if signature.k_major() == [true, true] => &[(CHUNK_BYTES, 16, 1.0)],
        Operation::W4A16 => &[(CHUNK_BYTES, 32, 1.0), (CHUNK_BYTES, 16, 0.9), (element, 16, 0.35)],
        _ => &[],
    };
    let mut kernels = Vec::new();
    for ([rows, columns], tile_speed) in STREAM_TILES {
        let team_size = THREADS * BLOCK / columns;
        let tile = [rows, columns, team_size * chunk_elements(signature.b.data_type)];
        for &(alignment, scale_span, loader_speed) in loaders {
            let mut kernel =
                Kernel { alignment, scale_span, row_step: BLOCK, ..base(STREAM, signature, tile) };
            // Each element of A is widened for only four columns, where a square tile shares that work.
            kernel.cost.ops_per_ns = 110.0 * tile_speed * loader_speed;
            if signature.operation == Operation::W4A16 {
                kernel.cost.unpacks_per_ns = 50.0;
            }
            kernels.push(kernel);
        }
    }
    kernels
}

/// The kernel as a device with `abilities` can run it, if it can.
pub(super) fn fit(mut kernel: Kernel, abilities: Abilities) -> Option<Kernel> {
    if let Some(limit) = abilities.loop_limit {
        // Finding the tile and the epilogue take a few hundred turns.
        const OTHER_TURNS: u32 = 1000;
        kernel.max_k = ((limit - OTHER_TURNS) / turns_per_step(&kernel) * kernel.tile[2]) as usize;
    }
    (abilities.packed_dot || kernel.family != DOT4).then_some(kernel)
}

/// The loop turns that a thread takes for one step along K.
fn turns_per_step(kernel: &Kernel) -> u32 {
    let Signature { a, b, .. } = kernel.signature;
    // An inner loop takes one more turn to leave, and one of the loop around it.
    match kernel.family {
        STREAM => chunk_elements(b.data_type) / chunk_elements(a.data_type) + 2,
        // Two for the magnitudes and one for the codes.
        ROWS => 3,
        _ => depth(kernel) / BLOCK + 2,
    }
}

fn chunk_elements(data_type: DataType) -> u32 {
    (8 * CHUNK_BYTES / data_type.bits()) as u32
}

/// The elements along K that a square tile's mainloop holds in one word.
fn cell_elements(input: DataType) -> u32 {
    if input == DataType::S4 { 4 } else { 1 }
}

/// The stored size of four cells, which an aligned kernel reads with one load.
pub(super) fn quad_bytes(input: DataType) -> usize {
    input.bytes(4 * cell_elements(input) as usize)
}

/// The cells in one step along K.
pub(super) fn depth(kernel: &Kernel) -> u32 {
    kernel.tile[2] / cell_elements(kernel.signature.a.data_type)
}

pub(super) fn is_aligned(kernel: &Kernel) -> bool {
    kernel.alignment >= quad_bytes(kernel.signature.a.data_type)
}
