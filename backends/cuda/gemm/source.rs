//! A kernel's source: a stub of named constants that includes a loader, a multiplier, an epilogue,
//! a mainloop and its other passes. `kernels/README.md` says what each of them defines.

use std::fmt::Write;

use super::epilogue;
use super::recipe::{Family, Recipe};
use crate::backend::Kernel;
use crate::backends::cuda::runtime::sources::{self, type_name};
use crate::base::{DataType, Result};
use crate::spec::{Meaning, Operation, Role};

pub fn stub(kernel: &Kernel) -> Result<String> {
    // The manifest names quantising as it does a product, but it runs as a task.
    if kernel.signature.operation == Operation::Quantize {
        return Ok(sources::helper("quantize").into());
    }
    let recipe = Recipe::of(kernel)?;
    let mut text = format!("// {kernel}\n#include \"common/element.cuh\"\n\n");
    for (kind, name, value) in constants(recipe) {
        let _ = writeln!(text, "constexpr {kind} {name} = {value};");
    }
    text += "\nnamespace Role {\n";
    for (role, extra) in Role::all().filter_map(|role| Some((role, role.place()?.extra()?))) {
        let _ = writeln!(text, "constexpr int {role:?} = {extra};");
    }
    text += "}\n\n";
    for part in parts(recipe) {
        let _ = writeln!(text, "#include \"gemm/{part}.cuh\"");
    }
    Ok(text)
}

fn constants(recipe: Recipe<'_>) -> Vec<(&'static str, &'static str, String)> {
    let Recipe { kernel, family } = recipe;
    let Kernel { signature, tile: [m, n, k], cluster: [cluster_m, cluster_n], .. } = *kernel;
    let [warps_x, warps_y] = recipe.warps();
    let [a_is_k_major, b_is_k_major] = signature.k_major();
    let codes = recipe.codes();
    let (code_type, [low_levels, high_levels]) = match codes.meaning() {
        Meaning::Integer => (DataType::S4, [0u64; 2]),
        Meaning::Levels(levels) => (DataType::S4, bytemuck::cast(*levels)),
        Meaning::Float(data_type) => (data_type, [0; 2]),
    };
    let types = [
        ("INPUT", signature.a.data_type),
        ("B_INPUT", signature.b.data_type),
        ("OUTPUT", signature.d),
        ("CODE_TYPE", code_type),
    ];
    let numbers = [
        ("TILE_M", m),
        ("TILE_N", n),
        ("TILE_K", k),
        ("CLUSTER_M", cluster_m),
        ("CLUSTER_N", cluster_n),
        ("STAGES", kernel.stages),
        ("WARPS_X", warps_x),
        ("WARPS_Y", warps_y),
        ("STAGING_BUFFERS", recipe.staging_buffers()),
        ("TEAMS", recipe.teams()),
        ("BLOCKS_PER_UNIT", recipe.blocks_per_unit()),
        ("Y_STEP", recipe.y_step()),
        ("GATE_RUN", recipe.gate_run()),
        ("SCALE_SPAN", kernel.scale_span),
        ("LINE_BITS", codes.line_bits() as u32),
        ("HIGH_BITS", codes.high_bits() as u32),
        ("SHARED_BYTES", kernel.shared_memory as u32),
    ];
    let switches = [
        ("TRANSPOSED", recipe.is_transposed()),
        ("A_IS_K_MAJOR", a_is_k_major),
        ("B_IS_K_MAJOR", b_is_k_major),
        ("ALIGNED", recipe.loads_aligned()),
        ("COPIES_A", recipe.copies_a()),
        ("GATHERS", kernel.gathers_rows),
        ("EXPANDS", recipe.expands()),
        ("BLOCK_SCALED", recipe.scales_blocks()),
        ("DECODES", recipe.decodes_narrow()),
        ("TAKES_ZEROS", codes.takes_zeros()),
        ("TAKES_PICKS", kernel.takes_picks),
        ("WALKS_ENDS", recipe.walks_ends()),
        ("SPLITS_K", kernel.splits_k()),
        ("NATIVE_S4", family == Family::MmaS4),
        ("LOGARITHM", signature.operation == Operation::LogSoftmax),
    ];
    let types = types.map(|(name, value)| ("Type", name, type_name(value)));
    let numbers = numbers.map(|(name, value)| ("int", name, value.to_string()));
    let switches = switches.map(|(name, value)| ("bool", name, value.to_string()));
    let levels = [("LOW_LEVELS", low_levels), ("HIGH_LEVELS", high_levels)];
    let levels = levels.map(|(name, value)| ("u64", name, format!("{value:#X}")));
    [&types[..], &numbers, &switches, &levels].concat()
}

fn parts(recipe: Recipe<'_>) -> Vec<&'static str> {
    let (signature, is_hopper) = (recipe.kernel.signature, recipe.family.is_hopper());
    let multiplier = match (is_hopper, signature.a.data_type) {
        _ if recipe.is_direct() => "multiply/mma_direct",
        (_, DataType::F32) if signature.operation == Operation::W4A16 => "multiply/fma_weights",
        _ if recipe.decodes_with_mma() => "multiply/mma_weights",
        _ if signature.operation == Operation::W4A16 => "multiply/wgmma_weights",
        (true, _) if recipe.scales_blocks() => "multiply/wgmma_scaled",
        (false, _) if recipe.scales_blocks() => "multiply/mma_scaled",
        (true, DataType::S4) => "multiply/wgmma_s4",
        (true, _) => "multiply/wgmma_shared",
        (false, DataType::F32) => "multiply/fma",
        (false, _) => "multiply/mma",
    };
    let pipeline: &[_] = match (is_hopper, recipe.has_loader_team()) {
        (true, false) => &["load/tma", "mainloop/hopper"],
        (true, true) => &["load/threads", "mainloop/hopper"],
        (false, _) if recipe.is_direct() => &["mainloop/direct"],
        (false, _) => &["mainloop/ampere"],
    };
    let copy = match signature.operation {
        Operation::Int4 => "passes/widen",
        Operation::Narrow => "passes/expand",
        _ => "passes/reorder",
    };
    [
        &[multiplier][..],
        &epilogue::parts(recipe.kernel),
        pipeline,
        &["passes/prepare"],
        recipe.copies_a().then_some(copy).as_slice(),
    ]
    .concat()
}
