//! Moving data, and windows on it.

use std::iter::zip;
use std::thread;

use anyhow::Result;
use warpweft::DataType::{BF16, F16, F32, S4};
use warpweft::quant::{pack_s4, unpack_s4};
use warpweft::verify::Reference;
use warpweft::{DataType, ErrorKind, Gemm, Layout, Matrix, Region, Shape, f16};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        round_trips,
        slices_and_transposes,
        slices_of_s4,
        regions_are_checked,
        heads_interleaved_in_one_matrix,
        overlapping_windows_as_inputs,
        empty_views_may_have_any_strides,
        halves_of_one_output_on_two_threads,
        writes_wait_their_turn,
        rows_are_written_in_place,
        heads_that_share_keys_are_one_launch,
    ]
}

/// A matrix that holds 0, 1, 2 and so on, starting again at 251.
fn counting(device: &Target, data_type: DataType, [rows, columns]: [usize; 2]) -> Result<Matrix> {
    floats(
        device,
        data_type,
        &Vec::from_iter((0..rows * columns).map(|at| (at % 251) as f32)),
        [rows, columns],
    )
}

fn run_and_check<'a>(device: &Target, mut groups: impl AsMut<[Gemm<'a>]>) -> Result<()> {
    let groups = groups.as_mut();
    let reference = Reference::capture(&groups)?;
    device.run(&mut *groups)?;
    let report = reference.check(&groups)?;
    assert!(report.passed(), "{report}");
    Ok(())
}

fn round_trips(device: &Target) -> Result<()> {
    for data_type in FLOATS {
        for length in [0, 1, 3, 8, 9] {
            expect(&device.zeros(data_type, [1, length])?, &vec![0.0; length])?;
            expect(
                &counting(device, data_type, [1, length])?,
                &Vec::from_iter((0..length).map(|at| at as f32)),
            )?;
        }
    }
    Ok(())
}

fn slices_and_transposes(device: &Target) -> Result<()> {
    let matrix = counting(device, F16, [3, 5])?;
    expect(matrix.view().rows(1..2)?, &[5.0, 6.0, 7.0, 8.0, 9.0])?;
    expect(matrix.view().rows(1..)?.columns(3..)?.t(), &[8.0, 13.0, 9.0, 14.0])?;
    expect(matrix.view().rows(3..)?, &[])?;
    let region = Region::new([2, 2, 1]).offset(1).layout(Layout::ColumnMajor).batch_stride(7);
    expect(matrix.region(region)?, &[1.0, 2.0, 8.0, 9.0])?;
    expect(matrix.region(region)?.batch(1..)?, &[8.0, 9.0])
}

fn slices_of_s4(device: &Target) -> Result<()> {
    let matrix = device.upload_bytes(&pack_s4(&[1, 2, 3, 4, 5, -1, -2, -3, -4, -5], [2, 5])?, S4, [2, 5])?;
    assert_eq!(unpack_s4(&matrix.view().columns(2..)?.read_bytes()?, [2, 3])?, [3, 4, 5, -3, -4, -5]);
    expect_error(matrix.view().columns(1..), ErrorKind::Shape, "whole bytes")
}

fn regions_are_checked(device: &Target) -> Result<()> {
    let (mut matrix, square) = (device.zeros(F32, [4, 4])?, Region::new([2, 2]));
    expect_error(matrix.view().rows(2..5), ErrorKind::Shape, "outside")?;
    expect_error(matrix.region(square.offset(13)), ErrorKind::Shape, "reaches element 17")?;
    expect_error(matrix.region(square.leading_dimension(1)), ErrorKind::Shape, "at least 2")?;
    expect_error(matrix.region_mut(Region::new([2, 2, 2]).batch_stride(3)), ErrorKind::Shape, "overlap")?;
    expect_error(matrix.regions_mut([square, square.offset(3)]), ErrorKind::Shape, "overlap")
}

/// Attention keeps `[tokens, heads, width]`, so the batch stride is less than the leading dimension.
fn heads_interleaved_in_one_matrix(device: &Target) -> Result<()> {
    let (heads, tokens, width) = (3, 37, 16);
    let by_head = |columns| {
        Region::new([heads, tokens, columns]).leading_dimension(heads * columns).batch_stride(columns)
    };
    let (input, mut d) =
        (counting(device, BF16, [tokens, heads * width])?, poisoned(device, BF16, [tokens, heads * tokens])?);
    let queries = input.region(by_head(width))?;
    run_and_check(device, Gemm::new(queries, queries.t(), d.region_mut(by_head(tokens))?))?;
    run_and_check(
        device,
        Gemm::new(queries, queries.t(), d.region_mut(by_head(tokens))?).alpha(1e-5).softmax(),
    )
}

fn overlapping_windows_as_inputs(device: &Target) -> Result<()> {
    let (input, mut d) = (counting(device, BF16, [16, 8])?, poisoned(device, F32, [4, 8, 8])?);
    let windows = |stride| input.region(Region::new([4, 8, 8]).batch_stride(stride));
    run_and_check(device, Gemm::new(windows(8)?, windows(0)?.t(), &mut d).plus(1.0, windows(1)?))
}

fn empty_views_may_have_any_strides(device: &Target) -> Result<()> {
    let far = |shape: [usize; 3]| Region::new(shape).leading_dimension(1 << 30).batch_stride(usize::MAX);
    let (ones, mut nothing) = (filled(device, BF16, 1.0, [8, 8])?, device.zeros(F32, [0, 0])?);
    let (no_columns, no_rows) = (ones.region(far([3, 8, 0]))?, ones.region(far([3, 0, 8]))?);
    let mut d = poisoned(device, F32, [3, 8, 8])?;
    device.run([
        Gemm::new(no_columns, no_columns.t(), &mut d),
        Gemm::new(no_rows, ones.t(), nothing.region_mut(far([3, 0, 8]))?),
    ])?;
    expect(&d, &[0.0; 192])?;
    let (counts, mut d) = (device.upload(&[8; 3], [1, 3])?, poisoned(device, F32, [3, 8, 8])?);
    device.run(Gemm::new(no_columns, no_columns.t(), &mut d).masked_rows(&counts))?;
    expect(&d, &[0.0; 192])
}

/// The halves meet inside a 32-bit word on every other row.
fn halves_of_one_output_on_two_threads(device: &Target) -> Result<()> {
    let (input, mut d) = (counting(device, BF16, [20, 8])?, poisoned(device, BF16, [20, 7])?);
    let (left, right) = d.view_mut().t().split_at_row(3)?;
    let (input, mut gemms) = (input.view(), Vec::new());
    for (half, rows) in [(left, 0..3), (right, 3..7)] {
        gemms.push(Gemm::new(input, input.rows(rows)?.t(), half.t()));
    }
    thread::scope(|scope| {
        let threads =
            Vec::from_iter(gemms.into_iter().map(|gemm| scope.spawn(|| run_and_check(device, gemm))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

fn writes_wait_their_turn(device: &Target) -> Result<()> {
    let (mut input, mut d) = (filled(device, F32, 1.0, [8, 8])?, device.zeros(F32, [8, 8])?);
    device.run(Gemm::new(&input, input.t(), &mut d).accumulate(1.0))?;
    input.write(&[2.0f32; 64])?;
    device.run(Gemm::new(&input, input.t(), &mut d).accumulate(1.0))?;
    drop(input);
    expect(&d, &[40.0; 64])
}

fn rows_are_written_in_place(device: &Target) -> Result<()> {
    let mut matrix = counting(device, F16, [5, 3])?;
    matrix.view_mut().rows(2..4)?.write(&[f16::NEG_ONE; 6])?;
    matrix.view_mut().rows(4..)?.write(&[f16::ZERO; 3])?;
    matrix.view_mut().rows(1..1)?.write::<f16>(&[])?;
    let mut refuse = |region: Region, words: &str| {
        let mut view = matrix.region_mut(region)?;
        let Shape { rows, columns, .. } = view.shape();
        expect_error(view.write(&vec![f16::ONE; rows * columns]), ErrorKind::Shape, words)
    };
    refuse(Region::new([1, 3]), "bytes 0..6")?;
    refuse(Region::new([1, 3]).offset(3), "bytes 6..12")?;
    refuse(Region::new([2, 2]).leading_dimension(3), "has gaps")?;
    refuse(Region::new([2, 2]).layout(Layout::ColumnMajor), "has gaps")?;
    expect_error(matrix.view_mut().rows(..2)?.write(&[f16::ONE; 4]), ErrorKind::Shape, "takes 12 bytes")?;
    expect(&matrix, &[&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0][..], &[-1.0; 6], &[0.0; 3]].concat())?;

    // The last byte of these seven values holds an eighth too.
    let mut packed = device.zeros(S4, [2, 8])?;
    expect_error(packed.view_mut().rows(..1)?.columns(..7)?.write_bytes(&[0; 4]), ErrorKind::Shape, "gaps")
}

fn heads_that_share_keys_are_one_launch(device: &Target) -> Result<()> {
    let (heads, sharers, tokens, width) = (6, 2, 5, 8);
    let queries = counting(device, BF16, [tokens, heads * width])?;
    let keys = counting(device, BF16, [7, heads / sharers * width])?;
    let mut scores = poisoned(device, BF16, [tokens, heads * 7])?;
    let query_heads = queries.view().split_heads(heads)?.batch_chunks(sharers)?;
    let key_heads = keys.view().split_heads(heads / sharers)?.batch_chunks(1)?;
    expect(key_heads[2].rows(1..2)?.columns(..2)?, &[40.0, 41.0])?;
    expect(keys.t().split_heads(7)?.batch(1..2)?.rows(..2)?, &[24.0, 25.0])?;

    let outputs = scores.view_mut().split_heads(heads)?.batch_chunks(sharers)?;
    let groups = Vec::from_iter(
        zip(zip(query_heads, key_heads), outputs)
            .map(|((queries, keys), d)| Gemm::new(queries, keys.t(), d).alpha(1e-5).softmax().causal()),
    );
    run_and_check(device, groups)?;

    expect_error(keys.view().split_heads(5), ErrorKind::Shape, "24 columns do not make 5 heads")?;
    expect_error(keys.view().split_heads(0), ErrorKind::Shape, "0 heads")?;
    expect_error(keys.view().split_heads(2)?.split_heads(2), ErrorKind::Shape, "is a batch")?;
    expect_error(keys.view().batch_chunks(0), ErrorKind::InvalidArgument, "at least one")
}
