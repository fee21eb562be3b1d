//! Work that passes a limit is cut up, and gives the same result.

use std::any::Any;
use std::sync::atomic::Ordering;

use super::{gpu_of, lend, open, sum_of_ones, verify};
use crate::backend::{Kernel, Launch, Program};
use crate::backends::wgpu::Wgpu;
use crate::backends::wgpu::runtime::bounds::Bounds;
use crate::backends::wgpu::runtime::gpu::Gpu;
use crate::backends::wgpu::runtime::runner::Runner;
use crate::backends::wgpu::runtime::shader::Shader;
use crate::backends::wgpu::runtime::tier::Tier;
use crate::backends::wgpu::runtime::{adapter, command};
use crate::spec::{WeightFormat, Zeros};
use crate::verify::{Distribution, Reference, Setup, Trial};
use crate::{
    DataType, Device, Error, ErrorKind, Experts, Gate, Gemm, Layout, Moe, Operation, Options, Plan, Problem,
    Scaling, Sizes, Timing,
};

const ROW: Layout = Layout::RowMajor;
const COLUMN: Layout = Layout::ColumnMajor;

/// One tile's carry, which is the least that a device can do with.
const SMALL_BINDING: u64 = 64 << 10;

/// A device on which wgpu itself refuses any larger binding.
pub fn with_small_bindings() -> Device {
    let (device, queue) =
        lend(wgpu::Limits { max_storage_buffer_binding_size: SMALL_BINDING, ..Default::default() });
    Device::from_backend(Wgpu::new(adapter::adopt(Gpu::borrow(device, queue))).unwrap())
        .with_options(Options::new().splits(1))
}

fn forced(device: &Device, pattern: &str) -> Device {
    device.with_options(Options::new().kernels_matching(pattern).splits(1))
}

/// Exact data, and a C in place, which shows a tile that is written twice.
fn in_place() -> Setup {
    Setup::new().distribution(Distribution::SmallIntegers).beta(1.0).in_place()
}

fn gemm(groups: &[[usize; 4]]) -> Problem {
    Problem::new(Operation::Gemm, DataType::F32, groups.to_vec())
}

#[test]
fn products_are_cut_along_every_axis() {
    let device = forced(&with_small_bindings(), "_64x64*align4");
    let tall_wide_and_many = gemm(&[[1, 700, 50, 41], [1, 3, 3, 3], [1, 20, 600, 70], [9, 70, 70, 33]]);
    verify(&device, &tall_wide_and_many, &in_place());
    verify(
        &device,
        &tall_wide_and_many,
        &Setup::new().beta(2.0).separate_buffers().d_layout(COLUMN).offset(3),
    );
    // Each group fits, and so does each row of the table, but not all of them.
    verify(&device, &gemm(&[[1, 5, 6, 7]; 1000]), &in_place());
    verify(&device, &gemm(&[[2, 150, 170, 333], [1, 9, 9, 9]]).layouts(COLUMN, ROW), &in_place());
}

/// The first layer's experts fit a binding one at a time, and one of the second's does not.
#[test]
fn layers_are_cut_along_their_experts() {
    let (device, mut random) = (with_small_bindings(), fastrand::Rng::with_seed(0));
    let mut draw = |shape: [usize; 3]| {
        device
            .upload(&Vec::from_iter((0..shape.iter().product()).map(|_| random.f32() - 0.5)), shape)
            .unwrap()
    };
    for (inner, tokens) in [(40, 1), (40, 30), (160, 1)] {
        let (gate_up, down) = (draw([7, 2 * inner, 64]), draw([7, 64, inner]));
        let (x, weights, mut y) = (draw([1, tokens, 64]), draw([1, tokens, 3]), draw([1, tokens, 64]));
        let ids = device.upload(&[6, 0, 4].repeat(tokens), [tokens, 3]).unwrap();
        let experts = Experts::gated(&gate_up, Gate::SWIGLU, &down);
        let reference = Reference::capture_moe(&Moe::chosen(&x, &ids, &weights, experts, &mut y)).unwrap();
        device.run_moe(Moe::chosen(&x, &ids, &weights, experts, &mut y)).unwrap();
        let report = reference.check_moe(&y).unwrap();
        assert!(report.passed(), "{tokens} tokens through {inner}: {report}");
    }
}

#[test]
fn a_plan_neither_allocates_nor_compiles_for_new_operands() {
    let device = forced(&with_small_bindings(), "_64x64*align4");
    let gpu = gpu_of(&device);
    let run = |plan: &mut Plan, problem: &Problem, setup: Setup| {
        let mut trial = Trial::new(&device, problem, &setup).unwrap();
        let before = gpu.made.load(Ordering::Relaxed);
        plan.run(trial.groups())?;
        assert_eq!(gpu.made.load(Ordering::Relaxed), before);
        let report = trial.check()?;
        assert!(report.passed(), "{report}");
        Ok::<_, Error>(())
    };
    let problem = gemm(&[[1, 9, 9, 100], [1, 5, 6, 7]]).layouts(COLUMN, ROW);
    let mut plan = device.plan(&problem).unwrap();
    for setup in [Setup::new(), Setup::new().alpha(2.0).offset(8), in_place().separate_buffers()] {
        run(&mut plan, &problem, setup).unwrap();
    }
    let refusal = run(&mut plan, &problem, in_place().padding(200)).unwrap_err();
    assert!(refusal.to_string().contains("Problem::leading_dimensions"), "{refusal}");
    let mut plan = device.plan(&problem.clone().leading_dimensions(209, 209)).unwrap();
    run(&mut plan, &problem, in_place().padding(200)).unwrap();

    // Each matrix takes several dispatches, whose script is longer than the plan's buffer.
    let many = gemm(&[[60, 9, 9, 100]]).layouts(COLUMN, ROW).leading_dimensions(209, 209);
    for many in [many.clone(), many.sizes(Sizes::MaskedRows)] {
        run(&mut device.plan(&many).unwrap(), &many, in_place().padding(200)).unwrap();
    }
}

#[test]
fn sizes_on_the_device_are_cut_too() {
    let device = forced(&with_small_bindings(), "_64x64*align4");
    let tall = gemm(&[[5, 500, 100, 90]]);
    verify(&device, &tall.clone().sizes(Sizes::RaggedRows), &in_place().sizes([0, 3, 201, 330, 470]));
    verify(&device, &tall.clone().sizes(Sizes::MaskedRows), &in_place().sizes([0, 3, 201, 330, 500]));
    verify(&device, &tall.sizes(Sizes::LiveShapes), &in_place());
    let deep = gemm(&[[4, 70, 90, 900]]).layouts(COLUMN, ROW).sizes(Sizes::RaggedK);
    verify(&device, &deep, &in_place().sizes([5, 5, 611, 890]));
}

#[test]
fn a_split_k_is_cut_too() {
    let split = |parts| Options::new().kernels_matching("_64x64*align4").splits(parts);
    let device = with_small_bindings().with_options(split(3));
    let deep = gemm(&[[2, 150, 70, 333], [1, 9, 9, 9]]).layouts(COLUMN, ROW);
    verify(&device, &deep, &in_place());
    verify(&device, &gemm(&[[2, 5, 3, 80]]), &in_place().padding(1 << 14));
    verify(&device, &gemm(&[[3, 200, 70, 90]]).sizes(Sizes::RaggedRows), &in_place().sizes([0, 130, 170]));
    let ragged_k = gemm(&[[3, 70, 90, 900]]).layouts(COLUMN, ROW).sizes(Sizes::RaggedK);
    verify(&device, &ragged_k, &in_place().sizes([5, 611, 890]));
    let refusal = device.with_options(split(5)).plan(&deep).unwrap_err();
    assert!(refusal.to_string().contains("binds the sums of 4 splits, not 5"), "{refusal}");
}

#[test]
fn a_softmax_is_cut_across_its_rows() {
    let device = with_small_bindings();
    let problem = |operation, extents: [usize; 4]| Problem::new(operation, DataType::F16, [extents]);
    for strategy in ["finalize", "recompute"] {
        let device = forced(&device, &format!("{strategy}*_64x64*align2"));
        let deep = problem(Operation::Softmax, [2, 200, 210, 200]).layouts(ROW, ROW).causal();
        verify(&device, &deep.clone().sizes(Sizes::MaskedRows), &Setup::new().alpha(0.1));
        verify(&device, &deep.sizes(Sizes::LiveShapes), &Setup::new().alpha(0.1));
        verify(&device, &problem(Operation::Softmax, [2, 70, 2000, 9]).layouts(ROW, ROW), &Setup::new());
    }
    // Here the workspace is larger than a binding too.
    let (device, wide) =
        (forced(&device, "_64x64*align2"), problem(Operation::LogSumExp, [2, 600, 1000, 40]));
    verify(&device, &wide, &Setup::new().picking());
    verify(&device, &wide.sizes(Sizes::MaskedRows), &Setup::new().picking().sizes([555, 70]));
}

#[test]
fn four_bit_operands_are_cut() {
    let device = with_small_bindings();
    let int4 = Problem::new(Operation::Int4, DataType::S4, [[2, 300, 100, 600]]);
    verify(&device, &int4.d_type(DataType::F16), &Setup::new().int4_scales([true; 2]));
    verify(&device, &Problem::new(Operation::Quantize, DataType::F16, [[2, 700, 1, 301]]), &Setup::new());
    for (family, reordered) in [("stream", false), ("tiled*_64x64", true)] {
        let format = WeightFormat { reordered, ..WeightFormat::grouped(32).with_zeros(Zeros::Points) };
        let experts = Problem::new(Operation::W4A16, DataType::F16, [[3, 9, 700, 256]]).weights(format);
        verify(&forced(&device, family), &experts.sizes(Sizes::RaggedRows), &in_place());
    }
}

#[test]
fn narrow_operands_and_their_scales_are_cut() {
    let device = forced(&with_small_bindings(), "_64x64");
    let fp6 = |groups: &[[usize; 4]]| {
        Problem::new(Operation::Narrow, DataType::E3M2, groups.to_vec())
            .b_type(DataType::E2M3)
            .d_type(DataType::E2M3)
    };
    let scaled = |problem: Problem, of_a| {
        problem.a_scales(of_a).b_scales(Scaling::blocks(7, 32)).d_scales(Scaling::blocks(1, 16))
    };
    let setup = Setup::new().beta(1.0).offset(4);
    verify(
        &device,
        &scaled(fp6(&[[1, 3, 3, 3], [2, 700, 170, 301], [1, 20, 600, 500]]), Scaling::blocks(3, 16)),
        &setup,
    );
    let ragged = scaled(fp6(&[[3, 900, 100, 600]]), Scaling::blocks(1, 16)).sizes(Sizes::RaggedRows);
    verify(&device, &ragged, &setup.clone().sizes([3, 401, 830]));
    // A K that is taken in parts, and rows that are halved.
    verify(&device, &scaled(fp6(&[[1, 1, 1, 100_000]]), Scaling::MX), &setup);
    verify(&device, &fp6(&[[1, 5, 1, 40]]).a_scales(Scaling::MX), &setup.padding(1 << 15));
}

#[test]
fn lines_too_far_apart_for_one_tile_are_narrowed_or_refused() {
    let (device, far_apart) = (with_small_bindings(), in_place().padding(1 << 14));
    verify(&forced(&device, "_64x64*align4"), &gemm(&[[2, 5, 3, 8]]), &far_apart);
    verify(&forced(&device, "stream"), &gemm(&[[1, 5, 3, 8]]), &far_apart);

    let mut trial = Trial::new(&device, &gemm(&[[1, 2, 1, 8]]).sizes(Sizes::MaskedRows), &far_apart).unwrap();
    let error = device.run(trial.groups()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("one tile of A spans"), "{error}");
}

#[test]
fn every_operation_takes_k_in_parts_under_a_loop_limit() {
    let mut backend = open(Tier::Baseline);
    // Enough for a few steps.
    backend.runtime.bounds.abilities.loop_limit = Some(1050);
    let device = forced(&Device::from_backend(backend), "tiled*_64x64");
    let problem = |operation, input| Problem::new(operation, input, [[2, 70, 66, 1504], [1, 5, 5, 32]]);
    verify(&device, &problem(Operation::Int4, DataType::S4), &Setup::new());
    verify(&device, &problem(Operation::W4A16, DataType::BF16), &in_place());
    verify(&device, &problem(Operation::LogSumExp, DataType::F32), &Setup::new().alpha(0.1).picking());
}

#[test]
fn each_tile_is_right_on_both_sides_of_its_longest_loop() {
    let backend = open(Tier::Auto);
    let bounds = backend.runtime.bounds;
    let device = Device::from_backend(backend);
    let is_aligned_gemm =
        |kernel: &&Kernel| kernel.matches("gemm_f16_f16_f32*tn_align") && kernel.alignment > 2;
    for kernel in device.kernels().iter().filter(is_aligned_gemm) {
        let k = bounds.depth(kernel).map_or(kernel.max_k, |depth| depth as usize + 8).min(1 << 18);
        assert_eq!(sum_of_ones(&forced(&device, &kernel.to_string()), k), Ok(k as f32), "{kernel}");
    }
}

#[test]
fn tiles_past_one_grid_all_run() {
    let mut backend = open(Tier::Auto);
    backend.runtime.bounds.grid_side = 3;
    let device = Device::from_backend(backend);
    let problem = Problem::new(Operation::Softmax, DataType::F32, [[7, 2, 3, 4], [7, 1, 2, 4]]);
    for setup in [Setup::new(), Setup::new().separate_buffers()] {
        verify(&device, &problem, &setup.beta(1.0).in_place());
    }
}

#[test]
fn long_work_takes_many_submissions() {
    let mut backend = open(Tier::Auto);
    (backend.runtime.bounds.submission_ns, backend.runtime.bounds.compute_units) = (1.0, 2);
    let (device, problem) =
        (forced(&Device::from_backend(backend), "_64x64*align4"), gemm(&[[5, 100, 9, 9]]));
    verify(&device, &problem, &in_place());

    let mut trial = Trial::new(&device, &problem, &Setup::new()).unwrap();
    let mut plan = device.plan(&problem).unwrap();
    let mut count = |program: &mut dyn Program, launches: &[Launch<'_>]| {
        let commands = (program as &mut dyn Any).downcast_mut::<Runner>().unwrap().record(&launches[0])?;
        let wave_ns = commands[0].estimated_ns;
        let lengths =
            |most_ns| Vec::from_iter(command::batches(&commands, most_ns).iter().map(|batch| batch.len()));
        assert_eq!((lengths(1.0), lengths(2.5 * wave_ns)), (vec![1; 5], vec![2, 2, 1]));
        Ok(())
    };
    plan.run_by(&trial.groups(), &mut count).unwrap();
    let times = plan.time(&mut [trial.groups()], &Timing::new(2, 1)).unwrap();
    assert!(!times[0].is_zero());
}

#[test]
fn a_gpu_that_may_be_integrated_is_given_under_a_second_of_work_at_once() {
    // What the slowest integrated GPUs do in a second.
    const MOST_OPERATIONS: usize = 50_000_000_000;
    for device_type in
        [wgpu::DeviceType::Other, wgpu::DeviceType::VirtualGpu, wgpu::DeviceType::IntegratedGpu]
    {
        let mut backend = open(Tier::Baseline);
        backend.runtime.bounds =
            Bounds::new(&backend.runtime.gpu.limits, device_type, backend.runtime.bounds.abilities);
        let bounds = backend.runtime.bounds;
        let device = forced(&Device::from_backend(backend), "tiled*_128x128*align16");
        // Many tiles, and then a few that are too long. Nothing runs, so the batch can share A and B.
        for [batch, side, k] in [[1, 4096, 4096], [32, 128, 1 << 17]] {
            let input = device.zeros(DataType::F16, [side, k]).unwrap();
            let mut d = device.zeros(DataType::F16, [batch, side, side]).unwrap();
            let groups = vec![Gemm::new(&input, input.t(), &mut d)];
            let mut plan = device.plan(&Problem::of(&groups).unwrap()).unwrap();
            let kernel = device.select(&Problem::of(&groups).unwrap()).unwrap().kernel;
            let depth = k.min(bounds.depth(&kernel).unwrap() as usize);
            let operations = |command: &command::Command| {
                2 * (command.grid[0] * command.grid[1] * kernel.tile[0] * kernel.tile[1]) as usize * depth
            };
            let mut measure = |program: &mut dyn Program, launches: &[Launch<'_>]| {
                let commands =
                    (program as &mut dyn Any).downcast_mut::<Runner>().unwrap().record(&launches[0])?;
                let batches = command::batches(&commands, bounds.submission_ns);
                let loads =
                    Vec::from_iter(batches.iter().map(|batch| batch.iter().map(operations).sum::<usize>()));
                assert!(loads.iter().sum::<usize>() >= 2 * batch * side * side * k);
                assert!(loads.iter().all(|&load| load <= MOST_OPERATIONS), "{device_type:?}: {loads:?}");
                Ok(())
            };
            plan.run_by(&groups, &mut measure).unwrap();
        }
    }
}

#[test]
fn valid_wgsl_that_gives_no_pipeline_is_a_compile_error_and_leaves_the_device_usable() {
    let backend = open(Tier::Baseline);
    // A length that is never given, and one past the device's memory.
    for declaration in ["override length: u32;", "const length = 1u << 20u;"] {
        let source = format!(
            "{declaration} var<workgroup> words: array<u32, length>;
            @compute @workgroup_size(1) fn main() {{ words[0] = 1u; }}"
        );
        let error = backend.runtime.pipeline(&Shader::of_text(source)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Compile, "{error}");
    }
    assert_eq!(sum_of_ones(&Device::from_backend(backend), 33), Ok(33.0));
}
