//! Tests of what only this backend has. The conformance suite covers the results.

#[cfg(feature = "wgpu-31")]
mod interop;
mod limits;
mod loaders;
mod tiers;
mod translation;

use std::mem::offset_of;

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use wgpu::naga;
use wgpu::util::DeviceExt;

use super::dispatch::Parameters;
use super::shader::sources;
use super::*;
use crate::backend::schedule::{Group, Order, Placement, Tile, bad_sizes, traces};
use crate::verify::{Setup, Trial};
use crate::{DataType, Device, ErrorKind, Gemm, Operation, Problem, Sizes, Timing, bf16, f16};

fn open(tier: Tier) -> Wgpu {
    pollster::block_on(super::adapter::open(tier, None))
        .and_then(Wgpu::new)
        .expect("these tests need a wgpu adapter")
}

/// A device and its queue, as another program would open them.
fn lend(required_limits: wgpu::Limits) -> (wgpu::Device, wgpu::Queue) {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    pollster::block_on(adapter.request_device(&descriptor)).unwrap()
}

fn verify(device: &Device, problem: &Problem, setup: &Setup) {
    let mut trial = Trial::new(device, problem, setup).unwrap();
    device.run(trial.groups()).unwrap();
    let report = trial.check().unwrap();
    assert!(report.passed(), "{} on {problem:?}: {report}", device.select(problem).unwrap().kernel);
}

/// The product of a row and a column of `k` ones.
fn sum_of_ones(device: &Device, k: usize) -> Result<f32> {
    let ones = device.upload(&vec![f16::ONE; k], [1, k])?;
    let mut sum = device.zeros(DataType::F32, [1, 1])?;
    device.run(Gemm::new(&ones, ones.t(), &mut sum))?;
    Ok(sum.read()?[0])
}

/// Runs a shader on buffers with these contents, one for each binding but the sides, and returns what they then hold.
fn trace(backend: &Wgpu, source: &str, contents: [&[u8]; 7], workgroups: u32) -> [Vec<u32>; 7] {
    let gpu = &backend.gpu;
    let pipeline = backend.compiler.pipeline(gpu, source.into()).unwrap();
    let usage = memory::STORAGE | wgpu::BufferUsages::UNIFORM;
    let buffers = contents.map(|contents| {
        gpu.device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    });
    let entry = |(binding, buffer)| wgpu::BindGroupEntry {
        binding,
        resource: wgpu::Buffer::as_entire_binding(buffer),
    };
    let (layout, entries) = (
        &pipeline.get_bind_group_layout(0),
        &Vec::from_iter((0..).zip(buffers.iter().chain([&buffers[0]; 2])).map(entry)),
    );
    let bindings = gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
    let record = |encoder: &mut wgpu::CommandEncoder| {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        pass.dispatch_workgroups(workgroups, 1, 1);
    };
    gpu.submit(record).unwrap();
    buffers.map(|buffer| {
        let mut words = vec![0; buffer.size() as usize / size_of::<u32>()];
        pollster::block_on(gpu.read(&buffer, 0, cast_slice_mut(&mut words))).unwrap();
        words
    })
}

/// The content of a buffer that a trace does not read.
const BLANK: &[u8] = &[0; 16];

#[test]
fn wgsl_visits_the_same_tiles_as_rust() {
    let backend = open(Tier::Auto);
    let source =
        concat!(include_str!("../../shaders/schedule.wgsl"), include_str!("../../shaders/trace.wgsl"));
    for schedule in traces::schedules() {
        let expected: Vec<Tile> = schedule.tiles().collect();
        let (table, tiles) = (cast_slice(&schedule.groups), &vec![0; size_of_val(&*expected)]);
        let contents = [table, bytes_of(&schedule.order), BLANK, BLANK, BLANK, tiles, BLANK];
        let [.., traced, _] = trace(&backend, source, contents, schedule.order.tile_count);
        assert_eq!(cast_slice::<_, Tile>(&traced), expected, "{:?}", schedule.order);
    }
}

/// WGSL keeps `ragged_start` in a high word that it has no other use for.
fn without_ragged_start(group: Group) -> Group {
    Group { scratch: (group.scratch as u32).into(), ..group }
}

#[test]
fn wgsl_derives_the_same_table_as_rust() {
    let backend = open(Tier::Auto);
    for (schedule, sizes) in traces::derivations() {
        let (order, derivation) = (&schedule.order, &schedule.derivation.unwrap());
        let (capacity, table) =
            (cast_slice(&schedule.groups), &vec![0; order.group_count as usize * size_of::<Group>()]);
        let contents =
            [capacity, bytes_of(order), cast_slice(&sizes), bytes_of(derivation), BLANK, table, BLANK];
        let [.., table, fault] = trace(&backend, &shader::derive_source(), contents, 1);
        let found = match fault[1] {
            0 => Ok(bytemuck::pod_collect_to_vec(&table).into_iter().map(without_ragged_start).collect()),
            form => Err(bad_sizes(Sizes::from_number(form), fault[2])),
        };
        assert_eq!(
            found,
            schedule.derive(|position| sizes[position]).map(|live| live.groups),
            "{derivation:?}"
        );
    }
}

#[test]
fn the_longest_table_of_a_bare_device_is_derived() {
    let backend = open(Tier::Baseline);
    // The rows after the last end take a row of the table too.
    let count = backend.bounds.table_rows() - 1;
    let device = Device::from_backend(backend);
    let problem =
        |count| Problem::new(Operation::Gemm, DataType::F32, [[count, 4, 1, 1]]).sizes(Sizes::RaggedRows);
    let ends = (1..=count).map(|group| (3 * group / count) as i32);
    let mut trial = Trial::new(&device, &problem(count), &Setup::new().sizes(ends)).unwrap();
    device.run(trial.groups()).unwrap();
    let report = trial.check().unwrap();
    assert!(report.passed(), "{report}");
    assert_eq!(device.plan(&problem(count + 1)).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn wgsl_and_rust_lay_out_the_table_alike() {
    let module = naga::front::wgsl::parse_str(&sources(&manifest()[0])[0]).unwrap();
    let wgsl_layout = |name: &str| {
        let (_, found) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name)).unwrap();
        let naga::TypeInner::Struct { members, span } = &found.inner else { panic!("{name} is no struct") };
        let fields = members.iter().map(|field| (field.name.as_deref().unwrap(), field.offset as usize));
        (fields.collect::<Vec<_>>(), *span as usize)
    };
    macro_rules! assert_alike {
        ($wgsl:literal, $rust:ty: $($field:ident)+) => {
            let fields = vec![$((stringify!($field), offset_of!($rust, $field))),+];
            assert_eq!(wgsl_layout($wgsl), (fields, size_of::<$rust>()));
        };
    }
    assert_alike!("Order", Order: tile_count raster swizzle splits cluster_m cluster_n tile_k group_count tile_n causal);
    assert_alike!("Placement", Placement: offset batch_stride row_stride column_stride);
    assert_alike!("Group", Group: m n k batch first_tile tile_rows clusters_m clusters_n alpha beta scratch a b c d);
    assert_alike!("Dispatch", Parameters: order first_tile end_tile c_type c_is_d has_a_side has_b_side zeros group_size part_begin part_end matrix_count has_ragged_k has_d_side a b d);
}

#[test]
fn shaders_outside_the_cooperative_tier_need_no_optional_feature() {
    use naga::valid::{Capabilities, ValidationFlags, Validator};
    let kernels = manifest().into_iter().filter(|kernel| kernel.family != kernels::COOP);
    let sources: std::collections::HashSet<_> =
        kernels.flat_map(|kernel| sources(&kernel)).chain([shader::derive_source()]).collect();
    for source in sources {
        let module = naga::front::wgsl::parse_str(&source);
        let module = module.unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)));
        let mut validator = Validator::new(ValidationFlags::all(), Capabilities::empty());
        if let Err(error) = validator.validate(&module) {
            panic!("{}", error.emit_to_string(&source));
        }
    }
}

#[test]
fn a_destroyed_device_gives_errors() {
    let backend = open(Tier::Auto);
    let gpu = backend.gpu.clone();
    let device = Device::from_backend(backend);
    let mut one = device.upload(&[1.0f32], [1, 1]).unwrap();
    let mut product = device.zeros(DataType::F32, [1, 1]).unwrap();
    let mut plan = device.plan(&Problem::new(Operation::Gemm, DataType::F32, [[1, 1, 1]])).unwrap();
    gpu.device.destroy();
    let outcomes = [
        plan.run(Gemm::new(&one, one.t(), &mut product)),
        product.read::<f32>().map(drop),
        one.write(&[2.0f32]),
        device.zeros(DataType::F32, [1, 1]).map(drop),
        device.synchronize(),
    ];
    assert_eq!(outcomes.map(|outcome| outcome.map_err(|error| error.kind())), [Err(ErrorKind::Device); 5]);
}

#[test]
fn failures_leave_the_device_usable() {
    let backend = open(Tier::Auto);
    assert_eq!(backend.allocate(1 << 50).err().unwrap().kind(), ErrorKind::OutOfMemory);
    assert_eq!(backend.compiler.pipeline(&backend.gpu, "fn".into()).unwrap_err().kind(), ErrorKind::Compile);
    assert_eq!(sum_of_ones(&Device::from_backend(backend), 33), Ok(33.0));
}

#[test]
fn timing_runs_every_call() {
    for tier in [Tier::Auto, Tier::Baseline] {
        let device = Device::from_backend(open(tier));
        let one = device.upload(&[1.0f32], [1, 1]).unwrap();
        let mut count = device.zeros(DataType::F32, [1, 1]).unwrap();
        let mut copies = [vec![Gemm::new(&one, &one, &mut count).accumulate(1.0)]];
        let mut plan = device.plan(&Problem::of(&copies[0]).unwrap()).unwrap();
        let times = plan.time(&mut copies, &Timing::new(4, 3)).unwrap();
        assert!(times.len() == 3 && times.iter().all(|time| !time.is_zero()));
        assert_eq!(count.read::<f32>().unwrap(), [12.0]);
    }
}

#[test]
fn stores_round_to_nearest_even() {
    // Around every tie of both types, in every binade, with the infinities and NaN.
    let near = |bits: u32| [bits.wrapping_sub(1), bits, bits + 1].map(f32::from_bits);
    let values: Vec<f32> = (0..=u32::MAX).step_by(1 << 12).flat_map(near).collect();
    let values: Vec<f32> = values.into_iter().step_by(5).filter(|value| !value.is_subnormal()).collect();
    let device = Device::from_backend(open(Tier::Auto));
    let shape = [values.len() / 128, 128];
    let c = device.upload(&values[..shape[0] * shape[1]], shape).unwrap();
    let [a, b] = [[shape[0], 0], [shape[1], 0]].map(|shape| device.zeros(DataType::F32, shape).unwrap());
    let [mut half, mut brain] = [DataType::F16, DataType::BF16].map(|to| device.zeros(to, shape).unwrap());
    for d in [&mut half, &mut brain] {
        device.run(Gemm::new(&a, b.t(), d).plus(1.0, &c)).unwrap();
    }
    let stored = half.read::<f16>().unwrap().into_iter().zip(brain.read::<bf16>().unwrap());
    for (value, stored) in values.into_iter().zip(stored) {
        match value.is_nan() {
            true => assert!(stored.0.is_nan() && stored.1.is_nan()),
            false => assert_eq!(stored, (f16::from_f32(value), bf16::from_f32(value)), "{value:e}"),
        }
    }
}

#[test]
fn threads_get_their_own_results_and_errors() {
    let device = &Device::from_backend(open(Tier::Auto));
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for k in (1..20).map(|round| 16 * round + 4 * thread) {
                    assert_eq!(sum_of_ones(device, k), Ok(k as f32));
                    assert!(device.zeros(DataType::F32, [1 << 24, 1 << 24]).is_err());
                }
            });
        }
    });
}
