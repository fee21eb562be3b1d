//! Putting a kernel's WGSL together.
//!
//! A shader is a stub of constants, followed by files that meet at fixed function names:
//!
//! | Function | Called by | Defined in |
//! | --- | --- | --- |
//! | `run_tile` | `dispatch.wgsl` | `gemm.wgsl`, or a later pass |
//! | `read_quad`, `widen` | `load/panels.wgsl` | `load/` |
//! | `mainloop`, `multiply_add` | `gemm.wgsl`, the mainloop | `mainloop/` |
//! | `epilogue` | `gemm.wgsl` | `epilogue/` |
//! | `store_run`, `read_d_word` | `store/block.wgsl`, `load/gather.wgsl` | `store/` |

use super::kernels::{DOT4, THREADS, depth, is_aligned, quad_bytes};
use crate::element::DataType;
use crate::manifest::Kernel;
use crate::problem::Operation;

/// The text of files in `shaders/`.
macro_rules! files {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../shaders/", $name, ".wgsl")), "\n"),+)
    };
}

/// The WGSL of each of a kernel's passes, in order. Each has the entry point `main`.
///
/// A pass holds only the constants that it needs, so kernels can share the later ones.
pub(crate) fn sources(kernel: &Kernel) -> Vec<String> {
    let common = common(kernel);
    let product = [&common, &loader(kernel), mainloop(kernel), files!("gemm", "epilogue/combine")].concat();
    match kernel.signature.operation {
        Operation::Softmax => {
            let passes = [
                product + files!("epilogue/softmax"),
                common.clone() + files!("softmax/merge"),
                common + files!("softmax/rescale"),
            ];
            passes.map(|pass| pass + files!("softmax/partials")).into()
        }
        _ => vec![product + files!("epilogue/linear")],
    }
}

/// The WGSL of the pass that goes first when the sizes lie on the device. All kernels share it.
pub(super) fn derive_source() -> String {
    format!("const THREADS = {THREADS}u;\n") + files!("schedule", "derive")
}

/// What every pass has: the schedule, and access to C and D.
fn common(kernel: &Kernel) -> String {
    let (tile, output) = (kernel.tile[0], kernel.signature.d);
    let types = DataType::ALL.map(|data_type| format!("const {data_type:?} = {}u;\n", data_type as u32));
    let stub =
        format!("const THREADS = {THREADS}u;\nconst TILE = {tile}u;\nconst OUTPUT_TYPE = {output:?};\n");
    let shared = files!("schedule", "dispatch", "block", "element", "load/gather", "store/block");
    let store = if output.bits() == 16 { files!("store/halves") } else { files!("store/words") };
    [&types.concat(), &stub, shared, store].concat()
}

fn loader(kernel: &Kernel) -> String {
    let input = kernel.signature.a.data_type;
    let [a_is_k_major, b_is_k_major] = kernel.signature.k_major();
    let stub = [
        format!("const TILE_K = {}u;", kernel.tile[2]),
        format!("const DEPTH = {}u;", depth(kernel)),
        format!("const INPUT_TYPE = {input:?};"),
        format!("const INPUT_BITS = {}u;", input.bits()),
        format!("const A_IS_K_MAJOR = {a_is_k_major};"),
        format!("const B_IS_K_MAJOR = {b_is_k_major};"),
        format!("alias StoredQuad = vec{}u;\n", quad_bytes(input) / size_of::<u32>()),
    ];
    let read = if is_aligned(kernel) { files!("load/aligned") } else { files!("load/unaligned") };
    let widen = if input == DataType::S4 { files!("load/s4") } else { files!("load/floats") };
    [&stub.join("\n"), files!("load/panels"), read, widen].concat()
}

fn mainloop(kernel: &Kernel) -> &'static str {
    match (kernel.family, kernel.signature.operation) {
        (DOT4, _) => files!("mainloop/register_tiles", "mainloop/dot4"),
        (_, Operation::Int4) => files!("mainloop/register_tiles", "mainloop/bytes"),
        _ => files!("mainloop/register_tiles", "mainloop/fma"),
    }
}
