//! The backend's part of the manifest.

use super::NAME;
use super::adapter::Abilities;
use crate::element::DataType;
use crate::manifest::{Cost, Kernel, Scratch};
use crate::problem::{Operation, Signature};

/// Register tiles, in WGSL that every device accepts.
const TILED: &str = "tiled";
/// The same with `dot4I8Packed`, for int4.
pub(super) const DOT4: &str = "dot4";

/// The threads of every workgroup, which is the most that WebGPU promises.
pub(super) const THREADS: u32 = 256;

/// The cells in one step of A, and in one of B: a 4x4 block for each of half the threads.
const PANEL_CELLS: u32 = 16 * THREADS / 2;

/// Each tile's side, and the share of the large tile's speed that it reaches.
const TILES: [(u32, f64); 2] = [(128, 1.0), (64, 0.55)];

/// Every wgpu kernel, whichever device may run it.
pub(crate) fn manifest() -> Vec<Kernel> {
    let mut kernels = Vec::new();
    for signature in Signature::all().filter(|s| {
        matches!(
            (s.operation, s.d),
            (Operation::Gemm | Operation::Softmax, _) | (Operation::Int4, crate::DataType::I32)
        )
    }) {
        let input = signature.a.data_type;
        let families: &[_] = if signature.operation == Operation::Int4 { &[TILED, DOT4] } else { &[TILED] };
        for family in families {
            for tile in TILES {
                for alignment in [quad_bytes(input), input.bytes(1)] {
                    kernels.push(describe(family, signature, tile, alignment));
                }
            }
        }
    }
    kernels
}

fn describe(
    family: &'static str,
    signature: Signature,
    (side, speed): (u32, f64),
    alignment: usize,
) -> Kernel {
    let input = signature.a.data_type;
    let tile_k = PANEL_CELLS / side * cell_elements(input);
    let mut kernel = Kernel::new(NAME, family, signature, [side, side, tile_k]);
    kernel.stages = 2;
    kernel.derives_table = true;
    kernel.alignment = alignment;
    kernel.shared_memory = 2 * PANEL_CELLS as usize * size_of::<u32>();
    if signature.operation == Operation::Softmax {
        kernel.scratch = Scratch::RowPartials { span: side };
    }
    // Estimates for one multiprocessor of a discrete GPU.
    let ops_per_ns = match (family, signature.operation) {
        (DOT4, _) => 600.0,
        (_, Operation::Int4) => 130.0,
        _ => 230.0,
    };
    let loader_speed = if is_aligned(&kernel) { 1.0 } else { 0.8 };
    kernel.cost = Cost {
        ops_per_ns: ops_per_ns * speed * loader_speed,
        bytes_per_ns: 30.0 * loader_speed,
        tile_ns: 1000.0,
        store_bytes_per_ns: 15.0,
        launch_ns: 5000.0,
        ..Cost::default()
    };
    kernel
}

/// The kernel as a device with `abilities` can run it, if it can.
pub(super) fn fit(mut kernel: Kernel, abilities: Abilities) -> Option<Kernel> {
    if let Some(limit) = abilities.loop_limit {
        // Finding the tile and the epilogue take a few hundred turns.
        const OTHER_TURNS: u32 = 1000;
        // One for each four cells, one to leave that loop, and one of the loop around it.
        let turns_per_step = depth(&kernel) / 4 + 2;
        kernel.max_k = ((limit - OTHER_TURNS) / turns_per_step * kernel.tile[2]) as usize;
    }
    (abilities.packed_dot || kernel.family != DOT4).then_some(kernel)
}

/// The elements along K that the mainloop holds in one word.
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
