//! What the core refuses of narrow operands, and how views treat packed ones.

use anyhow::Result;
use warpweft::DataType::{BF16, E2M1, E2M3, E4M3, F16, F32, UE8M0};
use warpweft::ErrorKind::{InvalidArgument, Shape, Type, Unsupported};
use warpweft::quant::{QuantizedWeights, unpack_narrow};
use warpweft::{Gemm, Layout, Operation, Problem, Scaling, Sizes};

use crate::narrow::{BLOCKWISE, narrow};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![scales_must_fit_their_operand, impossible_problems_are_named, packed_views_keep_their_neighbours]
}

fn scales_must_fit_their_operand(device: &Target) -> Result<()> {
    let (a, b) = (device.zeros(E4M3, [5, 300])?, device.zeros(E4M3, [130, 300])?);
    let (mut d, mut codes) = (device.zeros(BF16, [5, 130])?, device.zeros(E2M1, [5, 130])?);
    let (mut scales, [of_a, of_b]) = (device.zeros(F32, [2, 3])?, BLOCKWISE);
    let mut run = |more: &dyn for<'a> Fn(Gemm<'a>, &'a warpweft::Matrix) -> Gemm<'a>| {
        device.run(more(Gemm::new(&a, b.t(), &mut d), &scales))
    };
    expect_error(run(&|gemm, scales| gemm.a_scales(scales, of_a)), Shape, "need [5, 3]")?;
    expect_error(run(&|gemm, scales| gemm.b_scales(scales, of_b)), Shape, "need [3, 2]; pass scales.t()")?;
    expect_error(run(&|gemm, scales| gemm.a_scales(scales, Scaling::MX)), Type, "must be ue8m0")?;
    let twice = run(&|gemm, scales| gemm.b_scales(scales.t(), of_b).b_scales(scales.t(), of_b));
    expect_error(twice, InvalidArgument, "b_scales was given twice")?;
    expect_error(
        run(&|gemm, _| gemm.softmax()),
        Unsupported,
        "softmax cannot be combined with narrow floats",
    )?;

    let mut plan = device.plan(&Problem::new(Operation::Narrow, E4M3, [[5, 130, 300]]).b_scales(of_b))?;
    expect_error(
        plan.run(Gemm::new(&a, b.t(), &mut d)),
        Shape,
        "B's scaling is none, in a launch with 128x128",
    )?;
    let fine = Scaling::blocks(1, 32);
    expect_error(
        device.run(Gemm::new(&a, b.t(), &mut codes).d_scales(&mut scales, fine, 1.0)),
        Shape,
        "need [5, 5]",
    )?;
    expect_error(
        device.run(Gemm::new(&a, b.t(), &mut codes).d_scales(&mut scales, fine, 0.0)),
        InvalidArgument,
        "positive",
    )?;
    expect_error(device.run(Gemm::new(&a, b.t(), &mut codes).accumulate(1.0)), Type, "C must be")?;
    expect_error(device.run(Gemm::new(&b, a.t(), codes.view_mut().t())), Shape, "must be row-major")
}

fn impossible_problems_are_named(device: &Target) -> Result<()> {
    let of = |input| Problem::new(Operation::Narrow, input, [[2, 40, 50, 256]]);
    for (problem, kind, words) in [
        (of(E4M3).layouts(Layout::RowMajor, Layout::RowMajor), Shape, "K must be contiguous"),
        (of(E4M3).b_type(BF16), Type, "B must be e4m3"),
        (of(F32), Type, "not f32 to f32"),
        (of(BF16).d_type(E4M3), Type, "not bf16 to e4m3"),
        (of(E4M3).a_scales(Scaling::blocks(1, 24)), InvalidArgument, "multiple of 16 or cover K = 256"),
        (of(E4M3).b_scales(Scaling::blocks(0, 16)), InvalidArgument, "empty blocks"),
        (of(E4M3).b_scales(Scaling::MX.stored_as(F16)), Type, "f32, ue8m0 or e4m3"),
        (of(E4M3).d_scales(Scaling::MX), Type, "for a narrow D"),
        (of(E4M3).d_type(E2M1).d_scales(BLOCKWISE[0]), Unsupported, "16 or 32"),
        (of(E4M3).sizes(Sizes::RaggedK).b_scales(Scaling::MX), Unsupported, "ragged K takes no scales"),
        (of(E2M3).sizes(Sizes::RaggedK), Unsupported, "could cut a byte"),
        (of(E4M3).sizes(Sizes::RaggedRows).a_scales(Scaling::blocks(8, 128)), Unsupported, "one row or all"),
        (
            Problem::new(Operation::Gemm, BF16, [[1; 3]]).a_scales(Scaling::MX),
            Unsupported,
            "for narrow floats",
        ),
        (Problem::new(Operation::Gemm, UE8M0, [[1; 3]]), Type, "not ue8m0"),
    ] {
        expect_error(device.select(&problem), kind, words)?;
    }
    let layer = |make: fn(_, _, _, _) -> _| make(vec![0; 16], vec![1.0], [1, 32], 32);
    let layers: [warpweft::Result<_>; 2] = [layer(QuantizedWeights::e2m1), layer(QuantizedWeights::new)];
    let layers = layers.into_iter().collect::<Result<Vec<_>, _>>()?;
    expect_error(device.upload_weights(&layers, BF16), Unsupported, "int4 codes, but the first has e2m1")?;
    expect_error(layers[0].clone().with_offsets(vec![0.0]), Unsupported, "no zero points or offsets")
}

fn packed_views_keep_their_neighbours(device: &Target) -> Result<()> {
    let values = Vec::from_iter((0..18).map(|at| at as f32 / 8.0 % 2.0));
    let mut matrix = narrow(device, E2M3, &values, [2, 9])?;
    let corner = matrix.view().columns(4..7)?.t().read_bytes()?;
    assert_eq!(unpack_narrow(&corner, E2M3, [3, 2])?, [4, 13, 5, 14, 6, 15].map(|at| values[at]));
    expect_error(matrix.view().columns(2..), Shape, "multiples of 4")?;

    let ones = narrow(device, E4M3, &[1.0; 3], [3, 1])?;
    device.run(Gemm::new(ones.view().rows(..2)?, ones.t(), matrix.view_mut().columns(4..7)?).alpha(-3.0))?;
    let expected =
        Vec::from_iter((0..18).map(|at| if (4..7).contains(&(at % 9)) { -3.0 } else { values[at] }));
    assert_eq!(unpack_narrow(&matrix.read_bytes()?, E2M3, [2, 9])?, expected);
    Ok(())
}
