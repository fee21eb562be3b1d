//! The four forms whose sizes stay on the device. `properties` draws random problems of each.

use std::thread;

use anyhow::{Context, Result, ensure};
use warpweft::DataType::{BF16, F32, I32, S4};
use warpweft::verify::{Reference, Setup, Trial};
use warpweft::{ErrorKind, Gemm, Layout, Operation, Problem, Sizes, Timing};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        empty_groups,
        rows_past_the_last_group,
        no_groups,
        empty_k,
        many_groups,
        hundreds_of_groups_of_few_rows,
        masked_rows_stay,
        corners_outside_the_shapes_stay,
        bias_for_each_group,
        sizes_may_be_strided,
        bad_sizes_write_nothing_and_are_reported,
        bad_sizes_outlast_a_good_run,
        bad_sizes_reach_their_thread_though_another_waits_first,
        a_refused_runs_output_is_an_error_to_every_reader,
        queued_runs_see_their_own_sizes,
        plans_rerun_with_new_sizes,
        timing_derives_every_copy,
        mismatches_are_errors,
        the_caller_brings_the_workspace,
        workspace_grows_with_groups_alone,
        threads_share_a_device,
        checks_see_writes_outside_the_sizes,
    ]
}

fn layer(form: Sizes, capacity: [usize; 4]) -> Problem {
    Problem::new(Operation::Gemm, BF16, [capacity]).sizes(form)
}

/// Checks eight rows of ones times experts `[8, 8]` that each hold their own number plus `first`.
fn expect_rows(device: &Target, ends: &[i32], first: usize, expected: &[f32]) -> Result<()> {
    let groups = ends.len();
    let weights = Vec::from_iter((0..groups * 64).map(|at| (first + at / 64) as f32));
    let (a, b) = (filled(device, BF16, 1.0, [8, 8])?, floats(device, BF16, &weights, [groups, 8, 8])?);
    let (ends, mut d) = (device.upload(ends, [1, groups])?, poisoned(device, BF16, [8, 8])?);
    device.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(&ends))?;
    expect(&d, expected)
}

fn empty_groups(device: &Target) -> Result<()> {
    expect_rows(device, &[0, 3, 3, 3, 8, 8], 0, &runs([(8.0, 24), (32.0, 40)]))
}

fn rows_past_the_last_group(device: &Target) -> Result<()> {
    expect_rows(device, &[2, 5], 1, &runs([(8.0, 16), (16.0, 24), (0.0, 24)]))
}

fn no_groups(device: &Target) -> Result<()> {
    expect_rows(device, &[], 1, &[0.0; 64])?;
    expect_rows(device, &[0, 0], 1, &[0.0; 64])?;
    for setup in [Setup::new().offset(1), Setup::new().d_layout(Layout::ColumnMajor)] {
        verify(device, &layer(Sizes::RaggedRows, [0, 130, 129, 8]), &setup)?;
    }
    FORMS.into_iter().try_for_each(|form| verify(device, &layer(form, [0, 8, 8, 8]), &Setup::new()).map(drop))
}

fn empty_k(device: &Target) -> Result<()> {
    let ones = filled(device, BF16, 1.0, [8, 8])?;
    let ends = device.upload(&[4, 4, 8], [1, 3])?;
    let shapes = device.upload(&[8, 8, 4, 8, 8, 0, 8, 8, 4], [3, 3])?;
    let (mut ragged, mut shaped) = (poisoned(device, BF16, [3, 8, 8])?, poisoned(device, BF16, [3, 8, 8])?);
    device.run(Gemm::new(ones.t(), &ones, &mut ragged).ragged_k(&ends))?;
    device.run(Gemm::new(&ones, ones.t(), &mut shaped).live_shapes(&shapes))?;
    [ragged, shaped].iter().try_for_each(|d| expect(d, &runs([(4.0, 64), (0.0, 64), (4.0, 64)])))
}

/// Without a GPU most groups of the longer list are empty, since a software adapter is slow over a tile.
fn many_groups(device: &Target) -> Result<()> {
    for (count, spacing) in [(4097, 1), (65_537, if device.info().is_gpu { 1 } else { 64 })] {
        let numbers = Vec::from_iter((0..count).map(|group| group as f32));
        let expected = Vec::from_iter(numbers.iter().copied().step_by(spacing));
        let ends = Vec::from_iter((0..count).map(|group| (group / spacing + 1) as i32));
        let (a, b) =
            (filled(device, F32, 1.0, [expected.len(), 1])?, device.upload(&numbers, [count, 1, 1])?);
        let (ends, mut d) = (device.upload(&ends, [1, count])?, poisoned(device, F32, a.shape())?);
        device.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(&ends))?;
        expect(&d, &expected)?;
    }
    Ok(())
}

/// As when a mixture of experts generates. A run of groups is empty, one is long, and the last end may be bad.
fn hundreds_of_groups_of_few_rows(target: &Target) -> Result<()> {
    let (device, groups) = (&target.alone()?, 300);
    let rows =
        |group: i32| if (40..120).contains(&group) { 0 } else { group % 4 + 50 * i32::from(group == 200) };
    let mut ends = Vec::from_iter((0..groups).map(|group| (0..=group).map(rows).sum::<i32>()));
    let problem = layer(Sizes::RaggedRows, [groups as usize, 400, 136, 200]);
    verify(device, &problem, &Setup::new().sizes(ends.clone()))?;
    *ends.last_mut().unwrap() = 401;
    let mut trial = Trial::new(device, &problem, &Setup::new().sizes(ends))?;
    let outcome = device.run(trial.groups()).and_then(|()| device.synchronize());
    expect_error(outcome, ErrorKind::InvalidArgument, "group 299 of a run")?;
    expect_correct(&trial)
}

fn masked_rows_stay(device: &Target) -> Result<()> {
    let (a, b) = (filled(device, BF16, 1.0, [3, 4, 8])?, filled(device, BF16, 2.0, [3, 8, 8])?);
    let (counts, mut d) = (device.upload(&[1, 0, 4], [3, 1])?, filled(device, BF16, -1.0, [3, 4, 8])?);
    device.run(Gemm::new(&a, b.t(), &mut d).masked_rows(&counts))?;
    expect(&d, &runs([(16.0, 8), (-1.0, 56), (16.0, 32)]))
}

fn corners_outside_the_shapes_stay(device: &Target) -> Result<()> {
    let (a, b) = (filled(device, BF16, 1.0, [2, 2, 8])?, filled(device, BF16, 1.0, [2, 8, 8])?);
    let shapes = device.upload(&[1, 3, 5, 2, 7, 2], [2, 3])?;
    let mut d = filled(device, BF16, -1.0, [2, 2, 8])?;
    device.run(Gemm::new(&a, b.t(), &mut d).live_shapes(&shapes))?;
    expect(&d, &runs([(5.0, 3), (-1.0, 13), (2.0, 7), (-1.0, 1), (2.0, 7), (-1.0, 1)]))
}

fn bias_for_each_group(device: &Target) -> Result<()> {
    let (a, b) = (filled(device, BF16, 1.0, [4, 8])?, filled(device, BF16, 1.0, [2, 8, 8])?);
    let bias = device.upload(&runs([(10.0, 8), (20.0, 8)]), [2, 1, 8])?;
    let (ends, mut d) = (device.upload(&[1, 3], [1, 2])?, poisoned(device, BF16, [4, 8])?);
    device.run(Gemm::new(&a, b.t(), &mut d).plus(1.0, &bias).ragged_rows(&ends))?;
    expect(&d, &runs([(18.0, 8), (28.0, 16), (0.0, 8)]))?;
    let setup = Setup::new().beta(1.0).repeated_c([false, true, false]);
    FORMS.into_iter().try_for_each(|form| verify(device, &layer(form, [5, 200, 72, 64]), &setup).map(drop))
}

fn sizes_may_be_strided(device: &Target) -> Result<()> {
    let (a, b) = (filled(device, BF16, 1.0, [2, 8])?, filled(device, BF16, 1.0, [8, 8])?);
    let by_axis = device.upload(&[-1, 1, 2, -1, 8, 8, -1, 3, 5], [3, 3])?;
    let mut d = filled(device, BF16, -1.0, [2, 2, 8])?;
    device.run(Gemm::new(&a, b.t(), &mut d).live_shapes(by_axis.t().rows(1..)?))?;
    expect(&d, &runs([(3.0, 8), (-1.0, 8), (5.0, 16)]))
}

/// For a capacity of three groups of 24x16x32: lists, and the first group at fault in each.
const BAD_SIZES: [(Sizes, &[i32], usize); 17] = [
    (Sizes::RaggedRows, &[9, 4, 24], 1),
    (Sizes::RaggedRows, &[-1, 4, 24], 0),
    (Sizes::RaggedRows, &[4, 9, 25], 2),
    (Sizes::RaggedRows, &[4, i32::MAX, i32::MAX], 1),
    (Sizes::RaggedRows, &[4, 9, i32::MIN], 2),
    (Sizes::MaskedRows, &[24, 25, 0], 1),
    (Sizes::MaskedRows, &[1, 2, -1], 2),
    (Sizes::MaskedRows, &[i32::MAX, 2, i32::MIN], 0),
    (Sizes::RaggedK, &[16, 32, 8], 2),
    (Sizes::RaggedK, &[-8, 8, 32], 0),
    (Sizes::RaggedK, &[8, 33, 33], 1),
    (Sizes::LiveShapes, &[1, 1, 1, 25, 1, 1, 1, 1, 1], 1),
    (Sizes::LiveShapes, &[1, 1, 1, 1, 1, 1, 1, 17, 1], 2),
    (Sizes::LiveShapes, &[1, 1, 33, 1, 1, 1, 1, 1, 1], 0),
    (Sizes::LiveShapes, &[1, 1, 1, 0, -1, 1, 1, 1, 1], 1),
    (Sizes::LiveShapes, &[1, 1, 1, 1, 1, 1, 1, 1, -1], 2),
    (Sizes::LiveShapes, &[i32::MIN, i32::MAX, i32::MAX, 1, 1, 1, 1, 1, 1], 0),
];

fn bad_sizes_write_nothing_and_are_reported(target: &Target) -> Result<()> {
    let device = &target.alone()?;
    let bystander = device.upload(&[1], [1, 1])?;
    for (number, (form, sizes, group)) in BAD_SIZES.into_iter().enumerate() {
        let operation = if form == Sizes::MaskedRows { Operation::Softmax } else { Operation::Gemm };
        let problem = Problem::new(operation, BF16, [[3, 24, 16, 32]]).sizes(form);
        let mut trial = Trial::new(device, &problem, &Setup::new().sizes(sizes.iter().copied()))?;
        let wait =
            |()| if number % 2 == 0 { device.synchronize() } else { bystander.read::<i32>().map(drop) };
        let words = format!("group {group} of a run with {form}");
        expect_error(device.run(trial.groups()).and_then(wait), ErrorKind::InvalidArgument, &words)
            .and_then(|()| expect_correct(&trial))
            .with_context(|| format!("{form} of {sizes:?}"))?;
        verify(device, &problem, &Setup::new().seed(number as u64))?;
    }
    Ok(())
}

fn bad_sizes_outlast_a_good_run(target: &Target) -> Result<()> {
    let (device, problem) = (&target.alone()?, layer(Sizes::RaggedRows, [2, 24, 16, 32]));
    let trial = |ends: [i32; 2]| Trial::new(device, &problem, &Setup::new().sizes(ends));
    let (mut bad, mut good, mut plan) = (trial([9, 4])?, trial([4, 9])?, device.plan(&problem)?);
    let queued = plan.run(bad.groups());
    plan.run(good.groups())?;
    drop(plan);
    expect_error(queued.and_then(|()| device.synchronize()), ErrorKind::InvalidArgument, "group 1")?;
    [bad, good].iter().try_for_each(expect_correct)
}

fn bad_sizes_reach_their_thread_though_another_waits_first(target: &Target) -> Result<()> {
    let (device, problem) = (&target.alone()?, layer(Sizes::RaggedRows, [2, 24, 16, 32]));
    let mut bad = Trial::new(device, &problem, &Setup::new().sizes([9, 4]))?;
    let queued = device.run(bad.groups());
    let others = on_another_thread(|| [device.synchronize(), device.synchronize()]);
    ensure!(others[0].is_ok() == queued.is_err() && others[1].is_ok(), "the other thread got {others:?}");
    expect_error(queued.and_then(|()| device.synchronize()), ErrorKind::InvalidArgument, "group 1")?;
    expect_correct(&bad)
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn a_refused_runs_output_is_an_error_to_every_reader(target: &Target) -> Result<()> {
    let device = &target.alone()?;
    let (a, b) = (filled(device, BF16, 1.0, [8, 8])?, filled(device, BF16, 1.0, [2, 8, 8])?);
    let (good, bad) = (device.upload(&[3, 8], [1, 2])?, device.upload(&[3, 1], [1, 2])?);
    let zeros = || device.zeros(BF16, [8, 8]);
    let (mut earlier, mut d, mut later) = (zeros()?, zeros()?, zeros()?);
    device.run(Gemm::new(&a, b.t(), &mut earlier).ragged_rows(&good))?;
    device.synchronize()?;
    let queued = on_another_thread(|| {
        device.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(&bad))?;
        device.run(Gemm::new(&d, a.t(), &mut later))
    });
    if device.info().backend == "cpu" {
        return expect_error(queued, ErrorKind::InvalidArgument, "group 1");
    }
    queued?;
    for matrix in [&a, &d, &later, &d] {
        expect_error(on_another_thread(|| matrix.read_bytes()), ErrorKind::InvalidArgument, "group 1")?;
    }
    on_another_thread(|| expect(&earlier, &[8.0; 64]))?;
    // A thread hears of it once, and what it then writes is good for all.
    expect_error(d.read_bytes(), ErrorKind::InvalidArgument, "group 1")?;
    device.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(&good))?;
    later.write_bytes(&[0; 128])?;
    on_another_thread(|| expect(&d, &[8.0; 64]).and(expect(&later, &[0.0; 64])))
}

fn queued_runs_see_their_own_sizes(device: &Target) -> Result<()> {
    let (a, b) = (filled(device, BF16, 1.0, [8, 8])?, filled(device, BF16, 1.0, [1, 8, 8])?);
    let mut plan = device.plan(&layer(Sizes::RaggedRows, [1, 8, 8, 8]))?;
    let mut end = device.zeros(I32, [1, 1])?;
    let mut outputs = (0..=8).map(|_| poisoned(device, BF16, [8, 8])).collect::<Result<Vec<_>>>()?;
    for (rows, d) in outputs.iter_mut().enumerate() {
        end.write(&[rows as i32])?;
        plan.run(Gemm::new(&a, b.t(), d).ragged_rows(&end))?;
    }
    let expected = |rows: usize| runs([(8.0, 8 * rows), (0.0, 64 - 8 * rows)]);
    outputs.iter().enumerate().try_for_each(|(rows, d)| expect(d, &expected(rows)))
}

fn plans_rerun_with_new_sizes(device: &Target) -> Result<()> {
    for form in FORMS {
        let problem = layer(form, [6, 300, 136, 128]);
        let mut plan = device.plan(&problem)?;
        let setups = (0..4).map(|seed| Setup::new().seed(seed).offset(8 * seed as usize));
        let mut trials =
            setups.map(|setup| Trial::new(device, &problem, &setup)).collect::<Result<Vec<_>, _>>()?;
        trials.iter_mut().try_for_each(|trial| plan.run(trial.groups()))?;
        trials.iter().try_for_each(expect_correct).context(form)?;
    }
    Ok(())
}

fn timing_derives_every_copy(device: &Target) -> Result<()> {
    let problem = layer(Sizes::RaggedRows, [4, 100, 40, 64]);
    let trial = |seed| Trial::new(device, &problem, &Setup::new().seed(seed));
    let mut trials = [trial(1)?, trial(2)?];
    device.plan(&problem)?.time(&mut trials.each_mut().map(Trial::groups), &Timing::new(2, 2))?;
    trials.iter().try_for_each(expect_correct)
}

fn mismatches_are_errors(device: &Target) -> Result<()> {
    use ErrorKind::{Shape, Type, Unsupported, WrongDevice};
    let (a, b) = (device.zeros(BF16, [8, 8])?, device.zeros(BF16, [2, 8, 8])?);
    let (two, three) = (device.zeros(I32, [1, 2])?, device.zeros(I32, [1, 3])?);
    let (square, fractions) = (device.zeros(I32, [2, 2])?, device.zeros(F32, [1, 2])?);
    let foreign = warpweft::Device::open("cpu")?.zeros(I32, [1, 2])?;
    let (mut d, mut batch) = (device.zeros(BF16, [8, 8])?, device.zeros(BF16, [2, 8, 8])?);
    for (ends, kind, words) in [
        (&three, Shape, "in 3 groups needs [3, 8, 8]"),
        (&square, Shape, "[1, G] or [G, 1]"),
        (&fractions, Type, "must be i32"),
        (&foreign, WrongDevice, "the list of sizes"),
    ] {
        expect_error(device.run(Gemm::new(&a, b.t(), &mut d).ragged_rows(ends)), kind, words)?;
    }
    expect_error(device.run(Gemm::new(&a, b.t(), &mut batch).ragged_rows(&two)), Shape, "D is [2, 8, 8]")?;
    expect_error(device.run(Gemm::new(&a, b.t(), &mut d).masked_rows(&two)), Shape, "D is [8, 8]")?;
    expect_error(device.run(Gemm::new(&a, b.t(), &mut batch).ragged_k(&two)), Shape, "B is [2, 8, 8]")?;
    expect_error(device.run(Gemm::new(&a, b.t(), &mut batch).live_shapes(&square)), Shape, "[G, 3]")?;
    let list = [Gemm::new(&a, b.t(), &mut batch), Gemm::new(&a, b.t(), &mut d).ragged_rows(&two)];
    expect_error(device.run(list), Shape, "in a launch with sizes on the host")?;
    expect_error(
        device.run(Gemm::new(&a, b.t(), &mut d).softmax().ragged_rows(&two)),
        Unsupported,
        "ragged rows",
    )?;
    let int4 = Problem::new(Operation::Int4, S4, [[2, 8, 8, 8]]).sizes(Sizes::RaggedK);
    expect_error(device.select(&int4), Unsupported, "ragged K")?;

    let problem = layer(Sizes::MaskedRows, [2, 8, 8, 8]);
    expect_error(device.plan(&problem)?.run(Gemm::new(&a, b.t(), &mut batch)), Shape, "with masked rows")?;
    expect_error(Trial::new(device, &problem, &Setup::new().sizes([1])), Shape, "takes 2 sizes")
}

fn the_caller_brings_the_workspace(device: &Target) -> Result<()> {
    let problem = Problem::new(Operation::Softmax, BF16, [[3, 70, 304, 64]]).sizes(Sizes::MaskedRows);
    let words = device.select(&problem)?.workspace_bytes.div_ceil(4);
    let mut trial = Trial::new(device, &problem, &Setup::new().sizes([70, 0, 33]))?;
    device.plan_in(&problem, poisoned(device, F32, [1, words])?)?.run(trial.groups())?;
    expect_correct(&trial)?;
    expect_error(
        device.plan_in(&problem, device.zeros(F32, [1, words - 1])?),
        ErrorKind::Shape,
        "workspace",
    )?;
    let foreign = warpweft::Device::open("cpu")?.zeros(F32, [1, words])?;
    expect_error(device.plan_in(&problem, foreign), ErrorKind::WrongDevice, "workspace")
}

fn workspace_grows_with_groups_alone(device: &Target) -> Result<()> {
    for form in FORMS {
        for (groups, side) in [(8, 8192), (8, 32_768), (1000, 8192)] {
            let bytes = device.select(&layer(form, [groups, side, side, 512]))?.workspace_bytes;
            ensure!(
                bytes <= 1024 * groups,
                "{form} in {groups} groups of {side} squared takes {bytes} bytes"
            );
        }
    }
    Ok(())
}

fn threads_share_a_device(device: &Target) -> Result<()> {
    let work = |form, seed| {
        let mut trial = Trial::new(device, &layer(form, [5, 100, 72, 64]), &Setup::new().seed(seed))?;
        (0..3).try_for_each(|_| device.run(trial.groups()))?;
        expect_correct(&trial)
    };
    thread::scope(|scope| {
        let threads = FORMS.map(|form| [1, 2].map(|seed| scope.spawn(move || work(form, seed))));
        threads.into_iter().flatten().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

/// Each run ignores a size that its reference knows.
fn checks_see_writes_outside_the_sizes(device: &Target) -> Result<()> {
    type Form = for<'a> fn(Gemm<'a>, &'a warpweft::Matrix) -> Gemm<'a>;
    type List = &'static [i32];
    let cases: [(Form, List, List, [usize; 3]); 4] = [
        (|gemm, ends| gemm.ragged_rows(ends), &[5], &[6], [1, 0, 0]),
        (|gemm, counts| gemm.masked_rows(counts), &[5], &[6], [0, 5, 0]),
        (|gemm, ends| gemm.ragged_k(ends), &[5], &[6], [0, 0, 0]),
        (|gemm, shapes| gemm.live_shapes(shapes), &[5, 3, 8], &[5, 4, 8], [0, 0, 3]),
    ];
    let ones = filled(device, BF16, 1.0, [8, 8])?;
    for (form, known, ignoring, place) in cases {
        let mut d = poisoned(device, BF16, [8, 8])?;
        let mut sizes = device.upload(known, [1, known.len()])?;
        let reference = Reference::capture(form(Gemm::new(&ones, ones.t(), &mut d), &sizes))?;
        for (list, first_wrong) in [(known, None), (ignoring, Some(place))] {
            sizes.write(list)?;
            let mut gemm = form(Gemm::new(&ones, ones.t(), &mut d), &sizes);
            device.run(&mut gemm)?;
            let report = reference.check(&gemm)?;
            let found = report.mismatches().first().map(|wrong| [wrong.group, wrong.row, wrong.column]);
            ensure!(found == first_wrong, "{list:?} against {known:?}: {report}");
        }
    }
    Ok(())
}
