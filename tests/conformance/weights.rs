//! 16-bit activations times 4-bit weights.

use anyhow::{Result, ensure};
use fastrand::Rng;
use warpweft::DataType::{BF16, F16, F32};
use warpweft::ErrorKind::{InvalidArgument, Shape, Type, Unsupported};
use warpweft::quant::{QuantizedWeights, WeightFormat, Zeros};
use warpweft::verify::{Distribution, Reference, Setup, Trial};
use warpweft::{DataType, Gemm, Layout, Matrix, Operation, Problem, Sizes, Timing};

use crate::support::*;

const ZEROS: [Zeros; 3] = [Zeros::Symmetric, Zeros::Points, Zeros::Offsets];
const PER_CHANNEL: usize = usize::MAX;

pub fn tests() -> Vec<Test> {
    let mut tests = tests![
        zero_points,
        activation_order,
        k_not_a_multiple_of_the_tile,
        partial_last_group,
        shapes_outside_any_tuned_list,
        split_k_repeats_its_bits,
        nan_stays_in_its_row,
        experts_of_mixed_formats,
        plans_take_all_weights_that_their_format_describes,
        a_list_may_have_a_layer_of_one_group,
        duplicates_can_be_timed,
        weights_stay_packed,
        refusals,
    ];
    tests.extend([16, 24, 32, 64, 128, PER_CHANNEL].map(|size| {
        let name = if size == PER_CHANNEL { "per_channel".into() } else { format!("groups_of_{size}") };
        Test::new(format!("weights::random_{name}"), move |target| random_problems(target, size))
    }));
    tests
}

pub fn format(group_size: usize, zeros: Zeros, reordered: bool) -> WeightFormat {
    let format = WeightFormat::grouped(group_size).with_zeros(zeros);
    if reordered && group_size != PER_CHANNEL { format.with_reordering() } else { format }
}

/// Every code is 9, which is one step above the symmetric zero.
fn nines([n, k]: [usize; 2], group_size: usize, scales: Vec<f32>) -> Result<QuantizedWeights> {
    Ok(QuantizedWeights::new(vec![0x99; n * k.div_ceil(2)], scales, [n, k], group_size)?)
}

/// Weights that f16 holds exactly.
pub fn random_layer([n, k]: [usize; 2], format: WeightFormat, random: &mut Rng) -> Result<QuantizedWeights> {
    let group_size = format.group_size().unwrap_or(PER_CHANNEL);
    let count = n * k.div_ceil(group_size);
    let mut bytes = |count, limit| Vec::from_iter((0..count).map(|_| random.u8(..=limit)));
    let mut eighths =
        || Vec::from_iter(bytes(count, 30).into_iter().map(|value| f32::from(value) / 8.0 - 2.0));
    let (scales, offsets) = (eighths(), eighths());
    let layer = QuantizedWeights::new(bytes(n * k.div_ceil(2), u8::MAX), scales, [n, k], group_size)?;
    let layer = match format.zeros() {
        Zeros::Points => layer.with_zero_points(bytes(count, 16))?,
        Zeros::Offsets => layer.with_offsets(offsets)?,
        _ => layer,
    };
    if !format.is_reordered() {
        return Ok(layer);
    }
    let mut groups = Vec::from_iter((0..k).map(|input| (input / group_size) as u32));
    random.shuffle(&mut groups);
    Ok(layer.with_groups(groups)?)
}

/// Rows of f16 activations times a layer, into f32. The reference must agree.
fn product(device: &Target, x: &[f32], layer: QuantizedWeights) -> Result<Matrix> {
    let ([n, k], weights) = (layer.shape(), device.upload_weights(&[layer], F16)?);
    let (x, mut y) = (floats(device, F16, x, [x.len() / k, k])?, poisoned(device, F32, [x.len() / k, n])?);
    run_checked(device, Gemm::with_weights(&x, &weights, &mut y))?;
    Ok(y)
}

/// The two readings of one stored GPTQ zero point.
fn zero_points(device: &Target) -> Result<()> {
    [(8, 32.0), (7, 64.0), (0, 288.0), (16, -224.0)].into_iter().try_for_each(|(point, sum)| {
        expect(
            &product(device, &[1.0; 32], nines([1, 32], 32, vec![1.0])?.with_zero_points(vec![point])?)?,
            &[sum],
        )
    })
}

fn activation_order(device: &Target) -> Result<()> {
    let layer = nines([1, 64], 32, vec![1.0, 2.0])?.with_groups((0..64).map(|k| k % 2).collect())?;
    expect(&product(device, &runs([(0.0, 1), (1.0, 1), (0.0, 62)]), layer)?, &[2.0])
}

fn k_not_a_multiple_of_the_tile(device: &Target) -> Result<()> {
    const K: usize = 10_944;
    expect(&product(device, &[1.0; K], nines([72, K], 64, vec![1.0; 72 * K / 64])?)?, &[K as f32; 72])
}

fn partial_last_group(device: &Target) -> Result<()> {
    const K: usize = 80;
    let identity = Vec::from_iter((0..K * K).map(|at| f32::from(at / K == at % K)));
    let mut random = Rng::with_seed(80);
    for (group_size, reordered) in [(32, false), (32, true), (24, false)] {
        for zeros in ZEROS {
            let layer = random_layer([5, K], format(group_size, zeros, reordered), &mut random)?;
            let expected = layer.dequantize();
            expect(product(device, &identity, layer)?.t(), &expected)?;
        }
    }
    Ok(())
}

fn shapes_outside_any_tuned_list(device: &Target) -> Result<()> {
    for extents in [[1, 1, 1], [3, 5, 7], [129, 257, 33], [5, 5, 0], [5, 0, 5], [0, 5, 5]] {
        verify(device, &Problem::new(Operation::W4A16, BF16, [extents]), &Setup::new())?;
    }
    Ok(())
}

fn split_k_repeats_its_bits(device: &Target) -> Result<()> {
    let ([n, k], mut random) = ([512, 1024], Rng::with_seed(1));
    let weights =
        device.upload_weights(&[random_layer([n, k], WeightFormat::grouped(128), &mut random)?], F16)?;
    let x = floats(device, F16, &Vec::from_iter((0..k).map(|_| random.f32() - 0.5)), [1, k])?;
    let mut y = poisoned(device, F32, [1, n])?;
    run_checked(device, Gemm::with_weights(&x, &weights, &mut y))?;
    let first = y.read::<f32>()?;
    (1..100).try_for_each(|_| {
        device.run(Gemm::with_weights(&x, &weights, &mut y))?;
        expect(&y, &first)
    })
}

/// Groups of 24 are padded, and the padding must not borrow an input.
fn nan_stays_in_its_row(device: &Target) -> Result<()> {
    [16, 24].into_iter().try_for_each(|group_size| {
        let x = runs([(1.0, 40), (f32::NAN, 40), (1.0, 40)]);
        let y = product(device, &x, nines([1, 40], group_size, vec![1.0; 40usize.div_ceil(group_size)])?)?;
        let y = y.read::<f32>()?;
        ensure!(y[0] == 40.0 && y[1].is_nan() && y[2] == 40.0, "groups of {group_size} gave {y:?}");
        Ok(())
    })
}

/// One expert needs zero points and another reordering, so all are stored with both.
fn experts_of_mixed_formats(device: &Target) -> Result<()> {
    let plain = nines([1, 32], 16, vec![1.0, 2.0])?;
    let reordered = plain.clone().with_groups((0..32).map(|k| 1 - k / 16).collect())?;
    let weights =
        device.upload_weights(&[plain.clone().with_zero_points(vec![4, 8])?, plain, reordered], F16)?;
    let x = floats(device, F16, &runs([(1.0, 16), (0.0, 16)]).repeat(5), [5, 32])?;
    let (ends, mut y) = (device.upload(&[1, 3, 4], [1, 3])?, poisoned(device, F32, [5, 1])?);
    run_checked(device, Gemm::with_weights(&x, &weights, &mut y).ragged_rows(&ends))?;
    expect(&y, &[80.0, 16.0, 16.0, 32.0, 0.0])
}

/// Values that happen to need no zero points or order, and a K of one group, fit either format.
fn plans_take_all_weights_that_their_format_describes(device: &Target) -> Result<()> {
    let grouped = WeightFormat::grouped(128);
    let (points, reordered) = (grouped.with_zeros(Zeros::Points), grouped.with_reordering());
    let [one_group, two_groups] = [nines([8, 128], 128, vec![1.0; 8])?, nines([8, 256], 128, vec![1.0; 16])?];
    let all_eight = two_groups.clone().with_zero_points(vec![8; 16])?;
    let in_order = two_groups.with_groups((0..256).map(|k| k / 128).collect())?;
    assert_eq!([all_eight.format(), in_order.format()], [points, reordered]);
    for (layer, formats) in [
        (all_eight, [points, grouped]),
        (in_order, [reordered, grouped]),
        (one_group, [grouped, WeightFormat::per_channel()]),
        (nines([8, 24], 24, vec![1.0; 8])?, [WeightFormat::grouped(24), WeightFormat::per_channel()]),
    ] {
        let ([n, k], weights) = (layer.shape(), device.upload_weights(&[layer], F16)?);
        for format in formats {
            let (x, mut y) = (filled(device, F16, 1.0, [1, k])?, poisoned(device, F32, [1, n])?);
            let problem = Problem::new(Operation::W4A16, F16, [[1, n, k]]).d_type(F32).weights(format);
            device.plan(&problem)?.run(Gemm::with_weights(&x, &weights, &mut y))?;
            expect(&y, &[k as f32; 8])?;
        }
    }
    Ok(())
}

fn a_list_may_have_a_layer_of_one_group(device: &Target) -> Result<()> {
    for (size, depths) in [(128, [256, 128]), (128, [100, 256]), (24, [24, 48])] {
        let operands = |k: usize| -> Result<_> {
            let scales = Vec::from_iter((0..k.div_ceil(size)).map(|group| 1.0 + group as f32));
            let weights = device.upload_weights(&[nines([1, k], size, scales)?], F16)?;
            Ok((filled(device, F16, 1.0, [1, k])?, weights, poisoned(device, F32, [1, 1])?))
        };
        let mut layers = [operands(depths[0])?, operands(depths[1])?];
        device.run(layers.each_mut().map(|(x, weights, y)| Gemm::with_weights(&*x, weights, y)))?;
        for ((.., y), k) in layers.iter().zip(depths) {
            expect(y, &[if k > size { 3 * size } else { k } as f32])?;
        }
    }
    Ok(())
}

fn duplicates_can_be_timed(device: &Target) -> Result<()> {
    let problem = Problem::new(Operation::W4A16, BF16, [[3, 9, 40, 64]]).sizes(Sizes::RaggedRows);
    let problem = problem.weights(format(32, Zeros::Points, true));
    let first = Trial::new(device, &problem, &Setup::new())?;
    let mut trials = [first.duplicate()?, first];
    let reference = Reference::capture(trials[0].groups())?;
    device.plan(&problem)?.time(&mut trials.each_mut().map(Trial::groups), &Timing::new(2, 1))?;
    let report = reference.check(trials[0].groups())?;
    ensure!(report.passed(), "{report}");
    trials.iter().try_for_each(expect_correct)
}

fn weights_stay_packed(device: &Target) -> Result<()> {
    let [n, k] = [1000, 4104];
    for (zeros, bytes_per_group) in ZEROS.into_iter().zip([2, 3, 4]) {
        for (group_size, reordered) in [(16, false), (128, true), (PER_CHANNEL, false)] {
            let format = format(group_size, zeros, reordered);
            let layer = random_layer([n, k], format, &mut Rng::with_seed(5))?;
            let packed = n * (k / 2 + k.div_ceil(group_size) * bytes_per_group);
            let held = device.upload_weights(&[layer], BF16)?.byte_len();
            ensure!(held <= packed + packed / 20, "{format:?} takes {held} bytes, for {packed} packed");
            let problem = Problem::new(Operation::W4A16, BF16, [[16, 8 * n, k]]).weights(format);
            let workspace = device.select(&problem)?.workspace_bytes;
            ensure!(workspace < 8 * packed / 2, "{format:?} has a workspace of {workspace} bytes");
        }
    }
    Ok(())
}

fn refusals(device: &Target) -> Result<()> {
    let layer = nines([8, 32], 16, vec![1.0; 16])?;
    let weights = device.upload_weights(std::slice::from_ref(&layer), F16)?;
    let x = |data_type: DataType, k: usize| device.zeros(data_type, [32, k]);
    let (half, mut y) = (x(F16, 32)?, device.zeros(F32, [32, 8])?);
    expect_error(device.run(Gemm::with_weights(&x(BF16, 32)?, &weights, &mut y)), Type, "packed for f16")?;
    expect_error(device.run(Gemm::with_weights(&x(F32, 32)?, &weights, &mut y)), Type, "not f32")?;
    expect_error(
        device.run(Gemm::with_weights(&x(F16, 64)?, &weights, &mut y)),
        Shape,
        "columns must match",
    )?;
    expect_error(device.run(Gemm::with_weights(half.t(), &weights, &mut y)), Shape, "row-major")?;
    expect_error(device.run(Gemm::with_weights(&half, &weights, &mut y).causal()), Unsupported, "causal")?;
    expect_error(
        device.run(Gemm::with_weights(&half, &weights, &mut y).softmax()),
        Unsupported,
        "a softmax cannot be combined with quantised weights",
    )?;
    expect_error(device.upload_weights(&[layer], DataType::I32), Type, "f16, bf16 or f32")?;
    expect_error(
        QuantizedWeights::new(vec![0; 128], vec![1.0; 8], [8, 32], 16),
        Shape,
        "scales must be [8, 2]",
    )?;

    let problem = Problem::new(Operation::W4A16, F16, [[32, 8, 32]]).d_type(F32);
    expect_error(
        device.plan(&problem)?.run(Gemm::with_weights(&half, &weights, &mut y)),
        Type,
        "its weights are symmetric codes in groups of 16, in a launch of symmetric codes in groups of 128",
    )?;
    expect_error(device.select(&problem.clone().sizes(Sizes::RaggedK)), Unsupported, "ragged K")?;
    let whole = WeightFormat::per_channel().with_reordering();
    for (format, words) in [(WeightFormat::grouped(8), "least"), (whole, "never")] {
        expect_error(device.select(&problem.clone().weights(format)), InvalidArgument, words)?;
    }
    Ok(())
}

fn random_problems(target: &Target, group_size: usize) -> Result<()> {
    let mut random = Rng::with_seed(group_size as u64);
    let forms = [Sizes::Host, Sizes::RaggedRows, Sizes::Host, Sizes::MaskedRows];
    for round in 0..12 {
        let format = format(group_size, ZEROS[round % 3], random.u8(..4) == 0);
        let (form, tallest) = (forms[round % 4], [1, 16, 64, 128, 300][round % 5]);
        // Lines of A are aligned for two rounds in three, whatever K is.
        let (k, unit) = (random.usize(1..700), if random.u8(..3) == 0 { 1 } else { 8 });
        let mut group = |batch| [batch, random.usize(tallest / 2 + 1..=tallest), random.usize(1..300), k];
        let groups = if form == Sizes::Host { vec![group(1), group(2)] } else { vec![group(5)] };
        let problem = Problem::new(Operation::W4A16, BF16, groups).weights(format).sizes(form);

        let setup = Setup::new().seed(random.u64(..)).padding(k.next_multiple_of(unit) - k).offset(unit);
        let setup = setup.shared([false, random.bool()]);
        let setup = match random.u8(..4) {
            0 => setup.beta(1.0).repeated_c([false, true, false]),
            1 => setup.alpha(-0.3).beta(0.5).in_place().d_layout(Layout::ColumnMajor),
            _ => setup,
        };
        let setup = if random.bool() { setup.distribution(Distribution::SmallIntegers) } else { setup };
        let split = target.with(|options| options.splits(random.u32(2..6)));
        verify(if target.can_split_k() && random.bool() { &split } else { target }, &problem, &setup)?;
    }
    Ok(())
}
