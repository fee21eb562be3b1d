//! Generates the CUDA part of the manifest from choices of tile, cluster, stages and alignment.

use super::family::Family;
use crate::element::DataType;
use crate::manifest::{Cost, Kernel, Level, Scratch};
use crate::problem::{Operation, Signature};
use crate::region::MAX_ALIGNMENT;

const HOPPER: u32 = 90;
const HOPPER_SHARED_BYTES: usize = 227 << 10;
/// The barriers and the ring of tiles in `kernels/mainloop/hopper.cuh`.
const HOPPER_CONTROL_BYTES: usize = 2 << 10;
/// Each consumer warp's two boxes in `kernels/epilogue/store_staged.cuh`.
const STAGING_BYTES_PER_WARP: usize = 4 << 10;
const MAX_STAGES: usize = 8;
/// Three tensor maps.
const DESCRIPTOR_BYTES: usize = 3 * 128;

/// One point in the space of kernels for a signature.
#[derive(Clone, Copy, PartialEq)]
struct Choice {
    family: Family,
    tile: [u32; 2],
    cluster: [u32; 2],
    /// As many as fit, if `None`.
    stages: Option<u32>,
    aligned: bool,
}

impl Choice {
    const fn new(family: Family, tile: [u32; 2]) -> Self {
        let stages = match (family, tile) {
            (Family::Wgmma | Family::WgmmaTransposed, _) => None,
            (_, [64, 64]) => Some(4),
            _ => Some(3),
        };
        Self { family, tile, cluster: [1, 1], stages, aligned: true }
    }

    const fn cluster(self, cluster: [u32; 2]) -> Self {
        Self { cluster, ..self }
    }

    const fn unaligned(self) -> Self {
        Self { aligned: false, ..self }
    }

    fn sums_per_thread(self) -> u32 {
        let [m, n] = self.tile;
        m * n / (self.family.warps([m, n, 0]).iter().product::<u32>() * 32)
    }

    /// Whether it loads with `kernels/load/threads.cuh`.
    fn has_loader_team(self) -> bool {
        self.family.is_hopper() && !self.aligned
    }
}

/// What the planner picks from.
fn planned(operation: Operation) -> Vec<Choice> {
    use Family::{Mma, MmaS4, Wgmma, WgmmaTransposed};
    let new = Choice::new;
    let portable =
        |family| [new(family, [128, 128]), new(family, [64, 64]), new(family, [128, 128]).unaligned()];
    let hopper: &[Choice] = match operation {
        Operation::Gemm => &[
            new(WgmmaTransposed, [256, 128]).cluster([1, 2]),
            new(WgmmaTransposed, [256, 128]),
            new(WgmmaTransposed, [128, 128]),
            new(WgmmaTransposed, [64, 64]),
            new(Wgmma, [128, 256]).cluster([2, 1]),
            new(Wgmma, [128, 128]).unaligned(),
        ],
        Operation::Softmax => &[
            new(Wgmma, [128, 256]).cluster([2, 1]),
            new(Wgmma, [128, 256]),
            new(Wgmma, [128, 128]),
            new(Wgmma, [64, 128]),
            new(Wgmma, [128, 128]).unaligned(),
        ],
        Operation::Int4 => &[
            new(WgmmaTransposed, [256, 128]).cluster([1, 2]),
            new(WgmmaTransposed, [128, 256]),
            new(WgmmaTransposed, [128, 128]),
            new(WgmmaTransposed, [64, 128]),
            new(WgmmaTransposed, [128, 128]).unaligned(),
        ],
    };
    [hopper, &portable(Mma), &portable(MmaS4)].concat()
}

/// Every combination, including ones that [`describe`] refuses.
fn every_choice() -> impl Iterator<Item = Choice> {
    let tiles = [64, 128, 256].into_iter().flat_map(|m| [64, 128, 256].map(|n| [m, n]));
    let shapes = tiles.flat_map(|tile| Family::ALL.map(|family| Choice::new(family, tile)));
    shapes.flat_map(|choice| {
        let staged = |stages| Choice { stages: Some(stages), ..choice };
        let clustered = |cluster| choice.cluster(cluster);
        [
            choice,
            choice.unaligned(),
            staged(3),
            staged(4),
            clustered([2, 1]),
            clustered([1, 2]),
            clustered([2, 2]),
        ]
    })
}

/// Every CUDA kernel, for all architectures.
pub(crate) fn manifest() -> Vec<Kernel> {
    let mut kernels: Vec<Kernel> = Vec::new();
    for signature in Signature::all() {
        let first = kernels.len();
        kernels.extend(
            planned(signature.operation).into_iter().filter_map(|choice| describe(signature, choice)),
        );
        for mut kernel in every_choice().filter_map(|choice| describe(signature, choice)) {
            let key = |kernel: &Kernel| {
                (kernel.tile, kernel.cluster, kernel.stages, kernel.alignment, kernel.family)
            };
            if kernels[first..].iter().all(|known| key(known) != key(&kernel)) {
                kernel.level = Level::Max;
                kernels.push(kernel);
            }
        }
    }
    kernels
}

/// Whether the kernel sources can be put together this way.
fn is_buildable(signature: Signature, choice: Choice) -> bool {
    let Choice { family, tile, cluster, aligned, .. } = choice;
    let Signature { operation, a, .. } = signature;
    let serves = match family {
        Family::Wgmma => a.data_type.bits() == 16,
        Family::WgmmaTransposed => a.data_type != DataType::F32 && operation != Operation::Softmax,
        Family::Mma => true,
        Family::MmaS4 => a.data_type == DataType::S4,
    };
    // The loader team's registers leave room for just one tile shape.
    let fits = if choice.has_loader_team() { tile == [128, 128] } else { choice.sums_per_thread() <= 128 };
    serves && fits && (cluster == [1, 1] || family.is_hopper() && aligned)
}

fn describe(signature: Signature, choice: Choice) -> Option<Kernel> {
    let Choice { family, tile: [m, n], cluster, stages, aligned } = choice;
    if !is_buildable(signature, choice) {
        return None;
    }
    let input = signature.a.data_type;
    let widens = input == DataType::S4 && family.is_hopper();
    // A line of A fills the 128-byte swizzle.
    let a_bits = if widens { 8 } else { input.bits() };
    let k = (128 * 8 / a_bits) as u32;
    let stage_bytes = (m as usize * a_bits + n as usize * input.bits()) * k as usize / 8;
    let [warps_x, warps_y] = family.warps([m, n, k]);

    let mut kernel = Kernel::new("cuda", family.name(), signature, [m, n, k]);
    let fixed_bytes = match family.is_hopper() {
        true => warps_x as usize * STAGING_BYTES_PER_WARP + HOPPER_CONTROL_BYTES,
        false => 0,
    };
    kernel.stages =
        stages.unwrap_or(((HOPPER_SHARED_BYTES - fixed_bytes) / stage_bytes).min(MAX_STAGES) as u32);
    kernel.shared_memory = kernel.stages as usize * stage_bytes + fixed_bytes;
    kernel.cluster = cluster;
    kernel.derives_table = true;
    // Adding up the parts takes as many registers again as the sums do.
    kernel.splits_k = choice.sums_per_thread() <= 64 && !choice.has_loader_team();
    kernel.cost = cost(family, input, aligned);
    kernel.architectures = Some(match family {
        Family::Wgmma | Family::WgmmaTransposed => HOPPER..=HOPPER,
        Family::Mma => 80..=u32::MAX,
        Family::MmaS4 => 80..=HOPPER,
    });
    if aligned {
        kernel.alignment = MAX_ALIGNMENT;
    }
    if family.is_hopper() {
        kernel.descriptor_bytes = DESCRIPTOR_BYTES;
    }
    if family == Family::WgmmaTransposed && aligned && signature.k_major()[0] {
        kernel.row_step = 16;
    }
    if signature.operation == Operation::Softmax {
        kernel.scratch = Scratch::RowPartials { span: n / warps_y };
    }
    if widens {
        kernel.scratch = Scratch::WidenedA { step: k };
        // Each product is at most 64, times the 16 that masking B leaves in it.
        kernel.max_k = i32::MAX as usize / (64 * 16);
    }
    (kernel.shared_memory <= HOPPER_SHARED_BYTES).then_some(kernel)
}

/// Rates of one H100 multiprocessor. Other chips differ by about one factor, which keeps the ranking.
fn cost(family: Family, input: DataType, aligned: bool) -> Cost {
    let ops_per_ns = match (family, input) {
        (_, DataType::F32) => 300.0,
        (Family::Mma, DataType::S4) => 3000.0,
        (Family::MmaS4, _) => 9000.0,
        (Family::Mma, _) => 2800.0,
        (_, DataType::S4) => 11_400.0,
        _ => 5700.0,
    };
    let (bytes_per_ns, tile_ns, store_bytes_per_ns) = match (family.is_hopper(), aligned) {
        (true, true) => (60.0, 300.0, 60.0),
        (true, false) => (30.0, 300.0, 60.0),
        (false, true) => (45.0, 1000.0, 30.0),
        (false, false) => (15.0, 1000.0, 30.0),
    };
    Cost { ops_per_ns, bytes_per_ns, tile_ns, store_bytes_per_ns, launch_ns: 2000.0 }
}

/// The kernels that a device can run, with their costs on it.
pub fn kernels_for(architecture: u32, shared_memory: usize) -> Vec<Kernel> {
    let mut kernels = manifest();
    kernels.retain(|kernel| kernel.runs_on(architecture) && kernel.shared_memory <= shared_memory);
    if architecture == HOPPER {
        // Hopper only emulates the 4-bit instruction.
        let emulated = kernels.iter_mut().filter(|kernel| kernel.family == Family::MmaS4.name());
        emulated.for_each(|kernel| kernel.cost.ops_per_ns = 300.0);
    }
    kernels
}
