//! The narrow types' codes, against the OCP's specifications and `ml_dtypes`, and their quantisers.

use warpweft::DataType::{self, E2M1, E2M3, E3M2, E4M3, E5M2, F32, UE8M0};
use warpweft::Scaling;
use warpweft::quant::{NarrowMatrix, QuantizedWeights, WeightFormat, Zeros, pack_narrow, unpack_narrow};

use crate::{Checkpoint, assert_refused};

const NARROW: [DataType; 5] = [E4M3, E5M2, E3M2, E2M3, E2M1];

fn decode(data_type: DataType, code: u8) -> f32 {
    let bytes = if data_type.bits() == 6 { &[code, 0, 0][..] } else { &[code] };
    unpack_narrow(bytes, data_type, [1, 1]).unwrap()[0]
}

fn encode(data_type: DataType, value: f32) -> u8 {
    pack_narrow(&[value], data_type, [1, 1]).unwrap()[0]
}

fn floats(fixture: &Checkpoint, name: &str) -> Vec<f32> {
    fixture.0[name].2.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// The tables of OFP8 1.0 and of Microscaling Formats 1.0.
#[test]
fn every_code_has_the_value_that_the_specifications_give() {
    // The mantissa's bits, the bias, the least subnormal, the largest normal and its code.
    for (data_type, mantissa, bias, least, largest, last) in [
        (E4M3, 3, 7, 2f32.powi(-9), 448.0, 0x7E),
        (E5M2, 2, 15, 2f32.powi(-16), 57344.0, 0x7B),
        (E3M2, 2, 3, 0.0625, 28.0, 0x1F),
        (E2M3, 3, 1, 0.125, 7.5, 0x1F),
        (E2M1, 1, 1, 0.5, 6.0, 0x07),
    ] {
        assert_eq!([1, last].map(|code| decode(data_type, code)), [least, largest]);
        for code in 0..=last {
            let (exponent, fraction) = (i32::from(code >> mantissa), i32::from(code) % (1 << mantissa));
            let significand = fraction + (exponent.min(1) << mantissa);
            let value = significand as f32 * 2f32.powi(exponent.max(1) - bias - mantissa);
            let negative = code | 1 << (data_type.bits() - 1);
            assert_eq!(
                [code, negative].map(|code| decode(data_type, code).to_bits()),
                [value, -value].map(f32::to_bits)
            );
        }
    }
    assert_eq!([0x7C, 0xFC].map(|code| decode(E5M2, code)), [f32::INFINITY, f32::NEG_INFINITY]);
    for (data_type, code) in [(E4M3, 0x7F), (E4M3, 0xFF), (E5M2, 0x7D), (E5M2, 0xFF), (UE8M0, 0xFF)] {
        assert!(decode(data_type, code).is_nan());
    }
    for code in 0..0xFF {
        assert_eq!(f64::from(decode(UE8M0, code)), 2f64.powi(i32::from(code) - 127));
    }
}

#[test]
fn values_rounding_and_saturation_match_ml_dtypes() {
    let fixture = Checkpoint::fixture("narrow");
    for data_type in NARROW.into_iter().chain([UE8M0]) {
        let values = floats(&fixture, &format!("{data_type}.values"));
        assert_eq!(values.len(), 1 << data_type.bits());
        for (code, expected) in values.into_iter().enumerate() {
            let found = decode(data_type, code as u8);
            assert!(
                found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan(),
                "{data_type} {code}"
            );
        }
    }
    for data_type in NARROW {
        let (inputs, codes) =
            (floats(&fixture, &format!("{data_type}.inputs")), &fixture.0[&format!("{data_type}.codes")].2);
        assert_eq!(
            &Vec::from_iter(inputs.iter().map(|&input| encode(data_type, input))),
            codes,
            "{data_type}"
        );
    }
}

#[test]
fn nan_stays_or_saturates_and_scales_round_up() {
    assert!([E4M3, E5M2, UE8M0].iter().all(|&it| decode(it, encode(it, f32::NAN)).is_nan()));
    assert_eq!([E3M2, E2M3, E2M1].map(|it| decode(it, encode(it, -f32::NAN))), [28.0, 7.5, 6.0]);
    assert_eq!([0.0, 1.0, 1f32.next_up(), f32::MAX].map(|scale| encode(UE8M0, scale)), [0, 127, 128, 254]);
}

#[test]
fn six_bits_pack_four_to_three_bytes_and_rows_start_on_whole_bytes() {
    let values = [0.125, 0.25, 0.375, -7.5, 1.0, 0.5, 0.0, 0.0, 0.0, 0.125];
    let packed = pack_narrow(&values, E2M3, [2, 5]).unwrap();
    assert_eq!(packed, [0x81, 0x30, 0xFC, 0x08, 0, 0, 0x04, 0, 0, 0x01, 0, 0]);
    assert_eq!(unpack_narrow(&packed, E2M3, [2, 5]).unwrap(), values);
}

/// Rows whose sizes differ widely.
fn sample(rows: usize, columns: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..rows * columns).map(|at| (random.f32() - 0.5) * 1.5f32.powi((at / columns % 7) as i32)).collect()
}

#[test]
fn quantised_blocks_fill_their_range_and_lose_half_a_step_at_most() {
    let ([batch, rows, columns], mantissas) = ([2, 9, 150], [3, 2, 2, 3, 1]);
    let values = sample(batch * rows, columns);
    for (data_type, mantissa) in NARROW.into_iter().zip(mantissas) {
        for scaling in
            [Scaling::PER_TENSOR, Scaling::PER_LINE, Scaling::blocks(4, 128), Scaling::MX, Scaling::NVFP4]
        {
            let matrix = NarrowMatrix::quantize(&values, data_type, [batch, rows, columns], scaling).unwrap();
            let blocks = scaling.shape([batch, rows, columns]);
            let block_of = |at: usize| {
                let row = at / columns / rows * blocks.rows + at / columns % rows / scaling.lines;
                row * blocks.columns + at % columns / scaling.length
            };
            let mut peaks = vec![0f32; batch * blocks.rows * blocks.columns];
            for (at, (value, found)) in values.iter().zip(matrix.dequantize().unwrap()).enumerate() {
                let scale = matrix.scales()[block_of(at)] * matrix.global_scale();
                let step = (value.abs() / (1 << mantissa) as f32).max(scale * decode(data_type, 1));
                assert!((found - value).abs() <= 0.501 * step, "{data_type} {scaling}: {found} for {value}");
                peaks[block_of(at)] = peaks[block_of(at)].max(value.abs() / scale);
            }
            let largest = decode(data_type, encode(data_type, f32::MAX));
            assert!(peaks.iter().all(|&peak| peak > largest / 2.0), "{data_type} {scaling}");
        }
    }
}

#[test]
fn mxfp4_weights_are_the_mx_matrix() {
    let values = sample(5, 70);
    let matrix = NarrowMatrix::quantize(&values, E2M1, [5, 70], Scaling::MX).unwrap();
    let weights = QuantizedWeights::quantize(&values, [5, 70], WeightFormat::mxfp4()).unwrap();
    assert_eq!(
        weights,
        QuantizedWeights::e2m1(matrix.codes().into(), matrix.scales().into(), [5, 70], 32).unwrap()
    );
    assert_eq!(
        (weights.format(), weights.dequantize()),
        (WeightFormat::mxfp4(), matrix.dequantize().unwrap())
    );
}

#[test]
fn zeros_and_empty_matrices_quantise_and_bad_input_is_refused() {
    for scaling in [Scaling::PER_TENSOR, Scaling::MX, Scaling::NVFP4] {
        for [rows, columns] in [[2, 40], [0, 3], [3, 0]] {
            let zeros = vec![0.0; rows * columns];
            assert_eq!(
                NarrowMatrix::quantize(&zeros, E4M3, [rows, columns], scaling).unwrap().dequantize(),
                Ok(zeros)
            );
        }
    }
    assert_refused(NarrowMatrix::quantize(&[1.0, f32::NAN], E4M3, [1, 2], Scaling::MX), &["value 1 is NaN"]);
    assert_refused(NarrowMatrix::quantize(&[1.0], E4M3, [1, 2], Scaling::MX), &["takes 2 values"]);
    assert_refused(NarrowMatrix::quantize(&[1.0], F32, [1, 1], Scaling::MX), &["not to f32"]);
    assert_refused(NarrowMatrix::quantize(&[1.0], E4M3, [1, 1], Scaling::blocks(0, 16)), &["empty blocks"]);
    assert_refused(pack_narrow(&[1.0], F32, [1, 1]), &["neither a narrow float"]);
    assert_refused(unpack_narrow(&[0], E3M2, [1, 1]), &["takes 3 bytes"]);
    let format = WeightFormat::mxfp4().with_zeros(Zeros::Points);
    assert_refused(QuantizedWeights::quantize(&[1.0; 32], [1, 32], format), &["no zero points"]);
}
