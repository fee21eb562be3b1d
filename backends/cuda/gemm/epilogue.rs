//! What follows from a kernel's epilogue: its header, its passes, and what it adds to the capabilities.

use std::ffi::CStr;

use super::recipe::{DECODE_ROWS, Family, Recipe};
use crate::backend::{Kernel, Level, Strategy, WeightLayout};
use crate::base::DataType;
use crate::spec::{Activation, Capability, Epilogue, Gate, Operation};

/// The variant that takes the element-wise steps. They have kernels of their own, so the others lose no speed.
const STEPS: &str = Kernel::VARIANTS[0];
/// The variant that applies a gate.
const GATED: &str = Kernel::VARIANTS[1];
/// The same, on rows that it gathers.
const GATHERING: &str = Kernel::VARIANTS[2];

/// The setting of a step that is left out.
const ABSENT: u32 = u32::MAX;

/// By `Step` in `kernels/gemm/epilogue/bias.cuh`.
pub fn step_settings(Epilogue { bias, activation, gate, .. }: &Epilogue) -> [u32; 4] {
    let bias = bias.map(|data_type| data_type as u32);
    let activation = activation.or(gate.map(Gate::activation)).map(|activation| activation as u32);
    let limit = gate.map(|gate| gate.limit().unwrap_or(0.0).to_bits());
    [bias, activation, limit, None].map(|setting| setting.unwrap_or(ABSENT))
}

/// The entry point that multiplies.
pub const PRODUCT: &CStr = c"gemm";

/// The headers in `kernels/gemm/` that define a kernel's `map_values` and its `Epilogue`.
pub fn parts(kernel: &Kernel) -> [&'static str; 2] {
    let steps = match kernel.variant {
        Some(STEPS) => "epilogue/steps",
        Some(GATED | GATHERING) => "epilogue/gate",
        _ => "epilogue/identity",
    };
    [steps, plain_part(kernel)]
}

fn plain_part(kernel: &Kernel) -> &'static str {
    match (kernel.signature.operation, kernel.strategy) {
        (_, Some(Strategy::OnePass)) => "softmax/one_pass",
        (_, Some(Strategy::Recompute)) => "softmax/recompute",
        (_, Some(Strategy::Finalize)) => "softmax/finalize",
        (Operation::LogSumExp, _) => "softmax/logsumexp",
        (Operation::Int4, _) if kernel.signature.d == DataType::I32 => "epilogue/exact",
        (Operation::Int4, _) => "epilogue/scaled",
        (Operation::W4A16, _) => "epilogue/weighted",
        _ if kernel.signature.d.is_narrow() => "epilogue/narrow",
        _ => "epilogue/linear",
    }
}

/// The entry points that follow the product, in order.
pub fn later_passes(kernel: &Kernel) -> &'static [&'static CStr] {
    match (kernel.signature.operation, kernel.strategy) {
        (Operation::LogSumExp, _) => &[c"combine_rows"],
        (_, Some(Strategy::Finalize)) => &[c"combine_rows", c"rescale"],
        (_, Some(Strategy::Recompute)) => &[c"combine_rows", PRODUCT],
        _ => &[],
    }
}

/// A planned kernel's twins that take the steps, a gate, and gathered rows. Their level keeps them for the products
/// that need them.
pub fn twins(recipe: Recipe<'_>) -> impl Iterator<Item = Kernel> {
    let (kernel, is_int4) = (recipe.kernel, recipe.operation() == Operation::Int4);
    let maps_values =
        matches!(plain_part(kernel), "epilogue/linear" | "epilogue/scaled" | "epilogue/weighted");
    let twin = |variant, with: fn(Activation) -> Capability| {
        (maps_values && kernel.level <= Level::Planned).then(|| Kernel {
            variant: Some(variant),
            capabilities: [&kernel.capabilities[..], &[Capability::Bias], &Activation::ALL.map(with)]
                .concat(),
            takes_picks: !is_int4 && !recipe.expands(),
            level: Level::Max,
            ..kernel.clone()
        })
    };
    // TMA can put each run of gates beside its ups, and so can lanes that each load their own lines.
    let pairs_by_tma = recipe.family.is_hopper()
        && recipe.loads_aligned()
        && kernel.signature.k_major() == [true; 2]
        && !is_int4
        && !recipe.expands()
        && (kernel.codes.is_none() || kernel.tile[1] as usize == 2 * WeightLayout::BAND);
    let can_pair = pairs_by_tma || recipe.is_direct() && kernel.tile[0] < DECODE_ROWS;
    let gated = twin(GATED, Capability::Gate).filter(|_| can_pair).map(|twin| {
        let twin = Kernel { needs_gate: true, needs_picks: recipe.is_direct(), ..twin };
        let run = Recipe { kernel: &twin, ..recipe }.gate_run();
        Kernel { gate_multiple: if twin.codes.is_some() { WeightLayout::BAND as u32 } else { run }, ..twin }
    });
    // Each block of a cluster loads whole runs of gates with their ups.
    let share_of_b = kernel.tile[1] / kernel.cluster[0];
    let gated =
        gated.filter(|twin| share_of_b.is_multiple_of(2 * Recipe { kernel: twin, ..recipe }.gate_run()));
    // Copies of threads cannot be multicast, they fill one panel, and low tiles gain more from walking the ends.
    let can_gather = recipe.family == Family::WgmmaTransposed
        && recipe.operation() == Operation::Gemm
        && kernel.cluster == [1, 1]
        && kernel.tile[2] == 64
        && !recipe.walks_ends();
    let gathering = gated.clone().filter(|_| can_gather).map(|twin| Kernel {
        variant: Some(GATHERING),
        gathers_rows: true,
        takes_picks: false,
        ..twin
    });
    twin(STEPS, Capability::Activation).into_iter().chain(gated).chain(gathering)
}
