//! Generates the CUDA part of the manifest.

mod choices;
mod rates;

use std::collections::HashSet;

use self::choices::Choice;
use super::epilogue;
use super::recipe::{DECODE_ROWS, Family, HALF_UNIT_BYTES, Recipe};
use crate::backend::{Kernel, Level, Scratch, Strategy};
use crate::backends::cuda::occupancy::SharedMemory;
use crate::base::{DataType, MAX_ALIGNMENT};
use crate::spec::{Capability, Codes, Operation, Signature};

const HOPPER: u32 = 90;
/// The barriers and the ring of tiles in `kernels/gemm/mainloop/hopper.cuh`.
const HOPPER_CONTROL_BYTES: usize = 2560;
/// A consumer warp's box in `kernels/gemm/epilogue/store_staged.cuh`.
const STAGING_BYTES: usize = 2 << 10;
/// Two mailboxes of a maximum and a sum in `kernels/gemm/softmax/exchange.cuh`.
const EXCHANGE_BYTES_PER_SPAN: usize = 16;
/// Kernels for smaller groups of weights, or for other codes than 4-bit integers, are left out of the default level.
const USUAL_GROUP_SIZE: u32 = 128;
const SWIZZLE_PERIOD: usize = 1024;
const MAX_STAGES: usize = 8;
/// Three tensor maps.
const DESCRIPTOR_BYTES: usize = 3 * 128;

/// Every CUDA kernel, for all architectures. The variants come last.
pub(crate) fn manifest() -> Vec<Kernel> {
    let mut kernels = Vec::from_iter(Signature::valid().flat_map(kernels_of));
    kernels.sort_by_cached_key(|kernel| kernel.variant.is_some());
    kernels
}

/// The part of the [`manifest`] with one signature.
pub fn kernels_of(signature: Signature) -> Vec<Kernel> {
    if signature.operation == Operation::Quantize {
        return vec![quantizer(signature)];
    }
    let is_usual = |choice: Choice| choice.scale_span >= USUAL_GROUP_SIZE && choice.codes == Codes::Integers;
    let level = |choice| if is_usual(choice) { Level::Default } else { Level::Planned };
    let planned = choices::planned(signature).into_iter().map(|choice| (choice, level(choice)));
    let others = choices::every(signature).into_iter().map(|choice| (choice, Level::Max));
    let (mut kernels, mut seen) = (Vec::new(), HashSet::new());
    for (choice, least_level) in planned.chain(others).filter(|(choice, _)| serves(signature, choice)) {
        let Some(mut kernel) = describe(signature, choice) else { continue };
        kernel.level = kernel.level.max(least_level);
        let Kernel { tile, cluster, stages, alignment, strategy, scale_span, codes, .. } = kernel;
        if seen.insert((choice.family as u8, tile, cluster, stages, alignment, strategy, scale_span, codes)) {
            kernels.push(kernel);
        }
    }
    let twins = Vec::from_iter(kernels.iter().flat_map(Recipe::of).flat_map(epilogue::twins));
    kernels.extend(twins);
    kernels
}

/// Those of the kernels that a device can run, with their costs on it.
pub fn on_device(mut kernels: Vec<Kernel>, architecture: u32, shared_memory: usize) -> Vec<Kernel> {
    kernels.retain(|kernel| kernel.runs_on(architecture) && kernel.shared_memory <= shared_memory);
    if architecture == HOPPER {
        let emulated = kernels.iter_mut().filter(|kernel| kernel.family == Family::MmaS4.name());
        emulated.for_each(|kernel| kernel.cost.ops_per_ns = rates::EMULATED_S4_OPS_PER_NS);
    }
    kernels
}

fn architectures(family: Family) -> std::ops::RangeInclusive<u32> {
    match family {
        Family::Wgmma | Family::WgmmaTransposed | Family::WgmmaPingPong => HOPPER..=HOPPER,
        Family::Mma => 80..=u32::MAX,
        Family::MmaS4 => 80..=HOPPER,
    }
}

/// Only a name for the task.
fn quantizer(signature: Signature) -> Kernel {
    let mut kernel = Kernel::new("cuda", Family::Mma.name(), signature, [1, 1, 1024]);
    kernel.architectures = Some(architectures(Family::Mma));
    kernel.capabilities = vec![Capability::FewerRows];
    kernel
}

/// Whether the family has a multiplier and an epilogue for the signature, at this height of tile.
fn serves(signature @ Signature { operation, a, b, d }: Signature, choice: &Choice) -> bool {
    let are_bytes = [a, b].iter().all(|format| format.data_type.bits() == 8);
    let has_multiplier = match choice.family {
        Family::Mma if operation == Operation::Narrow => {
            !choice.aligned && choice.tile[0] * choice.tile[1] <= 64 * 128
        }
        // A narrow D needs its rows within a warp, and the products need registers beside the sums.
        Family::Wgmma | Family::WgmmaTransposed if operation == Operation::Narrow => {
            let is_transposed = choice.family == Family::WgmmaTransposed;
            let x = choice.tile[usize::from(is_transposed)];
            are_bytes && choice.aligned && !(is_transposed && d.is_narrow()) && x <= 128
        }
        Family::Wgmma => b.data_type.bits() == 16,
        Family::WgmmaPingPong => b.data_type.bits() == 16 && choice.aligned,
        Family::WgmmaTransposed => a.data_type != DataType::F32 && !operation.is_softmax(),
        Family::Mma => true,
        Family::MmaS4 => a.data_type == DataType::S4,
    };
    let decodes = operation == Operation::W4A16 || operation == Operation::Int4 && choice.family.is_hopper();
    let streams = operation == Operation::Gemm
        && choice.family == Family::WgmmaTransposed
        && choice.aligned
        && signature.k_major() == [true; 2];
    // Only 4-bit weights or few rows leave so little in a step that a deeper one pays.
    let suits_tile = decodes || if choice.tile[0] == DECODE_ROWS { streams } else { choice.depth.is_none() };
    // Wide clusters are for whole rows, and each block loads at least eight lines of A.
    let suits_cluster = choice.cluster[1] <= 2
        || choice.strategy == Strategy::OnePass && choice.tile[0] >= 8 * choice.cluster[1];
    has_multiplier && suits_tile && suits_cluster
}

/// The bytes of one step's A, B and scales, as `kernels/gemm/load/operand.cuh` lays them out.
fn stage_bytes(recipe: Recipe<'_>) -> usize {
    let [m, n, k] = recipe.kernel.tile.map(|extent| extent as usize);
    let spans = k / recipe.kernel.scale_span as usize;
    let scales = match recipe.operation() {
        Operation::W4A16 => {
            let (codes, float) = (recipe.codes(), recipe.kernel.signature.a.data_type.bytes(1));
            let block_factors = if float == size_of::<f32>() { 2 * float } else { 0 };
            n * (spans * float * (1 + usize::from(codes.takes_zeros()))
                + k * codes.high_bits() / 8
                + block_factors)
        }
        Operation::Narrow => spans * (m + n) * 4,
        _ => 0,
    };
    let [a_bits, b_bits] = recipe.staged_bits();
    (m * a_bits + n * b_bits) * k / 8 + scales.next_multiple_of(SWIZZLE_PERIOD)
}

/// The kernel, if its sources can be put together and its registers and shared memory fit.
fn describe(signature: Signature, choice: Choice) -> Option<Kernel> {
    let Choice { family, tile: [m, n], cluster, aligned, .. } = choice;
    let operation = signature.operation;
    let mut kernel = Kernel::new("cuda", family.name(), signature, [m, n, 0]);
    kernel.cluster = cluster;
    kernel.codes = (operation == Operation::W4A16).then_some(choice.codes);
    kernel.capabilities = vec![Capability::SizesOnDevice, Capability::FewerRows, Capability::BlockScales];
    kernel.capabilities.extend(kernel.codes.map(Capability::Weights));
    kernel.architectures = Some(architectures(family));
    kernel.strategy = kernel.strategy.and(Some(choice.strategy));
    if aligned {
        kernel.alignment = MAX_ALIGNMENT;
    }
    let scratch = |step| match operation {
        Operation::Int4 if family.is_hopper() => Scratch::AlongK { span: step, bytes: step },
        Operation::W4A16 if !aligned => {
            Scratch::AlongK { span: step, bytes: signature.a.data_type.bytes(step as usize) as u32 }
        }
        _ if operation.is_softmax() && choice.strategy != Strategy::OnePass => {
            Scratch::AlongN { span: n, bytes: 8 }
        }
        _ => Scratch::None,
    };
    // The depth depends on the kind of scratch, and the scratch is padded to the depth.
    kernel.scratch = scratch(0);
    // By default a line of A fills the 128-byte swizzle.
    let k = choice.depth.unwrap_or((128 * 8 / Recipe { kernel: &kernel, family }.staged_bits()[0]) as u32);
    (kernel.tile[2], kernel.scratch, kernel.scale_span) = (k, scratch(k), choice.scale_span.min(k));
    if operation == Operation::Narrow {
        (kernel.scale_span, kernel.f32_scales_only) =
            if family.is_hopper() { (k, true) } else { (16, false) };
    }

    let recipe = Recipe { kernel: &kernel, family };
    let multicasts = family.is_hopper() && recipe.loads_aligned() && m > DECODE_ROWS;
    // The loader team's registers leave room for just one shape of tile.
    let fits = if recipe.has_loader_team() { [m, n] == [128, 128] } else { recipe.sums_per_thread() <= 128 };
    if !fits || cluster != [1, 1] && !multicasts {
        return None;
    }
    let stage_bytes = stage_bytes(recipe);
    let team_bytes = (recipe.staging_buffers() * recipe.warp_count()) as usize * STAGING_BYTES
        + usize::from(recipe.exchanges()) * (m * cluster[1]) as usize * EXCHANGE_BYTES_PER_SPAN;
    let fixed_bytes =
        usize::from(family.is_hopper()) * HOPPER_CONTROL_BYTES + recipe.teams() as usize * team_bytes;
    // Decoding waits on latencies, which a second block hides.
    let room = if m == DECODE_ROWS { HALF_UNIT_BYTES } else { SharedMemory::HOPPER.0 };
    let stages = choice.stages.unwrap_or(((room - fixed_bytes) / stage_bytes).min(MAX_STAGES) as u32);
    let flexes = family == Family::WgmmaTransposed && recipe.loads_aligned() && signature.k_major()[0];
    // Adding up the parts takes as many registers again as the sums do.
    let splits_k = recipe.sums_per_thread() <= 64 && !recipe.has_loader_team() && !recipe.exchanges();
    let kernel = Kernel {
        stages,
        shared_memory: stages as usize * stage_bytes + fixed_bytes,
        row_step: if flexes { 16 } else { m },
        capabilities: kernel
            .capabilities
            .iter()
            .copied()
            .chain(splits_k.then_some(Capability::SplitK))
            .collect(),
        descriptor_bytes: if family.is_hopper() { DESCRIPTOR_BYTES } else { 0 },
        // A widened product is at most 64, times the 16 that masking leaves in each factor.
        max_k: if recipe.widens_a() { i32::MAX as usize / (64 * 16 * 16) } else { kernel.max_k },
        ..kernel.clone()
    };
    let kernel = Kernel { cost: rates::cost(Recipe { kernel: &kernel, family }), ..kernel };
    (stages >= 2 && kernel.shared_memory <= SharedMemory::HOPPER.0).then_some(kernel)
}
