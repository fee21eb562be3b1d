//! Two layers as one.

use warpweft::quant::{Layer, QuantizedWeights, WeightFormat, Zeros};

use crate::saved::layers;
use crate::{Checkpoint, assert_refused, config_of, values};

fn rounded([n, k]: [usize; 2], format: WeightFormat) -> QuantizedWeights {
    let weights = Vec::from_iter((0..n * k).map(|at| (at * 7 % 23) as f32 - n as f32));
    QuantizedWeights::quantize(&weights, [n, k], format).unwrap()
}

fn lone(weights: QuantizedWeights) -> Layer {
    Layer::new(vec![weights]).unwrap()
}

fn assert_joins(first: &Layer, second: &Layer) -> Layer {
    let joined = first.clone().join(second).unwrap();
    assert_eq!(joined.weights().len(), first.weights().len());
    for (expert, weights) in joined.weights().iter().enumerate() {
        assert_eq!(
            weights.dequantize(),
            [first, second].map(|part| part.weights()[expert].dequantize()).concat()
        );
    }
    joined
}

#[test]
fn no_value_changes_in_any_format() {
    layers().unwrap().iter().for_each(|(_, layer)| drop(assert_joins(layer, layer)));

    let format = WeightFormat::grouped(16);
    let parts = [
        rounded([1, 33], format),
        rounded([2, 33], format.with_zeros(Zeros::Points)),
        rounded([3, 33], format).with_row_factors(vec![2.0, 3.0, 4.0]).unwrap(),
    ];
    let parts = parts.map(lone);
    parts.iter().for_each(|first| parts.iter().for_each(|second| drop(assert_joins(first, second))));

    let offsets = format.with_zeros(Zeros::Offsets);
    let [first, second] = [1, 2].map(|n| {
        lone(rounded([n, 256], offsets).with_block_factors(vec![[n as f32, -(n as f32)]; n]).unwrap())
    });
    assert_joins(&first, &second);
}

#[test]
fn each_expert_keeps_its_bias() {
    let experts = |n| Layer::new(vec![rounded([n, 16], WeightFormat::grouped(16)); 2]).unwrap();
    let biased = experts(2).with_bias(vec![1.0, 2.0, 3.0, 4.0]).unwrap();
    assert_eq!(assert_joins(&experts(1), &biased).bias().unwrap(), [0.0, 1.0, 2.0, 0.0, 3.0, 4.0]);
    assert_eq!(assert_joins(&biased, &experts(1)).bias().unwrap(), [1.0, 2.0, 0.0, 3.0, 4.0, 0.0]);
    assert_eq!(assert_joins(&experts(1), &experts(1)).bias(), None);
}

#[test]
fn joined_fp8_is_still_an_operand_of_a_narrow_product() {
    let layer = Checkpoint::fixture("fp8-block").layer(&config_of("fp8-block"), "layer").unwrap();
    let joined = assert_joins(&layer, &layer);
    assert_eq!(joined.to_narrow().unwrap().dequantize().unwrap(), values(&joined));
}

#[test]
fn unlike_layers_are_refused() {
    let (format, shape) = (WeightFormat::grouped(16), [2, 32]);
    let usual = || rounded(shape, format);
    for (other, cause) in [
        (lone(rounded([2, 48], format)), "[2, 48] cannot be joined"),
        (Layer::new(vec![usual(); 2]).unwrap(), "[2, 2, 32] cannot be joined"),
        (lone(rounded(shape, WeightFormat::mxfp4())), "e2m1"),
        (lone(rounded(shape, WeightFormat::per_channel())), "groups of 16"),
        (lone(rounded(shape, format.with_zeros(Zeros::Offsets))), "offsets"),
        (lone(usual().with_groups([1, 0].repeat(16)).unwrap()), "activation orders"),
    ] {
        assert_refused(lone(usual()).join(&other), &[cause]);
    }
}
