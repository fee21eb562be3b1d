//! Each operation against candle's own in f32 on the CPU. With the `cuda` feature ours run on the GPU too.

#[path = "../examples/moe/reference.rs"]
mod reference;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{D, DType, Device, Result, Tensor, Var};
use warpweft_candle::{Activation, Layer, attention, grouped_mm, linear, moe, softmax_mm, synchronize};

/// A device and a type.
struct Target(Device, DType);

fn targets() -> impl Iterator<Item = Target> {
    let gpu = cfg!(feature = "cuda").then(|| Device::new_cuda(0).expect("the cuda feature needs a GPU"));
    let types =
        |device: Device| [DType::F32, DType::F16, DType::BF16].map(|each| Target(device.clone(), each));
    [Device::Cpu].into_iter().chain(gpu).flat_map(types)
}

/// Seeded values from -1 to 1, which every type holds.
fn random(shape: &[usize]) -> Result<Tensor> {
    let count = shape.iter().product();
    let mut random = fastrand::Rng::with_seed(count as u64);
    Tensor::from_iter((0..count).map(|_| f32::from(random.i8(..)) / 128.0), &Device::Cpu)?.reshape(shape)
}

fn softmax(logits: &Tensor) -> Result<Tensor> {
    let weights = logits.broadcast_sub(&logits.max_keepdim(D::Minus1)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)
}

fn causal_mask(rows: usize, columns: usize) -> Result<Tensor> {
    Tensor::tril2(columns, DType::F32, &Device::Cpu)?.narrow(0, columns - rows, rows)?.log()
}

impl Target {
    fn of(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.to_dtype(if tensor.dtype().is_float() { self.1 } else { tensor.dtype() })?.to_device(&self.0)
    }

    /// To a few roundings of its type, in the length of the whole.
    #[track_caller]
    fn expect(&self, found: Result<Tensor>, expected: &Tensor) {
        let found = found.unwrap();
        assert!(found.device().same_device(&self.0));
        assert_eq!((found.dims(), found.dtype()), (expected.dims(), self.1));
        let length = |tensor: &Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
        let error = || length(&(found.to_device(&Device::Cpu)?.to_dtype(DType::F32)? - expected)?);
        let tolerance = match self.1 {
            DType::BF16 => 1e-2,
            DType::F16 => 1.5e-3,
            _ => 1e-5,
        };
        let (error, length) = (error().unwrap(), length(expected).unwrap());
        assert!(error <= tolerance * length, "{:?} on {:?} is off by {error} of {length}", self.1, self.0);
    }
}

#[test]
fn linear_takes_slices_transposes_and_broadcasts() -> Result<()> {
    let (x, weight, bias) = (random(&[2, 9, 80])?, random(&[72, 40])?, random(&[40])?);
    let views: [fn(&Tensor) -> Result<Tensor>; 4] = [
        |x| x.narrow(2, 0, 72),
        |x| x.narrow(2, 3, 72)?.narrow(1, 1, 7),
        |x| x.narrow(2, 8, 72)?.transpose(0, 1),
        |x| x.narrow(2, 0, 1)?.broadcast_as((2, 9, 72)),
    ];
    for target in targets() {
        for view in views {
            let expected = view(&x)?.contiguous()?.broadcast_matmul(&weight)?.broadcast_add(&bias)?;
            let found = linear(&view(&target.of(&x)?)?, &target.of(&weight)?.t()?, Some(&target.of(&bias)?));
            target.expect(found, &expected);
        }
    }
    Ok(())
}

#[test]
fn quantised_tensors_are_weights() -> Result<()> {
    use GgmlDType::*;
    let (x, values) = (random(&[3, 256])?, random(&[20, 256])?);
    for format in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, F16, F32] {
        let expected = x.matmul(&QTensor::quantize(&values, format)?.dequantize(&Device::Cpu)?.t()?)?;
        for target in targets().filter(|target| target.1 == DType::F16 || format == Q4K) {
            let layer = Layer::from_qtensor(&QTensor::quantize_onto(&values, format, &target.0)?)?;
            target.expect(linear(&target.of(&x)?, &layer, None), &expected);
        }
    }
    let refusal = Layer::from_qtensor(&QTensor::quantize(&values, Q8K)?).unwrap_err().to_string();
    assert!(refusal.contains("Q8_K is not supported"), "{refusal}");
    Ok(())
}

#[test]
fn grouped_mm_takes_every_type_of_index() -> Result<()> {
    let (a, b) = (random(&[12, 32])?, random(&[3, 32, 24])?);
    let parts = [a.narrow(0, 0, 5)?.matmul(&b.get(0)?)?, a.narrow(0, 5, 6)?.matmul(&b.get(2)?)?];
    let expected = Tensor::cat(&parts, 0)?.pad_with_zeros(0, 0, 1)?;
    for target in targets() {
        for index_type in [DType::U32, DType::I32, DType::I64] {
            let offs = Tensor::new(&[5u32, 5, 11], &Device::Cpu)?.to_dtype(index_type)?;
            target.expect(grouped_mm(&target.of(&a)?, &target.of(&b)?, &target.of(&offs)?), &expected);
        }
    }
    Ok(())
}

#[test]
fn softmax_mm_is_causal_from_the_last_row() -> Result<()> {
    let (a, b) = (random(&[2, 3, 5, 16])?, random(&[2, 3, 16, 9])?);
    let expected = softmax(&(a.matmul(&b)? * 0.5)?.broadcast_add(&causal_mask(5, 9)?)?)?;
    for target in targets() {
        target.expect(softmax_mm(&target.of(&a)?, &target.of(&b)?, 0.5, true), &expected);
    }
    Ok(())
}

#[test]
fn attention_shares_heads_of_keys() -> Result<()> {
    let (q, kv, mask) =
        (random(&[2, 5, 4, 16])?, random(&[2, 2, 9, 32])?, causal_mask(5, 9)?.reshape((1, 1, 5, 9))?);
    let heads = |q: &Tensor, kv: &Tensor| Ok::<_, candle_core::Error>((q.transpose(1, 2)?, kv.chunk(2, 3)?));
    let (queries, halves) = heads(&q, &kv.index_select(&Tensor::new(&[0u32, 0, 1, 1], &Device::Cpu)?, 1)?)?;
    let logits = (queries.contiguous()?.matmul(&halves[0].t()?.contiguous()?)? * 0.25)?;
    let expected = softmax(&logits.broadcast_add(&mask)?)?.matmul(&halves[1].contiguous()?)?;
    for target in targets() {
        let (q, kv) = heads(&target.of(&q)?, &target.of(&kv)?)?;
        target.expect(attention(&q, &kv[0], &kv[1], true, None, None), &expected);
        target.expect(attention(&q, &kv[0], &kv[1], false, Some(0.25), Some(&target.of(&mask)?)), &expected);
    }
    Ok(())
}

#[test]
fn moe_matches_a_loop_over_plain_or_quantised_experts() -> Result<()> {
    let halves = random(&[4, 128, 96])?.chunk(2, 1)?;
    let quantise = |values: &Tensor| QTensor::quantize(&(values.contiguous()? * 0.25)?, GgmlDType::Q8_0);
    let parts = [quantise(&halves[0])?, quantise(&halves[1])?, quantise(&random(&[4, 96, 64])?)?];
    let [gate, up, down] = parts.each_ref().map(|part| part.dequantize(&Device::Cpu).unwrap());
    let gate_up = Tensor::cat(&[gate, up], 1)?.contiguous()?;
    let [gate_layer, up_layer, down_layer] = parts.each_ref().map(|part| Layer::from_qtensor(part).unwrap());
    let joined = gate_layer.join(&up_layer)?;
    for tokens in [1, 40] {
        let (x, weights) = (random(&[tokens, 96])?, random(&[tokens, 2])?);
        let ids = random(&[tokens, 4])?.arg_sort_last_dim(false)?.narrow(1, 0, 2)?;
        let expected = reference::moe(&x, &gate_up, &down, &weights, &ids)?;
        for target in targets() {
            let (x, weights, ids) = (target.of(&x)?, target.of(&weights)?, target.of(&ids)?);
            let plain = moe(&x, &target.of(&gate_up)?, &target.of(&down)?, &weights, &ids, Activation::Silu);
            target.expect(plain, &expected);
            target.expect(moe(&x, &joined, &down_layer, &weights, &ids, Activation::Silu), &expected);
        }
    }
    Ok(())
}

#[test]
fn threads_each_have_their_plans() -> Result<()> {
    let x = random(&[33, 64])?;
    let expected = x.matmul(&x.t()?)?;
    for target in targets() {
        let check = || {
            let x = target.of(&x).unwrap();
            (0..20).for_each(|_| target.expect(linear(&x, &x, None), &expected));
        };
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(check))));
    }
    synchronize()
}

#[test]
fn bad_input_is_named() -> Result<()> {
    let (x, stack) = (random(&[4, 8])?, random(&[2, 8, 8])?);
    let too_large = Tensor::new(&[1i64, (1 << 32) + 2], &Device::Cpu)?;
    for (outcome, cause) in [
        (linear(&x, &x.t()?, None), "weight is [8, 4], but must be [8, 8]"),
        (linear(&x, &x.to_dtype(DType::F16)?, None), "weight is f16, but x is f32"),
        (linear(&x.to_dtype(DType::F64)?, &x, None), "x is f64"),
        (linear(&x, Var::from_tensor(&x)?.as_tensor(), None), "weight tracks a gradient"),
        (grouped_mm(&x, &stack, &too_large), "offs"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
