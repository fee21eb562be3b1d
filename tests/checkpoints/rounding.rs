//! The round-to-nearest quantiser.

use fastrand::Rng;
use warpweft::quant::{QuantizedWeights, WeightFormat, Zeros};

use crate::assert_refused;

#[test]
fn every_weight_is_within_half_a_step() {
    let mut random = Rng::with_seed(1);
    for _ in 0..200 {
        let (n, k, size) = (random.usize(..4), random.usize(..100), random.usize(16..120));
        let (shift, spread) = (random.i8(-2..=2), [0.0, 1e-3, 1.0, 1e30][random.usize(..4)]);
        let values = Vec::from_iter((0..n * k).map(|_| (random.f32() - 0.5 + f32::from(shift)) * spread));
        for zeros in [Zeros::Symmetric, Zeros::Points, Zeros::Offsets] {
            let format = WeightFormat::grouped(size).with_zeros(zeros);
            let found = QuantizedWeights::quantize(&values, [n, k], format).unwrap().dequantize();
            assert_eq!(found.len(), values.len());
            let groups = |all: &[f32]| {
                Vec::from_iter(all.chunks(k.max(1)).flat_map(|row| row.chunks(size)).map(Vec::from))
            };
            for (group, found) in groups(&values).into_iter().zip(groups(&found)) {
                let [least, most] =
                    [f32::min, f32::max].map(|pick| group.iter().copied().reduce(pick).unwrap());
                let step = match zeros {
                    Zeros::Symmetric => (most / 7.0).max(least / -8.0),
                    Zeros::Points => (most.max(0.0) - least.min(0.0)) / 15.0,
                    _ => (most - least) / 15.0,
                };
                let bound = step / 2.0 + 1e-6 * spread;
                assert!(
                    group.iter().zip(&found).all(|(x, y)| (x - y).abs() <= bound),
                    "{group:?} as {found:?}"
                );
            }
        }
    }
}

#[test]
fn bad_input_is_refused() {
    let quantize =
        |values: &[f32], shape, size| QuantizedWeights::quantize(values, shape, WeightFormat::grouped(size));
    assert_refused(quantize(&[0.0; 5], [2, 3], 16), &["[2, 3]", "5 values"]);
    assert_refused(quantize(&[0.0, 0.0, f32::NAN, 0.0], [2, 2], 16), &["weight [1, 0] is NaN"]);
    assert_refused(quantize(&[0.0; 32], [1, 32], 0), &["group size of 0"]);
    assert_refused(quantize(&[], [usize::MAX, 0], 16), &["too large"]);
}
