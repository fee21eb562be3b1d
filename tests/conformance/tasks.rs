//! RMSNorm, rotary embedding and quantising.

use anyhow::Result;
use fastrand::Rng;
use warpweft::DataType::{BF16, E2M1, E4M3, E5M2, F16, F32, I32, S4};
use warpweft::ErrorKind::{InvalidArgument, Shape, Type, Unsupported, WrongDevice};
use warpweft::quant::unpack_narrow;
use warpweft::verify::Reference;
use warpweft::{Device, Gemm, Layout, Pairing, Region, Scaling, Step};

use crate::embedded::{Embedded, check, each_layout};
use crate::support::*;

const BLOCKS: Scaling = Scaling::blocks(1, 128);
const PAIRINGS: [Pairing; 2] = [Pairing::Halves, Pairing::Neighbours];

pub fn tests() -> Vec<Test> {
    tests![
        norm_of_known_rows,
        rope_of_known_rows,
        fp8_of_known_rows,
        norm_of_random_rows,
        rope_of_random_rows,
        quantising_random_rows,
        empty_operands,
        a_bad_row_stays_to_itself,
        fp8_feeds_a_product,
        refusals,
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![the_references_catch_small_faults]
}

fn norm_of_known_rows(device: &Target) -> Result<()> {
    let x = device.upload(&[1.0f32, 7.0, 0.0, 0.0], [2, 2])?;
    let (gains, mut y) = (device.upload(&[5.0f32, -10.0], [1, 2])?, poisoned(device, F32, [2, 2])?);
    device.run_step(Step::rms_norm(&x, &gains, 1e-12, &mut y))?;
    expect_near(&y, &[1.0, -14.0, 0.0, 0.0], 1e-6)?;
    let mut residual = device.upload(&[0.0f32, -6.0, 3.0, 3.0], [2, 2])?;
    device.run_step(Step::add_rms_norm(&x, &mut residual, &gains, 7.0, &mut y))?;
    expect(&residual, &[1.0, 1.0, 3.0, 3.0])?;
    expect_near(&y, &[5.0 / 8f32.sqrt(), -10.0 / 8f32.sqrt(), 3.75, -7.5], 1e-6)
}

fn rope_of_known_rows(device: &Target) -> Result<()> {
    let (frequencies, positions) = (device.upload(&[0.0f32, 0.5], [1, 2])?, device.upload(&[0, 2], [1, 2])?);
    let (row, (sine, cosine)) = ([1.0f32, 2.0, 3.0, 4.0, 5.0], 1f32.sin_cos());
    let turned = |u: f32, v: f32| (u * cosine - v * sine, u * sine + v * cosine);
    let ((a, b), (c, d)) = (turned(2.0, 4.0), turned(3.0, 4.0));
    for (pairing, second) in PAIRINGS.into_iter().zip([[1.0, a, 3.0, b, 5.0], [1.0, 2.0, c, d, 5.0]]) {
        let mut x = device.upload(&row.repeat(2), [2, 5])?;
        device.run_step(Step::rope(&mut x, &frequencies, &positions, pairing))?;
        expect_near(&x, &[row, second].concat(), 4e-6)?;
    }
    Ok(())
}

fn fp8_of_known_rows(device: &Target) -> Result<()> {
    let x = device.upload(&runs([(896.0, 1), (-3.0, 127), (0.0, 128), (-112.0, 1), (1.0, 3)]), [1, 260])?;
    let (mut codes, mut scales) = (device.zeros(E4M3, [1, 260])?, poisoned(device, F32, [1, 3])?);
    device.run_step(Step::quantize_rows(&x, &mut codes, &mut scales, BLOCKS))?;
    expect_near(&scales, &[2.0, 0.0, 0.25], 3e-7)?;
    let expected = runs([(448.0, 1), (-1.5, 127), (0.0, 128), (-448.0, 1), (4.0, 3)]);
    assert_eq!(unpack_narrow(&codes.read_bytes()?, E4M3, [1, 260])?, expected);
    Ok(())
}

fn norm_of_random_rows(device: &Target) -> Result<()> {
    each_layout(|shape @ [batch, _, columns], gap, data_type, random| {
        let other = if data_type == F32 || gap == 3 { F32 } else { data_type };
        let gains_shape = [if random.bool() { batch } else { 1 }, 1, columns];
        let mut operand = |data_type, shape| Embedded::new(device, data_type, shape, gap, random);
        let (x, gains) = (operand(data_type, shape)?, operand(other, gains_shape)?);
        let (mut residual, mut y) = (operand(other, shape)?, operand(data_type, shape)?);
        check!(device, Step::rms_norm(x.view(), gains.view(), 1e-6, y.view_mut()))?;
        check!(device, Step::add_rms_norm(x.view(), residual.view_mut(), gains.view(), 0.5, y.view_mut()))?;
        residual.expect_gaps_unchanged().and(y.expect_gaps_unchanged())
    })
}

fn rope_of_random_rows(device: &Target) -> Result<()> {
    each_layout(|shape @ [heads, tokens, size], gap, data_type, random| {
        let (pairs, lists) = (size / if gap == 16 { 4 } else { 2 }, if random.bool() { heads } else { 1 });
        let frequencies = Vec::from_iter((0..pairs).map(|pair| 1e4f32.powf(-(pair as f32) / pairs as f32)));
        let frequencies = device.upload(&frequencies, [1, pairs])?;
        let positions =
            Vec::from_iter((0..lists * tokens).map(|_| random.i32(-(1 << 22)..1 << 24) >> random.u8(..24)));
        let positions = device.upload(&positions, [lists, 1, tokens])?;
        let mut x = Embedded::new(device, data_type, shape, gap, random)?;
        let mut joined = Embedded::new(device, data_type, [1, tokens, heads * size], gap, random)?;
        for pairing in PAIRINGS {
            check!(device, Step::rope(x.view_mut(), &frequencies, &positions, pairing))?;
            check!(
                device,
                Step::rope(joined.view_mut().split_heads(heads)?, &frequencies, &positions, pairing)
            )?;
        }
        x.expect_gaps_unchanged().and(joined.expect_gaps_unchanged())
    })
}

fn quantising_random_rows(device: &Target) -> Result<()> {
    each_layout(|shape, gap, data_type, random| {
        let x = Embedded::new(device, data_type, shape, gap, random)?;
        let fp8 = if data_type == F16 { E5M2 } else { E4M3 };
        for (codes, scaling) in [(S4, Scaling::PER_LINE), (fp8, Scaling::PER_LINE), (fp8, BLOCKS)] {
            let mut codes = Embedded::new(device, codes, shape, gap, random)?;
            let layout = if random.bool() { Layout::RowMajor } else { Layout::ColumnMajor };
            let (mut scales, region) = (
                poisoned(device, F32, scaling.shape(shape))?,
                Region::new(scaling.shape(shape)).layout(layout),
            );
            check!(
                device,
                Step::quantize_rows(x.view(), codes.view_mut(), scales.region_mut(region)?, scaling)
            )?;
            codes.expect_gaps_unchanged()?;
        }
        Ok(())
    })
}

fn empty_operands(device: &Target) -> Result<()> {
    for shape @ [batch, rows, columns] in [[0, 4, 8], [2, 0, 8], [2, 4, 0]] {
        let (x, gains, mut y) =
            (device.zeros(F16, shape)?, device.zeros(F16, [1, columns])?, device.zeros(F16, shape)?);
        device.run_step(Step::rms_norm(&x, &gains, 1e-6, &mut y))?;
        let (frequencies, positions) = (device.zeros(F32, [1, columns / 2])?, device.zeros(I32, [rows, 1])?);
        device.run_step(Step::rope(&mut y, &frequencies, &positions, Pairing::Halves))?;
        let (mut codes, mut scales) = (device.zeros(E4M3, shape)?, poisoned(device, F32, [batch, rows, 1])?);
        device.run_step(Step::quantize_rows(&x, &mut codes, &mut scales, Scaling::PER_LINE))?;
        expect(&scales, &vec![0.0; batch * rows])?;
    }
    Ok(())
}

fn a_bad_row_stays_to_itself(device: &Target) -> Result<()> {
    let values = runs([(2.0, 64), (f32::NAN, 1), (2.0, 127), (f32::INFINITY, 1), (2.0, 127)]);
    let (x, ones) = (floats(device, BF16, &values, [5, 64])?, filled(device, BF16, 1.0, [1, 64])?);
    let (mut y, mut codes, mut scales) =
        (device.zeros(BF16, [5, 64])?, device.zeros(E4M3, [5, 64])?, device.zeros(F32, [5, 1])?);
    device.run_step(Step::rms_norm(&x, &ones, 1e-9, &mut y))?;
    [0, 2, 4].into_iter().try_for_each(|row| expect(y.view().rows(row..=row)?, &[1.0; 64]))?;
    check!(device, Step::quantize_rows(&x, &mut codes, &mut scales, BLOCKS))?;
    assert_eq!(
        scales.read::<f32>()?.iter().map(|scale| scale.is_nan()).collect::<Vec<_>>(),
        [false, true, false, true, false]
    );
    Ok(())
}

fn fp8_feeds_a_product(device: &Target) -> Result<()> {
    let x = floats(device, BF16, &runs([(7.0, 128), (-0.875, 128)]).repeat(3), [3, 256])?;
    let (mut codes, mut scales) = (device.zeros(E4M3, [3, 256])?, device.zeros(F32, [3, 2])?);
    device.run_step(Step::quantize_rows(&x, &mut codes, &mut scales, BLOCKS))?;
    let (ones, mut y) =
        (crate::narrow::narrow(device, E4M3, &[1.0; 8 * 256], [8, 256])?, poisoned(device, F32, [3, 8])?);
    device.run(Gemm::new(&codes, ones.t(), &mut y).a_scales(&scales, BLOCKS))?;
    expect_near(&y, &[784.0; 24], 1e-5)
}

fn refusals(device: &Target) -> Result<()> {
    let (x, row, integers) =
        (device.zeros(F32, [4, 4])?, device.zeros(F32, [1, 4])?, device.zeros(I32, [1, 4])?);
    let (mut y, mut short, mut scales) =
        (device.zeros(F32, [4, 4])?, device.zeros(F32, [3, 4])?, device.zeros(F32, [4, 1])?);
    let foreign = Device::open("cpu")?.zeros(F32, [1, 4])?;
    let mut norm = |x, gains, epsilon| device.run_step(Step::rms_norm(x, gains, epsilon, &mut y));
    expect_error(norm(x.t(), &row, 1e-6), Shape, "RMSNorm: the input must be row-major")?;
    expect_error(norm(x.view(), &x, 1e-6), Shape, "the row of gains is [4, 4], but it must be [1, 4]")?;
    expect_error(norm(x.view(), &integers, 1e-6), Type, "gains must be f16, bf16 or f32, not s32")?;
    expect_error(norm(x.view(), &foreign, 1e-6), WrongDevice, "the row of gains lives on cpu")?;
    [0.0, -1.0, f32::NAN]
        .into_iter()
        .try_for_each(|epsilon| expect_error(norm(x.view(), &row, epsilon), InvalidArgument, "epsilon"))?;
    expect_error(device.run_step(Step::rms_norm(&x, &row, 1e-6, &mut short)), Shape, "the output is [3, 4]")?;

    let pair = row.view().columns(..2)?;
    let mut rope =
        |frequencies, positions| device.run_step(Step::rope(&mut y, frequencies, positions, Pairing::Halves));
    expect_error(rope(row.view(), integers.view()), Shape, "4 frequencies need twice as many columns")?;
    expect_error(rope(pair, row.view()), Type, "positions must be s32, not f32")?;
    expect_error(
        rope(pair, integers.view().columns(1..)?),
        Shape,
        "positions is [3, 1], but it must be [4, 1]",
    )?;

    for (codes, scaling, kind, words) in [
        (E2M1, Scaling::PER_LINE, Type, "s4, e4m3 or e5m2, not e2m1"),
        (S4, BLOCKS, Unsupported, "s4 cannot have scales of 1x128"),
        (E4M3, Scaling::MX, Unsupported, "1x32:ue8m0"),
    ] {
        let mut codes = device.zeros(codes, [4, 4])?;
        expect_error(
            device.run_step(Step::quantize_rows(&x, &mut codes, &mut scales, scaling)),
            kind,
            words,
        )?;
    }
    Ok(())
}

/// Each run differs a little from the step that its reference knows.
fn the_references_catch_small_faults(device: &Target) -> Result<()> {
    let random = &mut Rng::with_seed(1);
    let [x, gains, mut y] = [[1, 2, 4096], [1, 1, 4096], [1, 2, 4096]]
        .map(|shape| Embedded::new(device, F32, shape, 0, random).unwrap());
    let reference = Reference::capture_step(&Step::rms_norm(x.view(), gains.view(), 1e-6, y.view_mut()))?;
    // As much as one square of the 4,096 adds to their mean.
    device.run_step(Step::rms_norm(x.view(), gains.view(), 1.5e-3, y.view_mut()))?;
    assert!(
        reference.check_step(&Step::rms_norm(x.view(), gains.view(), 1e-6, y.view_mut()))?.mismatch_count()
            > 8000
    );

    let positions = device.upload(&[1, 2], [1, 2])?;
    let [known, used] = [1.0f32, 1.00001].map(|frequency| device.upload(&[frequency], [1, 1]).unwrap());
    let reference = Reference::capture_step(&Step::rope(y.view_mut(), &known, &positions, Pairing::Halves))?;
    device.run_step(Step::rope(y.view_mut(), &used, &positions, Pairing::Halves))?;
    let report = reference.check_step(&Step::rope(y.view_mut(), &known, &positions, Pairing::Halves))?;
    assert!((2..=4).contains(&report.mismatch_count()), "{report}");

    let (mut codes, mut scales) = (device.zeros(E4M3, [2, 4096])?, device.zeros(F32, [2, 32])?);
    let reference = Reference::capture_step(&Step::quantize_rows(x.view(), &mut codes, &mut scales, BLOCKS))?;
    device.run_step(Step::quantize_rows(x.view(), &mut codes, &mut scales, BLOCKS))?;
    let mut bytes = codes.read_bytes()?;
    bytes[5000] ^= 1;
    codes.write_bytes(&bytes)?;
    let report = reference.check_step(&Step::quantize_rows(x.view(), &mut codes, &mut scales, BLOCKS))?;
    assert_eq!(
        report.mismatches().iter().map(|wrong| [wrong.row, wrong.column]).collect::<Vec<_>>(),
        [[1, 904]]
    );
    expect_error(
        reference.check(Gemm::new(x.view(), gains.view().t(), &mut scales)),
        InvalidArgument,
        "for a task",
    )
}
