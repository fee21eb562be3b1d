//! fp8, fp6 and fp4, with their block scales. Few signatures serve, since each costs CUDA a compile.

use anyhow::Result;
use warpweft::DataType::{self, BF16, E2M1, E2M3, E3M2, E4M3, E5M2, F16, F32, UE8M0};
use warpweft::quant::{Codes, NarrowMatrix, WeightFormat, pack_narrow, unpack_narrow};
use warpweft::verify::{Distribution, Setup};
use warpweft::{Device, Gemm, Layout, Matrix, Operation, Problem, Scaling, Shape, Sizes};

use crate::support::*;

pub const NARROW: [DataType; 5] = [E4M3, E5M2, E3M2, E2M3, E2M1];
pub const BLOCKWISE: [Scaling; 2] = [Scaling::blocks(1, 128), Scaling::blocks(128, 128)];
/// Partial blocks along every axis, a batch, and empty groups. No line is aligned.
const ODD_GROUPS: [[usize; 4]; 5] =
    [[1, 133, 139, 261], [1, 0, 8, 8], [2, 7, 9, 41], [1, 9, 7, 0], [1, 1, 1, 1]];
/// The same with every line on 16 bytes.
const ALIGNED_GROUPS: [[usize; 4]; 4] = [[1, 133, 139, 448], [1, 0, 8, 64], [2, 7, 9, 64], [1, 9, 7, 0]];

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        every_scaling_of_fp8,
        sizes_on_the_device,
        long_sums_stay_accurate,
        special_scales,
        sixteen_bit_activations,
        quantised_operands_multiply,
        e2m1_weights,
    ];
    // Each type is A once and B once.
    for (index, a) in NARROW.into_iter().enumerate() {
        let b = NARROW[(index + 1) % NARROW.len()];
        tests.push(Test::new(format!("narrow::{a}_by_{b}"), move |target| pair_of_types(target, a, b)));
        tests.push(Test::new(format!("narrow::into_{a}"), move |target| narrow_output(target, a)));
    }
    tests
}

pub fn narrow(
    device: &Device,
    data_type: DataType,
    values: &[f32],
    shape: impl Into<Shape>,
) -> Result<Matrix> {
    let shape = shape.into();
    Ok(device.upload_bytes(&pack_narrow(values, data_type, shape)?, data_type, shape)?)
}

fn problem([a, b, d]: [DataType; 3], groups: &[[usize; 4]]) -> Problem {
    Problem::new(Operation::Narrow, a, groups.iter().copied()).b_type(b).d_type(d)
}

fn scaled(problem: Problem, [a, b]: [Option<Scaling>; 2]) -> Problem {
    b.into_iter().fold(a.into_iter().fold(problem, Problem::a_scales), Problem::b_scales)
}

/// On real numbers, and then exactly, with C and with the scales in their other layout.
fn verify_twice(target: &Target, problem: &Problem) -> Result<()> {
    verify(target, problem, &Setup::new().alpha(0.3))?;
    let exact = Setup::new().distribution(Distribution::SmallIntegers).alpha(0.25).beta(2.0);
    verify(target, problem, &exact.transposed_scales().separate_buffers()).map(drop)
}

fn every_scaling_of_fp8(target: &Target) -> Result<()> {
    let fp8 = |groups| problem([E4M3, E4M3, BF16], groups);
    for scalings in [
        [None; 2],
        [Some(Scaling::PER_TENSOR); 2],
        [Some(Scaling::PER_LINE); 2],
        BLOCKWISE.map(Some),
        [Some(Scaling::MX); 2],
        [Some(Scaling::blocks(5, 48)), Some(Scaling::blocks(3, 32).stored_as(E4M3))],
        [Some(Scaling::blocks(64, 256).stored_as(UE8M0)), None],
        [None, Some(Scaling::blocks(1000, 999))],
    ] {
        verify_twice(target, &scaled(fp8(&ALIGNED_GROUPS), scalings))?;
        verify_twice(target, &scaled(fp8(&ODD_GROUPS), scalings))?;
    }
    let shared = Setup::new().shared([true; 2]).d_layout(Layout::ColumnMajor).padding(3).offset(1);
    verify(target, &scaled(fp8(&ODD_GROUPS), BLOCKWISE.map(Some)), &shared).map(drop)
}

fn sizes_on_the_device(target: &Target) -> Result<()> {
    let capacity = problem([E4M3, E4M3, BF16], &[[5, 150, 137, 400]]);
    for form in FORMS {
        let whole = [Scaling::PER_TENSOR, Scaling::PER_LINE];
        let scalings =
            if form == Sizes::RaggedK { [whole, [Scaling::PER_LINE; 2]] } else { [whole, BLOCKWISE] };
        for scalings in scalings {
            verify_twice(target, &scaled(capacity.clone().sizes(form), scalings.map(Some)))?;
        }
    }
    Ok(())
}

/// Without promotion to f32, tensor cores would lose a large part of a long sum of positive products.
fn long_sums_stay_accurate(target: &Target) -> Result<()> {
    let long = problem([E4M3, E4M3, BF16], &[[1, 9, 40, 16384]]);
    let positive = Setup::new().distribution(Distribution::Uniform { min: 0.0, max: 4.0 });
    verify(target, &long, &positive)?;
    verify(target, &scaled(long, BLOCKWISE.map(Some)), &positive).map(drop)
}

/// A NaN scale stays in its row or column, and the far ends of ue8m0 cancel.
fn special_scales(target: &Target) -> Result<()> {
    let ones = narrow(target, E4M3, &[1.0; 2 * 32], [2, 32])?;
    let of_rows = target.upload_bytes(&[1, 0xFF], UE8M0, [2, 1])?;
    let of_columns = target.upload_bytes(&[253, 250], UE8M0, [1, 2])?;
    let mut d = poisoned(target, BF16, [2, 2])?;
    target.run(
        Gemm::new(&ones, ones.t(), &mut d).a_scales(&of_rows, Scaling::MX).b_scales(&of_columns, Scaling::MX),
    )?;
    expect(d.view().rows(..1)?, &[32.0, 4.0])?;
    anyhow::ensure!(read_floats(d.view().rows(1..)?)?.iter().all(|value| value.is_nan()));
    Ok(())
}

/// A column of every code.
fn every_code(data_type: DataType) -> Result<(Vec<u8>, Vec<f32>)> {
    let (count, width) = (1 << data_type.bits(), if data_type.bits() == 6 { 3 } else { 1 });
    let bytes = Vec::from_iter((0..count).flat_map(|code| [code as u8, 0, 0].into_iter().take(width)));
    let values = unpack_narrow(&bytes, data_type, [count, 1])?;
    Ok((bytes, values))
}

fn pair_of_types(target: &Target, a: DataType, b: DataType) -> Result<()> {
    let (mx, nvfp4) = ([Some(Scaling::MX); 2], [Some(Scaling::NVFP4); 2]);
    verify_twice(target, &scaled(problem([a, b, F32], &ALIGNED_GROUPS), mx))?;
    verify_twice(target, &scaled(problem([a, b, F32], &ODD_GROUPS), nvfp4))?;
    verify(
        target,
        &scaled(problem([a, b, F32], &[[3, 20, 19, 70]]).sizes(Sizes::LiveShapes), mx),
        &Setup::new(),
    )?;

    // The product of any two codes is exact in f32.
    let [(a_bytes, rows), (b_bytes, columns)] = [every_code(a)?, every_code(b)?];
    let a = target.upload_bytes(&a_bytes, a, [rows.len(), 1])?;
    let b = target.upload_bytes(&b_bytes, b, [columns.len(), 1])?;
    let mut d = filled(target, F32, 0.1, [rows.len(), columns.len()])?;
    run_checked(target, Gemm::new(&a, b.t(), &mut d))?;
    let products = rows.iter().flat_map(|row| columns.iter().map(move |column| row * column));
    for (at, (found, expected)) in d.read::<f32>()?.into_iter().zip(products).enumerate() {
        anyhow::ensure!(
            found == expected || found.is_nan() && expected.is_nan(),
            "product {at} is {found}, not {expected}"
        );
    }
    Ok(())
}

fn narrow_output(target: &Target, d: DataType) -> Result<()> {
    let product = |groups| problem([E4M3, E4M3, d], groups);
    verify_twice(target, &scaled(product(&ODD_GROUPS), BLOCKWISE.map(Some)))?;
    for scaling in
        [Scaling::MX, Scaling::NVFP4, Scaling::blocks(1, 32), Scaling::blocks(1, 16).stored_as(UE8M0)]
    {
        verify_twice(target, &product(&ODD_GROUPS).d_scales(scaling))?;
    }
    for form in [Sizes::RaggedRows, Sizes::LiveShapes] {
        verify_twice(target, &product(&[[4, 70, 77, 33]]).sizes(form).d_scales(Scaling::NVFP4))?;
    }

    // Through C: every value, every tie and its neighbours, and what lies beyond the range.
    let mut marks = every_code(d)?.1;
    marks.extend(Vec::from_iter(marks.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0)));
    let neighbours = marks.iter().flat_map(|&mark| [mark, mark.next_up(), mark.next_down()]);
    let values = Vec::from_iter(neighbours.filter(|value| !value.is_subnormal()).chain([
        1e9,
        -f32::INFINITY,
        f32::NAN,
    ]));
    let n = values.len();
    let (zeros, c) = (target.zeros(E4M3, [n, 1])?, target.upload(&values, [1, n])?);
    let (mut rounded, mut scales) =
        (target.zeros(d, [1, n])?, target.zeros(E4M3, Scaling::NVFP4.shape([1, n]))?);
    let first = zeros.view().rows(..1)?;
    run_checked(target, Gemm::new(first, zeros.t(), &mut rounded).plus(1.0, &c))?;
    run_checked(
        target,
        Gemm::new(first, zeros.t(), &mut rounded).plus(1.0, &c).d_scales(&mut scales, Scaling::NVFP4, 12.5),
    )
}

fn sixteen_bit_activations(target: &Target) -> Result<()> {
    verify_twice(target, &problem([BF16, E2M1, BF16], &ALIGNED_GROUPS).b_scales(Scaling::MX))?;
    verify_twice(
        target,
        &problem([BF16, E2M1, BF16], &[[4, 70, 40, 192]]).sizes(Sizes::RaggedRows).b_scales(Scaling::NVFP4),
    )?;
    verify_twice(target, &scaled(problem([F16, E4M3, F16], &ODD_GROUPS), BLOCKWISE.map(Some)))
}

/// From floats to a result that is near theirs, with a matrix of scales for each expert.
fn quantised_operands_multiply(target: &Target) -> Result<()> {
    let [m, n, k] = [3, 130, 272];
    let x = Vec::from_iter((0..m * k).map(|at| 1e-3 * (1 + at % k / 128 + at / k) as f32));
    let w = Vec::from_iter((0..2 * n * k).map(|at| 1e4 * (1 + at / k / 100) as f32));
    let [a, a_scales] = NarrowMatrix::quantize(&x, E4M3, [m, k], BLOCKWISE[0])?.upload(target)?;
    let [b, b_scales] = NarrowMatrix::quantize(&w, E4M3, [2, n, k], BLOCKWISE[1])?.upload(target)?;
    let (ends, mut d) = (target.upload(&[1, 3], [1, 2])?, poisoned(target, BF16, [m, n])?);
    let gemm = Gemm::new(&a, b.t(), &mut d).ragged_rows(&ends);
    run_checked(target, gemm.a_scales(&a_scales, BLOCKWISE[0]).b_scales(b_scales.t(), BLOCKWISE[1]))?;
    let exact = |at: usize| x[at / n * k..][..k].iter().sum::<f32>() * w[((at / n).min(1) * n + at % n) * k];
    expect_near(&d, &Vec::from_iter((0..m * n).map(exact)), 0.07)
}

fn e2m1_weights(target: &Target) -> Result<()> {
    let exact = Setup::new().distribution(Distribution::SmallIntegers);
    for format in [WeightFormat::mxfp4(), WeightFormat::grouped(16).with_codes(Codes::E2M1)] {
        let weights =
            |input, group: [usize; 4]| Problem::new(Operation::W4A16, input, [group]).weights(format);
        verify(target, &weights(BF16, [4, 9, 70, 416]).sizes(Sizes::RaggedRows), &Setup::new())?;
        verify(target, &weights(BF16, [1, 140, 133, 200]), &exact)?;
        verify(target, &weights(F16, [2, 3, 9, 77]), &Setup::new())?;
    }
    Ok(())
}
