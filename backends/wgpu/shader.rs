//! Putting a kernel's WGSL together.
//!
//! A shader is a stub of constants, followed by files that meet at fixed function names:
//!
//! | Function | Called by | Defined in |
//! | --- | --- | --- |
//! | `enrol` | `dispatch.wgsl` | `member/` |
//! | `run_tile` | `dispatch.wgsl` | `gemm.wgsl`, `mainloop/`, or another pass |
//! | `mainloop`, `multiply_panels`, `multiply_add` | `gemm.wgsl`, `mainloop/` | `mainloop/` |
//! | `start_loader`, `fetch`, `cut_step`, `stash` | `mainloop/steps.wgsl` | `load/plain.wgsl`, `load/decoded.wgsl`, `narrow/load.wgsl` |
//! | `read_chunk`, `widen`, `fetch_activations` | the loaders | `load/` |
//! | `stash_chunk`, `read_slot`, `write_slot` | the loaders, `softmax/logits.wgsl` | `panels/` |
//! | `fetch_chunks`, `slice_of`, `read_inputs` | `mainloop/stream.wgsl` | `stream/` |
//! | `epilogue` | `gemm.wgsl` | `epilogue/store.wgsl`, `softmax/logits.wgsl`, `narrow/store.wgsl` |
//! | `finish_block` | `epilogue/store.wgsl`, `mainloop/` | `epilogue/` |
//! | `finish_band`, `finish_row` | `softmax/logits.wgsl`, `softmax/combine.wgsl` | `softmax/` |
//! | `store_run`, `store_whole_run`, `read_d` | `store/block.wgsl`, `load/gather.wgsl` | `store/` |

use std::fmt::Display;

use super::abilities::{Abilities, Matrices};
use super::kernels::{COOP, DOT4, ROWS, STREAM, THREADS, chunk_elements, depth, is_aligned, is_strip, sheet};
use super::unroll::unrolled;
use crate::backend::{Kernel, Strategy};
use crate::base::DataType;
use crate::spec::Operation;

/// The text of files in `shaders/`.
macro_rules! files {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../shaders/", $name, ".wgsl")), "\n"),+)
    };
}

/// One of a kernel's shaders. Its entry point is `main`.
pub(crate) struct Pass {
    pub source: String,
    /// Whether it takes the tiles from the last to the first.
    pub runs_backwards: bool,
}

/// A kernel's passes for a device with `abilities`, in order.
///
/// A pass holds only the constants that it needs, so kernels can share the later ones.
pub(crate) fn passes(kernel: &Kernel, abilities: Abilities) -> Vec<Pass> {
    let writer = Writer { kernel, abilities };
    let parts = match kernel.family {
        ROWS => input(kernel) + files!("store/masked", "quantize"),
        STREAM => writer.output() + &stream(kernel) + finish(kernel),
        _ if kernel.signature.d.is_narrow() => {
            let access = files!("load/sides", "load/gather", "store/masked", "fragment", "narrow/store");
            outline(kernel) + access + &writer.product() + finish(kernel)
        }
        _ if kernel.signature.operation.is_softmax() => return writer.softmax_passes(),
        _ => writer.blocks() + &writer.product() + files!("epilogue/store") + finish(kernel),
    };
    vec![Pass::new(&[&parts], false)]
}

/// The WGSL of each of a kernel's passes, in the lowest tier that has the kernel.
#[cfg(any(test, feature = "cli"))]
pub(crate) fn sources(kernel: &Kernel) -> Vec<String> {
    let matrices = (kernel.family == COOP).then_some(Matrices { side: 16, subgroups: [THREADS / 32; 2] });
    let abilities = Abilities { halves: matrices.is_some(), matrices, ..Abilities::BASELINE };
    passes(kernel, abilities).into_iter().map(|pass| pass.source).collect()
}

/// The WGSL of the pass that goes first when the sizes lie on the device. All kernels share it.
pub(crate) fn derive_source() -> String {
    number("THREADS", THREADS) + files!("schedule", "derive")
}

pub(crate) fn halves_probe() -> String {
    complete(files!("element", "store/native_halves", "probe/halves"))
}

pub(crate) fn matrices_probe(matrices: Matrices) -> String {
    complete(&(matrix_types(matrices) + files!("probe/matrices")))
}

impl Pass {
    fn new(parts: &[&str], runs_backwards: bool) -> Self {
        let shared = files!("schedule", "dispatch", "block", "element");
        let text = constant("RUNS_BACKWARDS", runs_backwards) + shared + &parts.concat();
        Self { source: complete(&text), runs_backwards }
    }
}

/// Puts before `text` what every shader has, and the extensions that this one turns out to use.
fn complete(text: &str) -> String {
    let (extensions, member) = match (text.contains("coop_mat"), text.contains("vec4h")) {
        (true, _) => ("enable f16;\nenable wgpu_cooperative_matrix;\n", files!("member/subgroup")),
        (false, true) => ("enable f16;\n", files!("member/thread")),
        (false, false) => ("", files!("member/thread")),
    };
    let types = DataType::ALL.map(|data_type| number(format_args!("{data_type:?}"), data_type as u32));
    [extensions, &types.concat(), &number("THREADS", THREADS), member, text].concat()
}

/// The parts of a kernel's text that depend on the device.
struct Writer<'a> {
    kernel: &'a Kernel,
    abilities: Abilities,
}

impl Writer<'_> {
    fn softmax_passes(&self) -> Vec<Pass> {
        let kernel = self.kernel;
        let logarithm = constant("LOGARITHM", kernel.signature.operation == Operation::LogSoftmax);
        let arithmetic = logarithm + files!("softmax/partial");
        let common = self.blocks() + &arithmetic;
        let logits = [&common, &self.product(), files!("epilogue/add_c", "softmax/logits")].concat();
        let multiply = |epilogue: &str| Pass::new(&[&logits, epilogue], false);
        let tile = outline(kernel);
        let adjust = || Pass::new(&[&tile, &arithmetic, files!("softmax/combine", "softmax/adjust")], false);
        match kernel.strategy {
            Some(Strategy::OnePass) => vec![multiply(files!("softmax/one_pass"))],
            Some(Strategy::Recompute) => {
                let pass =
                    |is_last| multiply(&(constant("IS_LAST_PASS", is_last) + files!("softmax/recompute")));
                vec![pass(false), adjust(), pass(true)]
            }
            Some(Strategy::Finalize) => {
                let rescale = Pass::new(&[&common, files!("softmax/rescale")], true);
                vec![multiply(files!("softmax/finalize")), adjust(), rescale]
            }
            None => {
                let rows = Pass::new(&[&common, files!("softmax/combine", "softmax/logsumexp_rows")], false);
                vec![multiply(files!("softmax/logsumexp")), rows]
            }
        }
    }

    /// Access to C, D and the sides.
    fn output(&self) -> String {
        let output = self.kernel.signature.d;
        let run = |array| alias("Run", if self.abilities.open_vectors { "vec4<Stored>" } else { array });
        let store = match (output.bits(), self.abilities.halves) {
            (16, false) => files!("store/masked", "store/halves").to_owned(),
            (16, true) => run("array<Stored, 4>") + files!("store/runs", "store/native_halves"),
            _ => run("Words") + files!("store/runs", "store/words"),
        };
        constant("OUTPUT_TYPE", format_args!("{output:?}"))
            + files!("load/sides", "load/gather", "store/block")
            + &store
    }

    /// What a pass needs in which each thread has blocks of a tile of D.
    fn blocks(&self) -> String {
        self.output() + &outline(self.kernel) + files!("fragment")
    }

    /// The loader and the mainloop of a tile that goes through workgroup memory.
    fn product(&self) -> String {
        let kernel = self.kernel;
        let multiplier = match self.abilities.matrices.filter(|_| kernel.family == COOP) {
            Some(matrices) => cooperative(kernel, matrices, self.abilities.open_vectors),
            None => constant("UNROLLS", self.abilities.unrolls) + &register_tiles(kernel),
        };
        let shape = match kernel.family {
            COOP if is_strip(kernel) => files!("mainloop/strip", "gemm"),
            COOP => files!("mainloop/square", "gemm"),
            _ => files!("gemm"),
        };
        loader(kernel) + files!("mainloop/steps") + &multiplier + shape
    }
}

fn constant(name: impl Display, value: impl Display) -> String {
    format!("const {name} = {value};\n")
}

fn number(name: impl Display, value: u32) -> String {
    constant(name, format_args!("{value}u"))
}

fn alias(name: &str, meaning: impl Display) -> String {
    format!("alias {name} = {meaning};\n")
}

/// A's type. Narrow floats learn theirs at run time, and take eight places to a chunk as bf16 does.
fn input_type(kernel: &Kernel) -> DataType {
    if kernel.signature.operation == Operation::Narrow {
        DataType::BF16
    } else {
        kernel.signature.a.data_type
    }
}

fn input(kernel: &Kernel) -> String {
    let input = input_type(kernel);
    constant("INPUT_TYPE", format_args!("{input:?}")) + &number("INPUT_BITS", input.bits() as u32)
}

/// A tile of D, for the passes that do not multiply too.
fn outline(kernel: &Kernel) -> String {
    number("TILE_HEIGHT", kernel.tile[0]) + &number("TILE", kernel.tile[1])
}

fn extents(kernel: &Kernel) -> String {
    let tile = ["TILE_M", "TILE_N", "TILE_K"].into_iter().zip(kernel.tile);
    tile.map(|(name, extent)| number(name, extent)).collect()
}

fn matrix_types(Matrices { side, subgroups: [fewest, most] }: Matrices) -> String {
    let types = [("Left", "f16, A"), ("Right", "f16, B"), ("Total", "f32, C")];
    types.map(|(name, role)| alias(name, format_args!("coop_mat{side}x{side}<{role}>"))).concat()
        + &number("MATRIX", side)
        + &number("FEWEST_SUBGROUPS", fewest)
        + &number("MOST_SUBGROUPS", most)
}

/// What fills the panels.
fn loader(kernel: &Kernel) -> String {
    let [a_is_k_major, b_is_k_major] = kernel.signature.k_major();
    let layouts = constant("A_IS_K_MAJOR", a_is_k_major) + &constant("B_IS_K_MAJOR", b_is_k_major);
    let read = if is_aligned(kernel) { files!("load/aligned") } else { files!("load/unaligned") };
    let weights = files!("load/lines", "narrow/codes", "load/weights", "load/decoded");
    let fill: &[_] = match (kernel.signature.operation, is_aligned(kernel)) {
        (Operation::W4A16, true) => &[weights, files!("load/aligned_activations")],
        (Operation::W4A16, false) => &[weights, files!("load/reordered", "load/reordered_activations")],
        (Operation::Narrow, _) => &[files!("narrow/codes", "narrow/load")],
        _ => &[files!("load/plain")],
    };
    let round_elements = THREADS * chunk_elements(input_type(kernel));
    let [rows, columns, depth] = kernel.tile;
    let [a_rounds, b_rounds] = [rows, columns].map(|extent| (extent * depth).div_ceil(round_elements));
    let fill = with_counts(&fill.concat(), [("A_ROUNDS", a_rounds), ("B_ROUNDS", b_rounds)]);
    input(kernel) + &extents(kernel) + &layouts + files!("load/operands") + read + &fill
}

/// Declares `counts`, and unrolls the loops up to them.
fn with_counts(text: &str, counts: [(&str, u32); 2]) -> String {
    counts.map(|(name, count)| number(name, count)).concat() + &unrolled(text, &counts)
}

fn cooperative(kernel: &Kernel, matrices: Matrices, open_vectors: bool) -> String {
    let sheet = sheet(kernel);
    let crew = matrices.crew(sheet);
    let [rows, columns] = [0, 1].map(|axis| kernel.tile[axis] / matrices.side / crew[axis]);
    let pair = |name, [height, width]: [u32; 2]| constant(name, format_args!("vec2u({width}u, {height}u)"));
    matrix_types(matrices)
        + &pair("SHEET", sheet)
        + &pair("CREW", crew)
        + files!("panels/halves")
        + if open_vectors { files!("panels/vectors") } else { files!("panels/scalars") }
        + &with_counts(files!("mainloop/cooperative"), [("SHARE_ROWS", rows), ("SHARE_COLUMNS", columns)])
}

fn register_tiles(kernel: &Kernel) -> String {
    let cells = match (kernel.family, kernel.signature.operation) {
        (DOT4, _) => files!("load/s4", "mainloop/dot4"),
        (_, Operation::Int4) => files!("load/s4", "mainloop/bytes"),
        _ => files!("load/floats", "mainloop/fma"),
    };
    number("DEPTH", depth(kernel)) + cells + files!("panels/cells", "mainloop/register_tiles")
}

/// The loaders and the mainloop of a streaming tile.
fn stream(kernel: &Kernel) -> String {
    let a = if is_aligned(kernel) {
        files!("stream/aligned")
    } else {
        files!("load/reordered", "stream/reordered")
    };
    let b = match kernel.signature.operation {
        Operation::W4A16 => {
            number("SCALE_SPAN", kernel.scale_span) + files!("narrow/codes", "load/weights", "stream/weights")
        }
        _ => files!("stream/floats").to_owned(),
    };
    extents(kernel)
        + &input(kernel)
        + files!("load/floats", "load/lines", "stream/chunks")
        + a
        + &b
        + files!("mainloop/stream")
}

/// What becomes of a block of sums.
fn finish(kernel: &Kernel) -> &'static str {
    match (kernel.signature.operation, kernel.signature.d) {
        (_, DataType::I32) => files!("epilogue/exact"),
        (Operation::Int4, _) => files!("epilogue/add_c", "epilogue/scaled"),
        _ => files!("epilogue/add_c", "epilogue/linear"),
    }
}
