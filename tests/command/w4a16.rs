//! `run w4a16`, on the files that each format's own packer made.

use std::fs;

use safetensors::Dtype::{BF16, F16, I32};

use crate::harness::*;

pub const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoints/data");

/// A GPTQ layer `up.` of eight outputs, whose weights are all 1 as v1 and 2 as v2, and activations of 1.
fn layer() -> Vec<Tensor> {
    let words = |name, shape: &[usize], byte| Tensor {
        bytes: vec![byte; 4 * shape.iter().product::<usize>()],
        ..ones(name, I32, shape)
    };
    let (codes, zeros) = (words("up.qweight", &[4, 8], 0x99), words("up.qzeros", &[1, 1], 0x77));
    vec![ones("a", BF16, &[1, 32]), codes, zeros, ones("up.scales", F16, &[1, 8])]
}

pub fn floats(tensor: &Tensor) -> Vec<f32> {
    match tensor.dtype {
        F16 => {
            tensor.bytes.as_chunks().0.iter().map(|&it| warpweft::f16::from_le_bytes(it).to_f32()).collect()
        }
        _ => tensor.bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)).collect(),
    }
}

#[test]
fn the_identity_gives_each_makers_weights_on_every_backend() {
    for (name, flag) in [
        ("gptq", "--config=config.json"),
        ("gptq_v2", "--config=config.json"),
        ("awq", "--weight-format=awq --group-size=32"),
        ("compressed-tensors-channel", "--weight-format=compressed-tensors --group-size -1"),
        ("q4_0", "--weight-format=q4_0"),
        ("q4_1", "--weight_format=Q4_1"),
        ("matmulnbits", "--weight-format=matmulnbits"),
    ] {
        let checkpoint = fs::read(format!("{DATA}/{name}.safetensors")).unwrap();
        let expected = decode(&checkpoint).into_iter().find(|tensor| tensor.name == "expected").unwrap();
        let (n, k, weights) = (expected.shape[0], expected.shape[1], floats(&expected));
        let identity = Vec::from_iter((0..k * k).map(|at| f32::from(at / k == at % k)));
        let folder = Folder::with(&[tensor("a", F16, &[k, k], &identity)]);
        fs::write(folder.path("model"), checkpoint).unwrap();
        if flag.contains("config") {
            fs::copy(format!("{DATA}/{name}.json"), folder.path("config.json")).unwrap();
        }
        for backend in available_backends() {
            let flags = format!("w4a16 {flag} --weights=model --prefix=layer. --D=f32 --backend={backend}");
            expect_status(&mut folder.run(&flags), 0);
            let d = &folder.output()[0];
            assert_eq!(d.shape, [k, n]);
            for (at, found) in floats(d).into_iter().enumerate() {
                // The scale and then the weight may each be rounded to f16.
                let exact = weights[at % n * k + at / n];
                assert!(
                    (found - exact).abs() <= exact.abs() / 1024.0,
                    "{name} on {backend}: {found}, not {exact}"
                );
            }
        }
    }
}

#[test]
fn the_version_and_the_bias_count_and_other_layers_do_not() {
    let more = [ones("up.bias", F16, &[8]), ones("down.scales", F16, &[1])];
    let folder = Folder::with(&[&layer()[..], &more].concat());
    for (flags, sum) in [("gptq", 33.0), ("gptq_v2", 65.0), ("gptq --alpha=2 --beta=0", 64.0)] {
        expect_status(&mut folder.run(&format!("w4a16 --prefix=up. --weight-format={flags}")), 0);
        assert_eq!(folder.output(), [tensor("d", BF16, &[1, 8], &[sum; 8])]);
    }
}

#[test]
fn bad_flags_configs_and_tensors_are_named() {
    const GPTQ: &str = "w4a16 --weight-format=gptq --prefix=up.";
    for (flags, odd_one, cause) in [
        ("w4a16 --prefix=up.", None, "needs --weight-format or --config"),
        ("w4a16 --weight-format=nf4", None, "the formats are gptq,"),
        ("w4a16 --weight-format=gptq", None, "there is a layer at --prefix=up."),
        ("w4a16 --config=three", None, "three: bits is 3"),
        ("w4a16 --config=four --weight-format=awq", None, "contradicts the config's gptq"),
        ("w4a16 --config=four --group-size=16", None, "contradicts the config's 32"),
        ("w4a16 --config=four --prefix=up. --causal", None, "are for softmax"),
        ("grouped --prefix=up.", None, "are for w4a16"),
        (GPTQ, Some(ones("a", I32, &[1, 32])), "must be F16, BF16 or F32"),
        (GPTQ, Some(ones("a", F16, &[1, 40])), "K must be 40"),
        (GPTQ, Some(ones("up.gidx", I32, &[32])), "'up.gidx' is unexpected"),
        (GPTQ, Some(ones("up.bias", F16, &[7])), "'up.bias'"),
    ] {
        let mut tensors = layer();
        tensors.retain(|tensor| odd_one.as_ref().is_none_or(|odd_one| odd_one.name != tensor.name));
        tensors.extend(odd_one);
        let folder = Folder::with(&tensors);
        for (name, bits) in [("three", 3), ("four", 4)] {
            fs::write(folder.path(name), format!(r#"{{"bits": {bits}, "group_size": 32, "sym": true}}"#))
                .unwrap();
        }
        assert_mentions(&expect_status(&mut folder.run(flags), 2).stderr, &[cause]);
    }
}
