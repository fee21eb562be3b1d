//! Running on a device, on buffers and in an encoder that another program owns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wgpu::BufferUsages;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

use super::lend;
use crate::DataType::{F32, S4};
use crate::backends::wgpu::runtime::memory::STORAGE;
use crate::{
    Activation, Device, ErrorKind, Experts, Gemm, Matrix, Moe, Operation, Options, Plan, Problem, Result,
    Routing, Sizes, Steps,
};

/// The other program.
struct Host {
    gpu: wgpu::Device,
    queue: wgpu::Queue,
    device: Device,
}

impl Host {
    fn new() -> Self {
        let (gpu, queue) = lend(Default::default());
        Self { device: Device::from_wgpu_31(&gpu, &queue).unwrap(), gpu, queue }
    }

    fn buffer(&self, values: &[f32], usage: BufferUsages) -> wgpu::Buffer {
        let contents = bytemuck::cast_slice(values);
        self.gpu.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
    }

    /// The 2x2 matrix that starts at a buffer's `first` element.
    fn square(&self, buffer: &wgpu::Buffer, first: u64) -> Matrix {
        self.device.wrap_wgpu_31(buffer.slice(4 * first..), F32, [2, 2]).unwrap()
    }

    fn plan(&self, sizes: Sizes) -> Plan {
        self.device.plan(&Problem::new(Operation::Gemm, F32, [[2, 2, 2]]).sizes(sizes)).unwrap()
    }

    fn encoder(&self) -> wgpu::CommandEncoder {
        self.gpu.create_command_encoder(&Default::default())
    }
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.err().expect("the call must fail");
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

#[test]
fn ranges_are_used_in_place_and_their_neighbours_left_alone() {
    let host = Host::new();
    let inputs = host.buffer(&Vec::from_iter((0..200u8).map(f32::from)), STORAGE);
    let outputs = host.buffer(&[-1.0; 200], STORAGE);
    // None starts where a binding may.
    let (a, mut b, mut d) = (host.square(&inputs, 4), host.square(&inputs, 132), host.square(&outputs, 68));
    b.write(&[1.0f32, 0.0, 0.0, 2.0]).unwrap();
    host.device.run(Gemm::new(&a, b.t(), &mut d).accumulate(1.0)).unwrap();

    let mut expected = [-1.0; 200];
    expected[68..72].copy_from_slice(&[3.0, 9.0, 5.0, 13.0]);
    assert_eq!(d.read::<f32>().unwrap(), expected[68..72]);
    let whole = host.device.wrap_wgpu_31(outputs.slice(..), F32, [1, 200]).unwrap();
    assert_eq!(whole.read::<f32>().unwrap(), expected);
}

#[test]
fn recorded_runs_wait_for_the_submission_and_keep_their_own_operands() {
    let host = Host::new();
    let (ones, outputs) = (host.buffer(&[1.0; 4], STORAGE), host.buffer(&[0.0; 12], STORAGE));
    let (a, mut plan, mut encoder) = (host.square(&ones, 0), host.plan(Sizes::Host), host.encoder());
    for (first, alpha) in [(0, 1.0), (4, 2.0), (8, 3.0)] {
        let mut d = host.square(&outputs, first);
        plan.record_wgpu_31(&mut encoder, Gemm::new(&a, a.t(), &mut d).alpha(alpha)).unwrap();
    }
    drop(plan);
    let whole = host.device.wrap_wgpu_31(outputs.slice(..), F32, [3, 4]).unwrap();
    assert_eq!(whole.read::<f32>().unwrap(), [0.0; 12]);
    host.queue.submit([encoder.finish()]);
    assert_eq!(whole.read::<f32>().unwrap(), [[2.0; 4], [4.0; 4], [6.0; 4]].concat());
}

#[test]
fn a_task_is_recorded_like_a_product() {
    let host = Host::new();
    let (x, mut encoder) = (host.square(&host.buffer(&[14.0, 2.0, -7.0, 3.0], STORAGE), 0), host.encoder());
    let (mut codes, mut scales) =
        (host.device.zeros(S4, [2, 2]).unwrap(), host.device.zeros(F32, [2, 1]).unwrap());
    let gemm = Gemm::quantize_rows(&x, &mut codes, &mut scales);
    host.device.plan(&Problem::of(&gemm).unwrap()).unwrap().record_wgpu_31(&mut encoder, gemm).unwrap();
    assert_eq!(codes.read_bytes().unwrap(), [0, 0]);
    host.queue.submit([encoder.finish()]);
    assert_eq!(codes.read_bytes().unwrap(), [0x17, 0x39]);
}

#[test]
fn recorded_layers_share_a_sequence_and_keep_their_own_operands() {
    let host = Host::new();
    let upload = |values: &[f32], shape: [usize; 3]| host.device.upload(values, shape).unwrap();
    let (up, down, router) =
        (upload(&[1.0, 2.0], [2, 1, 1]), upload(&[10.0; 2], [2, 1, 1]), upload(&[0.0; 2], [1, 2, 1]));
    let layer = |steps: &mut Steps<'_>, x: &Matrix, y: &mut Matrix| {
        steps.moe(Moe::routed(
            x,
            &router,
            Routing::softmax(2),
            Experts::ungated(&up, Activation::Relu, &down),
            y,
        ))
    };
    let [x, mut middle, mut y] = [1.0, 0.0, 0.0].map(|value| upload(&[value; 40], [1, 40, 1]));
    let mut sequence = host.device.plan_sequence(|steps| layer(steps, &x, &mut y)).unwrap();
    let mut encoder = host.encoder();
    sequence.record_wgpu_31(&mut encoder, |steps| layer(steps, &x, &mut middle)).unwrap();
    sequence.record_wgpu_31(&mut encoder, |steps| layer(steps, &middle, &mut y)).unwrap();
    assert_eq!(y.read::<f32>().unwrap(), [0.0; 40]);
    host.queue.submit([encoder.finish()]);
    assert!(y.read::<f32>().unwrap().iter().all(|value| (value - 225.0).abs() < 1e-3));
}

#[test]
fn bad_sizes_in_a_recorded_run_are_reported_after_its_submission() {
    let host = Host::new();
    let (a, mut encoder) = (host.square(&host.buffer(&[1.0; 4], STORAGE), 0), host.encoder());
    let (ends, mut d) = (host.device.upload(&[3], [1, 1]).unwrap(), host.device.zeros(F32, [2, 2]).unwrap());
    let gemm = Gemm::new(&a, a.t(), &mut d).ragged_rows(&ends);
    host.plan(Sizes::RaggedRows).record_wgpu_31(&mut encoder, gemm).unwrap();
    host.device.synchronize().unwrap();
    host.queue.submit([encoder.finish()]);
    assert_refused(host.device.synchronize(), ErrorKind::InvalidArgument, "group 0");
}

#[test]
fn what_cannot_be_bound_is_refused() {
    let (host, cpu) = (Host::new(), Device::open("cpu").unwrap());
    let (buffer, uniform) = (host.buffer(&[0.0; 8], STORAGE), host.buffer(&[0.0; 4], BufferUsages::UNIFORM));
    let wrap = |range| host.device.wrap_wgpu_31(range, F32, [1, 3]);
    assert_refused(wrap(uniform.slice(..)), ErrorKind::InvalidArgument, "STORAGE");
    assert_refused(wrap(buffer.slice(4..)), ErrorKind::InvalidArgument, "byte 4");
    assert_refused(wrap(buffer.slice(..12)), ErrorKind::Shape, "takes 16 bytes");
    assert_refused(cpu.wrap_wgpu_31(buffer.slice(..), F32, [1, 1]), ErrorKind::WrongDevice, "wgpu buffer");

    let (a, mut d) = (host.square(&buffer, 0), host.square(&buffer, 4));
    let aliased = host.device.run(Gemm::new(&a, a.t(), &mut d));
    assert_refused(aliased, ErrorKind::InvalidArgument, "A and D lie in one wgpu buffer");
    let (mut codes, mut scales) = (host.device.zeros(S4, [2, 2]).unwrap(), host.square(&buffer, 4));
    let aliased =
        host.device.run(Gemm::quantize_rows(&a, &mut codes, scales.view_mut().columns(..1).unwrap()));
    assert_refused(
        aliased,
        ErrorKind::InvalidArgument,
        "the input and the matrix of scales lie in one wgpu buffer",
    );
    let problem = Problem::new(Operation::LogSumExp, F32, [[2, 2, 2]]);
    let large = host.buffer(&[0.0; 64], STORAGE);
    let (workspace, mut sums) =
        (host.device.wrap_wgpu_31(large.slice(..), F32, [1, 64]).unwrap(), host.square(&large, 60));
    let aliased = Gemm::new(&a, a.t(), sums.view_mut().columns(..1).unwrap()).logsumexp();
    let aliased = host.device.plan_in(&problem, workspace).unwrap().run(aliased);
    assert_refused(aliased, ErrorKind::InvalidArgument, "the workspace and D");
    let mut foreign = host.square(&Host::new().buffer(&[0.0; 4], STORAGE), 0);
    assert_refused(host.device.run(Gemm::new(&a, a.t(), &mut foreign)), ErrorKind::Device, "Device");
    let unreadable = host.square(&host.buffer(&[0.0; 4], BufferUsages::STORAGE), 0);
    assert_refused(unreadable.read::<f32>(), ErrorKind::Device, "COPY_SRC");

    let (a, mut d) = (cpu.zeros(F32, [2, 2]).unwrap(), cpu.zeros(F32, [2, 2]).unwrap());
    let mut gemm = Gemm::new(&a, a.t(), &mut d);
    let recorded =
        cpu.plan(&Problem::of(&gemm).unwrap()).unwrap().record_wgpu_31(&mut host.encoder(), &mut gemm);
    assert_refused(recorded, ErrorKind::WrongDevice, "wgpu encoder");

    let (gpu, queue) = lend(wgpu::Limits::downlevel_defaults());
    assert_refused(Device::from_wgpu_31(&gpu, &queue), ErrorKind::Unavailable, "max_storage_buffers");
}

#[test]
fn the_callers_callbacks_stay_and_a_loss_is_still_an_error() {
    let (gpu, queue) = lend(Default::default());
    let calls = Arc::new(AtomicUsize::new(0));
    let (on_error, on_loss) = (calls.clone(), calls.clone());
    gpu.on_uncaptured_error(Arc::new(move |_| _ = on_error.fetch_add(1, Ordering::Relaxed)));
    gpu.set_device_lost_callback(move |_, _| _ = on_loss.fetch_add(10, Ordering::Relaxed));
    let device = Device::from_wgpu_31(&gpu, &queue).unwrap();
    let one = device.upload(&[1.0f32], [1, 1]).unwrap();

    let usage = BufferUsages::empty();
    drop(gpu.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 4,
        usage,
        mapped_at_creation: false,
    }));
    assert_eq!(one.read::<f32>().unwrap(), [1.0]);
    gpu.destroy();
    assert_refused(one.read::<f32>(), ErrorKind::Device, "lost");
    _ = gpu.poll(wgpu::PollType::wait_indefinitely());
    assert_eq!(calls.load(Ordering::Relaxed), 11);
}

#[test]
fn a_split_k_keeps_to_the_callers_workspace() {
    const MARGIN: usize = 4;
    let host = Host::new();
    let device = host.device.with_options(Options::new().splits(2));
    let (a, mut d) =
        (device.upload(&[0.5f32; 64 * 256], [64, 256]).unwrap(), device.zeros(F32, [64, 64]).unwrap());
    let problem = Problem::of(Gemm::new(&a, a.t(), &mut d)).unwrap();
    let floats = device.select(&problem).unwrap().workspace_bytes / 4;
    let arena = host.buffer(&vec![7.0; floats + 2 * MARGIN], STORAGE);
    let wrap =
        |first: usize, shape| device.wrap_wgpu_31(arena.slice(4 * first as u64..), F32, shape).unwrap();
    let mut plan = device.plan_in(&problem, wrap(MARGIN, [1, floats])).unwrap();

    plan.run(Gemm::new(&a, a.t(), &mut d)).unwrap();
    assert_eq!(d.read::<f32>().unwrap(), [64.0; 64 * 64]);
    let left = wrap(0, [1, floats + 2 * MARGIN]).read::<f32>().unwrap();
    assert!(left.contains(&32.0));
    assert_eq!([&left[..MARGIN], &left[MARGIN + floats..]], [[7.0; MARGIN]; 2]);
    let aliased = plan.run(Gemm::new(&a, a.t(), &mut wrap(0, [64, 64])));
    assert_refused(aliased, ErrorKind::InvalidArgument, "the workspace and D");
}
