//! Gated linear units, as a task and as an epilogue.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use warpweft::Activation::{Gelu, GeluTanh, Relu};
use warpweft::DataType::{BF16, E4M3, F16, F32};
use warpweft::ErrorKind::{InvalidArgument, Shape, Unsupported};
use warpweft::manifest::Level;
use warpweft::verify::{Reference, Setup};
use warpweft::{Gate, Gemm, Operation, Problem, Scaling, Sizes, Step};

use crate::embedded::{Embedded, check, each_layout};
use crate::narrow::BLOCKWISE;
use crate::support::*;

const GATES: [Gate; 4] = [Gate::SWIGLU, Gate::clamped_swiglu(1.5), Gate::new(GeluTanh), Gate::new(Gelu)];

pub fn tests() -> Vec<Test> {
    tests![
        known_values,
        random_rows,
        special_values,
        gates_follow_every_kind_of_product,
        every_tile_finds_its_ups
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![the_verifier_tells_the_gates_apart, refusals]
}

fn known_values(device: &Target) -> Result<()> {
    let (one, weights) =
        (device.upload(&[1.0f32], [1, 1])?, device.upload(&[9.0f32, -1.0, -8.0, 2.0], [4, 1])?);
    let mut y = poisoned(device, F32, [1, 2])?;
    for (gate, expected) in [
        (Gate::SWIGLU, [-71.991_12, -0.537_882_86]),
        (Gate::new(Relu).interleaved(), [-9.0, 0.0]),
        (Gate::clamped_swiglu(7.0), [-41.999_718, -0.462_612_7]),
    ] {
        device.run(Gemm::new(&one, weights.t(), &mut y).gated(gate))?;
        expect_near(&y, &expected, 2e-5)?;
    }
    Ok(())
}

fn random_rows(device: &Target) -> Result<()> {
    each_layout(|shape, gap, data_type, random| {
        let (gate, input) = (GATES[gap % 2], if gap == 16 { F32 } else { data_type });
        let mut operand = |data_type| Embedded::new(device, data_type, shape, gap, random);
        let (gates, ups, mut y) = (operand(input)?, operand(input)?, operand(data_type)?);
        check!(device, Step::gate(gates.view(), ups.view(), gate, y.view_mut()))?;
        y.expect_gaps_unchanged()
    })
}

fn special_values(device: &Target) -> Result<()> {
    let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e38, -3e38, -100.0, 1e-30, 0.0, 2.0];
    let count = values.len();
    let gates = device.upload(&values.map(|value| [value].repeat(count)).concat(), [count, count])?;
    let (ups, mut y) =
        (device.upload(&values.repeat(count), [count, count])?, device.zeros(F32, [count, count])?);
    GATES.into_iter().try_for_each(|gate| check!(device, Step::gate(&gates, &ups, gate, &mut y)))
}

fn gates_follow_every_kind_of_product(device: &Target) -> Result<()> {
    let ragged =
        |operation, group: [usize; 4]| Problem::new(operation, BF16, [group]).sizes(Sizes::RaggedRows);
    let fp8 = Problem::new(Operation::Narrow, E4M3, [[70, 512, 256]]).b_scales(Scaling::blocks(128, 128));
    let problems = [
        Problem::new(Operation::Gemm, BF16, [[300, 528, 128]]),
        Problem::new(Operation::Gemm, F16, [[2, 33, 70, 41]]).bias(F16),
        Problem::new(Operation::Gemm, BF16, [[3, 144, 2048]]).d_type(F32),
        Problem::new(Operation::Gemm, BF16, [[7, 16, 0]]).bias(F32),
        ragged(Operation::Gemm, [3, 150, 144, 64]).gathered_rows().bias(BF16),
        ragged(Operation::W4A16, [3, 20, 256, 256]),
        Problem::new(Operation::W4A16, BF16, [[200, 136, 128]]),
        fp8,
    ];
    for (number, problem) in problems.into_iter().enumerate() {
        let (gate, setup) = (GATES[number % GATES.len()], Setup::new().alpha(0.25));
        verify(device, &problem.clone().gated(gate), &setup)?;
        if number % 3 == 1 {
            verify(device, &problem.gated(gate.interleaved()), &setup)?;
        }
    }
    Ok(())
}

/// Each of the planner's tiles, whether its own kernel has the gate or another's stands in.
fn every_tile_finds_its_ups(target: &Target) -> Result<()> {
    let fp8 =
        |group| Problem::new(Operation::Narrow, E4M3, [group]).a_scales(BLOCKWISE[0]).b_scales(BLOCKWISE[1]);
    let kinds: [&dyn Fn([usize; 4]) -> Problem; 3] = [
        &|group| Problem::new(Operation::Gemm, F16, [group]),
        &|group| Problem::new(Operation::W4A16, BF16, [group]),
        &fp8,
    ];
    for (kind, width) in kinds.into_iter().zip([168, 192, 160]) {
        let (signature, mut tiles) = (kind([1; 4]).signature(), BTreeSet::new());
        let planned = target.kernels().iter().filter(|kernel| kernel.level <= Level::Planned);
        let serving = planned.filter(|kernel| kernel.signature == signature && kernel.takes_scales(F32));
        for kernel in serving.filter(|kernel| kernel.matches(&target.narrowed(""))) {
            let ([m, n, _], [down, across]) = (kernel.tile, kernel.cluster);
            let pattern = format!("_{}_*_{m}x{n}x*_{down}x{across}_", kernel.family);
            if tiles.insert(pattern.clone()) {
                let problem = kind([2, m as usize + 3, 2 * width, 384]).bias(F32).gated(Gate::SWIGLU);
                let device = target.with(|options| options.kernels_matching(pattern));
                verify(&device, &problem, &Setup::new().alpha(0.25))?;
            }
        }
        ensure!(!tiles.is_empty(), "no kernel serves {signature}");
    }
    Ok(())
}

fn the_verifier_tells_the_gates_apart(device: &Target) -> Result<()> {
    let x = device.upload(&Vec::from_iter((0..40u8).map(|step| f32::from(step) / 10.0 - 2.0)), [40, 1])?;
    let (mut y, gates) = (device.zeros(F32, [40, 20])?, [&GATES[..], &[Gate::SWIGLU.interleaved()]].concat());
    for &known in &gates {
        let reference = Reference::capture(Gemm::new(&x, x.t(), &mut y).gated(known))?;
        for &used in &gates {
            let mut gemm = Gemm::new(&x, x.t(), &mut y).gated(used);
            device.run(&mut gemm)?;
            assert_eq!(reference.check(&gemm)?.passed(), known == used, "{used} against {known}");
        }
    }
    Ok(())
}

fn refusals(device: &Target) -> Result<()> {
    let (x, mut y, gate) = (device.zeros(F32, [8, 8])?, device.zeros(F32, [8, 4])?, Gate::SWIGLU);
    let mut run =
        |finish: fn(Gemm<'_>) -> Gemm<'_>| device.run(finish(Gemm::new(&x, x.t(), &mut y).gated(gate)));
    expect_error(run(|gemm| gemm.accumulate(1.0)), Unsupported, "a gate cannot be combined with a C")?;
    expect_error(run(|gemm| gemm.softmax()), Unsupported, "cannot be combined with a softmax")?;
    expect_error(run(|gemm| gemm.activation(Relu)), Unsupported, "activation")?;
    expect_error(run(|gemm| gemm.gated(Gate::SWIGLU)), InvalidArgument, "a gate was given twice")?;
    let narrow = y.view_mut().columns(..3)?;
    expect_error(device.run(Gemm::new(&x, x.t(), narrow).gated(gate)), Shape, "8 rows and 4 columns")?;
    let odd = Problem::new(Operation::Gemm, F32, [[8, 7, 8]]).gated(gate);
    expect_error(device.plan(&odd), Shape, "cannot be 7")?;
    for limit in [0.0, f32::NAN, f32::INFINITY] {
        let gemm = Gemm::new(&x, x.t(), &mut y).gated(Gate::clamped_swiglu(limit));
        expect_error(device.run(gemm), InvalidArgument, "limit")?;
    }
    expect_error(device.run_step(Step::gate(&x, &x, gate, &mut y)), Shape, "must be [8, 4]")
}
