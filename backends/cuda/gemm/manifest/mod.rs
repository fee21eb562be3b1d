//! Generates the CUDA part of the manifest.

mod choices;
mod rates;

use std::collections::HashSet;

use self::choices::Choice;
use super::epilogue;
use super::params::MAPS_PER_GROUP;
use super::recipe::{DECODE_ROWS, DIRECT_COLUMNS, Family, Recipe};
use crate::backend::{DeviceInfo, Kernel, Level, ScaleTypes, Scratch, Strategy};
use crate::backends::cuda::occupancy::SharedMemory;
use crate::backends::cuda::runtime::tensor_map::TensorMap;
use crate::base::{DataType, MAX_ALIGNMENT};
use crate::spec::{Capability, Codes, Operation, Signature};

/// The first chip whose `mma.sync` takes 8-bit floats.
const ADA: u32 = 89;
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
const DESCRIPTOR_BYTES: usize = MAPS_PER_GROUP * size_of::<TensorMap>();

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

/// What sets one device's kernels and their costs apart from another's.
#[derive(Clone, Copy)]
pub struct Chip {
    pub architecture: u32,
    pub shared_memory: SharedMemory,
    /// One multiprocessor's share of memory's bytes in a nanosecond.
    pub bandwidth: f64,
}

impl Chip {
    pub fn new(architecture: u32, shared_memory: usize, info: &DeviceInfo) -> Self {
        let bandwidth = info.memory_bytes_per_ns / f64::from(info.compute_units);
        Self { architecture, shared_memory: SharedMemory(shared_memory), bandwidth }
    }
}

/// Those of the kernels that a device can run, with their costs on it.
pub fn on_device(mut kernels: Vec<Kernel>, chip: Chip) -> Vec<Kernel> {
    kernels
        .retain(|kernel| kernel.runs_on(chip.architecture) && kernel.shared_memory <= chip.shared_memory.0);
    kernels.iter_mut().for_each(|kernel| rates::adapt(kernel, chip));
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
    let is_transposed = choice.family == Family::WgmmaTransposed;
    if choice.tile[1] <= DIRECT_COLUMNS {
        let has_plain_lines = match operation {
            Operation::Gemm => signature.k_major() == [true; 2],
            Operation::W4A16 => [4, 8].contains(&choice.codes.line_bits()),
            _ => false,
        };
        return has_plain_lines && a.data_type != DataType::F32;
    }
    let has_multiplier = match choice.family {
        _ if choice.expands => a.data_type.is_narrow() && !(is_transposed && d.is_narrow()),
        Family::Mma if operation == Operation::Narrow && choice.aligned => {
            are_bytes && choice.tile == [128, 128]
        }
        Family::Mma if operation == Operation::Narrow => choice.tile[0] * choice.tile[1] <= 64 * 128,
        // A narrow D needs its rows within a warp, and the products need registers beside the sums.
        Family::Wgmma | Family::WgmmaTransposed if operation == Operation::Narrow => {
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
    let has_plain_lines = operation == Operation::Gemm && choice.aligned && signature.k_major() == [true; 2];
    let suits_low_tile = has_plain_lines && is_transposed;
    // Only 4-bit weights or small tiles leave so little in a step that a deeper one pays.
    let suits_depth = choice.depth.is_none_or(|depth| {
        let is_shallow = depth == 32 && operation == Operation::Gemm;
        a.data_type != DataType::F32
            && (is_shallow || suits_low_tile && choice.tile == [64, 64] && depth == 128)
    });
    // Lines across K come in whole panels.
    let fills_panels = |side: usize| signature.k_major()[side] || choice.tile[side].is_multiple_of(64);
    let suits_tile = decodes
        || if choice.tile[0] == DECODE_ROWS {
            suits_low_tile
        } else {
            suits_depth && fills_panels(0) && fills_panels(1)
        };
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
        _ if recipe.scales_blocks() => spans * (m + n) * 4,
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
    (kernel.cluster, kernel.stages) = (cluster, choice.stages.unwrap_or(kernel.stages));
    kernel.codes = (operation == Operation::W4A16).then_some(choice.codes);
    kernel.capabilities = vec![Capability::SizesOnDevice, Capability::FewerRows, Capability::BlockScales];
    kernel.capabilities.extend(kernel.codes.map(Capability::Weights));
    kernel.architectures = Some(architectures(family));
    kernel.strategy = kernel.strategy.and(Some(choice.strategy));
    if aligned {
        kernel.alignment = MAX_ALIGNMENT;
    }
    let scratch = |step| match operation {
        _ if choice.expands => Scratch::BothAlongK { span: step, bytes: 2 * step },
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
        (kernel.scale_span, kernel.scale_types) = match (choice.expands, aligned) {
            (true, _) => (16, ScaleTypes::Bytes),
            (_, true) => (k, ScaleTypes::F32),
            _ => (16, ScaleTypes::Any),
        };
        if aligned && !family.is_hopper() {
            kernel.architectures = Some(ADA..=u32::MAX);
        }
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
    let room = if m == DECODE_ROWS { SharedMemory::HOPPER.share(2) } else { SharedMemory::HOPPER.0 };
    let stages = choice.stages.unwrap_or(((room - fixed_bytes) / stage_bytes).min(MAX_STAGES) as u32);
    let flexes = family == Family::WgmmaTransposed && recipe.loads_aligned() && signature.k_major()[0];
    // A team of loaders leaves no registers for adding up the parts.
    let splits_k = !recipe.has_loader_team() && !recipe.is_direct();
    let shared_memory = match recipe.is_direct() {
        true => (recipe.warps_along_k() * m * n) as usize * size_of::<f32>(),
        false => stages as usize * stage_bytes + fixed_bytes,
    };
    let kernel = Kernel {
        stages,
        shared_memory,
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
