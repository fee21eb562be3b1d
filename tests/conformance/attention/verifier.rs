//! The verifier's bound tells a right attention from a nearly right one.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::F32;
use warpweft::verify::Reference;
use warpweft::{Attention, DataType, Device, Matrix, Step};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![a_dropped_block_of_keys_is_caught, a_window_that_is_one_key_short_is_caught]
}

/// With a variance of 1.
fn drawn(device: &Device, data_type: DataType, shape: [usize; 2], seed: u64) -> Result<Matrix> {
    let mut random = Rng::with_seed(seed);
    floats(
        device,
        data_type,
        &Vec::from_iter((0..shape[0] * shape[1]).map(|_| 12f32.sqrt() * (random.f32() - 0.5))),
        shape,
    )
}

fn a_dropped_block_of_keys_is_caught(device: &Target) -> Result<()> {
    for (data_type, keys, dropped) in
        FLOATS.into_iter().flat_map(|it| [(it, 512, 16), (it, 4096, 16), (it, 32_768, 64)])
    {
        let [q, k, v] =
            [(1, 0), (keys, 1), (keys, 2)].map(|(rows, seed)| drawn(device, data_type, [rows, 128], seed));
        let (q, k, v, mut y) = (q?, k?, v?, device.zeros(data_type, [1, 128])?);
        let reference = Reference::capture_step(&Attention::new(&q, &k, &v, &mut y).into())?;
        for first in [0, dropped] {
            device.run_step(Attention::new(&q, k.view().rows(first..)?, v.view().rows(first..)?, &mut y))?;
            let report = reference.check_step(&Attention::new(&q, &k, &v, &mut y).into())?;
            ensure!(
                report.passed() == (first == 0),
                "without {first} of {keys} keys of {data_type}: {report}"
            );
        }
    }
    Ok(())
}

fn a_window_that_is_one_key_short_is_caught(device: &Target) -> Result<()> {
    let (x, mut y) = (drawn(device, DataType::BF16, [300, 64], 1)?, device.zeros(F32, [300, 64])?);
    fn through<'a>(window: usize, x: &'a Matrix, y: &'a mut Matrix) -> Step<'a> {
        Attention::new(x, x, x, y).scale(0.03).window(window).into()
    }
    let reference = Reference::capture_step(&through(256, &x, &mut y))?;
    device.run_step(through(255, &x, &mut y))?;
    let report = reference.check_step(&through(256, &x, &mut y))?;
    ensure!(report.mismatches().first().is_some_and(|first| first.row >= 255), "{report}");
    Ok(())
}
