//! Trying optional features on a device before any kernel relies on them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::f16;

use super::abilities::Matrices;
use super::command::{self, Command};
use super::compiler::Pipeline;
use super::gpu::Gpu;
use super::shader::{Binding, Extension, Shader, files, matrix_types, native_halves};
use super::window::Window;
use super::{THREADS, memory};
use crate::base::{Result, ensure};

/// A probe's input and its output.
const BINDINGS: [Binding; 2] = [Binding::Read(0), Binding::Written(1)];

pub fn halves_shader() -> Shader {
    native_halves() + files!("common/element", "common/probe/halves").binds(BINDINGS)
}

pub fn fusing_shader() -> Shader {
    files!("common/probe/fusing").binds(BINDINGS).needs(Extension::Halves)
}

pub fn matrices_shader(matrices: Matrices) -> Shader {
    matrix_types(matrices) + files!("common/probe/matrices").binds(BINDINGS)
}

/// WGSL leaves open how f16 is rounded, and what becomes of its infinities, NaN and subnormals.
pub async fn halves(gpu: &Gpu) -> Result<()> {
    // Ties of either parity and their neighbours, from the least subnormal to past the largest f16.
    let ties = [0x3300_0000, 0x33C0_0000, 0x3800_2000, 0x3F80_1000, 0x3F80_3000, 0x477F_F000u32];
    // As the high halves of these, f16's signalling NaN and a subnormal are carried too.
    let others = [0x7F80_0000, 0x7FC0_0000, 0x7C01_0000, 0x0001_0000, 0];
    let positive = ties.into_iter().flat_map(|tie| [tie - 1, tie, tie + 1]).chain(others);
    let signed = positive.flat_map(|bits| [bits, bits | 1 << 31]);
    let input: Vec<u32> = signed.cycle().take(4 * THREADS as usize).collect();

    let output: Vec<f16> = run(gpu, &halves_shader(), &input, 2 * input.len()).await?;
    let (rounded, carried) = output.split_at(input.len());
    for ((&bits, rounded), carried) in input.iter().zip(rounded).zip(carried) {
        let (value, high_half) = (f32::from_bits(bits), (bits >> 16) as u16);
        let is_right = if value.is_nan() {
            rounded.is_nan()
        } else {
            rounded.to_bits() == f16::from_f32(value).to_bits()
        };
        ensure!(is_right, Unavailable, "its f16 rounds {value:e} to {rounded:e}");
        ensure!(carried.to_bits() == high_half, Unavailable, "its f16 changes the bits {high_half:#06x}");
    }
    Ok(())
}

/// WGSL lets `fma` round its product. This offset cancels all of that but what would be rounded away.
pub async fn fuses_halves(gpu: &Gpu) -> Result<bool> {
    let input = [15.0, 1.0 + f16::EPSILON.to_f32(), -15.0].map(|value| [f16::from_f32(value); 4]);
    let output: Vec<f16> = run(gpu, &fusing_shader(), &input, 4).await?;
    Ok(output == [f16::from_f32(15.0) * f16::EPSILON; 4])
}

/// The feature is experimental, so a driver may offer it and then fail to compile it, or get it wrong.
pub async fn matrices(gpu: &Gpu, matrices: Matrices) -> Result<()> {
    let side = matrices.side as usize;
    // The sums pass what f16 holds exactly.
    let mut input: Vec<f32> = (0..side * side).map(|index| (index * index % 251) as f32 - 100.0).collect();
    // Scaled bf16 needs f16's subnormals, and learns of an overflow from an infinity.
    input[..side].iter_mut().for_each(|value| *value *= f16::MIN_POSITIVE_SUBNORMAL.to_f32());
    input[side * side - 1] = f32::INFINITY;
    let output: Vec<f32> = run(gpu, &matrices_shader(matrices), &input, input.len()).await?;
    let dot = |left: &[f32], right: &[f32]| left.iter().zip(right).map(|(x, y)| x * y).sum::<f32>();
    let expected = input.chunks(side).flat_map(|left| input.chunks(side).map(move |right| dot(left, right)));
    ensure!(expected.eq(output), Unavailable, "its cooperative matrices gave a wrong product");
    Ok(())
}

/// Runs one workgroup, which reads `input` and writes `count` values.
async fn run<T: Pod>(gpu: &Gpu, shader: &Shader, input: &[impl Pod], count: usize) -> Result<Vec<T>> {
    let mut output = vec![T::zeroed(); count];
    let [read, written] =
        [size_of_val(input), size_of_val(&*output)].map(|bytes| gpu.allocate(bytes as u64, memory::STORAGE));
    let buffers = [read?, written?];
    gpu.enqueue_write(&buffers[0], 0, cast_slice(input))?;
    let pipeline = Pipeline::new(gpu, shader)?;
    gpu.submit(|encoder| {
        let bindings = pipeline.bind(gpu, buffers.iter().map(Window::whole));
        let command = Command { pipeline: pipeline.compiled, bindings, grid: [1, 1], estimated_ns: 0.0 };
        command::record(encoder, &[command], None);
    })?;
    gpu.read(&buffers[1], 0, cast_slice_mut(&mut output)).await?;
    Ok(output)
}
