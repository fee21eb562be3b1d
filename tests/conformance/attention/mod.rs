//! Attention, and appending to its cache.

mod case;
mod hard_cases;
mod refusals;
mod verifier;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F16, F32};
use warpweft::{Attention, Lengths, Matrix, Region, Step, Steps};

use self::case::{CAUSAL, Case, Form, Operands};
use crate::embedded::check;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    let own = tests![
        prompts,
        generating,
        every_size,
        uneven_sequences,
        long_prompts_in_pages,
        options_together,
        slices_of_a_joined_qkv,
        appending,
        one_plan_serves_a_growing_cache,
        the_same_call_gives_the_same_bits,
    ];
    own.into_iter().chain(hard_cases::tests()).collect()
}

pub fn host_tests() -> Vec<Test> {
    refusals::tests().into_iter().chain(verifier::tests()).collect()
}

fn prompts(device: &Target) -> Result<()> {
    for (data_type, window) in FLOATS.into_iter().zip([None, CAUSAL, Some(50)]) {
        Case { window, ..Case::new([4, 2], 64, &[[197, 197]; 2]).of(data_type) }.check(device)?;
    }
    Case { window: CAUSAL, are_adjacent: true, ..Case::new([1, 1], 128, &[[70, 900]]) }.check(device)
}

fn generating(device: &Target) -> Result<()> {
    for (data_type, (heads, keys)) in FLOATS.into_iter().zip([([8, 1], 3001), ([4, 2], 1025), ([1, 1], 700)])
    {
        Case::new(heads, 128, &[[1, keys]]).of(data_type).check(device)?;
    }
    Case { window: CAUSAL, ..Case::new([6, 2], 64, &[[3, 130]; 9]) }.check(device)
}

fn every_size(device: &Target) -> Result<()> {
    for size in (8..=256).step_by(8) {
        let (queries, data_type) = (if size % 16 == 0 { 21 } else { 1 }, [BF16, F16, F32][size / 8 % 3]);
        Case { window: CAUSAL, ..Case::new([2, 1], size, &[[queries, 150]]).of(data_type) }.check(device)?;
    }
    Ok(())
}

const UNEVEN: [[usize; 2]; 6] = [[5, 300], [0, 17], [70, 70], [1, 1], [0, 0], [33, 129]];

fn each_form(mut test: impl FnMut(usize, [Form; 2]) -> Result<()>) -> Result<()> {
    use Form::*;
    let forms = [[Whole, Pages(16)], [Lengths, Lengths], [Ends, Ends], [Ends, Pages(24)], [Lengths, Whole]];
    forms
        .into_iter()
        .enumerate()
        .try_for_each(|(number, forms)| test(number, forms).with_context(|| format!("{forms:?}")))
}

fn uneven_sequences(device: &Target) -> Result<()> {
    each_form(|number, forms| {
        let case = Case {
            forms,
            gap: [0, 3, 8][number % 3],
            are_adjacent: number % 2 == 1,
            ..Case::new([3, 1], 32, &UNEVEN)
        };
        [None, CAUSAL, Some(20)]
            .into_iter()
            .try_for_each(|window| Case { window, ..case.clone() }.check(device))
    })
}

fn long_prompts_in_pages(device: &Target) -> Result<()> {
    for (page, size, window) in [(16, 128, CAUSAL), (48, 96, Some(300)), (256, 256, None)] {
        let case = Case {
            forms: [Form::Ends, Form::Pages(page)],
            window,
            ..Case::new([2, 1], size, &[[40, 700], [30, 256]])
        };
        case.check(device)?;
    }
    Ok(())
}

fn options_together(device: &Target) -> Result<()> {
    // Few kinds of lists and of types keep the shaders few.
    let kinds = [([Form::Ends, Form::Pages(32)], F16, F32), ([Form::Lengths, Form::Ends], BF16, F16)];
    for seed in 0..24 {
        let (random, (forms, data_type, output)) = (&mut Rng::with_seed(seed), kinds[seed as usize % 2]);
        let (key_heads, most) = (random.usize(1..3), random.choice([[2, 1200], [50, 90]]).unwrap());
        let sequences =
            Vec::from_iter((0..random.usize(1..4)).map(|_| most.map(|most| random.usize(..=most))));
        let case = Case {
            data_type,
            output,
            forms,
            are_adjacent: random.bool(),
            gap: random.choice([0, 1, 8]).unwrap(),
            window: random.choice([None, CAUSAL, Some(1), Some(40), Some(700)]).unwrap(),
            softcap: Some(0.5 + 30.0 * random.f32()),
            mask: Some((output, [(); 3].map(|()| random.bool()))),
            has_sinks: true,
            ..Case::new([key_heads * random.usize(1..6), key_heads], 8 * random.usize(1..5), &sequences)
        };
        case.check(device)?;
    }
    Ok(())
}

fn slices_of_a_joined_qkv(device: &Target) -> Result<()> {
    let (shape @ [sequences, tokens, width], mut random) = ([2, 37, 3 * 4 * 16], Rng::with_seed(1));
    let qkv =
        floats(device, BF16, &Vec::from_iter((0..sequences * tokens * width).map(|_| random.f32())), shape)?;
    let mut y = poisoned(device, BF16, [sequences, tokens, 64])?;
    let in_thirds = [0, 64, 128].map(|first| qkv.view().columns(first..first + 64)?.adjacent_heads(4));
    let head_by_head = [0, 16, 32].map(|first| {
        qkv.heads(Region::new([sequences, tokens, 16]).offset(first).leading_dimension(width), 4, 48)
    });
    for [q, k, v] in [in_thirds, head_by_head] {
        let (q, k, v) = (q?, k?, v?);
        check!(
            device,
            Step::from(Attention::new(q, k, v, y.view_mut().adjacent_heads(4)?).causal().scale(-2.0))
        )?;
    }
    Ok(())
}

fn appending(device: &Target) -> Result<()> {
    each_form(|number, forms| {
        let sequences = if forms[0] == Form::Whole { &[[2, 2], [2, 33]][..] } else { &UNEVEN };
        let case =
            Case { forms, gap: number % 2, are_adjacent: number > 2, ..Case::new([2, 2], 24, sequences) };
        expect_passed(Operands::new(device, &case.of(FLOATS[number % 3]))?.append(device)?)
    })?;
    expect_passed(Operands::new(device, &Case::new([3, 3], 8, &[[4, 9]]))?.append(device)?)
}

/// With equal logits, each output is the mean of the tokens' numbers so far.
fn one_plan_serves_a_growing_cache(device: &Target) -> Result<()> {
    let (zeros, mut y) = (device.zeros(F32, [2, 600, 8])?, poisoned(device, F32, [2, 600, 8])?);
    let numbers = device.upload(&Vec::from_iter((0..700 * 8).map(|at| (at / 8) as f32)), [700, 8])?;
    let mut cache = [poisoned(device, F32, [50, 16, 8])?, poisoned(device, F32, [50, 16, 8])?];
    let (table, mut length) =
        (device.upload(&Vec::from_iter((0..50).rev()), [1, 50])?, device.upload(&[0], [1, 1])?);
    let mut layer = |steps: &mut Steps<'_>, new: std::ops::Range<usize>, length: &Matrix, y: &mut Matrix| {
        let (lengths, queries) = (Lengths::new().keys(length).pages(&table), zeros.view().rows(..new.len())?);
        let [keys, values] = cache.each_mut().map(|cache| cache.view_mut().stacked_heads(1));
        steps.push(Step::append(
            queries.batch(..1)?,
            numbers.view().rows(new.clone())?,
            keys?,
            values?,
            lengths,
        ))?;
        let [keys, values] = cache.each_ref().map(|cache| cache.view().stacked_heads(1));
        steps.push(
            Attention::new(queries, keys?, values?, y.view_mut().rows(..new.len())?)
                .causal()
                .lengths(lengths),
        )
    };
    let mut sequence = device.plan_sequence(|steps| layer(steps, 0..1, &length, &mut y))?;
    for new in [0..600, 600..601, 601..602, 602..700] {
        length.write(&[new.end as i32])?;
        sequence.run(|steps| layer(steps, new.clone(), &length, &mut y))?;
        let means = Vec::from_iter(new.clone().flat_map(|last| [last as f32 / 2.0; 8]));
        expect_near(y.view().rows(..new.len())?, &means.repeat(2), 1e-5)?;
    }
    let for_a_prompt = device.plan_sequence(|steps| layer(steps, 0..600, &length, &mut y))?;
    ensure!(for_a_prompt.byte_len() == sequence.byte_len(), "the workspace grows with the queries");
    Ok(())
}

fn the_same_call_gives_the_same_bits(device: &Target) -> Result<()> {
    let mut operands = Operands::new(device, &Case::new([4, 1], 64, &[[1, 5000]]).of(F32))?;
    let mut bits = || -> Result<_> {
        device.run_step(operands.step())?;
        Ok(operands.output.matrix.read_bytes()?)
    };
    let first = bits()?;
    for _ in 0..5 {
        ensure!(bits()? == first, "two runs differ");
    }
    Ok(())
}
