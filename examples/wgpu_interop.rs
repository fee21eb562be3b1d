//! A plain wgpu program that lends warpweft its device, queue and buffers, and records a
//! mixture-of-experts layer between commands of its own.
//!
//! ```sh
//! cargo run --release --features wgpu-31 --example wgpu_interop
//! ```

use anyhow::{Result, ensure};
use warpweft::{DataType, Device, Gemm, Operation, Problem, Sizes};
use wgpu::BufferUsages;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

const EXPERTS: usize = 2;
const TOKENS: usize = 8;
const N: usize = 32;
const K: usize = 64;

fn main() -> Result<()> {
    // The program's own device.
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (gpu, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let create = |contents: &[u8], usage| {
        gpu.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
    };

    // Its own buffers. One holds both the tokens and the experts: token t is all t + 1, and expert e all e + 1.
    let values = [counting(TOKENS, K), counting(EXPERTS, N * K)].concat();
    let inputs = create(bytemuck::cast_slice(&values), BufferUsages::STORAGE);
    let experts_start = (TOKENS * K * size_of::<f32>()) as u64;
    let routing = create(bytemuck::bytes_of(&[3, 8]), BufferUsages::COPY_SRC);
    let ends = create(&[0; 16], BufferUsages::STORAGE | BufferUsages::COPY_DST);
    let blank = [0; TOKENS * N * size_of::<f32>()];
    let output = create(&blank, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
    let readback = create(&blank, BufferUsages::MAP_READ | BufferUsages::COPY_DST);

    let device = Device::from_wgpu_31(&gpu, &queue)?;
    let a = device.wrap_wgpu_31(inputs.slice(..experts_start), DataType::F32, [TOKENS, K])?;
    let b = device.wrap_wgpu_31(inputs.slice(experts_start..), DataType::F32, [EXPERTS, N, K])?;
    let live_ends = device.wrap_wgpu_31(ends.slice(..), DataType::I32, [1, EXPERTS])?;
    let mut d = device.wrap_wgpu_31(output.slice(..), DataType::F32, [TOKENS, N])?;
    let problem = Problem::new(Operation::Gemm, DataType::F32, [[EXPERTS, TOKENS, N, K]]);
    let mut plan = device.plan(&problem.sizes(Sizes::RaggedRows))?;

    // One submission: the program routes the tokens, warpweft multiplies, and the program takes the result.
    let mut encoder = gpu.create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(&routing, 0, &ends, 0, routing.size());
    plan.record_wgpu_31(&mut encoder, Gemm::new(&a, b.t(), &mut d).ragged_rows(&live_ends))?;
    encoder.copy_buffer_to_buffer(&output, 0, &readback, 0, output.size());
    encoder.map_buffer_on_submit(&readback, wgpu::MapMode::Read, .., drop);
    queue.submit([encoder.finish()]);
    gpu.poll(wgpu::PollType::wait_indefinitely())?;

    let found: Vec<f32> = bytemuck::pod_collect_to_vec(&readback.get_mapped_range(..)?);
    for (token, row) in found.chunks(N).enumerate() {
        let expert = usize::from(token >= 3);
        let expected = ((token + 1) * (expert + 1) * K) as f32;
        ensure!(row == [expected; N], "token {token} gave {row:?}, not {expected}");
    }
    println!("{} on {} gave the right result", plan.selection().kernel, device.info());
    Ok(())
}

/// `count` runs of `length` values: ones, then twos, and so on.
fn counting(count: usize, length: usize) -> Vec<f32> {
    (0..count * length).map(|index| (index / length + 1) as f32).collect()
}

#[test]
fn it_gives_the_right_result() -> Result<()> {
    main()
}
