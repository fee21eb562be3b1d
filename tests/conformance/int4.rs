//! The exact int4 GEMM, and the packed layout.

use anyhow::Result;
use warpweft::DataType::{I32, S4};
use warpweft::quant::{pack_s4, unpack_s4};
use warpweft::verify::Setup;
use warpweft::{ErrorKind, Gemm, Operation, Problem};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        every_pair_of_values,
        shapes_outside_any_tuned_list,
        odd_k_ignores_the_spare_nibble,
        extreme_values
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![packing_round_trips, packing_refuses_bad_input]
}

/// A `[m, k]` times the transpose of B `[n, k]`.
pub fn product(device: &Target, a: &[i8], b: &[i8], k: usize) -> Result<Vec<i32>> {
    let (m, n) = (a.len() / k, b.len() / k);
    let a = device.upload_bytes(&pack_s4(a, [m, k])?, S4, [m, k])?;
    let b = device.upload_bytes(&pack_s4(b, [n, k])?, S4, [n, k])?;
    let mut d = device.upload(&vec![i32::MIN; m * n], [m, n])?;
    device.run(Gemm::new(&a, b.t(), &mut d))?;
    Ok(d.read()?)
}

fn every_pair_of_values(device: &Target) -> Result<()> {
    let expected = Vec::from_iter((-8..8).flat_map(|a| (-8..8).map(move |b| a * b)));
    for (k, place) in [(1, 0), (32, 0), (32, 31)] {
        let one_hot = |value: i8| (0..k).map(move |at| if at == place { value } else { 0 });
        let values = Vec::from_iter((-8..8).flat_map(one_hot));
        assert_eq!(product(device, &values, &values, k)?, expected, "at {place} of {k}");
    }
    Ok(())
}

fn shapes_outside_any_tuned_list(device: &Target) -> Result<()> {
    for extents in [[1, 1, 1], [3, 5, 7], [129, 257, 33], [17, 72, 10_944], [5, 5, 0]] {
        verify(device, &Problem::new(Operation::Int4, S4, [extents]), &Setup::new())?;
    }
    Ok(())
}

fn odd_k_ignores_the_spare_nibble(device: &Target) -> Result<()> {
    let ones = device.upload_bytes(&[0x11; 2 * 16], S4, [2, 32])?;
    for k in [1, 7, 31] {
        let (part, mut d) = (ones.view().columns(..k)?, device.zeros(I32, [2, 2])?);
        device.run(Gemm::new(part, part.t(), &mut d))?;
        assert_eq!(d.read::<i32>()?, [k as i32; 4]);
    }
    Ok(())
}

fn extreme_values(device: &Target) -> Result<()> {
    // Hopper's widened products fill an i32 at the second of these.
    for k in [8192, 131_071, 131_072] {
        let rows = [vec![-8; k], vec![7; k]].concat();
        assert_eq!(product(device, &rows, &rows, k)?, [64, -56, -56, 49].map(|product| product * k as i32));
    }
    Ok(())
}

fn packing_round_trips(_: &Target) -> Result<()> {
    assert_eq!(pack_s4(&[1, -8, 7, -1, 0, 2], [2, 3])?, [0x81, 0x07, 0x0F, 0x02]);
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let shape = [random.usize(..3), random.usize(..5), random.usize(..20)];
        let values = Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.i8(-8..8)));
        assert_eq!(unpack_s4(&pack_s4(&values, shape)?, shape)?, values, "{shape:?}");
    }
    Ok(())
}

fn packing_refuses_bad_input(_: &Target) -> Result<()> {
    expect_error(pack_s4(&[0, 8], [1, 2]), ErrorKind::InvalidArgument, "value 1 is 8")?;
    expect_error(pack_s4(&[-9], [1, 1]), ErrorKind::InvalidArgument, "-9")?;
    expect_error(pack_s4(&[0; 3], [2, 2]), ErrorKind::Shape, "4 values")?;
    expect_error(unpack_s4(&[0; 3], [2, 3]), ErrorKind::Shape, "4 bytes")
}
