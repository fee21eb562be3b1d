//! Each loader of packed weights and each streaming tile, on whatever steers it at run time.

use fastrand::Rng;

use super::{open, verify};
use crate::api::QuantizedWeights;
use crate::backend::Kernel;
use crate::backends::wgpu::runtime::tier::Tier;
use crate::spec::{Codes, WeightFormat, Zeros};
use crate::verify::{Distribution, Setup};
use crate::{DataType, Device, Gemm, Operation, Options, Problem, Sizes, f16};

/// Visits the kernels named like `pattern`, each with a device that is forced to it.
fn each_kernel(pattern: &str, mut visit: impl FnMut(&Device, &Kernel)) {
    let device = Device::from_backend(open(Tier::Baseline));
    let kernels: Vec<_> = device.kernels().iter().filter(|kernel| kernel.matches(pattern)).collect();
    assert!(!kernels.is_empty(), "no kernel is named like {pattern}");
    for kernel in kernels {
        visit(&device.with_options(Options::new().kernels_matching(kernel.to_string())), kernel);
    }
}

/// Experts with every number of rows in a block, with none, and with several tiles.
fn verify_experts(device: &Device, problem: Problem) {
    let setup = Setup::new().distribution(Distribution::SmallIntegers).sizes([1, 1, 3, 6, 11, 30]);
    verify(device, &problem.sizes(Sizes::RaggedRows), &setup.beta(1.0));
}

#[test]
fn every_loader_decodes_every_format_of_weights() {
    let mut random = Rng::with_seed(0);
    each_kernel("w4a16*_bf16_s4_f32", |device, kernel| {
        // The conformance suite has the other kinds, which differ only in their decoder.
        let codes = if kernel.takes_codes(Codes::Integers) { Codes::Integers } else { Codes::Int8 };
        // Zeros, and whether groups are powers of two, are compiled in. A loader has several tiles to share those out.
        let zeros = random.choice([Zeros::Symmetric, Zeros::Points, Zeros::Offsets]).unwrap();
        let span = kernel.scale_span as usize;
        let [size, other] = if random.bool() { [span, usize::MAX] } else { [3 * span, 5 * span] };
        let mut formats = vec![WeightFormat::grouped(size), WeightFormat::grouped(other)];
        if kernel.alignment == 2 {
            formats.extend([WeightFormat::grouped(size + 4), WeightFormat { reordered: true, ..formats[0] }]);
        }
        for format in formats {
            let format = format.with_codes(codes).with_zeros(zeros);
            let problem = |extents: [usize; 4]| {
                Problem::new(Operation::W4A16, DataType::BF16, [extents])
                    .d_type(DataType::F32)
                    .weights(format)
            };
            verify(device, &problem([1, 1, 5, kernel.tile[2] as usize + 83]), &Setup::new().padding(5));
            verify_experts(device, problem([6, 33, 37, 104]));
        }
    });
}

#[test]
fn streaming_ignores_what_follows_k() {
    for input in [DataType::F16, DataType::F32] {
        each_kernel(&format!("stream_gemm_{input}_{input}_{input}"), |device, kernel| {
            let problem = |extents: [usize; 4]| Problem::new(Operation::Gemm, input, [extents]);
            // The padding holds NaN.
            for tail in 1..8 {
                let k = 2 * kernel.tile[2] as usize + tail;
                verify(device, &problem([2, 6, 35, k]), &Setup::new().padding(8 - tail));
            }
            verify_experts(device, problem([6, 33, 37, 104]));
        });
    }
}

#[test]
fn streamed_weights_are_right_up_to_the_loop_limit() {
    each_kernel("stream_w4a16_span32_f16_s4_f32_4x32", |device, kernel| {
        let k = kernel.max_k.min(1 << 24);
        let (ones, mut sum) = (vec![f16::ONE; k], device.zeros(DataType::F32, [1, 1]).unwrap());
        let layer = QuantizedWeights::new(vec![0x99; k / 2], vec![1.0], [1, k], k).unwrap();
        let weights = device.upload_weights(&[layer], DataType::F16).unwrap();
        let x = device.upload(&ones, [1, k]).unwrap();
        device.run(Gemm::with_weights(&x, &weights, &mut sum)).unwrap();
        assert_eq!(sum.read::<f32>().unwrap(), [k as f32]);
    });
}
