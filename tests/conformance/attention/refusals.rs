//! Operands and settings that attention refuses before it runs.

use anyhow::Result;
use warpweft::DataType::{F16, F32, I32};
use warpweft::ErrorKind::{InvalidArgument, Overflow, Shape, Type, Unsupported};
use warpweft::{Attention, Lengths, Region, Step};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![tensors_that_do_not_match, bad_options, bad_lists, heads_that_do_not_fit, caches_that_do_not_match]
}

fn tensors_that_do_not_match(device: &Target) -> Result<()> {
    let run = |shapes: [[usize; 3]; 4]| {
        let [q, k, v, y] = shapes.map(|shape| device.zeros(F32, shape));
        device.run_step(Attention::new(&q?, &k?, &v?, &mut y?))
    };
    let (q, k) = ([4, 5, 8], [2, 7, 8]);
    expect_error(run([[3, 5, 8], k, k, [3, 5, 8]]), Shape, "3 heads of queries cannot share 2")?;
    expect_error(run([q, [0, 7, 8], [0, 7, 8], q]), Shape, "cannot share 0")?;
    expect_error(run([[0, 5, 8], k, k, [0, 5, 8]]), Shape, "no heads")?;
    expect_error(run([q, [2, 7, 16], k, q]), Shape, "keys is [1, 2, 7, 16], but it must be [1, 2, 7, 8]")?;
    expect_error(run([q, k, [2, 6, 8], q]), Shape, "values is [1, 2, 6, 8]")?;
    expect_error(run([q, k, k, [2, 5, 8]]), Shape, "the output is [1, 2, 5, 8]")?;
    for size in [0, 12, 264] {
        expect_error(run([[1, 1, size]; 4]), Unsupported, &format!("a multiple of 8 up to 256, not {size}"))?;
    }
    let (square, half, mut y) =
        (device.zeros(F32, [8, 8])?, device.zeros(F16, [8, 8])?, device.zeros(F32, [8, 8])?);
    expect_error(
        device.run_step(Attention::new(&square, &half, &square, &mut y)),
        Type,
        "keys must be f32, not f16",
    )?;
    expect_error(
        device.run_step(Attention::new(&square, square.t(), &square, &mut y)),
        Shape,
        "must be row-major",
    )
}

fn bad_options(device: &Target) -> Result<()> {
    let (x, mut y, mut lse) =
        (device.zeros(F32, [2, 3, 8])?, device.zeros(F32, [2, 3, 8])?, device.zeros(F32, [3, 2])?);
    let (short, integers) = (device.zeros(F32, [3, 1])?, device.zeros(I32, [3, 3])?);
    macro_rules! refused {
        ($option:ident($value:expr), $kind:expr, $words:literal) => {
            expect_error(device.run_step(Attention::new(&x, &x, &x, &mut y).$option($value)), $kind, $words)?
        };
    }
    refused!(scale(f32::NAN), InvalidArgument, "scale must be finite");
    refused!(softcap(0.0), InvalidArgument, "above 0, not 0");
    refused!(softcap(f32::INFINITY), InvalidArgument, "must be finite");
    refused!(window(0), InvalidArgument, "at least one key");
    refused!(mask(&short), Shape, "the mask is [1, 1, 3, 1], but it must be [1, 2, 3, 3]");
    refused!(mask(&integers), Type, "the mask must be f16, bf16 or f32");
    refused!(sinks(&short), Shape, "sinks is [3, 1], but it must be [1, 2]");
    refused!(logsumexp(&mut lse), Shape, "it must be [1, 2, 3]");
    Ok(())
}

fn bad_lists(device: &Target) -> Result<()> {
    let (x, mut y) = (device.zeros(F32, [2, 3, 8])?, device.zeros(F32, [2, 3, 8])?);
    let (two, three, floats) =
        (device.zeros(I32, [2, 1])?, device.zeros(I32, [3, 1])?, device.zeros(F32, [2, 1])?);
    let (both, one) = (x.view().stacked_heads(1)?, x.view().batch(..1)?.stacked_heads(1)?);
    let mut run = |keys, lengths| {
        device.run_step(Attention::new(both, keys, keys, y.view_mut().stacked_heads(1)?).lengths(lengths))
    };
    let none = Lengths::new();
    expect_error(run(one, none), Shape, "keys has 1 sequences, but must have 2")?;
    expect_error(run(both, none.keys(&three)), Shape, "there are 2 sequences")?;
    expect_error(run(both, none.queries(&three)), Shape, "there are 2 sequences")?;
    expect_error(run(both, none.keys(&floats)), Type, "must be s32")?;
    expect_error(run(both, none.query_ends(&two)), Shape, "one run of tokens, not a batch of 2")?;
    expect_error(run(both, none.pages(&three)), Shape, "the table of pages is [3, 1]")?;
    expect_error(run(one, none.key_ends(&two).pages(&two)), InvalidArgument, "lengths, not ends")?;
    expect_error(run(x.view().rows(..0)?.stacked_heads(1)?, none.pages(&two)), Shape, "at least one token")
}

fn heads_that_do_not_fit(device: &Target) -> Result<()> {
    let x = device.zeros(F32, [4, 3, 8])?;
    for count in [0, 3] {
        expect_error(x.view().stacked_heads(count), Shape, "4 matrices do not make sequences")?;
        expect_error(x.view().adjacent_heads(count), Shape, "8 columns do not make")?;
    }
    expect_error(x.heads(Region::new([3, 8]), 4, 25), Shape, "reaches element 99")?;
    expect_error(x.heads(Region::new([3, 8]), 3, usize::MAX / 2 + 1), Overflow, "too large")
}

fn caches_that_do_not_match(device: &Target) -> Result<()> {
    let append = |data_type, shape: [usize; 3]| {
        let (new, [keys, values]) =
            (device.zeros(F32, [2, 3, 8])?, [(); 2].map(|()| device.zeros(data_type, shape)));
        device.run_step(Step::append(&new, &new, &mut keys?, &mut values?, Lengths::new()))
    };
    expect_error(append(F16, [2, 9, 8]), Type, "the cache of keys must be f32")?;
    expect_error(append(F32, [1, 9, 8]), Shape, "it must be [1, 2, 9, 8]")?;
    expect_error(append(F32, [2, 2, 8]), Shape, "3 new tokens do not fit a cache of 2")
}
