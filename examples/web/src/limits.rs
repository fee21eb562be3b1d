//! A check on a device that the page opens itself, with no more than WebGPU's default limits.

use serde_json::Value;
use warpweft::{DataType, Device, Gemm, Problem};

use crate::hard_cases::expect;
use crate::{Outcome, verdict};

const N: usize = 4;
const K: usize = 160;
/// B's rows lie a mebibyte apart, so no binding of 128 MiB holds all of K.
const ROW_STRIDE: usize = 1 << 18;

pub async fn row() -> Value {
    verdict("B larger than a binding", "recorded in the page's encoder", run().await)
}

async fn run() -> Outcome {
    let adapter = wgpu::Instance::default().request_adapter(&Default::default()).await?;
    let (gpu, queue) = adapter.request_device(&Default::default()).await?;
    let row_bytes = (ROW_STRIDE * size_of::<f32>()) as u64;
    let buffer = gpu.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: K as u64 * row_bytes,
        usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST,
        mapped_at_creation: false,
    });
    for row in 0..K as u64 {
        queue.write_buffer(&buffer, row * row_bytes, &(row as f32).to_le_bytes().repeat(N));
    }

    let device = Device::from_wgpu_31(&gpu, &queue)?;
    let wide = device.wrap_wgpu_31(buffer.slice(..), DataType::F32, [K, ROW_STRIDE])?;
    let (ones, mut sums) = (device.upload(&[1.0f32; K], [1, K])?, device.zeros(DataType::F32, [1, N])?);
    let mut gemm = Gemm::new(&ones, wide.view().columns(..N)?, &mut sums);
    let mut encoder = gpu.create_command_encoder(&Default::default());
    device.plan(&Problem::of(&gemm)?)?.record_wgpu_31(&mut encoder, &mut gemm)?;
    queue.submit([encoder.finish()]);

    expect(sums.read_async().await?, &[(K * (K - 1) / 2) as f32; N])
}
