//! What the planner makes of each chip, from its published figures.

use fastrand::Rng;

use super::listing::Listing;
use super::{ARCHITECTURES, kernels_for};
use crate::api::Device;
use crate::backend::{DeviceInfo, Level};
use crate::backends::cuda::gemm::manifest::{self, Chip};
use crate::base::DataType;
use crate::spec::task::LocalExperts;
use crate::spec::{Operation, Picks, Problem};

/// As much of a card as choosing a kernel takes.
fn listed(name: &str, architecture: u32, units: u32, memory_bytes_per_ns: f64, cache_mib: usize) -> Device {
    let mut info = DeviceInfo::new("cuda", name);
    (info.compute_units, info.memory_bytes_per_ns, info.cache_bytes) =
        (units, memory_bytes_per_ns, cache_mib << 20);
    let (_, shared_memory) = *ARCHITECTURES.iter().find(|known| known.0 == architecture).unwrap();
    let mut kernels =
        manifest::on_device(manifest::manifest(), Chip::new(architecture, shared_memory, &info));
    kernels.retain(|kernel| kernel.level <= Level::Planned || kernel.takes_picks);
    Device::from_backend(Listing(info, kernels))
}

pub(crate) fn listed_h100() -> Device {
    listed("H100", 90, 132, 3017.0, 50)
}

#[test]
fn the_blocks_on_a_multiprocessor_follow_the_chips_shared_memory() {
    let blocks = ARCHITECTURES.map(|(architecture, shared_memory)| {
        let kernels = kernels_for(architecture, shared_memory);
        ["_mma_gemm_bf16*_128x128x64_1x1_3_", "_mma_gemm_bf16*_128x128x32_1x1_3_"].map(|pattern| {
            kernels.iter().find(|kernel| kernel.matches(pattern)).unwrap().cost.blocks_per_unit
        })
    });
    assert_eq!(blocks, [[1, 2], [1, 2], [2, 2], [1, 2]]);
}

#[test]
fn eight_bit_floats_are_native_from_ada_on() {
    let are_native = ARCHITECTURES.map(|(architecture, shared_memory)| {
        kernels_for(architecture, shared_memory).iter().any(|kernel| kernel.matches("_mma_narrow_span128_"))
    });
    assert_eq!(are_native, [false, true, true, true]);
}

#[test]
fn no_chip_takes_a_long_product_twice_for_a_softmax() {
    let devices = [
        listed("A100", 80, 108, 1835.0, 40),
        listed("RTX 4090", 89, 128, 907.0, 72),
        listed("L4", 89, 58, 270.0, 48),
        listed("RTX 5090", 120, 170, 1613.0, 96),
        listed_h100(),
    ];
    let mut random = Rng::with_seed(1);
    for _ in 0..100 {
        let [m, n, k] = [4..13, 8..17, 11..13].map(|bits| {
            let least = 1 << random.u32(bits);
            random.usize(least..2 * least)
        });
        let extents = [1, m, n.next_multiple_of(8), k.next_multiple_of(64)];
        for device in &devices {
            let kernel =
                device.select(&Problem::new(Operation::Softmax, DataType::BF16, [extents])).unwrap().kernel;
            assert!(!kernel.matches("_recompute_"), "{extents:?} on {}", device.info().name);
        }
    }
}

#[test]
fn only_small_experts_take_a_light_kernel_for_their_neighbours_sake() {
    let device = listed_h100();
    let is_light = |n, k| {
        let mut problem = Problem::new(Operation::Gemm, DataType::BF16, [[2, 1, n, k]]);
        let experts = LocalExperts { first: 0, count: 8, total: 8 };
        problem.spec.picks = Some(Picks { top: 2, sharers: 1, experts });
        device.select(&problem).unwrap().kernel.matches("_mma_")
    };
    assert!(is_light(1024, 1024));
    assert!(!is_light(4096, 14336));
}
