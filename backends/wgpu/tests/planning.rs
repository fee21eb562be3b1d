//! What the planner must choose on a discrete GPU, whatever its rates.

use super::open;
use crate::DataType::{BF16, F16};
use crate::backends::wgpu::gemm::kernels::{self, COOP};
use crate::backends::wgpu::runtime::abilities::{Abilities, Matrices};
use crate::backends::wgpu::runtime::tier::Tier;
use crate::spec::{Codes, WeightFormat};
use crate::{Device, Operation, Problem, Sizes};

/// It can only select.
fn discrete_gpu(has_matrices: bool) -> Device {
    let mut backend = open(Tier::Baseline);
    let matrices = has_matrices.then_some(Matrices { side: 16, subgroups: [8, 8] });
    backend.kernels =
        kernels::offered(Abilities { matrices, workgroup_bytes: 48 << 10, ..Abilities::BASELINE });
    (backend.info.compute_units, backend.info.memory_bytes_per_ns) = (80, 900.0);
    Device::from_backend(backend)
}

fn four_bit(extents: [usize; 3]) -> Problem {
    Problem::new(Operation::W4A16, F16, [extents]).weights(WeightFormat::grouped(32))
}

#[test]
fn bf16_and_every_kind_of_weights_reach_the_matrices() {
    let device = discrete_gpu(true);
    let format =
        |codes: Codes| WeightFormat::grouped(codes.only_group_size().unwrap_or(32)).with_codes(codes);
    for input in [F16, BF16] {
        for (experts, sizes) in [(1, Sizes::Host), (8, Sizes::RaggedRows)] {
            let of = |operation| Problem::new(operation, input, [[experts, 300, 2048, 3072]]).sizes(sizes);
            let kinds = Codes::all().filter(|codes| codes.are_packed_beside(input));
            let packed = kinds.map(|codes| of(Operation::W4A16).weights(format(codes)));
            for problem in packed.chain([of(Operation::Gemm)]) {
                assert_eq!(device.select(&problem).unwrap().kernel.family, COOP, "{problem:?}");
            }
        }
    }
}

#[test]
fn up_to_sixteen_rows_read_a_large_layer_once() {
    for device in [true, false].map(discrete_gpu) {
        for rows in 2..=16 {
            let selection = device.select(&four_bit([rows, 5120, 13824])).unwrap();
            assert!(selection.tiles().all(|tile| tile.rows.len() == rows), "{rows}: {}", selection.kernel);
        }
    }
}

#[test]
fn a_small_product_splits_k_to_fill_the_card() {
    for device in [true, false].map(discrete_gpu) {
        let selection = device.select(&four_bit([64, 1024, 8192])).unwrap();
        let order = selection.schedule.order;
        assert!(order.splits > 1 && order.tile_count >= 64, "{} in {order:?}", selection.kernel);
    }
}
