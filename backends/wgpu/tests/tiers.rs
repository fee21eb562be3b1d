//! Choosing a tier, and the forms that shaders take on adapters other than this one.

use wgpu::{Features, Instance, InstanceDescriptor};

use super::{open, sum_of_ones, verify};
use crate::backends::wgpu::Wgpu;
use crate::backends::wgpu::attention::mainloops::Cooperative;
use crate::backends::wgpu::gemm::kernels::{COOP, DOT4};
use crate::backends::wgpu::runtime::abilities::{Abilities, Matrices};
use crate::backends::wgpu::runtime::adapter::{self, Opened};
use crate::backends::wgpu::runtime::gpu::Gpu;
use crate::backends::wgpu::runtime::tier::Tier;
use crate::base::Result;
use crate::spec::task::Attend;
use crate::verify::{Distribution, Reference, Setup};
use crate::{Attention, DataType, Device, ErrorKind, Gemm, Operation, Options, Problem};

/// Opens the cooperative tier as if the adapter offered `matrices`.
fn open_with(matrices: Matrices, may_fall_back: bool) -> Result<Wgpu> {
    let instance = Instance::new(InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    Wgpu::new(pollster::block_on(adapter::open_cooperative(
        &instance,
        &adapter,
        Ok(matrices),
        may_fall_back,
    ))?)
}

/// Checks the kernel named like `pattern` on a device whose abilities have been changed.
fn verify_changed(tier: Tier, change: impl FnOnce(&mut Abilities), pattern: &str) {
    let mut opened: Opened = pollster::block_on(adapter::open(tier, None)).unwrap();
    change(&mut opened.abilities);
    let device = Device::from_backend(Wgpu::new(opened).unwrap())
        .with_options(Options::new().kernels_matching(pattern));
    let problem = Problem::new(Operation::Gemm, DataType::F16, [[130, 140, 168]]);
    verify(&device, &problem, &Setup::new().distribution(Distribution::SmallIntegers));
}

#[test]
fn tiers_are_read_by_name() {
    let names = ["", " Baseline", "extended", "COOPERATIVE"];
    assert_eq!(
        names.map(Tier::parse),
        [Tier::Auto, Tier::Baseline, Tier::Extended, Tier::Cooperative].map(Ok)
    );
    assert_eq!(Tier::parse("fast").unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_bare_device_multiplies_f16() {
    let backend = open(Tier::Baseline);
    assert!(Features::CORE_FEATURES_AND_LIMITS.contains(backend.runtime.gpu.device.features()));
    assert_eq!(backend.runtime.gpu.limits.max_compute_workgroup_storage_size, 16 << 10);
    assert!(backend.kernels.iter().all(|kernel| ![DOT4, COOP].contains(&kernel.family)));
    assert_eq!(sum_of_ones(&Device::from_backend(backend), 33), Ok(33.0));
}

#[test]
fn matrices_that_do_not_compile_leave_the_extended_tier() {
    let impossible = Matrices { side: 4, subgroups: [8, 8] };
    let refusal = open_with(impossible, false).err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    assert!(refusal.to_string().contains("cannot run the cooperative tier"), "{refusal}");

    let backend = open_with(impossible, true).unwrap();
    assert_eq!(backend.runtime.bounds.abilities.tier, Tier::Extended);
    assert!(backend.kernels.iter().all(|kernel| kernel.family != COOP));
    assert_eq!(sum_of_ones(&Device::from_backend(backend), 33), Ok(33.0));
}

#[test]
fn register_tiles_are_right_as_a_gpu_unrolls_them() {
    verify_changed(Tier::Baseline, |abilities| abilities.unrolls = true, "tiled*_64x64*align16");
}

#[test]
#[ignore = "needs cooperative matrices"]
fn cooperative_matrices_that_give_a_wrong_product_are_not_used() {
    let offered = open(Tier::Cooperative).runtime.bounds.abilities.matrices.unwrap();
    // No workgroup has so many subgroups, so none multiplies.
    let backend = open_with(Matrices { subgroups: [999; 2], ..offered }, true).unwrap();
    let (_, reason) =
        backend.info.abilities.iter().find(|(name, _)| *name == "cooperative matrices").unwrap();
    assert_eq!(reason, "no: its cooperative matrices gave a wrong product");
}

#[test]
#[ignore = "needs cooperative matrices"]
fn cooperative_tiles_are_right_with_the_crews_of_wider_subgroups() {
    for (fewest, tile) in [(4, "coop*_64x64"), (8, "coop*_16x128")] {
        let narrow = |abilities: &mut Abilities| {
            let subgroups = &mut abilities.matrices.as_mut().unwrap().subgroups;
            subgroups[0] = subgroups[0].min(fewest);
        };
        verify_changed(Tier::Cooperative, narrow, tile);
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn cooperative_attention_is_right_in_a_tile_for_few_subgroups() {
    let mut opened = pollster::block_on(adapter::open(Tier::Cooperative, None)).unwrap();
    let matrices = opened.abilities.matrices.as_mut().unwrap();
    matrices.subgroups[0] = 64 / matrices.side;
    let mainloop = Cooperative::of(&Attend::new(DataType::F16, [1, 1], 32), opened.abilities)[1].unwrap();
    assert_eq!(mainloop.tile_rows, 64);

    let (device, mut random) =
        (Device::from_backend(Wgpu::new(opened).unwrap()), fastrand::Rng::with_seed(1));
    let values = Vec::from_iter((0..150 * 32).map(|_| half::f16::from_f32(4.0 * random.f32() - 2.0)));
    let (x, mut y) =
        (device.upload(&values, [150, 32]).unwrap(), device.zeros(DataType::F16, [150, 32]).unwrap());
    let reference = Reference::capture_step(&Attention::new(&x, &x, &x, &mut y).causal().into()).unwrap();
    device.run_step(Attention::new(&x, &x, &x, &mut y).causal()).unwrap();
    let report = reference.check_step(&Attention::new(&x, &x, &x, &mut y).causal().into()).unwrap();
    assert!(report.passed(), "{report}");
}

#[test]
#[ignore = "needs cooperative matrices"]
fn cooperative_int4_is_exact_past_the_whole_numbers_of_f32() {
    // The callers' own devices get the tier too.
    let gpu = open(Tier::Cooperative).runtime.gpu;
    let backend = Wgpu::new(adapter::adopt(Gpu::borrow(gpu.device.clone(), gpu.queue.clone()))).unwrap();
    let device = Device::from_backend(backend).with_options(Options::new().kernels_matching("coop*_64x64"));
    // Every code is -7, so every other sum of pairs is no multiple of 4.
    let k = (1 << 20) + 2;
    let row = device.upload_bytes(&vec![0x99; k / 2], DataType::S4, [1, k]).unwrap();
    let mut sum = device.zeros(DataType::I32, [1, 1]).unwrap();
    device.run(Gemm::new(&row, row.t(), &mut sum)).unwrap();
    assert_eq!(sum.read::<i32>().unwrap(), [49 * k as i32]);
}

#[test]
fn directx_names_its_compiler_and_says_how_to_get_the_better_one() {
    use wgpu::{Backend, Features};
    assert_eq!(adapter::shader_compiler(Backend::Dx12, Features::SUBGROUP), Some("DXC"));
    let advice = adapter::shader_compiler(Backend::Dx12, Features::TIMESTAMP_QUERY).unwrap();
    assert!(advice.contains("FXC") && advice.contains("dxcompiler.dll"), "{advice}");
    assert_eq!(adapter::shader_compiler(Backend::Vulkan, Features::empty()), None);
}
