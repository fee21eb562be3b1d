//! Inputs that have broken attention elsewhere. Every [`Case`] also has NaN in all that must not be read.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F16, F32};
use warpweft::ErrorKind::{InvalidArgument, OutOfMemory, Unsupported};
use warpweft::{Attention, Lengths, Matrix, Step, bf16};

use super::case::{CAUSAL, Case, Form};
use crate::embedded::check;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        rows_that_see_nothing_get_zeros,
        parts_that_see_nothing,
        padding_changes_no_bit,
        odd_groups_and_sizes,
        a_bad_page_is_an_error_only_where_it_is_needed,
        bad_lengths_are_errors,
        logits_past_f16,
        logits_that_keep_rising,
        a_sink_counts_in_the_logsumexp,
        a_mask_of_the_least_float_hides_a_key,
        empty_tensors,
        a_cache_past_2_to_the_31_bytes,
    ]
}

const NEVER: f32 = f32::NEG_INFINITY;

fn rows_that_see_nothing_get_zeros(device: &Target) -> Result<()> {
    let (q, k, v) =
        (device.zeros(F32, [2, 3, 8])?, device.zeros(F32, [2, 4, 8])?, filled(device, F32, 5.0, [2, 4, 8])?);
    let (mut y, mut lse) = (poisoned(device, F32, q.shape())?, poisoned(device, F32, [2, 1, 3])?);
    let ([q, k, v], lengths) =
        ([&q, &k, &v].map(|it| it.view().stacked_heads(1)), device.upload(&[0, 2], [1, 2])?);
    let attention = Attention::new(q?, k?, v?, y.view_mut().stacked_heads(1)?).causal().logsumexp(&mut lse);
    device.run_step(attention.lengths(Lengths::new().keys(&lengths)))?;
    expect_near(&y, &runs([(0.0, 32), (5.0, 16)]), 1e-6)?;
    let lse = lse.read::<f32>()?;
    ensure!(lse[..4] == [NEVER; 4] && lse[4].abs() + (lse[5] - 2f32.ln()).abs() < 1e-6, "{lse:?}");
    Ok(())
}

fn parts_that_see_nothing(device: &Target) -> Result<()> {
    let forms = [Form::Whole, Form::Lengths];
    Case { forms, ..Case::new([2, 1], 64, &[[1, 4000], [1, 3], [1, 0]]) }.check(device)?;
    // The window of the last query starts in a later part than that of the first.
    Case { forms, window: Some(600), ..Case::new([1, 1], 64, &[[60, 610]]) }.check(device)
}

fn padding_changes_no_bit(device: &Target) -> Result<()> {
    let (mut random, [rows, live, size]) = (Rng::with_seed(0), [128, 70, 64]);
    let values = Vec::from_iter((0..2 * rows * size).map(|_| 4.0 * random.f32() - 2.0));
    let (keys, lengths) =
        (floats(device, BF16, &values, [2 * rows, size])?, device.upload(&[live as i32], [1, 1])?);
    let bits_beside = |padding: f32| -> Result<_> {
        let queries = [&values[..live * size], &vec![padding; (rows - live) * size]].concat();
        let (queries, mut y) =
            (floats(device, BF16, &queries, [rows, size])?, poisoned(device, F32, [rows, size])?);
        device.run_step(
            Attention::new(&queries, &keys, &keys, &mut y).lengths(Lengths::new().queries(&lengths)),
        )?;
        Ok(y.read_bytes()?)
    };
    let plain = bits_beside(0.0)?;
    ensure!(bits_beside(1e6)? == plain && bits_beside(f32::NAN)? == plain, "the padding shows");
    Ok(())
}

fn odd_groups_and_sizes(device: &Target) -> Result<()> {
    for (heads, size, queries) in [([10, 2], 80, 1), ([7, 1], 96, 1), ([5, 1], 96, 45), ([14, 2], 80, 19)] {
        Case { window: CAUSAL, ..Case::new(heads, size, &[[queries, 150]]) }.check(device)?;
    }
    Ok(())
}

/// Attends through a window of 16 keys, and appends, for one new token of each of two sequences in two pages of 16.
fn both_tasks(
    device: &Target,
    lengths: Lengths<'_>,
    matrices: [usize; 2],
) -> Result<[warpweft::Result<()>; 2]> {
    let tensor = |matrices, rows| device.zeros(BF16, [matrices, rows, 8]);
    let (new, mut y) = (tensor(matrices[0], 2 / matrices[0])?, tensor(matrices[0], 2 / matrices[0])?);
    let (new, mut cache) =
        (new.view().stacked_heads(1)?, [tensor(matrices[1], 16)?, tensor(matrices[1], 16)?]);
    let [k, v] = cache.each_ref().map(|cache| cache.view().stacked_heads(1));
    let attention = Attention::new(new, k?, v?, y.view_mut().stacked_heads(1)?).window(16).lengths(lengths);
    let attended = device.run_step(attention).and(device.synchronize());
    let [k, v] = cache.each_mut().map(|cache| cache.view_mut().stacked_heads(1));
    Ok([attended, device.run_step(Step::append(new, new, k?, v?, lengths)).and(device.synchronize())])
}

fn a_bad_page_is_an_error_only_where_it_is_needed(target: &Target) -> Result<()> {
    let device = &target.alone()?;
    let run = |lengths: [i32; 2], table: [i32; 4]| {
        let (lengths, table) = (device.upload(&lengths, [1, 2])?, device.upload(&table, [2, 2])?);
        both_tasks(device, Lengths::new().keys(&lengths).pages(&table), [2, 3])
    };
    let (prompt, mut y) = (device.zeros(BF16, [40, 8])?, device.zeros(BF16, [40, 8])?);
    let cache = device.zeros(BF16, [256, 8])?;
    for bad in [-1, 3, i32::MAX, i32::MIN] {
        let table = device.upload(&[0, bad, 0], [1, 3])?;
        let whole_pages =
            Attention::new(&prompt, &cache, &cache, &mut y).lengths(Lengths::new().pages(&table));
        expect_error(
            device.run_step(whole_pages).and(device.synchronize()),
            InvalidArgument,
            "has a page number",
        )?;
        run([16, 32], [0, bad, bad, 1])?.into_iter().collect::<warpweft::Result<()>>()?;
        for outcome in run([16, 17], [0, 1, 2, bad])? {
            expect_error(outcome, InvalidArgument, "sequence 1 has a page number")?;
        }
    }
    Ok(())
}

fn bad_lengths_are_errors(target: &Target) -> Result<()> {
    let device = &target.alone()?;
    let list = |entries: [i32; 2]| device.upload(&entries, [1, 2]);
    let expect_errors = |lengths: Lengths<'_>, matrices| {
        let outcomes = both_tasks(device, lengths, matrices)?;
        outcomes
            .into_iter()
            .try_for_each(|outcome| expect_error(outcome, InvalidArgument, "sequence 1 has a length"))
    };
    for bad in [-1, 17, i32::MAX, i32::MIN] {
        expect_errors(Lengths::new().keys(&list([16, bad])?), [2, 2])?;
    }
    for ends in [[2, 1], [1, -1], [1, 99]] {
        expect_errors(Lengths::new().query_ends(&list(ends)?).key_ends(&list([8, 16])?), [1, 1])?;
        expect_errors(Lengths::new().query_ends(&list([1, 2])?).key_ends(&list(ends)?), [1, 1])?;
    }
    let [attended, appended] = both_tasks(device, Lengths::new().keys(&list([1, 0])?), [2, 2])?;
    attended?;
    expect_error(appended, InvalidArgument, "sequence 1 has a length")
}

/// Rows of 64 columns that hold their own numbers.
fn numbered(device: &Target, data_type: warpweft::DataType, rows: usize) -> Result<Matrix> {
    floats(device, data_type, &Vec::from_iter((0..rows * 64).map(|at| (at / 64) as f32)), [rows, 64])
}

fn logits_past_f16(device: &Target) -> Result<()> {
    let (k, mut y) = (filled(device, F16, 40.0, [101, 64])?, poisoned(device, F16, [3, 64])?);
    device
        .run_step(Attention::new(k.view().rows(..3)?, &k, &numbered(device, F16, 101)?, &mut y).scale(1.0))?;
    expect(&y, &[50.0; 3 * 64])
}

/// Row i's logits climb by i / 64 with each key, so the rows outgrow their peaks at different times.
fn logits_that_keep_rising(device: &Target) -> Result<()> {
    let (x, mut y) = (numbered(device, F16, 200)?, poisoned(device, F32, [40, 8])?);
    let x = x.view().columns(..8)?;
    check!(device, Step::from(Attention::new(x.rows(..40)?, x, x, &mut y).scale(1.0 / 512.0)))
}

fn a_sink_counts_in_the_logsumexp(device: &Target) -> Result<()> {
    let (q, k, sinks) =
        (device.zeros(F32, [2, 1, 64])?, device.zeros(F32, [3, 64])?, device.upload(&[0.0, NEVER], [1, 2])?);
    let (mut y, mut lse) = (poisoned(device, F32, q.shape())?, poisoned(device, F32, [2, 1])?);
    device.run_step(
        Attention::new(&q, &k, &numbered(device, F32, 3)?, &mut y).sinks(&sinks).logsumexp(&mut lse),
    )?;
    expect_near(&y, &runs([(0.75, 64), (1.0, 64)]), 1e-6)?;
    expect_near(&lse, &[4f32.ln(), 3f32.ln()], 1e-6)
}

fn a_mask_of_the_least_float_hides_a_key(device: &Target) -> Result<()> {
    let (k, mut y) = (device.zeros(F32, [3, 64])?, poisoned(device, F32, [3, 64])?);
    let mask =
        device.upload([[f32::MIN, 0.0, 0.0], [NEVER, NEVER, 0.0], [NEVER; 3]].as_flattened(), [3, 3])?;
    device.run_step(Attention::new(&k, &k, &numbered(device, F32, 3)?, &mut y).mask(&mask))?;
    expect_near(&y, &runs([(1.5, 64), (2.0, 64), (0.0, 64)]), 1e-6)
}

fn empty_tensors(device: &Target) -> Result<()> {
    for sequences in [&[][..], &[[0, 5]], &[[5, 0]], &[[0, 0]]] {
        for forms in [[Form::Whole; 2], [Form::Ends, Form::Pages(24)]] {
            Case { forms, ..Case::new([2, 1], 8, sequences) }.check(device)?;
        }
    }
    Ok(())
}

fn a_cache_past_2_to_the_31_bytes(device: &Target) -> Result<()> {
    let pages = (1 << 19) + 3;
    let skip = |error: warpweft::Error| match error.kind() {
        OutOfMemory | Unsupported => anyhow::Error::new(Skipped(error.to_string())),
        _ => error.into(),
    };
    ensure!(device.info().backend != "wgpu", Skipped("a cache must fit a binding".into()));
    // A token's key and value lie side by side.
    let mut cache = device.zeros(BF16, [pages, 16, 128]).map_err(skip)?;
    let rows = Vec::from_iter((0..16 * 128).map(|at| bf16::from_f32((at / 128) as f32)));
    cache.view_mut().batch(pages - 1..)?.write(&rows)?;
    let (q, mut y) = (device.zeros(BF16, [1, 64])?, poisoned(device, BF16, [1, 64])?);
    let ([k, v], table) = (
        [0, 64].map(|at| cache.view().columns(at..at + 64)?.stacked_heads(1)),
        device.upload(&[pages as i32 - 1], [1, 1])?,
    );
    device.run_step(Attention::new(&q, k?, v?, &mut y).lengths(Lengths::new().pages(&table)))?;
    expect(&y, &[7.5; 64])
}
