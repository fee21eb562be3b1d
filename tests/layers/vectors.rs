//! Each set of vector instructions that the processor has, against the scalar path.

use fastrand::Rng;
use warpweft::quant::{Codes, QuantizedWeights, WeightFormat, Zeros};
use warpweft::{Activation, DataType, Device, Gate, Gemm, Matrix, Options, Pairing, Result, Step, bf16, f16};

use crate::cpu::{Cpu, Vectors};

/// One row, the batches of a few, and many.
const ROWS: [usize; 4] = [1, 7, 32, 41];
const N: usize = 70;

fn random_values(count: usize) -> Vec<f32> {
    let mut random = Rng::with_seed(count as u64);
    Vec::from_iter((0..count).map(|_| (2.0 * random.f32() - 0.9).powi(3)))
}

fn random_matrix(device: &Device, data_type: DataType, shape: [usize; 2]) -> Result<Matrix> {
    let values = random_values(shape[0] * shape[1]);
    match data_type {
        DataType::F16 => device.upload(&Vec::from_iter(values.into_iter().map(f16::from_f32)), shape),
        DataType::BF16 => device.upload(&Vec::from_iter(values.into_iter().map(bf16::from_f32)), shape),
        _ => device.upload(&values, shape),
    }
}

/// The paths add in other orders, and only some fuse their multiplications.
fn expect_agreement(what: &str, shape: [usize; 2], run: impl Fn(&Device, &mut Matrix) -> Result<()>) {
    let result = |vectors| {
        let device = Device::from_backend(Cpu::new(vectors));
        let mut y = device.zeros(DataType::F32, shape).unwrap();
        run(&device, &mut y).and_then(|()| y.read::<f32>()).unwrap_or_else(|error| panic!("{what}: {error}"))
    };
    let scalar = result(Vectors::Scalar);
    let largest = scalar.iter().fold(0.0, |most, value| value.abs().max(most));
    assert!(largest > 0.0, "{what} gives only zeros");
    for vectors in Vectors::available() {
        for (found, expected) in result(vectors).into_iter().zip(&scalar) {
            assert!(
                (found - expected).abs() <= 1e-5 * largest,
                "{what} in {shape:?}: {vectors} gives {found}, not {expected}"
            );
        }
    }
}

fn formats() -> Vec<WeightFormat> {
    let of = |codes, size| WeightFormat::grouped(size).with_codes(codes);
    let mut formats =
        vec![of(Codes::Int3, 16), of(Codes::Int6, 16), of(Codes::E2M1, 16), WeightFormat::per_channel()];
    formats.extend(
        [Codes::E2M1, Codes::NonLinear, Codes::E4M3, Codes::F16, Codes::BF16].map(|codes| of(codes, 32)),
    );
    for zeros in [Zeros::Symmetric, Zeros::Points, Zeros::Offsets] {
        let integers = [
            (Codes::Int2, 16),
            (Codes::Integers, 48),
            (Codes::Integers, 96),
            (Codes::Int5, 32),
            (Codes::Int8, 32),
        ];
        formats.extend(integers.map(|(codes, size)| of(codes, size).with_zeros(zeros)));
    }
    formats
}

#[test]
fn every_kind_of_weights() {
    const K: usize = 1200;
    for format in formats() {
        let layer = [QuantizedWeights::quantize(&random_values(N * K), [N, K], format).unwrap()];
        for (rows, int8) in ROWS.into_iter().flat_map(|rows| [(rows, false), (rows, true)]) {
            expect_agreement(&format!("{format}, with int8 {int8}"), [rows, N], |device, y| {
                let (x, weights) = (
                    random_matrix(device, DataType::F32, [rows, K])?,
                    device.upload_weights(&layer, DataType::F32)?,
                );
                device
                    .with_options(Options::new().int8_activations(int8))
                    .run(Gemm::with_weights(&x, &weights, y))
            });
        }
    }
}

#[test]
fn plain_products() {
    for (data_type, k) in [(DataType::F16, 4133), (DataType::BF16, 300), (DataType::F32, 15)] {
        for rows in ROWS {
            expect_agreement(&data_type.to_string(), [rows, N], |device, y| {
                let (x, weight) =
                    (random_matrix(device, data_type, [rows, k])?, random_matrix(device, data_type, [N, k])?);
                device.run(Gemm::new(&x, weight.t(), y))
            });
        }
    }
}

#[test]
fn tasks() {
    const SHAPE: [usize; 2] = [5, 1100];
    for gate in [
        Gate::SWIGLU,
        Gate::clamped_swiglu(0.5),
        Gate::new(Activation::Gelu),
        Gate::new(Activation::GeluTanh),
    ] {
        expect_agreement(&gate.to_string(), SHAPE, |device, y| {
            let x = random_matrix(device, DataType::BF16, SHAPE)?;
            device.run_step(Step::gate(&x, &x, gate, y))
        });
    }
    expect_agreement("a norm", SHAPE, |device, y| {
        let (x, gains) = (
            random_matrix(device, DataType::F16, SHAPE)?,
            random_matrix(device, DataType::F16, [1, SHAPE[1]])?,
        );
        device.run_step(Step::rms_norm(&x, &gains, 1e-6, y))
    });
    for pairing in [Pairing::Halves, Pairing::Neighbours] {
        expect_agreement("a rotary embedding", SHAPE, |device, y| {
            *y = random_matrix(device, DataType::F32, SHAPE)?;
            let frequencies = random_matrix(device, DataType::F32, [1, 100])?;
            device.run_step(Step::rope(
                y,
                &frequencies,
                &device.upload(&[0, 1, 77, 5000, 1 << 20], [1, 5])?,
                pairing,
            ))
        });
    }
}
