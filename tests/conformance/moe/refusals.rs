//! Layers whose operands do not fit together.

use anyhow::Result;
use warpweft::DataType::{BF16, E4M3, F16, F32, I32};
use warpweft::ErrorKind::{InvalidArgument, Shape, Type, WrongDevice};
use warpweft::{Device, Experts, Gate, Moe, Projection, Routing, Scaling};

use super::layer::Held::Plain;
use super::layer::Maker;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![unfit_experts_are_named, unfit_tokens_and_choices_are_named]
}

fn unfit_experts_are_named(device: &Target) -> Result<()> {
    let mut tokens = Maker::new(device, BF16).tokens(3, 16, 2, 4)?;
    let (gate_up, down) = (device.zeros(BF16, [4, 12, 16])?, device.zeros(BF16, [4, 16, 6])?);
    let (fewer, halves) = (device.zeros(BF16, [3, 12, 16])?, device.zeros(F16, [4, 16, 6])?);
    let (codes, row) = (device.zeros(E4M3, [4, 16, 6])?, device.zeros(F32, [1, 16])?);
    let foreign = Device::open("cpu")?.zeros(BF16, [4, 16, 6])?;
    let gated = |gate_up, down| Experts::gated(gate_up, Gate::SWIGLU, down);
    let (rise, fall) = (gate_up.view(), Projection::from(&down));
    for (experts, kind, words) in [
        (gated(fewer.view(), fall), Shape, "gate_up: the weights are [3, 12, 16], but must be [4, 12, 16]"),
        (
            gated(rise.t(), fall),
            Shape,
            "gate_up: the weights are [4, 16, 12], but must be [4, 12, 16]; pass .t()",
        ),
        (
            gated(rise, down.t().into()),
            Shape,
            "down: the weights are [4, 6, 16], but must be [4, 16, 6]; pass .t()",
        ),
        (gated(rise, (&halves).into()), Type, "down: the weights are f16, but the tokens are bf16"),
        (
            gated(rise, Projection::biased(fall, &row)),
            Shape,
            "down: the bias is [1, 16], but must be [4, 16]",
        ),
        (
            gated(rise, Projection::fp8(&codes, &row, Scaling::blocks(128, 128))),
            Shape,
            "down: the scales are",
        ),
        (gated(rise, Projection::fp8(&down, &row, Scaling::PER_LINE)), Type, "must be fp8"),
        (gated(rise, (&foreign).into()), WrongDevice, "down: "),
        (gated(rise, fall).local(5, 8), InvalidArgument, "4 experts from id 5 on do not lie among 8"),
    ] {
        expect_error(device.run_moe(tokens.through(experts)), kind, words)?;
    }
    Ok(())
}

fn unfit_tokens_and_choices_are_named(device: &Target) -> Result<()> {
    let layer = Maker::new(device, BF16).layer([4, 16, 6], [Plain; 2])?;
    let (x, mut y, experts) = (device.zeros(BF16, [3, 16])?, device.zeros(BF16, [3, 16])?, layer.experts());
    let (ids, weights, router) =
        (device.zeros(I32, [3, 2])?, device.zeros(F32, [3, 2])?, device.zeros(BF16, [4, 16])?);
    let mut chosen = |ids, weights| device.run_moe(Moe::chosen(&x, ids, weights, experts, &mut y));
    expect_error(chosen(weights.view(), weights.view()), Type, "ids must be s32, not f32")?;
    expect_error(chosen(ids.view(), ids.view()), Type, "weights must be f16, bf16 or f32")?;
    expect_error(chosen(ids.view().rows(1..)?, weights.view()), Shape, "ids is [2, 2], but must be [3, 2]")?;
    expect_error(
        chosen(ids.view(), weights.view().columns(1..)?),
        Shape,
        "weights is [3, 1], but must be [3, 2]",
    )?;

    let mut routed =
        |router, top| device.run_moe(Moe::routed(&x, router, Routing::softmax(top), experts, &mut y));
    expect_error(routed(router.t(), 2), Shape, "the router is [16, 4], but must be [4, 16]")?;
    expect_error(routed(router.view(), 5), InvalidArgument, "from 1 to 4 experts, not 5")?;

    let short = Moe::chosen(&x, &ids, &weights, experts, y.view_mut().rows(1..)?);
    expect_error(device.run_moe(short), Shape, "y is [2, 16], but must be [3, 16]")?;
    let twice = Moe::chosen(&x, &ids, &weights, experts, &mut y).plus(&x).accumulate();
    expect_error(device.run_moe(twice), InvalidArgument, "one addend")?;
    let biased = Moe::chosen(&x, &ids, &weights, experts, &mut y).choice_bias(&weights);
    expect_error(device.run_moe(biased), InvalidArgument, "for a layer with a router")
}
