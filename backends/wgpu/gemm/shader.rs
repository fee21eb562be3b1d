//! The shaders of a kernel's passes: a loader and a mainloop, before one of the epilogue's stages.

use super::dispatch::{ABSENT, PARAMETERS, TABLE};
use super::epilogue::{self, Stage};
use super::kernels::{COOP, DOT4, STREAM, block_rows, depth, is_aligned, is_strip, sheet, slices_in_a_piece};
use super::loader::{FETCHED, inputs, loader, reordered};
use super::{carry, weights};
use crate::backend::Kernel;
use crate::backends::wgpu::runtime::abilities::{Abilities, Matrices};
use crate::backends::wgpu::runtime::shader::{
    Binding, Shader, constant, each, files, matrix_types, number, shouted, slots,
};
use crate::base::DataType;
use crate::spec::{Gate, GemmSpec, Operation, Role, Signature};

const SUMS: &str = "ptr<function, Sums>";

pub struct Pass {
    pub whole: Shader,
    /// The shaders that add parts of K to the [carry] and that finish them, if the pass can take K so.
    pub in_parts: Option<[Shader; 2]>,
    /// Whether it takes the tiles from the last to the first.
    pub runs_backwards: bool,
}

/// A kernel's passes for a device with `abilities`, in order. A launch that `has_one_group` has its sizes on the host.
///
/// A pass holds only the constants that it needs, so kernels can share the later ones.
pub fn passes(kernel: &Kernel, spec: &GemmSpec, has_one_group: bool, abilities: Abilities) -> Vec<Pass> {
    let entry = |spec, runs_backwards| {
        // Only a streaming tile is short enough for finding it to matter.
        constant("STREAMS_ONE_GROUP", has_one_group && kernel.family == STREAM)
            + number("BLOCK_ROWS", block_rows(kernel))
            + entry(spec, runs_backwards)
    };
    let decoder =
        || spec.b.weights.map(|format| weights::parts(format, spec.a.format.data_type)).unwrap_or_default();
    let pass = |stage| match stage {
        Stage::Follows { shader, runs_backwards } => Pass {
            whole: entry(spec, runs_backwards) + fragment(kernel) + shader,
            in_parts: None,
            runs_backwards,
        },
        Stage::Multiplies(finish) if kernel.family == STREAM => Pass {
            whole: entry(spec, false) + decoder() + stream(kernel, abilities) + finish,
            in_parts: None,
            runs_backwards: false,
        },
        Stage::Multiplies(finish) => {
            let (start, product) =
                (entry(spec, false) + fragment(kernel), decoder() + product(kernel, spec, abilities));
            let add = files!("gemm/carry/places", "gemm/carry/add").binds([Binding::Written(carry::BINDING)]);
            let carried = files!("gemm/carry/places", "gemm/carry/finish")
                .binds([Binding::Read(carry::BINDING)])
                + each("add_part", &["ptr<function, Blocks>", "u32", "u32"], 4);
            // An epilogue may use the product's workgroup memory.
            let last = start.clone() + product.clone().unbound() + finish.clone() + carried;
            let in_parts = Some([start.clone() + product.clone() + add, last]);
            Pass { whole: start + product + finish + files!("gemm/whole"), in_parts, runs_backwards: false }
        }
    };
    epilogue::stages(kernel, spec, abilities).into_iter().map(pass).collect()
}

/// The shader of each of a kernel's passes, with its plainest epilogue and in the lowest tier that has it.
#[cfg(any(test, feature = "cli"))]
pub fn plainest(kernel: &Kernel) -> Vec<Shader> {
    let matrices = (kernel.family == COOP).then_some(Matrices { side: 16, subgroups: [8; 2] });
    let abilities = Abilities { halves: matrices.is_some(), matrices, ..Abilities::BASELINE };
    passes(kernel, &samples(kernel)[0], false, abilities).into_iter().map(|pass| pass.whole).collect()
}

/// Products that between them have every part that a kernel may be given. The first is the plainest.
#[cfg(any(test, feature = "cli"))]
pub fn samples(kernel: &Kernel) -> Vec<GemmSpec> {
    let mut plain = GemmSpec::labelled(kernel.signature);
    let mut formats = weights::samples(kernel).filter(|_| kernel.signature.operation == Operation::W4A16);
    plain.b.weights = formats.next();
    let epilogues = epilogue::samples(kernel, plain).into_iter();
    let with_format = |format| {
        let mut spec = plain;
        spec.set_weights(format);
        spec
    };
    epilogues.chain(formats.map(with_format)).collect()
}

/// What every pass starts with.
fn entry(spec: &GemmSpec, runs_backwards: bool) -> Shader {
    let is_interleaved = spec.epilogue.gate.map(Gate::is_interleaved);
    let matrices = match spec.picks {
        Some(_) => files!("gemm/matrices/picked").binds([Role::Ids]),
        None => files!("gemm/matrices/own"),
    };
    let extra =
        |role: Role| Some(number(format_args!("EXTRA_{}", shouted(role)), role.place()?.extra()? as u32));
    Role::all().filter_map(extra).sum::<Shader>()
        + number("ABSENT", ABSENT)
        + constant("RUNS_BACKWARDS", runs_backwards)
        + files!("common/block", "common/divide", "common/element", "gemm/schedule", "gemm/dispatch")
            .binds([TABLE, PARAMETERS])
        + constant("HAS_HALVES", is_interleaved == Some(false))
        + constant("IS_INTERLEAVED", is_interleaved == Some(true))
        + files!("gemm/gate/columns")
        + matrices
}

/// Each thread's blocks of a tile of D.
fn fragment(kernel: &Kernel) -> Shader {
    number("TILE_HEIGHT", kernel.tile[0]) + number("TILE", kernel.tile[1]) + files!("gemm/fragment")
}

/// The loader and the mainloop of a tile that goes through workgroup memory.
fn product(kernel: &Kernel, spec: &GemmSpec, abilities: Abilities) -> Shader {
    let multiplier = match abilities.matrices.filter(|_| kernel.family == COOP) {
        Some(matrices) => cooperative(kernel, matrices, abilities),
        None if kernel.rounds_activations => {
            files!("gemm/panels/words", "gemm/mainloop/dot4", "gemm/int8/mainloop")
        }
        None => constant("UNROLLS", abilities.unrolls) + register_tiles(kernel),
    };
    loader(kernel, spec, abilities) + files!("gemm/mainloop/steps") + multiplier
}

fn cooperative(kernel: &Kernel, matrices: Matrices, abilities: Abilities) -> Shader {
    const MOST_LAYERS: u32 = 4;
    const RIGHTS: &str = "ptr<function, Rights>";
    let sheet = sheet(kernel);
    let crew = matrices.crew(sheet, most_in_crew(kernel, matrices));
    let [rows, columns] = [0, 1].map(|axis| kernel.tile[axis] / matrices.side / crew[axis]);
    let pair = |name, [height, width]: [u32; 2]| constant(name, format_args!("vec2u({width}u, {height}u)"));
    let layers = if abilities.unrolls { MOST_LAYERS.min(kernel.tile[2] / matrices.side) } else { 1 };
    matrix_types(matrices)
        + number("LAYERS_IN_A_TURN", layers)
        + pair("SHEET", sheet)
        + pair("CREW", crew)
        + number("SHARE_ROWS", rows)
        + number("SHARE_COLUMNS", columns)
        + files!("gemm/panels/halves")
        + match kernel.signature.a.data_type {
            DataType::BF16 => files!("gemm/halves/bf16"),
            DataType::S4 => files!("gemm/halves/s4"),
            _ => files!("gemm/halves/f16"),
        }
        + slots(abilities.open_vectors)
        + files!("gemm/mainloop/cooperative")
        + each("load_column", &[RIGHTS, "u32"], columns)
        + each("multiply_matrix", &[SUMS, "Left", RIGHTS, "u32"], columns)
        + each("multiply_row", &[SUMS, RIGHTS, "u32"], rows)
        + each("multiply_layer", &[SUMS, "u32"], layers)
        + each("stage_matrix", &[SUMS, "vec2u"], rows * columns)
        + if is_strip(kernel) { files!("gemm/mainloop/strip") } else { files!("gemm/mainloop/square") }
}

/// Four subgroups load a third less of a large tile than eight do. Only the plainest product has the registers for their sums.
fn most_in_crew(kernel: &Kernel, Matrices { side, .. }: Matrices) -> u32 {
    let Signature { operation, a, .. } = kernel.signature;
    let is_plainest = (operation, a.data_type) == (Operation::Gemm, DataType::F16) && is_aligned(kernel);
    if is_plainest && (kernel.tile[0], side) == (128, 16) { 4 } else { u32::MAX }
}

fn register_tiles(kernel: &Kernel) -> Shader {
    let cells = match (kernel.family, kernel.signature.operation) {
        (DOT4, _) => files!("gemm/load/s4", "gemm/mainloop/dot4"),
        (_, Operation::Int4) => files!("gemm/load/s4", "gemm/mainloop/bytes"),
        _ => files!("gemm/load/floats", "gemm/mainloop/fma"),
    };
    number("DEPTH", depth(kernel))
        + cells
        + files!("gemm/panels/words", "gemm/panels/cells", "gemm/mainloop/register_tiles")
}

/// The loaders and the mainloop of a streaming tile.
fn stream(kernel: &Kernel, abilities: Abilities) -> Shader {
    /// The slices of rows of A for which a thread has registers.
    const MOST_WORDS: u32 = 16;
    let rows = kernel.tile[0];
    let slices = if abilities.unrolls { slices_in_a_piece(kernel).min(MOST_WORDS / rows) } else { 1 };
    let a = if is_aligned(kernel) {
        files!("gemm/stream/aligned")
    } else {
        reordered() + files!("gemm/stream/reordered")
    };
    let b = match kernel.signature.operation {
        Operation::W4A16 => number("SCALE_SPAN", kernel.scale_span) + files!("gemm/stream/weights"),
        _ => files!("gemm/stream/floats"),
    };
    inputs(kernel)
        + files!("gemm/load/floats", "gemm/load/lines", "gemm/stream/chunks")
        + a
        + b
        + number("SLICES_IN_A_TURN", slices)
        + files!("gemm/mainloop/stream")
        + each("fetch_row", &[FETCHED, "Rows", "Inputs", "u32"], rows)
        + each("fetch_slice", &[FETCHED, "Tile", "Rows", "u32"], slices)
        + each("add_row", &[SUMS, FETCHED, "Slice", "Rows", "u32"], rows)
        + each("add_slice", &[SUMS, FETCHED, "Chunks", "Rows", "u32"], slices)
}
