//! The element-wise steps of an epilogue.

use anyhow::Result;
use warpweft::Activation::{Gelu, GeluTanh, Relu, Silu};
use warpweft::DataType::{BF16, E4M3, F16, F32, I32, S4};
use warpweft::ErrorKind::{InvalidArgument, Shape, Type, Unsupported};
use warpweft::verify::{Method, Reference, Setup};
use warpweft::{Activation, Gemm, Layout, Operation, Problem, Scaling, Sizes};

use crate::support::*;

const ACTIVATIONS: [Activation; 4] = [Relu, Gelu, GeluTanh, Silu];

pub fn tests() -> Vec<Test> {
    tests![
        activations_give_known_values,
        activations_hold_over_their_range,
        activations_follow_every_kind_of_product,
        a_bias_goes_with_c,
        a_bias_for_each_expert_spares_the_rows_after_them,
        a_bias_follows_every_kind_of_product
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![
        the_verifier_tells_the_activations_apart,
        activations_that_cannot_be_had_are_refused,
        biases_that_cannot_be_had_are_refused
    ]
}

fn activations_give_known_values(device: &Target) -> Result<()> {
    let known = [
        [0.0, 0.0, 0.0, 0.5, 3.0],
        [-0.045_500_264, -0.158_655_26, 0.0, 0.345_731_23, 2.995_950_3],
        [-0.045_402_307, -0.158_808, 0.0, 0.345_714, 2.996_362_7],
        [-0.238_405_84, -0.268_941_43, 0.0, 0.311_229_68, 2.857_722_3],
    ];
    let (one, x) =
        (device.upload(&[1.0f32], [1, 1])?, device.upload(&[-2.0f32, -1.0, 0.0, 0.5, 3.0], [5, 1])?);
    let mut y = poisoned(device, F32, [1, 5])?;
    for (activation, expected) in ACTIVATIONS.into_iter().zip(known) {
        device.run(Gemm::new(&one, x.t(), &mut y).activation(activation))?;
        expect_near(&y, &expected, 2e-5)?;
    }
    Ok(())
}

/// The values come in as C, which no product has rounded.
fn activations_hold_over_their_range(device: &Target) -> Result<()> {
    let powers = (-30..128).flat_map(|exponent| [1.0, -1.0].map(|sign| sign * 2f32.powi(exponent)));
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    let values = Vec::from_iter((-1500..1500).map(|step| step as f32 / 150.0).chain(powers).chain(special));
    let (one, zeros) = (device.upload(&[1.0f32], [1, 1])?, device.zeros(F32, [values.len(), 1])?);
    let (c, mut y) = (device.upload(&values, [1, values.len()])?, poisoned(device, F32, [1, values.len()])?);
    ACTIVATIONS.into_iter().try_for_each(|activation| {
        run_checked(device, Gemm::new(&one, zeros.t(), &mut y).plus(1.0, &c).activation(activation))
    })
}

/// One for each mainloop and each kind of sizes, with the setup that it needs.
fn every_kind_of_product() -> [(Problem, Setup); 8] {
    let setup = || Setup::new().alpha(0.25).beta(0.5);
    let fp8 = Problem::new(Operation::Narrow, E4M3, [[70, 136, 256]]).b_scales(Scaling::blocks(128, 128));
    [
        (Problem::new(Operation::Gemm, BF16, [[300, 520, 128], [0, 8, 8], [7, 16, 0]]), setup()),
        (
            Problem::new(Operation::Gemm, F16, [[2, 33, 70, 41]]),
            setup().in_place().d_layout(Layout::ColumnMajor),
        ),
        (Problem::new(Operation::Gemm, BF16, [[3, 72, 2048]]), setup()),
        (
            Problem::new(Operation::Gemm, BF16, [[3, 150, 72, 64]]).sizes(Sizes::RaggedRows),
            setup().sizes([9, 9, 140]),
        ),
        (Problem::new(Operation::Int4, S4, [[40, 72, 128]]).d_type(F32), setup().int4_scales([true; 2])),
        (Problem::new(Operation::W4A16, BF16, [[3, 20, 72, 256]]).sizes(Sizes::MaskedRows), setup()),
        (Problem::new(Operation::W4A16, BF16, [[200, 136, 128]]), Setup::new()),
        (fp8, setup()),
    ]
}

fn activations_follow_every_kind_of_product(device: &Target) -> Result<()> {
    let mut cases = every_kind_of_product().into_iter().zip(ACTIVATIONS.into_iter().cycle());
    cases.try_for_each(|((problem, setup), activation)| {
        verify(device, &problem.activation(activation), &setup).map(drop)
    })
}

fn the_verifier_tells_the_activations_apart(device: &Target) -> Result<()> {
    let x = device.upload(&Vec::from_iter((0..40u8).map(|step| f32::from(step) / 10.0 - 2.0)), [40, 1])?;
    let mut y = device.zeros(F32, [40, 40])?;
    for known in ACTIVATIONS {
        let reference = Reference::capture(Gemm::new(&x, x.t(), &mut y).activation(known))?;
        for used in ACTIVATIONS {
            let mut gemm = Gemm::new(&x, x.t(), &mut y).activation(used);
            device.run(&mut gemm)?;
            let verdicts = [Method::Full, Method::Randomised]
                .map(|method| reference.check_by(&gemm, method).unwrap().passed());
            assert_eq!(verdicts, [known == used; 2], "{used} against {known}");
        }
    }
    Ok(())
}

fn activations_that_cannot_be_had_are_refused(device: &Target) -> Result<()> {
    let (x, codes) = (device.zeros(F32, [8, 8])?, device.zeros(S4, [8, 8])?);
    let (mut y, mut sums) = (device.zeros(F32, [8, 8])?, device.zeros(I32, [8, 8])?);
    let softmax = device.run(Gemm::new(&x, x.t(), &mut y).activation(Relu).softmax());
    expect_error(softmax, Unsupported, "relu cannot be combined with a softmax")?;
    let exact = device.run(Gemm::new(&codes, codes.t(), &mut sums).activation(Silu));
    expect_error(exact, Unsupported, "silu cannot be combined with a D of s32")?;
    let twice = device.run(Gemm::new(&x, x.t(), &mut y).activation(Relu).activation(Gelu));
    expect_error(twice, InvalidArgument, "activation was given twice")?;
    let mut plan = device.plan(&Problem::new(Operation::Gemm, F32, [[8, 8, 8]]).activation(Gelu))?;
    expect_error(
        plan.run(Gemm::new(&x, x.t(), &mut y)),
        InvalidArgument,
        "its options are [], in a launch with [gelu]",
    )
}

fn a_bias_goes_with_c(device: &Target) -> Result<()> {
    let (x, weight) = (filled(device, BF16, 1.0, [2, 8])?, filled(device, BF16, 1.0, [2, 8])?);
    let (c, bias) =
        (device.upload(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?, floats(device, F16, &[100.0, -100.0], [1, 2])?);
    let mut y = poisoned(device, BF16, [2, 2])?;
    device.run(Gemm::new(&x, weight.t(), &mut y).alpha(0.5).plus(2.0, &c).bias(&bias))?;
    expect(&y, &[106.0, -92.0, 110.0, -88.0])?;
    device.run(Gemm::new(&x, weight.t(), &mut y).accumulate(-1.0).bias(bias.t()).activation(Relu))?;
    expect(&y, &[2.0, 200.0, 0.0, 0.0])
}

fn a_bias_for_each_expert_spares_the_rows_after_them(device: &Target) -> Result<()> {
    let (biases, ends) = (device.upload(&[10.0f32, 20.0], [2, 1, 1])?, device.upload(&[1, 3], [1, 2])?);
    for k in [8, 0] {
        let (x, experts) = (filled(device, BF16, 1.0, [4, k])?, filled(device, BF16, 1.0, [2, 8, k])?);
        let (mut y, sum) = (poisoned(device, BF16, [4, 8])?, k as f32);
        device.run(Gemm::new(&x, experts.t(), &mut y).bias(&biases).ragged_rows(&ends))?;
        expect(&y, &runs([(sum + 10.0, 8), (sum + 20.0, 16), (0.0, 8)]))?;
    }
    Ok(())
}

fn a_bias_follows_every_kind_of_product(device: &Target) -> Result<()> {
    for (number, (problem, setup)) in every_kind_of_product().into_iter().enumerate() {
        let problem = problem.bias(FLOATS[number % 3]);
        verify(
            device,
            &if number % 2 == 0 { problem } else { problem.activation(Silu) },
            &setup.separate_buffers(),
        )?;
    }
    Ok(())
}

fn biases_that_cannot_be_had_are_refused(device: &Target) -> Result<()> {
    let (x, integers, mut y) =
        (device.zeros(F32, [8, 8])?, device.zeros(I32, [1, 8])?, device.zeros(F32, [8, 8])?);
    let softmax = device.run(Gemm::new(&x, x.t(), &mut y).bias(&x).softmax());
    expect_error(softmax, Unsupported, "a bias, other than as C, cannot be combined with a softmax")?;
    expect_error(
        device.run(Gemm::new(&x, x.t(), &mut y).bias(&integers)),
        Type,
        "the bias must be f16, bf16 or f32",
    )?;
    expect_error(
        device.run(Gemm::new(&x, x.t(), &mut y).bias(x.view().columns(1..)?)),
        Shape,
        "the bias is [8, 7]",
    )?;
    expect_error(
        device.run(Gemm::new(&x, x.t(), &mut y).bias(&x).bias(&x)),
        InvalidArgument,
        "bias was given twice",
    )
}
