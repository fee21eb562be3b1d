//! Inputs that have broken other libraries' grouped GEMM.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use warpweft::DataType::{BF16, F16, F32};
use warpweft::verify::{Distribution, Setup};
use warpweft::{DataType, Gemm, Matrix, Operation, Problem, Region};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        empty_groups,
        only_empty_groups,
        k_of_zero,
        k_of_zero_still_adds_c,
        unaligned_strides,
        many_groups,
        swizzle_wider_than_the_groups,
        packed_16_bit_stores,
        rows_that_end_between_16_byte_boundaries,
        bare_device,
        k_not_a_multiple_of_the_tile,
        beta_of_zero_never_reads_c,
        scalars_differ_between_groups,
        infinity_and_nan_stay_in_their_rows,
        f16_output_overflows_to_infinity,
        f32_inputs_keep_every_bit,
    ]
}

/// One group's matrices, with B stored `[N, K]`.
struct Operands([Matrix; 3]);

impl Operands {
    /// A of ones, B of `value`, and a poisoned f32 D.
    fn new(device: &Target, input: DataType, [m, n, k]: [usize; 3], value: f32) -> Result<Self> {
        let (a, b) = (filled(device, input, 1.0, [m, k])?, filled(device, input, value, [n, k])?);
        Ok(Self([a, b, poisoned(device, F32, [m, n])?]))
    }

    fn gemm(&mut self) -> Gemm<'_> {
        let [a, b, d] = &mut self.0;
        Gemm::new(&*a, b.t(), d)
    }

    fn expect_all(&self, value: f32) -> Result<()> {
        let d = &self.0[2];
        expect(d, &vec![value; d.shape().rows * d.shape().columns])
    }
}

/// Runs groups of `(extents, B's value)` as one launch. Each D must hold K times that value.
pub fn constant_groups(device: &Target, input: DataType, groups: &[([usize; 3], f32)]) -> Result<()> {
    let operands = groups.iter().map(|&(extents, value)| Operands::new(device, input, extents, value));
    let mut operands = operands.collect::<Result<Vec<_>>>()?;
    device.run(Vec::from_iter(operands.iter_mut().map(Operands::gemm)))?;
    operands.iter().zip(groups).try_for_each(|(group, ([.., k], value))| group.expect_all(*k as f32 * value))
}

fn empty_groups(device: &Target) -> Result<()> {
    let groups = [0, 3, 0, 0, 5, 0].into_iter().zip(0u8..).map(|(m, group)| ([m, 8, 8], group.into()));
    constant_groups(device, BF16, &Vec::from_iter(groups))
}

fn only_empty_groups(device: &Target) -> Result<()> {
    device.run(Vec::new())?;
    let groups = [[1, 0, 8, 8], [1, 8, 0, 8], [0, 8, 8, 8], [1, 0, 0, 0]];
    verify(device, &Problem::new(Operation::Gemm, BF16, groups), &Setup::new()).map(drop)
}

fn k_of_zero(device: &Target) -> Result<()> {
    constant_groups(device, BF16, &[4, 0, 4].map(|k| ([8, 8, k], 1.0)))?;
    constant_groups(device, BF16, &[64, 0, 64].map(|k| ([8, 8, k], 1.0)))
}

fn k_of_zero_still_adds_c(device: &Target) -> Result<()> {
    let mut operands = Operands::new(device, BF16, [5, 9, 0], 1.0)?;
    let c = filled(device, F16, 3.0, [5, 9])?;
    device.run(operands.gemm().plus(2.0, &c))?;
    operands.expect_all(6.0)
}

fn unaligned_strides(device: &Target) -> Result<()> {
    constant_groups(device, BF16, &[([2, 512, 1025], 1.0); 4])
}

fn many_groups(device: &Target) -> Result<()> {
    one_by_one_groups(device, 4097)
}

/// Groups of 1x1x1, in which A is 1 and B is the group's number.
pub fn one_by_one_groups(device: &Target, count: usize) -> Result<()> {
    let numbers = Vec::from_iter((0..count).map(|group| group as f32));
    let (a, b) = (filled(device, F32, 1.0, [1, 1])?, device.upload(&numbers, [count, 1])?);
    let mut d = poisoned(device, F32, [count, 1])?;
    let cells = || (0..count).map(|group| Region::new([1, 1]).offset(group));
    let groups = cells().zip(d.regions_mut(cells())?).map(|(cell, d)| Ok(Gemm::new(&a, b.region(cell)?, d)));
    device.run(groups.collect::<Result<Vec<_>>>()?)?;
    expect(&d, &numbers)
}

fn swizzle_wider_than_the_groups(device: &Target) -> Result<()> {
    let problem = |groups: [[usize; 3]; 2]| Problem::new(Operation::Gemm, BF16, groups).d_type(F32);
    let kernel = device.select(&problem([[8, 8, 64]; 2]))?.kernel;
    let device = device.with(|options| options.kernels_matching(kernel.to_string()).swizzle(4).splits(1));
    let [rows, columns] = [0, 1].map(|axis| (kernel.tile[axis] * kernel.cluster[axis]) as usize);
    let problem = problem([2, 3].map(|side| [side * rows, side * columns, 64]));

    let tiles = Vec::from_iter(device.select(&problem)?.tiles());
    let expected = 13 * (kernel.cluster[0] * kernel.cluster[1]) as usize;
    assert_eq!([tiles.len(), HashSet::<_>::from_iter(&tiles).len()], [expected; 2]);
    // A tile that was written twice would add C twice.
    let setup = Setup::new().distribution(Distribution::SmallIntegers).beta(1.0).in_place();
    verify(&device, &problem, &setup).map(drop)
}

fn packed_16_bit_stores(device: &Target) -> Result<()> {
    let ones = filled(device, F16, 1.0, [3, 8])?;
    for (top, left) in [(1, 1), (1, 2), (0, 0), (2, 4)] {
        let mut d = filled(device, F16, -1.0, [5, 7])?;
        device.run(Gemm::new(&ones, ones.t(), d.view_mut().rows(top..top + 3)?.columns(left..left + 3)?))?;
        let inside = |at: usize| (top..top + 3).contains(&(at / 7)) && (left..left + 3).contains(&(at % 7));
        expect(&d, &Vec::from_iter((0..35).map(|at| if inside(at) { 8.0 } else { -1.0 })))?;
    }
    Ok(())
}

/// D starts on 16 bytes, and what follows its row must survive.
fn rows_that_end_between_16_byte_boundaries(device: &Target) -> Result<()> {
    for (input, groups) in [(BF16, 1), (BF16, 2), (DataType::S4, 1)] {
        let operation = if input == BF16 { Operation::Gemm } else { Operation::Int4 };
        verify(device, &Problem::new(operation, input, vec![[1, 1, 67, 64]; groups]), &Setup::new())?;
    }
    Ok(())
}

fn bare_device(device: &Target) -> Result<()> {
    constant_groups(device, F16, &[([3, 3, 33], 1.0)])
}

fn k_not_a_multiple_of_the_tile(device: &Target) -> Result<()> {
    constant_groups(device, BF16, &[([1, 72, 10_944], 1.0), ([1, 72, 10_952], 1.0)])
}

fn beta_of_zero_never_reads_c(device: &Target) -> Result<()> {
    let mut operands = Operands::new(device, BF16, [5, 9, 8], 1.0)?;
    device.run(operands.gemm().accumulate(0.0))?;
    operands.expect_all(8.0)?;
    device.run(operands.gemm().alpha(2.0).plus(0.0, &poisoned(device, F32, [5, 9])?))?;
    operands.expect_all(16.0)
}

fn scalars_differ_between_groups(device: &Target) -> Result<()> {
    let new = || Operands::new(device, BF16, [5, 9, 8], 1.0);
    let (mut scaled, mut added, mut in_place) = (new()?, new()?, new()?);
    let c = filled(device, F32, 10.0, [5, 9])?;
    device.run(in_place.gemm())?;
    device.run([
        scaled.gemm().alpha(-0.5),
        added.gemm().alpha(3.0).plus(2.0, &c),
        in_place.gemm().accumulate(4.0),
    ])?;
    scaled.expect_all(-4.0)?;
    added.expect_all(44.0)?;
    in_place.expect_all(40.0)
}

fn infinity_and_nan_stay_in_their_rows(device: &Target) -> Result<()> {
    for input in FLOATS {
        let mut values = [1.0; 3 * 8];
        (values[0], values[23]) = (f32::INFINITY, f32::NAN);
        let (a, b) = (floats(device, input, &values, [3, 8])?, filled(device, input, 1.0, [1, 8])?);
        let mut d = device.zeros(F32, [3, 1])?;
        device.run(Gemm::new(&a, b.t(), &mut d))?;
        let found = read_floats(&d)?;
        ensure!(found[..2] == [f32::INFINITY, 8.0] && found[2].is_nan(), "{input} gave {found:?}");
    }
    Ok(())
}

fn f16_output_overflows_to_infinity(device: &Target) -> Result<()> {
    let (a, b) = (filled(device, F16, 40.0, [1, 64])?, filled(device, F16, -40.0, [2, 64])?);
    let mut d = poisoned(device, F16, [1, 2])?;
    device.run(Gemm::new(&a, b.t(), &mut d))?;
    expect(&d, &[f32::NEG_INFINITY; 2])
}

fn f32_inputs_keep_every_bit(device: &Target) -> Result<()> {
    constant_groups(device, F32, &[([2, 2, 1], 1.0 + f32::EPSILON)])
}
