//! The tasks at the two ends of a model: looking tokens up, and finding the likeliest.

use anyhow::{Context, Result};
use fastrand::Rng;
use warpweft::DataType::{BF16, F16, F32, I32};
use warpweft::ErrorKind::{InvalidArgument, Shape, Type, Unsupported};
use warpweft::quant::{Codes, QuantizedWeights, WeightFormat, Zeros};
use warpweft::verify::Reference;
use warpweft::{Layout, Region, Step};

use crate::embedded::{Embedded, check, each_layout};
use crate::formats::nearest_format;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        known_rows_are_looked_up,
        every_kind_of_weights_is_looked_up,
        a_row_past_the_weights_is_an_error,
        argmax_of_hard_rows,
        argmax_of_random_rows,
        refusals,
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![the_references_catch_faults]
}

/// Row r holds `r + 1` times -8, -7, and so on to 7.
fn ramps(rows: usize) -> Result<QuantizedWeights> {
    let codes = [0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE].repeat(rows);
    Ok(QuantizedWeights::new(codes, (1..=rows).map(|row| row as f32).collect(), [rows, 16], 16)?)
}

fn ramp(step: f32) -> Vec<f32> {
    (-8..8).map(|code| step * code as f32).collect()
}

fn known_rows_are_looked_up(device: &Target) -> Result<()> {
    let (weights, rows) = (device.upload_weights(&[ramps(70)?], F16)?, device.upload(&[69, -1, 2], [1, 3])?);
    let mut y = poisoned(device, F32, [3, 16])?;
    device.run_step(Step::look_up(&weights, &rows, 0.5, &mut y))?;
    expect(&y, &[ramp(35.0), ramp(0.0), ramp(1.5)].concat())
}

fn every_kind_of_weights_is_looked_up(device: &Target) -> Result<()> {
    let random = &mut Rng::with_seed(1);
    let kinds = Codes::all().chain([Codes::Integers, Codes::Integers, Codes::BF16, Codes::F16]);
    for (number, codes) in kinds.enumerate() {
        let zeros = [Zeros::Offsets, Zeros::Points, Zeros::Symmetric][(number + number / 12) % 3];
        let (format, activations) =
            (nearest_format(codes, [32, 16, 48, 4100][number % 4], zeros), FLOATS[number % 3]);
        let ([n, k], gap) = ([131, [1096, 77, 1280][number / 3 % 3]], 3 * (number % 2));
        let values = Vec::from_iter((0..n * k).map(|at| (random.f32() - 0.4) * (1 + at / k) as f32));
        let mut layer = QuantizedWeights::quantize(&values, [n, k], format)?;
        if let Some(16 | 32) = format.group_size() {
            let factors = (0..n * k.div_ceil(WeightFormat::BLOCK)).map(|_| [random.f32(), random.f32()]);
            layer = layer.with_block_factors(factors.collect())?;
        }
        let weights = device.upload_weights(&[layer.with_row_factors(values[..n].into())?], activations)?;
        let rows = device.upload(&[130, 0, 67, -5, 17, 17], [6, 1])?;
        let mut y = Embedded::new(device, FLOATS[number / 2 % 3], [1, 6, k], gap, random)?;
        check!(device, Step::look_up(&weights, &rows, -1.7, y.view_mut()))
            .and_then(|()| y.expect_gaps_unchanged())
            .with_context(|| format!("{format}, beside {activations}"))?;
    }
    Ok(())
}

fn a_row_past_the_weights_is_an_error(device: &Target) -> Result<()> {
    let device = &device.alone()?;
    let (weights, rows) = (device.upload_weights(&[ramps(3)?], BF16)?, device.upload(&[2, 3], [1, 2])?);
    let mut y = poisoned(device, F32, [2, 16])?;
    let outcome =
        device.run_step(Step::look_up(&weights, &rows, 1.0, &mut y)).and_then(|()| device.synchronize());
    expect_error(outcome, InvalidArgument, "entry 1 of a list of rows")?;
    expect(&y, &[ramp(3.0), ramp(0.0)].concat())
}

fn argmax_of_hard_rows(device: &Target) -> Result<()> {
    const COLUMNS: usize = 49_155;
    let row = |usual: f32, others: &[(usize, f32)]| {
        let mut row = vec![usual; COLUMNS];
        others.iter().for_each(|&(column, value)| row[column] = value);
        row
    };
    let rows = [
        row(-3.0, &[(COLUMNS - 1, -2.0)]),
        row(1.0, &[(40_000, 2.0), (1025, 2.0), (1024, 1.5)]),
        row(f32::NEG_INFINITY, &[]),
        row(-1.0, &[(7, -0.0), (300, 0.0)]),
        row(0.0, &[(5, f32::MAX), (20_000, f32::INFINITY)]),
        row(0.0, &[(5, f32::INFINITY), (30_000, -f32::NAN), (30_001, 9.0)]),
    ];
    let (x, mut places) = (device.upload(&rows.concat(), [6, COLUMNS])?, device.upload(&[-9; 6], [1, 6])?);
    device.run_step(Step::argmax(&x, &mut places))?;
    assert_eq!(places.read::<i32>()?, [COLUMNS as i32 - 1, 1025, 0, 7, 20_000, -1]);
    Ok(())
}

fn argmax_of_random_rows(device: &Target) -> Result<()> {
    each_layout(|shape @ [batch, rows, _], gap, data_type, random| {
        let x = Embedded::new(device, data_type, shape, gap, random)?;
        let mut places = device.upload(&vec![-9; batch * rows], [batch, rows, 1])?;
        let region = Region::new([batch, rows, 1]).layout([Layout::RowMajor, Layout::ColumnMajor][gap % 2]);
        check!(device, Step::argmax(x.view(), places.region_mut(region)?))
    })
}

fn refusals(device: &Target) -> Result<()> {
    let (rows, mut y) = (device.zeros(I32, [1, 2])?, device.zeros(F32, [2, 16])?);
    let mut look_up = |layers: &[QuantizedWeights], scale| {
        device.run_step(Step::look_up(&device.upload_weights(layers, F32)?, &rows, scale, &mut y))
    };
    let of_columns = |k, size| QuantizedWeights::quantize(&vec![1.0; k], [1, k], WeightFormat::grouped(size));
    expect_error(look_up(&[ramps(2)?], f32::NAN), InvalidArgument, "the scale must be finite")?;
    expect_error(look_up(&[ramps(2)?, ramps(2)?], 1.0), Shape, "the lookup: the input is [2, 2,")?;
    expect_error(
        look_up(&[of_columns(32, 16)?], 1.0),
        Shape,
        "the output is [2, 16], but it must be [2, 32]",
    )?;
    expect_error(look_up(&[of_columns(40, 20)?], 1.0), Unsupported, "reordered groups of 20")?;

    let mut places = device.zeros(I32, [2, 1])?;
    expect_error(
        device.run_step(Step::argmax(y.view().columns(..0)?, &mut places)),
        Shape,
        "no largest value",
    )?;
    expect_error(device.run_step(Step::argmax(rows.t(), &mut places)), Type, "f16, bf16 or f32, not s32")?;
    expect_error(device.run_step(Step::argmax(y.view().rows(..1)?, &mut places)), Shape, "must be [1, 1]")
}

fn the_references_catch_faults(device: &Target) -> Result<()> {
    let (weights, rows) = (device.upload_weights(&[ramps(3)?], F32)?, device.upload(&[2], [1, 1])?);
    let mut y = device.zeros(F32, [1, 16])?;
    let reference = Reference::capture_step(&Step::look_up(&weights, &rows, 1.0, &mut y))?;
    device.run_step(Step::look_up(&weights, &rows, 1.00001, &mut y))?;
    assert_eq!(reference.check_step(&Step::look_up(&weights, &rows, 1.0, &mut y))?.mismatch_count(), 15);

    let mut place = device.upload(&[14], [1, 1])?;
    let reference = Reference::capture_step(&Step::argmax(&y, &mut place))?;
    assert!(!reference.check_step(&Step::argmax(&y, &mut place))?.passed());
    Ok(())
}
