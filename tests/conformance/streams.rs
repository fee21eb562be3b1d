//! Stream-K, and the other ways in which the planner fills the last wave.

use anyhow::{Result, ensure};
use warpweft::DataType::{BF16, E2M1, E4M3, F16, S4};
use warpweft::ErrorKind::{InvalidArgument, Unsupported};
use warpweft::quant::WeightFormat;
use warpweft::verify::{Distribution, Setup};
use warpweft::{Gate, Operation, Problem, Scaling, Sizes};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![more_tiles_than_blocks, groups_of_any_k, sizes_on_the_device, refusals]
}

fn streaming(target: &Target) -> Result<warpweft::Device> {
    let can_stream = target.kernels().iter().any(|kernel| kernel.streams_k());
    ensure!(can_stream, Skipped("its kernels do not stream K".into()));
    Ok(target.with(|options| options.stream_k(true)))
}

/// So whole tiles come before the streams, and a stream has several tiles.
fn more_tiles_than_blocks(target: &Target) -> Result<()> {
    let (device, exact) = (streaming(target)?, Setup::new().distribution(Distribution::SmallIntegers));
    let of = |operation, input| Problem::new(operation, input, [[701, 70, 72, 384]]);
    for problem in [
        of(Operation::Gemm, BF16),
        of(Operation::Gemm, F16).bias(F16),
        of(Operation::Gemm, BF16).gated(Gate::SWIGLU),
        of(Operation::Int4, S4),
        of(Operation::Narrow, E4M3),
        of(Operation::Narrow, E2M1).b_scales(Scaling::MX),
        Problem::new(Operation::W4A16, BF16, [[3000, 3400, 384]]).weights(WeightFormat::grouped(128)),
        Problem::new(Operation::Softmax, BF16, [[20_000, 384, 192]]),
        of(Operation::LogSumExp, BF16).causal(),
    ] {
        verify(&device, &problem, &exact)?;
    }
    Ok(())
}

fn groups_of_any_k(target: &Target) -> Result<()> {
    let groups = [[300, 200, 1000], [0, 8, 8], [130, 136, 64], [9, 16, 0], [500, 520, 328]];
    verify(&streaming(target)?, &Problem::new(Operation::Gemm, BF16, groups), &Setup::new().beta(0.5))
        .map(drop)
}

fn sizes_on_the_device(target: &Target) -> Result<()> {
    let device = streaming(target)?;
    for (sizes, rows) in [(Sizes::RaggedRows, 40), (Sizes::RaggedRows, 900), (Sizes::MaskedRows, 90)] {
        for problem in [
            Problem::new(Operation::Gemm, BF16, [[9, rows, 264, 640]]),
            Problem::new(Operation::Narrow, E2M1, [[9, rows, 264, 640]])
                .a_scales(Scaling::MX)
                .b_scales(Scaling::NVFP4),
        ] {
            verify(&device, &problem.sizes(sizes), &Setup::new())?;
        }
    }
    Ok(())
}

fn refusals(target: &Target) -> Result<()> {
    let problem = Problem::new(Operation::Gemm, BF16, [[64, 64, 512]]);
    let select = |splits| target.with(|options| options.stream_k(true).splits(splits)).select(&problem);
    expect_error(select(2), InvalidArgument, "both streamed and cut")?;
    match streaming(target) {
        Ok(_) => Ok(select(1).map(drop)?),
        Err(_) => expect_error(select(1), Unsupported, "stream-K"),
    }
}
