//! Tests of what only this backend has. The conformance suite covers the results.

mod attention;
#[cfg(feature = "wgpu-31")]
mod interop;
mod layouts;
mod limits;
mod loaders;
mod planning;
mod sequences;
mod tasks;
mod tiers;
mod translation;

use std::any::Any;

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use wgpu::util::DeviceExt;

use super::gemm::derive;
use super::gemm::dispatch::{PARAMETERS, TABLE};
use super::runtime::command::{self, Command};
use super::runtime::gpu::Gpu;
use super::runtime::shader::{Binding, Shader, files};
use super::runtime::window::Window;
use super::*;
use crate::backend::schedule::{Group, Tile, bad_sizes, traces};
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

fn gpu_of(device: &Device) -> &Gpu {
    &(device.backend() as &dyn Any).downcast_ref::<Wgpu>().unwrap().runtime.gpu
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

/// Runs a shader on buffers with these contents, one for each of its bindings, and returns what they then hold.
fn trace<const N: usize>(
    backend: &Wgpu,
    shader: &Shader,
    contents: [&[u8]; N],
    workgroups: u32,
) -> [Vec<u32>; N] {
    let (gpu, pipeline) = (&backend.runtime.gpu, backend.runtime.pipeline(shader).unwrap());
    let usage = memory::STORAGE | wgpu::BufferUsages::UNIFORM;
    let buffers = contents.map(|contents| {
        gpu.device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    });
    let bindings = pipeline.bind(gpu, buffers.iter().map(Window::whole));
    let command =
        Command { pipeline: pipeline.compiled.clone(), bindings, grid: [workgroups, 1], estimated_ns: 0.0 };
    gpu.submit(|encoder| command::record(encoder, &[command], None)).unwrap();
    buffers.map(|buffer| {
        let mut words = vec![0; buffer.size() as usize / size_of::<u32>()];
        pollster::block_on(gpu.read(&buffer, 0, cast_slice_mut(&mut words))).unwrap();
        words
    })
}

#[test]
fn wgsl_visits_the_same_tiles_as_rust() {
    let backend = open(Tier::Auto);
    let shader = files!("common/divide", "gemm/schedule", "gemm/trace").binds([
        TABLE,
        PARAMETERS,
        Binding::Written(2),
    ]);
    for schedule in traces::schedules() {
        let expected: Vec<Tile> = schedule.tiles().collect();
        let (table, tiles) = (cast_slice(&schedule.groups), &vec![0; size_of_val(&*expected)]);
        let contents = [table, bytes_of(&schedule.order), tiles];
        let [.., traced] = trace(&backend, &shader, contents, schedule.order.tile_count);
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
        let contents = [capacity, bytes_of(order), bytes_of(derivation), table, &[0; 16], cast_slice(&sizes)];
        let [.., table, fault, _] = trace(&backend, &derive::shader(), contents, 1);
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
    let count = backend.runtime.bounds.table_rows() - 1;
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
fn a_destroyed_device_gives_errors() {
    let backend = open(Tier::Auto);
    let gpu = backend.runtime.gpu.clone();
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
    assert_eq!(backend.runtime.pipeline(&Shader::of_text("fn")).unwrap_err().kind(), ErrorKind::Compile);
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

#[test]
fn every_timed_call_follows_a_dispatch_with_its_output() {
    let Runtime { gpu, .. } = open(Tier::Baseline).runtime;
    let shader = Shader::of_text("@compute @workgroup_size(1) fn main() {}");
    let pipeline = runtime::compiler::Pipeline::new(&gpu, &shader).unwrap();
    let command = || Command {
        pipeline: pipeline.compiled.clone(),
        bindings: pipeline.bind(&gpu, []),
        grid: [1, 1],
        estimated_ns: 0.0,
    };
    let copies = [vec![command()], vec![command(), command()]];
    let two_rounds = [copies.concat(), copies.concat()].concat();
    let workgroups = runtime::timing::one_at_a_time(&two_rounds, &copies).into_iter().map(|it| it.grid[0]);
    assert_eq!(Vec::from_iter(workgroups), [0, 1, 0, 1, 1, 1, 1, 1]);
}
