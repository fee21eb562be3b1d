//! Choosing each token's experts.

use anyhow::{Context, Result};
use fastrand::Rng;
use warpweft::DataType::{F32, I32};
use warpweft::ErrorKind::{InvalidArgument, Shape, Type, Unsupported};
use warpweft::verify::Reference;
use warpweft::{Device, Matrix, Routing, Step};

use crate::embedded::{Embedded, check};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        known_logits,
        deepseek_chooses_by_bias_and_groups,
        equal_logits_give_the_lowest_ids,
        a_bad_token_gets_distinct_ids_and_stays_to_itself,
        random_logits,
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![the_reference_catches_wrong_choices, refusals]
}

/// The ids and the weights, once the reference has agreed.
fn choose(device: &Device, logits: &Matrix, routing: Routing) -> Result<(Vec<i32>, Matrix)> {
    let shape = [logits.shape().rows, routing.top];
    let (mut ids, mut weights) = (device.zeros(I32, shape)?, poisoned(device, F32, shape)?);
    check!(device, Step::route(logits, routing, &mut ids, &mut weights))?;
    Ok((ids.read()?, weights))
}

fn known_logits(device: &Target) -> Result<()> {
    let logits = device.upload(&[1.0f32, 4.0, 2.0, 3.0].map(f32::ln), [1, 4])?;
    for (routing, expected) in [
        (Routing::softmax(2), [0.4, 0.3]),
        (Routing::softmax(2).renormalized(), [4.0 / 7.0, 3.0 / 7.0]),
        (Routing::sigmoid(2).scaled(-10.0), [-8.0, -7.5]),
        (Routing::sigmoid(2).renormalized().scaled(1.55), [0.8, 0.75]),
    ] {
        let (ids, weights) = choose(device, &logits, routing)?;
        assert_eq!(ids, [1, 3]);
        expect_near(&weights, &expected, 1e-5)?;
    }
    Ok(())
}

fn deepseek_chooses_by_bias_and_groups(device: &Target) -> Result<()> {
    let scores = [0.9f32, 0.1, 0.6, 0.5, 0.2, 0.3];
    let logits = device.upload(&scores.map(|score| (score / (1.0 - score)).ln()), [1, 6])?;
    let routing = Routing::sigmoid(2).within_groups(3, 1);
    assert_eq!(choose(device, &logits, routing)?.0, [0, 1]);

    let (mut ids, mut weights) = (device.zeros(I32, [1, 2])?, poisoned(device, F32, [1, 2])?);
    for (last, expected) in [(0.0, [2, 3]), (0.7, [5, 4])] {
        let bias = device.upload(&runs([(0.0, 5), (last, 1)]), [1, 6])?;
        check!(device, Step::route_with_bias(&logits, &bias, routing, &mut ids, &mut weights))?;
        assert_eq!(ids.read::<i32>()?, expected);
        expect_near(&weights, &expected.map(|id| scores[id as usize]), 1e-5)?;
    }
    Ok(())
}

fn equal_logits_give_the_lowest_ids(device: &Target) -> Result<()> {
    let rows =
        [runs([(0.0, 100), (-0.0, 100)]), runs([(-0.0, 100), (0.0, 100)]), runs([(1.0, 70), (2.0, 130)])];
    let logits = device.upload(&rows.concat(), [3, 200])?;
    for routing in [Routing::softmax(3), Routing::sigmoid(3).within_groups(4, 2)] {
        assert_eq!(choose(device, &logits, routing)?.0, [0, 1, 2, 0, 1, 2, 70, 71, 72]);
    }
    Ok(())
}

fn a_bad_token_gets_distinct_ids_and_stays_to_itself(device: &Target) -> Result<()> {
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let rows = [[nan; 4], [1.0, nan, -nan, 2.0], [-infinity; 4], [infinity, 0.0, infinity, 1.0], [0.0; 4]];
    let logits = device.upload(&rows.concat(), [5, 4])?;
    for routing in [Routing::softmax(4), Routing::sigmoid(4).within_groups(2, 2).renormalized()] {
        let (mut ids, weights) = choose(device, &logits, routing)?;
        ids.chunks_mut(4).for_each(<[_]>::sort);
        assert_eq!(ids, [0, 1, 2, 3].repeat(5));
        expect_near(weights.view().rows(4..)?, &[0.25; 4], 1e-5)?;
    }
    Ok(())
}

fn random_logits(device: &Target) -> Result<()> {
    let cases = [
        ([1, 3, 1], Routing::softmax(1)),
        ([2, 37, 8], Routing::softmax(8).renormalized()),
        ([1, 300, 60], Routing::softmax(4).scaled(16.0)),
        ([1, 9, 160], Routing::softmax(6).within_groups(8, 3)),
        ([1, 33, 256], Routing::sigmoid(8).within_groups(8, 4).renormalized().scaled(2.5)),
        ([1, 5, 96], Routing::sigmoid(70).within_groups(32, 30)),
        ([1, 4, 2048], Routing::sigmoid(10).renormalized()),
    ];
    for (number, (shape @ [batch, tokens, experts], routing)) in cases.into_iter().enumerate() {
        let (random, gap) = (&mut Rng::with_seed(number as u64), number % 2 * 3);
        let mut operand = |data_type, shape| Embedded::new(device, data_type, shape, gap, random);
        let (logits, bias) = (operand(FLOATS[number % 3], shape)?, operand(F32, [1, 1, experts])?);
        let choices = [batch, tokens, routing.top];
        let (mut ids, mut weights) = (operand(I32, choices)?, operand(F32, choices)?);
        let (logits, bias) = (logits.view(), bias.view());
        match routing.is_sigmoid {
            true => check!(
                device,
                Step::route_with_bias(logits, bias, routing, ids.view_mut(), weights.view_mut())
            ),
            false => check!(device, Step::route(logits, routing, ids.view_mut(), weights.view_mut())),
        }
        .with_context(|| format!("{shape:?} by {routing:?}"))?;
        ids.expect_gaps_unchanged().and(weights.expect_gaps_unchanged())?;
    }
    Ok(())
}

fn the_reference_catches_wrong_choices(device: &Target) -> Result<()> {
    let (logits, routing) = (device.upload(&[2.0f32, 0.0, 2.0, 2.0], [1, 4])?, Routing::sigmoid(2));
    let (mut ids, mut weights) = (device.zeros(I32, [1, 2])?, device.zeros(F32, [1, 2])?);
    let reference = Reference::capture_step(&Step::route(&logits, routing, &mut ids, &mut weights))?;
    let score = 1.0 / (1.0 + (-2f32).exp());
    for (given, second, is_right) in [
        ([0, 2], score, true),
        ([0, 2], score * 1.0001, false),
        ([0, 3], score, false),
        ([2, 0], score, false),
        ([0, 0], score, false),
        ([0, 1], 0.5, false),
        ([0, 4], score, false),
    ] {
        ids.write(&given).and(weights.write(&[score, second]))?;
        let report = reference.check_step(&Step::route(&logits, routing, &mut ids, &mut weights))?;
        assert_eq!(report.passed(), is_right, "{given:?} with {second}: {report}");
    }
    Ok(())
}

fn refusals(device: &Target) -> Result<()> {
    let route = |experts, routing: Routing, id_type| {
        let (logits, mut ids) = (device.zeros(F32, [3, experts])?, device.zeros(id_type, [3, 2])?);
        device.run_step(Step::route(&logits, routing, &mut ids, &mut device.zeros(F32, [3, 2])?))
    };
    let two = Routing::softmax(2);
    for (experts, routing, kind, words) in [
        (1, two, InvalidArgument, "from 1 to 1 experts, not 2"),
        (8, Routing::softmax(0), InvalidArgument, "not 0"),
        (8, two.within_groups(8, 1), InvalidArgument, "from 1 to 1 experts"),
        (8, two.within_groups(3, 1), InvalidArgument, "8 experts do not make 3 equal groups"),
        (8, two.within_groups(2, 3), InvalidArgument, "3 of 2 groups"),
        (64, two.within_groups(64, 2), Unsupported, "limit of 32"),
        (8, two.scaled(f32::NAN), InvalidArgument, "finite"),
        (2049, two, Unsupported, "2048"),
        (8, Routing::softmax(3), Shape, "must be [3, 3]"),
    ] {
        expect_error(route(experts, routing, I32), kind, words)?;
    }
    expect_error(route(8, two, F32), Type, "must be s32")
}
