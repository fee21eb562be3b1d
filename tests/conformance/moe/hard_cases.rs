//! Choices and shapes that have broken other libraries.

use anyhow::{Context, Result};
use warpweft::DataType::{BF16, F32, I32};
use warpweft::ErrorKind::InvalidArgument;
use warpweft::{Moe, Routing};

use super::layer::Held::Plain;
use super::layer::{Maker, check_layer};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        empty_slots_add_nothing,
        an_id_past_the_experts_is_an_error,
        a_padding_token_stays_to_itself,
        an_expert_that_is_named_twice_counts_twice,
        extreme_choices,
        odd_sizes,
        empty_sizes,
    ]
}

const SIZES: [usize; 3] = [4, 64, 40];
const HIDDEN: usize = SIZES[1];

fn empty_slots_add_nothing(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let layer = maker.layer(SIZES, [Plain; 2])?;
    for ids in [vec![-1, -1], vec![-1; 140], vec![-1, -1, 3, -1], [-1, -1, 3, -1, -1, 0].repeat(20)] {
        let mut tokens = maker.tokens_choosing(&ids, HIDDEN, 2)?;
        tokens.weights.write(&Vec::from_iter(ids.iter().map(|&id| if id < 0 { f32::NAN } else { 1.0 })))?;
        tokens.run_checked(device, layer.experts())?;
        expect(tokens.y.view().rows(..1)?, &[0.0; HIDDEN])?;
    }
    Ok(())
}

fn an_id_past_the_experts_is_an_error(target: &Target) -> Result<()> {
    let device = &target.alone()?;
    let mut maker = Maker::new(device, BF16);
    let layer = maker.layer(SIZES, [Plain; 2])?;
    for (bad, before) in [(4, 0), (-2, 1), (i32::MAX, 69), (i32::MIN, 69)] {
        let mut tokens = maker.tokens_choosing(&[[0, 1].repeat(before), vec![2, bad]].concat(), HIDDEN, 2)?;
        let run = device.run_moe(tokens.through(layer.experts()));
        expect_error(
            run.and(device.synchronize()),
            InvalidArgument,
            &format!("token {before} has an expert id"),
        )?;
        tokens.check(layer.experts(), |_| Ok(()))?;
    }
    Ok(())
}

fn a_padding_token_stays_to_itself(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let (layer, router) = (maker.layer(SIZES, [Plain; 2])?, maker.rows([SIZES[0], HIDDEN])?);
    for count in [2, 70] {
        let mut values = read_floats(&maker.rows([count, HIDDEN])?)?;
        let mut others = |padding: f32| {
            values[..HIDDEN].fill(padding);
            let (x, mut y) =
                (floats(device, BF16, &values, [count, HIDDEN])?, device.zeros(BF16, [count, HIDDEN])?);
            check_layer!(device, Moe::routed(&x, &router, Routing::softmax(2), layer.experts(), &mut y), &y)?;
            read_floats(y.view().rows(1..)?)
        };
        let clean = others(0.0)?;
        assert_eq!([others(f32::NAN)?, others(f32::INFINITY)?], [clean.clone(), clean]);
    }
    Ok(())
}

fn an_expert_that_is_named_twice_counts_twice(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let layer = maker.layer(SIZES, [Plain; 2])?;
    for count in [1, 70] {
        let mut tokens = maker.tokens_choosing(&[2, -1].repeat(count), HIDDEN, 2)?;
        tokens.weights.write(&vec![1.0f32; 2 * count])?;
        tokens.run_checked(device, layer.experts())?;
        let doubled = Vec::from_iter(read_floats(&tokens.y)?.iter().map(|once| 2.0 * once));
        tokens.ids.write(&vec![2; 2 * count])?;
        device.run_moe(tokens.through(layer.experts()))?;
        expect(&tokens.y, &doubled)?;
    }
    Ok(())
}

fn extreme_choices(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let spread = |slots, experts| Vec::from_iter((0..slots).map(|slot| slot * 37 % experts));
    for (name, experts, top, ids) in [
        ("every token to one expert", 4, 2, vec![3; 600]),
        ("no tokens", 4, 2, vec![]),
        ("every expert", 4, 4, [3, 1, 0, 2].repeat(40)),
        ("one expert", 1, 1, vec![0; 70]),
        ("1,024 experts for one token", 1024, 2, vec![1023, 0]),
        ("1,024 experts", 1024, 2, spread(9000, 1024)),
        (
            "the most experts, and many slots",
            2048,
            4,
            spread(if device.info().is_gpu { 140_000 } else { 400 }, 2048),
        ),
    ] {
        let layer = maker.layer([experts, 16, 8], [Plain; 2])?;
        maker.tokens_choosing(&ids, 16, top)?.run_checked(device, layer.experts()).context(name)?;
    }
    Ok(())
}

fn odd_sizes(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    for (sizes @ [experts, hidden, _], count) in [([2, 2880, 1408], 2), ([3, 100, 36], 70), ([3, 7, 5], 70)] {
        let layer = maker.layer(sizes, [Plain; 2])?;
        for count in [1, count] {
            let checked = maker.tokens(count, hidden, 2, experts)?.run_checked(device, layer.experts());
            checked.with_context(|| format!("{count} tokens of {sizes:?}"))?;
        }
    }
    Ok(())
}

fn empty_sizes(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    for [hidden, inner, top] in [[0, 8, 2], [8, 0, 2], [8, 8, 0]] {
        let (layer, x) = (maker.layer([2, hidden, inner], [Plain; 2])?, maker.rows([3, hidden])?);
        let (ids, weights) = (device.zeros(I32, [3, top])?, filled(device, F32, 1.0, [3, top])?);
        let mut y = poisoned(device, BF16, [3, hidden])?;
        check_layer!(device, Moe::chosen(&x, &ids, &weights, layer.experts(), &mut y), &y)?;
        expect(&y, &vec![0.0; 3 * hidden])?;
    }
    Ok(())
}
