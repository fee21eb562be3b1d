//! One sequence for every layer and every number of tokens.

use anyhow::{Context, Result, ensure};
use warpweft::DataType::BF16;
use warpweft::ErrorKind::Shape;
use warpweft::manifest::Kernel;
use warpweft::quant::WeightFormat;

use super::layer::Held::{self, Fp8, Plain, Quantized};
use super::layer::Maker;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        one_plan_serves_fewer_tokens_and_other_layers,
        a_plan_may_also_serve_another_format,
        runs_give_the_same_bits,
        temporaries_are_little_more_than_what_passes_between_the_products,
    ]
}

pub fn host_tests() -> Vec<Test> {
    tests![quantising_adds_little_to_the_temporaries]
}

const SIZES: [usize; 3] = [6, 128, 64];

fn one_plan_serves_fewer_tokens_and_other_layers(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let (first, mut most) = (maker.layer(SIZES, [Plain; 2])?, maker.tokens(200, 128, 3, 6)?);
    let mut sequence = device.plan_sequence(|steps| steps.moe(most.through(first.experts())))?;
    for count in [200, 1, 0, 2, 5, 17, 129] {
        let (layer, mut tokens) = (maker.layer(SIZES, [Plain; 2])?, maker.tokens(count, 128, 3, 6)?);
        let checked = tokens.check(layer.experts(), |layer| sequence.run(|steps| steps.moe(layer)));
        checked.with_context(|| format!("{count} tokens"))?;
    }
    let mut too_many = maker.tokens(201, 128, 3, 6)?;
    expect_error(sequence.run(|steps| steps.moe(too_many.through(first.experts()))), Shape, "planned")
}

fn a_plan_may_also_serve_another_format(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let (plain, mixed) =
        (maker.layer(SIZES, [Plain; 2])?, maker.layer(SIZES, [Plain, Quantized(WeightFormat::mxfp4())])?);
    let mut tokens = maker.tokens(70, 128, 3, 6)?;
    let mut sequence = device.plan_sequence(|steps| steps.moe(tokens.through(plain.experts())))?;
    assert!(sequence.run(|steps| steps.moe(tokens.through(mixed.experts()))).is_err());
    let mut sequence = sequence.plan_also(|steps| steps.moe(tokens.through(mixed.experts())))?;
    for (layer, count) in [(&mixed, 70), (&plain, 70), (&plain, 1), (&mixed, 1)] {
        maker
            .tokens(count, 128, 3, 6)?
            .check(layer.experts(), |layer| sequence.run(|steps| steps.moe(layer)))?;
    }
    Ok(())
}

fn runs_give_the_same_bits(device: &Target) -> Result<()> {
    let mut maker = Maker::new(device, BF16);
    let (layer, mut tokens) = (maker.layer(SIZES, [Plain; 2])?, maker.tokens(200, 128, 3, 6)?);
    let mut run = || device.run_moe(tokens.through(layer.experts())).and_then(|()| tokens.y.read_bytes());
    let first = run()?;
    for _ in 0..3 {
        assert!(run()? == first);
    }
    Ok(())
}

/// Checks a plan for experts of sizes E, H and I.
fn check_temporaries(
    device: &Target,
    sizes @ [experts, hidden, inner]: [usize; 3],
    held: Held,
) -> Result<()> {
    let (mut maker, [count, top]) = (Maker::new(device, BF16), [8192, 2]);
    let (layer, mut tokens) = (maker.layer(sizes, [held; 2])?, maker.tokens(count, hidden, top, experts)?);
    let taken = device.plan_sequence(|steps| steps.moe(tokens.through(layer.experts())))?.byte_len();
    let passed = count * top * (hidden + inner) * size_of::<u16>();
    ensure!(taken * 5 <= passed * 6, "{held:?} experts of {sizes:?} take {taken} bytes for {passed}");
    Ok(())
}

fn temporaries_are_little_more_than_what_passes_between_the_products(device: &Target) -> Result<()> {
    let is_hoppers =
        |kernel: &Kernel| kernel.matches(&device.narrowed("")) && kernel.family.starts_with("wgmma");
    if device.info().backend == "cuda" && !device.kernels().iter().any(is_hoppers) {
        return Err(Skipped("its kernels leave the gate to a task".into()).into());
    }
    check_temporaries(device, SIZES, Plain)
}

fn quantising_adds_little_to_the_temporaries(device: &Target) -> Result<()> {
    [128, 192, 256, 512, 1792]
        .into_iter()
        .try_for_each(|inner| check_temporaries(device, [2, 512, inner], Fp8))
}
