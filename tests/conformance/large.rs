//! The slow and the huge, which a run under a sanitizer may leave out.

use anyhow::{Result, bail};
use warpweft::DataType::{BF16, F16, F32, S4};
use warpweft::verify::{Distribution, Setup};
use warpweft::{DataType, ErrorKind, Gemm, Operation, Problem, Region, bf16};

use crate::hard_cases::{constant_groups, one_by_one_groups};
use crate::int4;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        very_many_groups,
        offsets_past_2_to_the_31,
        binding_limit,
        loop_limit,
        long_sums_of_positive_numbers,
        int4_sums_past_the_integers_of_f32,
        more_gemm_tiles_than_multiprocessors,
        more_softmax_tiles_than_multiprocessors,
        more_int4_tiles_than_multiprocessors,
        more_tiles_of_weights_than_multiprocessors,
        more_logsumexp_tiles_than_multiprocessors,
    ]
}

fn very_many_groups(device: &Target) -> Result<()> {
    one_by_one_groups(device, 65_537)
}

fn offsets_past_2_to_the_31(device: &Target) -> Result<()> {
    const M: usize = 300_000;
    const N: usize = 7168;
    let needed = (M * N * size_of::<bf16>()) as u64;
    let may_fit = device.info().is_gpu && device.info().memory_bytes.is_none_or(|bytes| bytes >= 4 * needed);
    let mut d = match may_fit.then(|| device.zeros(BF16, [M, N])) {
        Some(outcome) if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) => {
            outcome?
        }
        _ => bail!(Skipped(format!("it needs a GPU with room for {needed} bytes"))),
    };
    let (a, b) = (filled(device, BF16, 1.0, [M, 8])?, filled(device, BF16, 1.0, [N, 8])?);
    device.run(Gemm::new(&a, b.t(), &mut d))?;
    expect(d.view().rows(M - 2..)?, &[8.0; 2 * N])
}

/// B takes 192 MiB. Stored by rows, not even one of its columns lies within 128 MiB.
fn binding_limit(device: &Target) -> Result<()> {
    const N: usize = 49_152;
    const K: usize = 1024;
    let (a, b) = (filled(device, F32, 1.0, [1, K])?, filled(device, F32, 1.0, [N, K])?);
    for b in [b.t(), b.region(Region::new([K, N]))?] {
        let mut d = poisoned(device, F32, [1, N])?;
        device.run(Gemm::new(&a, b, &mut d))?;
        expect(&d, &vec![K as f32; N])?;
    }
    Ok(())
}

/// The odd K is unaligned, and too long for one loop of any kernel that takes it on Mesa 22.
fn loop_limit(device: &Target) -> Result<()> {
    constant_groups(device, F32, &[([1, 1, 131_072], 1.0)])?;
    constant_groups(device, F32, &[([1, 1, 262_145], 1.0)])
}

/// Truncation errs the same way at every step here, which is the hardest case for the bound.
fn long_sums_of_positive_numbers(device: &Target) -> Result<()> {
    let device_in_one_pass = device.with(|options| options.splits(1));
    let setup = Setup::new().distribution(Distribution::Uniform { min: 0.0, max: 1.0 });
    let run = |k| {
        verify(&device_in_one_pass, &Problem::new(Operation::Gemm, F16, [[16, 16, k]]).d_type(F32), &setup)
    };
    run(28_672)?;
    run(131_072).map(drop)
}

fn int4_sums_past_the_integers_of_f32(device: &Target) -> Result<()> {
    const K: usize = 400_001;
    let sevens = vec![7; K];
    assert_eq!(int4::product(device, &sevens, &sevens, K)?, [49 * K as i32]);
    Ok(())
}

/// A persistent block must carry its pipeline from tile to tile, and from group to group.
fn more_tiles_than_multiprocessors(device: &Target, operation: Operation, input: DataType) -> Result<()> {
    let groups = match device.info().is_gpu {
        true => vec![[1, 3000, 4104, 1056], [1, 0, 64, 64], [300, 70, 264, 96], [1, 1300, 2056, 32]],
        false => vec![[1, 600, 1032, 96], [1, 0, 64, 64], [150, 9, 24, 32]],
    };
    verify(device, &Problem::new(operation, input, groups), &Setup::new()).map(drop)
}

fn more_gemm_tiles_than_multiprocessors(device: &Target) -> Result<()> {
    more_tiles_than_multiprocessors(device, Operation::Gemm, BF16)
}

fn more_softmax_tiles_than_multiprocessors(device: &Target) -> Result<()> {
    more_tiles_than_multiprocessors(device, Operation::Softmax, BF16)
}

fn more_logsumexp_tiles_than_multiprocessors(device: &Target) -> Result<()> {
    more_tiles_than_multiprocessors(device, Operation::LogSumExp, BF16)
}

fn more_tiles_of_weights_than_multiprocessors(device: &Target) -> Result<()> {
    more_tiles_than_multiprocessors(device, Operation::W4A16, BF16)
}

fn more_int4_tiles_than_multiprocessors(device: &Target) -> Result<()> {
    more_tiles_than_multiprocessors(device, Operation::Int4, S4)
}
