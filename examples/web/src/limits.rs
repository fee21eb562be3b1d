//! A check on a device that the page opens itself, with no more than WebGPU's default limits.

use std::error::Error;

use serde_json::{Value, json};
use warpweft::{DataType, Device, Gemm, Problem};

const N: usize = 4;
const K: usize = 160;
/// B's rows lie a mebibyte apart, so no binding of 128 MiB holds all of K.
const ROW_STRIDE: usize = 1 << 18;

pub async fn row() -> Value {
    let failure = run().await.err().map(|error| error.to_string());
    json!({ "name": "B larger than a binding", "detail": "recorded in the page's encoder", "failure": failure })
}

async fn run() -> Result<(), Box<dyn Error>> {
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

    let device = Device::from_wgpu(&gpu, &queue)?;
    let wide = device.wrap_wgpu(buffer.slice(..), DataType::F32, [K, ROW_STRIDE])?;
    let (ones, mut sums) = (device.upload(&[1.0f32; K], [1, K])?, device.zeros(DataType::F32, [1, N])?);
    let mut gemm = Gemm::new(&ones, wide.view().columns(..N)?, &mut sums);
    let mut encoder = gpu.create_command_encoder(&Default::default());
    device.plan(&Problem::of(&gemm)?)?.record_wgpu(&mut encoder, &mut gemm)?;
    queue.submit([encoder.finish()]);

    let (found, expected) = (sums.read_async::<f32>().await?, [(K * (K - 1) / 2) as f32; N]);
    if found == expected { Ok(()) } else { Err(format!("the sums are {found:?}, not {expected:?}").into()) }
}
