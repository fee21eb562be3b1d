//! The parts of a shader that bring a step of A and B to workgroup memory.

use super::kernels::{COOP, INT8_RUN, chunk_elements, is_aligned};
use crate::backend::Kernel;
use crate::backends::wgpu::runtime::THREADS;
use crate::backends::wgpu::runtime::abilities::Abilities;
use crate::backends::wgpu::runtime::shader::{Shader, constant, each, files, number};
use crate::base::DataType;
use crate::spec::{GemmSpec, Meaning, Operation, Role, WeightFormat, Zeros};

pub const FETCHED: &str = "ptr<function, Fetched>";

/// A's type. Narrow floats learn theirs at run time, and take eight places to a chunk as bf16 does.
fn input_type(kernel: &Kernel) -> DataType {
    if kernel.signature.operation == Operation::Narrow {
        DataType::BF16
    } else {
        kernel.signature.a.data_type
    }
}

/// The type and the extents of a step, and the bindings that every loader reads.
pub fn inputs(kernel: &Kernel) -> Shader {
    let input = input_type(kernel);
    let tile = ["TILE_M", "TILE_N", "TILE_K"].into_iter().zip(kernel.tile);
    tile.map(|(name, extent)| number(name, extent)).sum::<Shader>().binds([Role::A, Role::B])
        + constant("INPUT_TYPE", format_args!("{input:?}"))
        + number("INPUT_BITS", input.bits() as u32)
}

pub fn reordered() -> Shader {
    files!("gemm/load/reordered").binds([Role::WeightOrder])
}

pub fn loader(kernel: &Kernel, spec: &GemmSpec, abilities: Abilities) -> Shader {
    let [a_is_k_major, b_is_k_major] = kernel.signature.k_major();
    let fill = match (kernel.signature.operation, spec.b.weights) {
        (Operation::Narrow, _) => {
            files!("common/codes", "gemm/narrow/load").binds([Role::AScales, Role::BScales])
        }
        (Operation::W4A16, Some(format)) if kernel.rounds_activations => rounded(kernel, format),
        (Operation::W4A16, Some(format)) => decoded(kernel, format, abilities),
        _ => plain(kernel),
    };
    inputs(kernel)
        + constant("A_IS_K_MAJOR", a_is_k_major)
        + constant("B_IS_K_MAJOR", b_is_k_major)
        + files!("gemm/load/chunks")
        + if is_aligned(kernel) { files!("gemm/load/aligned") } else { files!("gemm/load/unaligned") }
        + fill
}

fn plain(kernel: &Kernel) -> Shader {
    let rounds = rounds(kernel, kernel.tile[1]);
    rounds_of_a(kernel, files!("gemm/load/ordered_activations"))
        + number("B_ROUNDS", rounds)
        + files!("gemm/load/plain")
        + each("fetch_b", &[FETCHED, "Cursor", "u32", "u32"], rounds)
        + each("cut_b", &[FETCHED, "u32", "u32"], rounds)
        + each("stash_b", &[FETCHED, "u32"], rounds)
}

fn decoded(kernel: &Kernel, format: WeightFormat, abilities: Abilities) -> Shader {
    // Only the least aligned kernels are given reordered weights.
    let activations = match is_aligned(kernel) {
        true => files!("gemm/load/ordered_activations"),
        false => reordered() + files!("gemm/load/reordered_activations"),
    };
    let is_plain = format.codes.meaning() == Meaning::Integer && format.codes.high_bits() == 0;
    let rounds_once = abilities.fuses_halves || format.zeros != Zeros::Offsets;
    let in_pairs = is_plain && rounds_once && kernel.family == COOP && input_type(kernel) == DataType::F16;
    rounds_of_a(kernel, activations)
        + packed(kernel, format)
        + if in_pairs { files!("gemm/decode/pairs") } else { files!("gemm/decode/eights") }
        + files!("gemm/load/decoded")
        + each("stash_eight", &[FETCHED, "u32", "u32"], stretch(kernel) / 8)
}

fn rounded(kernel: &Kernel, format: WeightFormat) -> Shader {
    fetch_a(INT8_RUN / chunk_elements(input_type(kernel)))
        + packed(kernel, format)
        + files!("gemm/load/floats", "gemm/int8/load")
        + each("stash_run", &[FETCHED, "u32"], stretch(kernel) / INT8_RUN)
}

/// The chunks that each thread takes of a panel with so many rows or columns.
fn rounds(kernel: &Kernel, extent: u32) -> u32 {
    (extent * kernel.tile[2]).div_ceil(THREADS * chunk_elements(input_type(kernel)))
}

fn rounds_of_a(kernel: &Kernel, activations: Shader) -> Shader {
    let rounds = rounds(kernel, kernel.tile[0]);
    activations
        + files!("gemm/load/rounds_of_a")
        + fetch_a(rounds)
        + each("stash_a", &[FETCHED, "u32"], rounds)
}

fn fetch_a(rounds: u32) -> Shader {
    number("A_ROUNDS", rounds)
        + each("fetch_a", &[FETCHED, "Tile", "Cursor", "u32", "u32"], rounds)
        + each("cut_a", &[FETCHED, "u32", "u32"], rounds)
}

/// The places of one column of packed weights that each thread takes.
fn stretch(kernel: &Kernel) -> u32 {
    kernel.tile[1] * kernel.tile[2] / THREADS
}

fn packed(kernel: &Kernel, format: WeightFormat) -> Shader {
    let stretch = stretch(kernel);
    // The longest part of a stretch that never crosses a group.
    let scale_span = stretch.min(1 << format.stored_group_size().trailing_zeros());
    let (chunks, spans) =
        ((stretch * format.codes.line_bits() as u32).div_ceil(u128::BITS), stretch / scale_span);
    number("STRETCH", stretch)
        + number("SCALE_SPAN", scale_span)
        + number("CODE_CHUNKS", chunks)
        + number("SPANS", spans)
        + files!("gemm/load/lines", "gemm/load/packed")
        + each("fetch_codes", &[FETCHED, "Loader", "u32"], chunks)
        + each("fetch_span", &[FETCHED, "Loader", "u32"], spans)
}
