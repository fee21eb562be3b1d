//! A kernel's source: a stub of named constants that includes a loader, a multiplier, an epilogue,
//! a mainloop and its other passes.

use std::fmt::Write;

use super::family::Family;
use crate::element::DataType;
use crate::error::Result;
use crate::manifest::{Kernel, Scratch};
use crate::problem::Operation;
use crate::region::MAX_ALIGNMENT;

macro_rules! embed {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../../kernels/", $path)))),+]
    };
}

/// Every header, by the name it is included under.
pub const HEADERS: &[(&str, &str)] = embed![
    "derive.cuh",
    "element.cuh",
    "epilogue/exact.cuh",
    "epilogue/linear.cuh",
    "epilogue/row_partials.cuh",
    "epilogue/add_c.cuh",
    "epilogue/finish.cuh",
    "epilogue/softmax.cuh",
    "epilogue/split.cuh",
    "epilogue/store.cuh",
    "epilogue/store_staged.cuh",
    "fragment.cuh",
    "load/chunk.cuh",
    "load/cursor.cuh",
    "load/describe.cuh",
    "load/operand.cuh",
    "load/threads.cuh",
    "load/tma.cuh",
    "mainloop/ampere.cuh",
    "mainloop/hopper.cuh",
    "mainloop/ring.cuh",
    "multiply/fma.cuh",
    "multiply/mma.cuh",
    "multiply/wgmma_operands.cuh",
    "multiply/wgmma_s4.cuh",
    "multiply/wgmma_shared.cuh",
    "params.cuh",
    "passes/prepare.cuh",
    "passes/finalize.cuh",
    "passes/tile_rows.cuh",
    "passes/widen.cuh",
    "ptx/barrier.cuh",
    "ptx/launch.cuh",
    "ptx/mma.cuh",
    "ptx/shared.cuh",
    "ptx/tma.cuh",
    "ptx/wgmma.cuh",
    "ptx/wgmma_widths.cuh",
    "schedule.cuh",
];

pub const WRITE_TABLE: &str = include_str!("../../kernels/write_table.cu");

/// The name of a type in `kernels/element.cuh`.
fn type_name(data_type: DataType) -> String {
    format!("Type::{}", data_type.to_string().to_uppercase())
}

pub fn stub(kernel: &Kernel) -> Result<String> {
    let family = Family::of(kernel)?;
    let mut text = format!("// {kernel}\n#include \"element.cuh\"\n\n");
    for (kind, name, value) in constants(kernel, family) {
        let _ = writeln!(text, "constexpr {kind} {name} = {value};");
    }
    text.push('\n');
    for part in parts(kernel, family) {
        let _ = writeln!(text, "#include \"{part}.cuh\"");
    }
    Ok(text)
}

fn constants(kernel: &Kernel, family: Family) -> Vec<(&'static str, &'static str, String)> {
    let Kernel { signature, tile: [m, n, k], cluster: [cluster_m, cluster_n], .. } = *kernel;
    let transposed = family == Family::WgmmaTransposed;
    let [warps_x, warps_y] = family.warps(kernel.tile);
    let [a_is_k_major, b_is_k_major] = signature.k_major();
    let types = [("INPUT", signature.a.data_type), ("OUTPUT", signature.d)];
    let numbers = [
        ("TILE_M", m),
        ("TILE_N", n),
        ("TILE_K", k),
        ("CLUSTER_M", cluster_m),
        ("CLUSTER_N", cluster_n),
        ("STAGES", kernel.stages),
        ("WARPS_X", warps_x),
        ("WARPS_Y", warps_y),
        ("Y_STEP", if transposed { kernel.row_step } else { n }),
        ("SHARED_BYTES", kernel.shared_memory as u32),
    ];
    let switches = [
        ("TRANSPOSED", transposed),
        ("A_IS_K_MAJOR", a_is_k_major),
        ("B_IS_K_MAJOR", b_is_k_major),
        ("ALIGNED", kernel.alignment == MAX_ALIGNMENT),
        ("WIDENS_A", matches!(kernel.scratch, Scratch::WidenedA { .. })),
        ("SPLITS_K", kernel.splits_k),
        ("NATIVE_S4", family == Family::MmaS4),
    ];
    let types = types.map(|(name, value)| ("Type", name, type_name(value)));
    let numbers = numbers.map(|(name, value)| ("int", name, value.to_string()));
    let switches = switches.map(|(name, value)| ("bool", name, value.to_string()));
    [&types[..], &numbers, &switches].concat()
}

fn parts(kernel: &Kernel, family: Family) -> Vec<&'static str> {
    let multiplier = match (family.is_hopper(), kernel.signature.a.data_type) {
        (true, DataType::S4) => "multiply/wgmma_s4",
        (true, _) => "multiply/wgmma_shared",
        (false, DataType::F32) => "multiply/fma",
        (false, _) => "multiply/mma",
    };
    let epilogue = match kernel.signature.operation {
        Operation::Gemm => "epilogue/linear",
        Operation::Softmax => "epilogue/softmax",
        Operation::Int4 => "epilogue/exact",
    };
    let pipeline: &[_] = match (family.is_hopper(), kernel.alignment == MAX_ALIGNMENT) {
        (true, true) => &["load/tma", "mainloop/hopper"],
        (true, false) => &["load/threads", "mainloop/hopper"],
        (false, _) => &["mainloop/ampere"],
    };
    let passes: &[_] = match kernel.scratch {
        Scratch::None => &[],
        Scratch::RowPartials { .. } => &["passes/finalize"],
        Scratch::WidenedA { .. } => &["passes/widen"],
    };
    [&[multiplier, epilogue], pipeline, &["passes/prepare"], passes].concat()
}
