//! Bad requests are typed errors that name their cause, and leave the device usable.

use anyhow::Result;
use warpweft::DataType::{BF16, F16, F32, I32, S4};
use warpweft::ErrorKind::{InvalidArgument, OutOfMemory, Overflow, Shape, Type, Unsupported, WrongDevice};
use warpweft::verify::{Setup, Trial};
use warpweft::{Device, Gemm, Matrix, Operation, Problem, Region};

use crate::hard_cases::constant_groups;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    let then_work = |Test { name, body }| {
        Test::new(name, |device| {
            body(device).and_then(|()| constant_groups(device, BF16, &[([8, 8, 8], 1.0)]))
        })
    };
    let tests = tests![
        shapes,
        types,
        options_given_twice,
        another_device,
        operands_unlike_the_plan,
        overflow,
        out_of_memory
    ];
    tests.into_iter().map(then_work).collect()
}

fn shapes(device: &Target) -> Result<()> {
    let (a, b) = (device.zeros(F32, [2, 3])?, device.zeros(F32, [4, 3])?);
    let (batched, mut d) = (device.zeros(F32, [2, 2, 3])?, poisoned(device, F32, [2, 4])?);
    expect_error(device.run(Gemm::new(&a, &b, &mut d)), Shape, "b.t()")?;
    expect_error(device.run(Gemm::new(&b, a.t(), &mut d)), Shape, "D is [2, 4]")?;
    expect_error(device.run(Gemm::new(&batched, b.t(), &mut d)), Shape, "batch")?;
    expect_error(device.run(Gemm::new(&a, b.t(), &mut d).plus(1.0, &a)), Shape, "C is [2, 3]")?;
    expect_error(device.upload(&[0.0f32; 5], [2, 3]), Shape, "6 elements")?;
    assert!(read_floats(&d)?.iter().all(|value| value.is_nan()), "a refused run wrote D");
    Ok(())
}

fn types(device: &Target) -> Result<()> {
    let square = |data_type| device.zeros(data_type, [8, 8]);
    let (half, brain, packed) = (square(F16)?, square(BF16)?, square(S4)?);
    let (mut d, mut other, mut integers) = (square(F32)?, square(F32)?, square(I32)?);
    expect_error(device.run(Gemm::new(&half, &brain, &mut d)), Type, "A is f16 and B is bf16")?;
    expect_error(device.run(Gemm::new(&half, &half, &mut integers)), Type, "f16 to s32")?;
    expect_error(device.run(Gemm::new(&packed, packed.t(), &mut square(S4)?)), Type, "s4 to s4")?;
    expect_error(device.run(Gemm::new(&brain, brain.t(), &mut d).plus(1.0, &integers)), Type, "C must be")?;
    expect_error(device.run(Gemm::new(&packed, packed.t(), &mut integers).alpha(2.0)), Unsupported, "alpha")?;
    let mixed = [Gemm::new(&half, &half, &mut d), Gemm::new(&brain, &brain, &mut other)];
    expect_error(device.run(mixed), Type, "group 1")?;
    expect_error(half.read::<f32>(), Type, "holds f16")
}

/// Each would otherwise drop its first option, such as a bias before a residual.
fn options_given_twice(device: &Target) -> Result<()> {
    type Chain = for<'a> fn(Gemm<'a>, &'a Matrix) -> Gemm<'a>;
    let chains: [(Chain, &str); 8] = [
        (|gemm, c| gemm.plus(1.0, c).accumulate(1.0), "C,"),
        (|gemm, c| gemm.accumulate(1.0).plus(1.0, c), "C,"),
        (|gemm, c| gemm.plus(1.0, c).plus(1.0, c), "C,"),
        (|gemm, _| gemm.alpha(2.0).softmax().alpha(2.0), "alpha was given twice"),
        (|gemm, _| gemm.softmax().logsumexp(), "logsumexp was given twice"),
        (|gemm, scales| gemm.row_scales(scales).row_scales(scales), "row_scales was given twice"),
        (|gemm, scales| gemm.column_scales(scales).column_scales(scales), "column_scales was given twice"),
        (|gemm, sizes| gemm.ragged_k(sizes).masked_rows(sizes), "sizes was given twice"),
    ];
    let (one, mut d) = (filled(device, F32, 1.0, [1, 1])?, device.zeros(F32, [1, 1])?);
    for (chain, words) in chains {
        expect_error(device.run(chain(Gemm::new(&one, &one, &mut d), &one)), InvalidArgument, words)?;
    }
    Ok(())
}

fn another_device(device: &Target) -> Result<()> {
    let (here, mut d) = (device.zeros(BF16, [8, 8])?, device.zeros(F32, [8, 8])?);
    let stranger = Device::open("cpu")?;
    let (there, mut foreign_d) = (stranger.zeros(BF16, [8, 8])?, stranger.zeros(F32, [8, 8])?);
    expect_error(device.run(Gemm::new(&here, there.t(), &mut d)), WrongDevice, "B lives on cpu")?;
    expect_error(device.run(Gemm::new(&here, here.t(), &mut d).plus(1.0, &there)), WrongDevice, "C lives")?;
    expect_error(device.run(Gemm::new(&here, here.t(), &mut foreign_d)), WrongDevice, "D lives")
}

fn operands_unlike_the_plan(device: &Target) -> Result<()> {
    let mut plan = device.plan(&Problem::new(Operation::Gemm, BF16, [[8, 8, 8]]).d_type(F32))?;
    let (square, wide) = (filled(device, BF16, 1.0, [8, 8])?, device.zeros(BF16, [8, 16])?);
    let (mut d, mut narrow_d) = (device.zeros(F32, [8, 8])?, device.zeros(F16, [8, 8])?);
    expect_error(plan.run(Vec::new()), Shape, "1 groups")?;
    expect_error(plan.run(Gemm::new(&wide, wide.t(), &mut d)), Shape, "8x8x16")?;
    expect_error(plan.run(Gemm::new(&square, &square, &mut d)), Shape, "row-major")?;
    expect_error(plan.run(Gemm::new(&square, square.t(), &mut narrow_d)), Type, "into f16")?;
    if plan.selection().kernel.alignment > 2 {
        expect_error(plan.run(Gemm::new(wide.view().columns(1..9)?, square.t(), &mut d)), Shape, "aligned")?;
    }
    plan.run(Gemm::new(&square, square.t(), &mut d))?;
    expect(&d, &[8.0; 64])
}

fn overflow(device: &Target) -> Result<()> {
    const LIMIT: usize = i32::MAX as usize;
    expect_error(device.zeros(F32, [usize::MAX, 2]), Overflow, "limit")?;
    expect_error(device.zeros(F32, [LIMIT, LIMIT, LIMIT]), Overflow, "too large")?;
    let far = Region::new([2, 1, 1]).batch_stride(usize::MAX);
    expect_error(device.zeros(F32, [1, 1])?.region(far), Overflow, "too large")?;
    expect_error(
        device.plan(&Problem::new(Operation::Gemm, BF16, [[1 << 28, 1 << 28, 8]])),
        Overflow,
        "tiles",
    )?;
    expect_error(device.plan(&Problem::new(Operation::Int4, S4, [[1, 1, 1 << 25]])), Overflow, "i32")
}

fn out_of_memory(device: &Target) -> Result<()> {
    expect_error(device.zeros(F32, [1 << 24, 1 << 24]), OutOfMemory, "")?;
    let vast = Problem::new(Operation::Gemm, F32, [[1 << 22, 1 << 22, 1]]);
    expect_error(Trial::new(device, &vast, &Setup::new()), OutOfMemory, "")?;
    // An operating system may promise this much, and fail only when it is touched.
    match device.info().memory_bytes {
        Some(bytes) => {
            expect_error(device.zeros(F32, [(bytes >> 20) as usize + 1, 1 << 18]), OutOfMemory, "")
        }
        None => Ok(()),
    }
}
