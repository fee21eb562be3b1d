//! The backend's part of the manifest.

use std::sync::LazyLock;

use super::{carry, epilogue, weights};
use crate::backend::{Kernel, RateTable, Scratch, Strategy};
use crate::backends::wgpu::NAME;
use crate::backends::wgpu::runtime::THREADS;
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::base::{DataType, MAX_EXTENT};
use crate::spec::{Capability, Codes, Operation, Signature};

/// What `warpweft calibrate` fitted on an H100. The rates only rank kernels, so they stand for other GPUs too.
static RATES: LazyLock<RateTable> = LazyLock::new(|| RateTable::built_in(include_str!("h100.json")));

/// Register tiles, in WGSL that every device accepts.
const TILED: &str = "tiled";
/// The same with `dot4I8Packed`, for int4 and for activations that are rounded to int8.
pub const DOT4: &str = "dot4";
/// Cooperative matrices, for f16 and for what can be brought to it: bf16, int4 and packed weights.
pub const COOP: &str = "coop";
/// A few rows of A by a K-major B that goes straight from memory to registers.
pub const STREAM: &str = "stream";
/// The names under which [`Operation::Quantize`] is planned. It runs as a task.
pub const ROWS: &str = "rows";

/// The side of a block, in which all data moves.
const BLOCK: u32 = 4;

/// The cells in one step of A, and in one of B: a block for each of half the threads.
const PANEL_CELLS: u32 = BLOCK * BLOCK * THREADS / 2;

/// The workgroup memory of a block for each thread, which is all that WebGPU promises.
const WORKGROUP_BYTES: usize = (BLOCK * BLOCK * THREADS) as usize * size_of::<u32>();

/// The widest load.
const CHUNK_BYTES: usize = 16;

/// The sides of the square tiles.
const TILES: [u32; 2] = [128, 64];

/// The rows and columns of the streaming tiles. A narrow one spreads a small N over the device but reads A more often, and a
/// tall one holds more registers but shares its work on B.
const STREAM_TILES: [[u32; 2]; 8] = [[1, 32], [1, 16], [2, 16], [4, 32], [4, 16], [4, 8], [8, 32], [16, 32]];

/// The shallower ones fit in 32 KiB, and those that are wider than high are strips.
const COOP_TILES: [[u32; 3]; 7] = [
    [128, 128, 64],
    [128, 128, 32],
    [64, 64, 128],
    [64, 64, 64],
    [32, 128, 64],
    [16, 128, 128],
    [16, 128, 64],
];

/// Those for int8 activations, which give every thread one block.
const INT8_TILES: [[u32; 3]; 2] = [[64, 64, 128], [16, 256, 64]];

/// The activations that share a scale when they are rounded to int8.
pub const INT8_RUN: u32 = 32;

/// Products of int4 reach 64, so sums of this many stay far inside the whole numbers that f32 holds.
const EXACT_DEPTH: usize = 1 << 17;

/// Every wgpu kernel, whichever device may run it. Of two with the same rates, the more special comes first and is picked.
pub fn manifest() -> Vec<Kernel> {
    let serve = |signature: Signature| match signature.operation {
        Operation::Quantize => vec![quantizer(signature)],
        Operation::Narrow => narrow_kernels(signature),
        _ => [tiled_kernels, cooperative_kernels, stream_kernels].map(|list| list(signature)).concat(),
    };
    Signature::valid().flat_map(serve).map(rated).collect()
}

fn rated(mut kernel: Kernel) -> Kernel {
    if kernel.family != ROWS {
        kernel.cost.rates = *RATES.of(&kernel).expect("it has wgpu's kernels");
    }
    kernel
}

/// What all kernels share.
fn base(family: &'static str, signature: Signature, tile: [u32; 3]) -> Kernel {
    let mut kernel = Kernel::new(NAME, family, signature, tile);
    kernel.capabilities = vec![Capability::FewerRows];
    if family != ROWS {
        (kernel.stages, kernel.shared_memory) = (2, WORKGROUP_BYTES);
        kernel.capabilities.push(Capability::SizesOnDevice);
        kernel.capabilities.extend(packed_codes(signature).map(Capability::Weights));
        kernel
            .capabilities
            .extend((signature.operation == Operation::Narrow).then_some(Capability::BlockScales));
        kernel.capabilities.extend(epilogue::capabilities(signature));
        kernel.capabilities.dedup();
        // A softmax's later passes know nothing of splits.
        if carry::serves(&kernel) && !signature.operation.is_softmax() {
            kernel.capabilities.push(Capability::SplitK);
            (kernel.cost.adds_splits_apart, kernel.cost.slack_of_sums) = (true, carry::WIDEST_ALIGNMENT);
        }
        kernel.takes_picks = epilogue::takes_steps(signature) && signature.operation != Operation::Int4;
        // The scales of packed weights are read four columns at a time.
        kernel.gate_multiple = if signature.operation == Operation::W4A16 { BLOCK } else { 1 };
    }
    kernel
}

/// The kinds of weights that a signature's products may have.
fn packed_codes(Signature { operation, a, .. }: Signature) -> impl Iterator<Item = Codes> {
    Codes::all().filter(move |codes| operation == Operation::W4A16 && codes.are_packed_beside(a.data_type))
}

fn quantizer(signature: Signature) -> Kernel {
    let word_codes = u32::BITS / signature.d.bits() as u32;
    Kernel { shared_memory: size_of::<u32>(), ..base(ROWS, signature, [1, 1, THREADS * word_codes]) }
}

fn tiled_kernels(signature: Signature) -> Vec<Kernel> {
    let families: &[_] = if signature.operation == Operation::Int4 { &[TILED, DOT4] } else { &[TILED] };
    let tiles = TILES.map(|side| [side, side, PANEL_CELLS / side * cell_elements(signature.a.data_type)]);
    let kernels = families.iter().flat_map(|family| tiles.map(|tile| base(family, signature, tile)));
    kernels.flat_map(|kernel| variants(&kernel)).collect()
}

/// One loader serves every type and alignment.
fn narrow_kernels(signature: Signature) -> Vec<Kernel> {
    let mut kernels = tiled_kernels(signature);
    kernels.retain(|kernel| !is_aligned(kernel));
    kernels.into_iter().map(|kernel| Kernel { alignment: signature.least_alignment(), ..kernel }).collect()
}

fn cooperative_kernels(signature: Signature) -> Vec<Kernel> {
    let (operation, input) = (signature.operation, signature.a.data_type);
    if input == DataType::F32 {
        return Vec::new();
    }
    let describe = |tile @ [rows, columns, depth]: [u32; 3]| {
        let mut kernel = base(COOP, signature, tile);
        // The panels of f16 and one sheet of f32, with 16 bytes of padding for each line.
        let [sheet_rows, sheet_columns] = sheet(&kernel);
        let [a_is_k_major, b_is_k_major] = signature.k_major();
        let lines = if a_is_k_major { rows } else { depth } + if b_is_k_major { columns } else { depth };
        let bytes = (rows + columns) * 2 * depth + lines * 16 + sheet_rows * (4 * sheet_columns + 16);
        kernel.shared_memory = bytes as usize;
        if input == DataType::BF16 {
            // An exponent and a scale for each line, and a flag.
            kernel.shared_memory += 8 * (rows + columns) as usize + 16;
        }
        kernel
    };
    let tallest_strip = match signature.k_major() {
        [true, true] if operation.is_softmax() => 16,
        [true, true] => 32,
        _ => 0,
    };
    let serves = |kernel: &Kernel| !is_strip(kernel) || kernel.tile[0] <= tallest_strip;
    let kernels = COOP_TILES.into_iter().map(describe).filter(serves);
    kernels.flat_map(|kernel| variants(&kernel)).collect()
}

/// A tile that goes through workgroup memory, with each loader and each strategy for softmax.
fn variants(plain: &Kernel) -> Vec<Kernel> {
    let Signature { operation, a, .. } = plain.signature;
    let strategies: &[_] = match operation {
        Operation::Softmax | Operation::LogSoftmax => {
            &[Strategy::OnePass, Strategy::Recompute, Strategy::Finalize].map(Some)
        }
        _ => &[None],
    };
    let mut kernels = Vec::new();
    for alignment in [CHUNK_BYTES, a.data_type.bytes(1)] {
        for &strategy in strategies {
            let mut kernel = Kernel { alignment, strategy, ..plain.clone() };
            if operation.is_softmax() && strategy != Some(Strategy::OnePass) {
                kernel.scratch = Scratch::AlongN { span: plain.tile[1], bytes: 8 };
            }
            kernels.push(kernel);
        }
    }
    kernels
}

fn stream_kernels(signature: Signature) -> Vec<Kernel> {
    let element = signature.a.data_type.bytes(1);
    // The alignment of A and the inputs that share a scale.
    let loaders: &[_] = match signature.operation {
        Operation::Gemm if signature.k_major() == [true, true] => &[(CHUNK_BYTES, 16)],
        Operation::W4A16 => &[(CHUNK_BYTES, 32), (CHUNK_BYTES, 16), (element, 16)],
        _ => &[],
    };
    // The elements of a line of B that a thread takes at once.
    let mut pieces = Vec::from_iter(packed_codes(signature).map(weights::piece));
    pieces.extend(pieces.is_empty().then(|| chunk_elements(signature.b.data_type)));
    pieces.sort_by(|left, right| right.cmp(left));
    pieces.dedup();
    let mut kernels = Vec::new();
    for (piece, [rows, columns]) in
        pieces.into_iter().flat_map(|piece| STREAM_TILES.map(|tile| (piece, tile)))
    {
        let tile = [rows, columns, team_size(columns) * piece];
        for &(alignment, scale_span) in loaders.iter().filter(|loader| loader.1 <= piece.max(16)) {
            let mut kernel =
                Kernel { alignment, scale_span, row_step: rows.min(BLOCK), ..base(STREAM, signature, tile) };
            // Shorter pieces spread one row's short K over more threads.
            let longest = if rows == 1 { 2 * piece } else { piece };
            let takes = |codes| (piece..=longest).contains(&weights::piece(codes));
            kernel.capabilities.retain(|able| !matches!(able, Capability::Weights(codes) if !takes(*codes)));
            kernel.shared_memory = WORKGROUP_BYTES * block_rows(&kernel) as usize / BLOCK as usize;
            kernel.cost.streams_b = true;
            // Few slices of A leave registers for a second workgroup.
            kernel.cost.blocks_per_unit =
                if rows <= 4 && rows * slices_in_a_piece(&kernel) <= 8 { 2 } else { 1 };
            kernels.push(kernel);
        }
    }
    kernels
}

/// Those that a device with `abilities` has beyond the manifest, for callers who allow int8 activations.
pub fn rounding_kernels(signature: Signature, abilities: Abilities) -> Vec<Kernel> {
    let describe = |tile @ [rows, columns, depth]: [u32; 3]| {
        let mut kernel = Kernel {
            alignment: CHUNK_BYTES,
            scale_span: INT8_RUN,
            rounds_activations: true,
            // The codes of each run, and its two factors.
            shared_memory: (depth / INT8_RUN * (rows * (INT8_RUN + 8) + columns * (INT8_RUN / 2 + 8)))
                as usize,
            ..base(DOT4, signature, tile)
        };
        kernel
            .capabilities
            .retain(|able| !matches!(able, Capability::Weights(codes) if *codes != Codes::Integers));
        rated(kernel)
    };
    let tiles = INT8_TILES.into_iter().filter(|_| signature.operation == Operation::W4A16);
    tiles.filter_map(|tile| offer(describe(tile), abilities)).collect()
}

/// The rows of a block that a tile can have.
pub fn block_rows(kernel: &Kernel) -> u32 {
    kernel.tile[0].min(BLOCK)
}

/// The threads of a streaming tile that share four of its columns.
fn team_size(columns: u32) -> u32 {
    THREADS * BLOCK / columns
}

/// The chunks of a row of A that meet what a streaming thread takes of a line of B at once.
pub fn slices_in_a_piece(kernel: &Kernel) -> u32 {
    kernel.tile[2] / team_size(kernel.tile[1]) / chunk_elements(kernel.signature.a.data_type)
}

/// The kernels that a device with `abilities` runs.
pub fn offered(abilities: Abilities) -> Vec<Kernel> {
    manifest().into_iter().filter_map(|kernel| offer(kernel, abilities)).collect()
}

/// A kernel that can take K in parts is not held to what one dispatch takes.
fn offer(kernel: Kernel, abilities: Abilities) -> Option<Kernel> {
    let kernel = fit(kernel, abilities)?;
    Some(if carry::serves(&kernel) { Kernel { max_k: MAX_EXTENT, ..kernel } } else { kernel })
}

/// The kernel as one dispatch on a device with `abilities` can run it, if it can.
pub fn fit(mut kernel: Kernel, abilities: Abilities) -> Option<Kernel> {
    if kernel.family == COOP && kernel.signature.operation == Operation::Int4 {
        kernel.max_k = EXACT_DEPTH;
    }
    if let Some(limit) = abilities.loop_limit.filter(|_| kernel.family != ROWS) {
        // Finding the tile and the epilogue take a few hundred turns.
        const OTHER_TURNS: u32 = 1000;
        let steps = (limit - OTHER_TURNS) / turns_per_step(&kernel);
        kernel.max_k = kernel.max_k.min((steps * kernel.tile[2]) as usize);
    }
    let has_features = match kernel.family {
        DOT4 => abilities.packed_dot,
        // A driver with a loop limit would spend it on a few steps of these.
        COOP => abilities.matrices.is_some() && abilities.loop_limit.is_none(),
        _ => true,
    };
    (has_features && kernel.shared_memory <= abilities.workgroup_bytes).then_some(kernel)
}

/// The loop turns that a thread takes for one step along K.
fn turns_per_step(kernel: &Kernel) -> u32 {
    // An inner loop takes one more turn to leave, and one of the loop around it.
    match kernel.family {
        // Of its two loops over a chunk, the one that is not taken costs a turn too.
        STREAM => slices_in_a_piece(kernel) + 3,
        _ => depth(kernel) / BLOCK + 2,
    }
}

pub fn chunk_elements(data_type: DataType) -> u32 {
    (8 * CHUNK_BYTES / data_type.bits()) as u32
}

/// The elements along K that a square tile's mainloop holds in one word.
fn cell_elements(input: DataType) -> u32 {
    if input == DataType::S4 { 4 } else { 1 }
}

/// The cells in one step along K.
pub fn depth(kernel: &Kernel) -> u32 {
    kernel.tile[2] / cell_elements(kernel.signature.a.data_type)
}

pub fn is_aligned(kernel: &Kernel) -> bool {
    kernel.alignment == CHUNK_BYTES
}

/// Whether a cooperative tile is a few rows high, and so has no square of threads.
pub fn is_strip(kernel: &Kernel) -> bool {
    kernel.family == COOP && kernel.tile[0] < kernel.tile[1]
}

/// The rows and columns of a cooperative tile's sums that pass through workgroup memory at once.
pub fn sheet(kernel: &Kernel) -> [u32; 2] {
    if is_strip(kernel) { [kernel.tile[0], kernel.tile[1]] } else { [32, 64] }
}
