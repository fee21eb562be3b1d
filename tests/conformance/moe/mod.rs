//! The mixture-of-experts layer.

mod hard_cases;
pub mod layer;
mod planning;
mod refusals;

use anyhow::{Context, Result};
use warpweft::Activation::{GeluTanh, Relu};
use warpweft::DataType::{BF16, F16, F32};
use warpweft::quant::{Codes, WeightFormat, Zeros};
use warpweft::verify::Reference;
use warpweft::{Experts, Gate, Moe, Projection, Routing};

use self::layer::Held::{Fp8, Plain, Quantized, Reordered, Transposed};
use self::layer::{Maker, check_layer};
use crate::formats::nearest_format;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    let own = tests![
        a_known_layer,
        every_type_of_tokens,
        every_kind_of_experts,
        two_formats_in_one_layer,
        fp8_experts,
        routers_choose,
        the_sum_goes_onto_an_addend,
        the_shares_of_ranks_sum_to_the_layer,
    ];
    own.into_iter().chain(hard_cases::tests()).chain(planning::tests()).collect()
}

pub fn host_tests() -> Vec<Test> {
    let own = tests![every_kind_of_code, the_reference_catches_small_faults];
    own.into_iter().chain(planning::host_tests()).chain(refusals::tests()).collect()
}

/// Backends may take few tokens and many in different ways.
pub const COUNTS: [usize; 3] = [1, 3, 70];

fn a_known_layer(device: &Target) -> Result<()> {
    let gate_up = device.upload(&[1.0f32, 0.0, 0.0, 1.0, 1.0, 1.0, 2.0, 0.0], [2, 2, 2])?;
    let down = device.upload(&[1.0f32, -1.0, 10.0, 100.0], [2, 2, 1])?;
    let (x, mut y) = (device.upload(&[2.0f32, 3.0, -1.0, 4.0], [2, 2])?, poisoned(device, F32, [2, 2])?);
    let (ids, weights) =
        (device.upload(&[1, 0, 0, 1], [2, 2])?, device.upload(&[0.5f32, 2.0, 7.0, 1.0], [2, 2])?);
    device.run_moe(Moe::chosen(
        &x,
        &ids,
        &weights,
        Experts::gated(&gate_up, Gate::new(Relu), &down),
        &mut y,
    ))?;
    expect(&y, &[112.0, 988.0, -60.0, -600.0])
}

fn every_type_of_tokens(device: &Target) -> Result<()> {
    for data_type in FLOATS {
        let mut maker = Maker::new(device, data_type);
        let layer = maker.layer([5, 136, 72], [Plain; 2])?;
        for count in COUNTS {
            let checked = maker.tokens(count, 136, 3, 5)?.run_checked(device, layer.experts());
            checked.with_context(|| format!("{count} tokens of {data_type}"))?;
        }
    }
    Ok(())
}

fn every_kind_of_experts(device: &Target) -> Result<()> {
    let (mut maker, [experts, hidden, inner]) = (Maker::new(device, BF16), [4, 64, 40]);
    let (joined, flipped) = (
        maker.layer([experts, hidden, inner], [Plain; 2])?,
        maker.layer([experts, hidden, inner], [Transposed; 2])?,
    );
    let (gates, ups) =
        (maker.stack([experts, inner, hidden], Plain)?, maker.stack([experts, inner, hidden], Plain)?);
    let (rise_bias, down_bias) = (maker.rows([experts, 2 * inner])?, maker.rows([experts, hidden])?);
    let (gates, ups, down) = (gates.projection(), ups.projection(), joined.down.projection());
    let half_bias = |first| rise_bias.view().columns(first..first + inner);
    let biased = |gate| {
        Experts::gated(
            Projection::biased(joined.gate_up.projection(), &rise_bias),
            gate,
            Projection::biased(down, &down_bias),
        )
    };
    let kinds = [
        ("GeGLU with biases", biased(Gate::new(GeluTanh))),
        ("gpt-oss", biased(Gate::clamped_swiglu(1.5).interleaved())),
        ("transposed", flipped.experts()),
        ("apart", Experts::gated_apart(Projection::biased(gates, half_bias(0)?), ups, Gate::SWIGLU, down)),
        ("ungated", Experts::ungated(Projection::biased(ups, half_bias(inner)?), Relu, down)),
    ];
    for (name, kind) in kinds {
        for count in [1, 70] {
            let checked = maker.tokens(count, hidden, 2, experts)?.run_checked(device, kind);
            checked.with_context(|| format!("{count} tokens of {name}"))?;
        }
    }
    Ok(())
}

fn check_formats(device: &Target, held: [layer::Held; 2], [hidden, inner]: [usize; 2]) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let layer = maker.layer([3, hidden, inner], held)?;
    [1, 70].into_iter().try_for_each(|count| {
        let checked = maker.tokens(count, hidden, 2, 3)?.run_checked(device, layer.experts());
        checked.with_context(|| format!("{count} tokens through {held:?}"))
    })
}

fn two_formats_in_one_layer(device: &Target) -> Result<()> {
    let [four, six] =
        [Codes::Integers, Codes::Int6].map(|codes| Quantized(nearest_format(codes, 32, Zeros::Offsets)));
    check_formats(device, [four, six], [256, 128])?;
    check_formats(device, [Reordered, Plain], [96, 64])?;
    check_formats(device, [Quantized(WeightFormat::mxfp4()), Plain], [96, 40])
}

fn every_kind_of_code(device: &Target) -> Result<()> {
    Codes::all().try_for_each(|codes| {
        check_formats(device, [Quantized(nearest_format(codes, 32, Zeros::Points)); 2], [64, 32])
    })
}

fn fp8_experts(device: &Target) -> Result<()> {
    check_formats(device, [Fp8; 2], [256, 128])?;
    check_formats(device, [Fp8, Plain], [138, 72])
}

fn routers_choose(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let (layer, router, bias) =
        (maker.layer([12, 64, 40], [Plain; 2])?, maker.rows([12, 64])?, maker.rows([1, 12])?);
    let deepseek = Routing::sigmoid(3).within_groups(4, 2).renormalized().scaled(2.5);
    for count in COUNTS {
        let (x, mut y) = (maker.rows([count, 64])?, poisoned(device, F32, [count, 64])?);
        check_layer!(device, Moe::routed(&x, &router, Routing::softmax(2), layer.experts(), &mut y), &y)?;
        check_layer!(
            device,
            Moe::routed(&x, &router, deepseek, layer.experts(), &mut y).choice_bias(&bias),
            &y
        )?;
    }
    let (x, flipped, mut y) = (maker.rows([1, 64])?, maker.rows([64, 12])?, poisoned(device, F32, [1, 64])?);
    check_layer!(device, Moe::routed(&x, flipped.t(), Routing::softmax(2), layer.experts(), &mut y), &y)
}

fn the_sum_goes_onto_an_addend(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let layer = maker.layer([4, 64, 40], [Plain; 2])?;
    for count in [1, 70] {
        let (mut tokens, shared) =
            (maker.tokens(count, 64, 2, 4)?, Maker::new(device, F16).rows([count, 64])?);
        check_layer!(device, tokens.through(layer.experts()).plus(&shared), &tokens.y)?;
        check_layer!(device, tokens.through(layer.experts()).accumulate(), &tokens.y)?;
        let layer::Tokens { x, ids, weights, y } = &mut tokens;
        check_layer!(device, Moe::chosen(&*x, &*ids, &*weights, layer.experts(), &mut *y).plus(&*x), &*y)?;
    }
    Ok(())
}

fn the_shares_of_ranks_sum_to_the_layer(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, F32);
    let (gate_up, down) = (maker.rows([7 * 16, 24])?, maker.rows([7 * 24, 8])?);
    let share = |first: usize, count: usize| -> Result<_> {
        let part =
            |rows, columns| warpweft::Region::new([count, rows, columns]).offset(first * rows * columns);
        Ok(Experts::gated(gate_up.region(part(16, 24))?, Gate::SWIGLU, down.region(part(24, 8))?)
            .local(first, 7))
    };
    for count in COUNTS {
        let mut tokens = maker.tokens(count, 24, 3, 7)?;
        let whole = Reference::capture_moe(&tokens.through(share(0, 7)?))?;
        tokens.run_checked(device, share(2, 4)?)?;
        for rest in [share(0, 2)?, share(6, 1)?] {
            device.run_moe(tokens.through(rest).accumulate())?;
        }
        expect_passed(whole.check_moe(&tokens.y)?)?;
    }
    Ok(())
}

/// Each run differs a little from the layer that the reference knows.
fn the_reference_catches_small_faults(device: &Target) -> Result<()> {
    for (data_type, held, error) in [(F32, Plain, 1e-3), (BF16, Plain, 0.2), (BF16, Fp8, 1.0)] {
        let mut maker = Maker::new(device, data_type);
        let (layer, mut tokens) =
            (maker.layer([4, 256, 128], [held; 2])?, maker.tokens_choosing(&[0, 1, 2, 3], 256, 2)?);
        tokens.weights.write(&[1.0f32; 4])?;
        let reference = Reference::capture_moe(&tokens.through(layer.experts()))?;
        let other_gate =
            Experts::gated(layer.gate_up.projection(), Gate::SWIGLU.interleaved(), layer.down.projection());
        for (ids, last_weight, experts, wrong_rows) in [
            ([0, 1, 2, 3], 1.0f32, layer.experts(), 0..0),
            ([0, 1, 2, 3], 1.0 + error, layer.experts(), 1..2),
            ([0, -1, 2, 3], 1.0, layer.experts(), 0..1),
            ([0, 1, 2, 0], 1.0, layer.experts(), 1..2),
            ([0, 1, 2, 3], 1.0, other_gate, 0..2),
        ] {
            tokens.ids.write(&ids).and(tokens.weights.write(&[1.0, 1.0, 1.0, last_weight]))?;
            device.run_moe(tokens.through(experts))?;
            let report = reference.check_moe(&tokens.y)?;
            let story = format!("{data_type} {held:?} {ids:?} {last_weight}: {report}");
            assert_eq!(report.passed(), wrong_rows.is_empty(), "{story}");
            assert!(report.mismatches().iter().all(|wrong| wrong_rows.contains(&wrong.row)), "{story}");
        }
    }
    Ok(())
}
