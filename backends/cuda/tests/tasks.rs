//! What the tasks' kernels promise beyond the conformance suite's tolerances.

use std::collections::HashMap;

use rayon::prelude::*;

use super::{ARCHITECTURES, compiler};
use crate::backends::cuda::runtime::version::Target;
use crate::backends::cuda::tasks::arguments::checked_source;
use crate::spec::task::{Task, samples};
use crate::{DataType, Device, Pairing, Result, Scaling, Step};

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "there is no NVRTC for this platform")]
fn the_tasks_compile_for_every_architecture_with_the_arguments_of_rust() {
    let kinds = samples::on_rows().into_iter().map(|task| (std::mem::discriminant(&task), task));
    HashMap::<_, _>::from_iter(kinds).into_par_iter().for_each(|(_, task)| {
        let Some(source) = checked_source(&task) else { return assert!(matches!(task, Task::Choose(_))) };
        for (architecture, _) in ARCHITECTURES {
            let compiled = compiler().compile(&source, Target::Cubin(architecture), &[]);
            assert_eq!(
                compiled.map(|compiled| compiled.log),
                Ok(String::new()),
                "{task:?} for sm_{architecture}"
            );
        }
    });
}

/// The codes and the scales, as bytes.
fn quantized(device: &Device, values: &[f32], columns: usize, data_type: DataType) -> Result<[Vec<u8>; 2]> {
    let x = device.upload(values, [values.len() / columns, columns])?;
    let (mut codes, mut scales) =
        (device.zeros(data_type, x.shape())?, device.zeros(DataType::F32, [x.shape().rows, 1])?);
    device.run_step(Step::quantize_rows(&x, &mut codes, &mut scales, Scaling::PER_LINE))?;
    Ok([codes.read_bytes()?, scales.read_bytes()?])
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn quantising_divides_exactly_as_the_cpu_does() -> Result<()> {
    let ([gpu, cpu], mut random) =
        ([Device::open("cuda")?, Device::open("cpu")?], fastrand::Rng::with_seed(1));
    for (data_type, largest_code) in
        [(DataType::S4, 7.0), (DataType::E4M3, 448.0), (DataType::E5M2, 57_344.0)]
    {
        // Rows of every magnitude, down to the least, whose values lie within two places of a tie.
        let mut values = Vec::new();
        for _ in 0..20_000 {
            let largest =
                f32::from_bits(random.u32(..f32::INFINITY.to_bits()) >> random.u32(..80).saturating_sub(50));
            let near_tie = |_| {
                let multiple = match data_type {
                    DataType::S4 => f32::from(random.u8(..7)) + 0.5,
                    _ => f32::from(random.u8(16..28)) / 28.0 * largest_code / 2f32.powi(random.i32(0..34)),
                };
                let bits =
                    (multiple * (largest / largest_code)).to_bits().saturating_add_signed(random.i32(-2..=2));
                f32::from_bits(bits.min(largest.to_bits()) | u32::from(random.bool()) << 31)
            };
            values.extend((0..63).map(near_tie).chain([largest]));
        }
        assert!(
            quantized(&gpu, &values, 64, data_type)? == quantized(&cpu, &values, 64, data_type)?,
            "{data_type}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn blocks_stride_through_more_rows_than_the_grid_has_teams() -> Result<()> {
    let values = Vec::from_iter((0..9_000_001).map(|row| row as f32));
    let [gpu, cpu] = ["cuda", "cpu"].map(|name| quantized(&Device::open(name)?, &values, 1, DataType::S4));
    assert!(gpu? == cpu?);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU; scripts/test runs it when there is one"]
fn sines_are_accurate_at_large_angles_and_finite_at_any() -> Result<()> {
    let (device, mut random) = (Device::open("cuda")?, fastrand::Rng::with_seed(1));
    let frequencies = [1.0, 0.9, 0.37, 1e-2, 3e-5, -0.71, 1e6, 1e30];
    let positions = Vec::from_iter((0..100_000).map(|_| random.i32(-1 << 24..=1 << 24) >> random.u8(..20)));
    let mut x = device.upload(&[1.0f32, 0.0].repeat(8 * positions.len()), [positions.len(), 16])?;
    let (list, column) =
        (device.upload(&frequencies, [1, 8])?, device.upload(&positions, [positions.len(), 1])?);
    device.run_step(Step::rope(&mut x, &list, &column, Pairing::Neighbours))?;
    let angles =
        positions.iter().flat_map(|&position| frequencies.map(|rate: f32| f64::from(position as f32 * rate)));
    for (angle, found) in angles.zip(x.read::<f32>()?.chunks(2)) {
        let error = (f64::from(found[0]) - angle.cos()).hypot(f64::from(found[1]) - angle.sin());
        assert!(
            error <= if angle.abs() <= 2f64.powi(24) { 2f64.powi(-21) } else { 2.001 },
            "{angle}: {found:?}"
        );
    }
    Ok(())
}
