//! Putting a kernel's WGSL together.
//!
//! A shader is a stub of constants, followed by files that meet at fixed function names:
//!
//! | Function | Called by | Defined in |
//! | --- | --- | --- |
//! | `run_tile` | `dispatch.wgsl` | `gemm.wgsl`, `mainloop/stream.wgsl`, or another pass |
//! | `mainloop`, `multiply_add` | `gemm.wgsl`, the mainloop | `mainloop/` |
//! | `fetch`, `unpack` | `mainloop/register_tiles.wgsl` | `load/plain.wgsl`, `load/weight_panels.wgsl` |
//! | `read_quad`, `widen`, `fetch_activations` | the loaders | `load/` |
//! | `fetch_chunks`, `slice_of`, `read_inputs` | `mainloop/stream.wgsl` | `stream/` |
//! | `epilogue` | `gemm.wgsl` | `epilogue/store.wgsl`, `softmax/logits.wgsl` |
//! | `finish_block` | `epilogue/store.wgsl`, `mainloop/stream.wgsl` | `epilogue/` |
//! | `finish_band`, `finish_row` | `softmax/logits.wgsl`, `softmax/combine.wgsl` | `softmax/` |
//! | `store_run`, `read_d_word` | `store/block.wgsl`, `load/gather.wgsl` | `store/` |

use std::fmt::Display;

use super::kernels::{DOT4, ROWS, STREAM, THREADS, depth, is_aligned, quad_bytes};
use crate::element::DataType;
use crate::manifest::{Kernel, Strategy};
use crate::problem::Operation;

/// The text of files in `shaders/`.
macro_rules! files {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../shaders/", $name, ".wgsl")), "\n"),+)
    };
}

/// One of a kernel's shaders. Its entry point is `main`.
pub(super) struct Pass {
    pub source: String,
    /// Whether it takes the tiles from the last to the first.
    pub runs_backwards: bool,
}

impl Pass {
    fn new(parts: &[&str], runs_backwards: bool) -> Self {
        let types = DataType::ALL.map(|data_type| number(format_args!("{data_type:?}"), data_type as u32));
        let stub = [types.concat(), number("THREADS", THREADS), constant("RUNS_BACKWARDS", runs_backwards)];
        let shared = files!("schedule", "dispatch", "block", "element");
        Self { source: stub.concat() + shared + &parts.concat(), runs_backwards }
    }

    fn forwards(parts: &[&str]) -> Self {
        Self::new(parts, false)
    }
}

/// A kernel's passes, in order.
///
/// A pass holds only the constants that it needs, so kernels can share the later ones.
pub(super) fn passes(kernel: &Kernel) -> Vec<Pass> {
    let only = |parts: &[&str]| vec![Pass::forwards(parts)];
    match kernel.family {
        ROWS => only(&[&input(kernel), files!("store/masked", "quantize")]),
        STREAM => only(&[&output(kernel), &stream(kernel), finish(kernel)]),
        _ if kernel.signature.operation.is_softmax() => softmax_passes(kernel),
        _ => only(&[&square_tile(kernel), &product(kernel), files!("epilogue/store"), finish(kernel)]),
    }
}

/// The WGSL of each of a kernel's passes.
#[cfg(any(test, feature = "cli"))]
pub(super) fn sources(kernel: &Kernel) -> Vec<String> {
    passes(kernel).into_iter().map(|pass| pass.source).collect()
}

/// The WGSL of the pass that goes first when the sizes lie on the device. All kernels share it.
pub(super) fn derive_source() -> String {
    number("THREADS", THREADS) + files!("schedule", "derive")
}

fn softmax_passes(kernel: &Kernel) -> Vec<Pass> {
    let logarithm = constant("LOGARITHM", kernel.signature.operation == Operation::LogSoftmax);
    let arithmetic = logarithm + files!("softmax/partial");
    let common = square_tile(kernel) + &arithmetic;
    let logits = [&common, &product(kernel), files!("epilogue/add_c", "softmax/logits")].concat();
    let multiply = |epilogue: &str| Pass::forwards(&[&logits, epilogue]);
    let adjust = || {
        Pass::forwards(&[
            &number("TILE", kernel.tile[0]),
            &arithmetic,
            files!("softmax/combine", "softmax/adjust"),
        ])
    };
    match kernel.strategy {
        Some(Strategy::OnePass) => vec![multiply(files!("softmax/one_pass"))],
        Some(Strategy::Recompute) => {
            let pass = |is_last| multiply(&(constant("IS_LAST_PASS", is_last) + files!("softmax/recompute")));
            vec![pass(false), adjust(), pass(true)]
        }
        Some(Strategy::Finalize) => {
            let rescale = Pass::new(&[&common, files!("softmax/rescale")], true);
            vec![multiply(files!("softmax/finalize")), adjust(), rescale]
        }
        None => {
            let rows = Pass::forwards(&[&common, files!("softmax/combine", "softmax/logsumexp_rows")]);
            vec![multiply(files!("softmax/logsumexp")), rows]
        }
    }
}

fn constant(name: impl Display, value: impl Display) -> String {
    format!("const {name} = {value};\n")
}

fn number(name: impl Display, value: u32) -> String {
    constant(name, format_args!("{value}u"))
}

/// A's type.
fn input(kernel: &Kernel) -> String {
    let input = kernel.signature.a.data_type;
    constant("INPUT_TYPE", format_args!("{input:?}")) + &number("INPUT_BITS", input.bits() as u32)
}

/// Access to C, D and the sides.
fn output(kernel: &Kernel) -> String {
    let output = kernel.signature.d;
    let store =
        if output.bits() == 16 { files!("store/masked", "store/halves") } else { files!("store/words") };
    constant("OUTPUT_TYPE", format_args!("{output:?}"))
        + files!("load/sides", "load/gather", "store/block")
        + store
}

/// What a pass needs in which each thread has blocks of a square tile of D.
fn square_tile(kernel: &Kernel) -> String {
    output(kernel) + &number("TILE", kernel.tile[0]) + files!("fragment")
}

/// The loader and the mainloop of a square tile.
fn product(kernel: &Kernel) -> String {
    let (operation, input_type) = (kernel.signature.operation, kernel.signature.a.data_type);
    let [a_is_k_major, b_is_k_major] = kernel.signature.k_major();
    let stub = [
        input(kernel),
        number("TILE_K", kernel.tile[2]),
        number("DEPTH", depth(kernel)),
        constant("A_IS_K_MAJOR", a_is_k_major),
        constant("B_IS_K_MAJOR", b_is_k_major),
        format!("alias StoredQuad = vec{}u;\n", quad_bytes(input_type) / size_of::<u32>()),
    ];
    let read = if is_aligned(kernel) { files!("load/aligned") } else { files!("load/unaligned") };
    let weights = files!("load/lines", "load/weights", "load/weight_panels");
    let fill = match (operation, is_aligned(kernel)) {
        (Operation::W4A16, true) => [weights, files!("load/aligned_activations")].concat(),
        (Operation::W4A16, false) => {
            [weights, files!("load/reordered", "load/reordered_activations")].concat()
        }
        _ => files!("load/plain").to_owned(),
    };
    let cells = match (kernel.family, operation) {
        (DOT4, _) => files!("load/s4", "mainloop/dot4"),
        (_, Operation::Int4) => files!("load/s4", "mainloop/bytes"),
        _ => files!("load/floats", "mainloop/fma"),
    };
    [&stub.concat(), files!("load/panels"), read, &fill, cells, files!("mainloop/register_tiles", "gemm")]
        .concat()
}

/// The loaders and the mainloop of a streaming tile.
fn stream(kernel: &Kernel) -> String {
    let tile = ["TILE_M", "TILE_N", "TILE_K"].into_iter().zip(kernel.tile);
    let stub: String = tile.map(|(name, extent)| number(name, extent)).collect();
    let a = if is_aligned(kernel) {
        files!("stream/aligned")
    } else {
        files!("load/reordered", "stream/reordered")
    };
    let b = match kernel.signature.operation {
        Operation::W4A16 => {
            number("SCALE_SPAN", kernel.scale_span) + files!("load/weights", "stream/weights")
        }
        _ => files!("stream/floats").to_owned(),
    };
    stub + &input(kernel)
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
