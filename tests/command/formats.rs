//! What users have stored must open whole in every later release. Never edit a sample in `tests/formats`:
//! if a kernel that one names is renamed, the readers must learn its old name.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use warpweft::DataType::{BF16, E2M1, E4M3, F16, F32, S4};
use warpweft::Layout::{ColumnMajor, RowMajor};
use warpweft::quant::{QuantizedWeights, WeightFormat, Zeros};
use warpweft::{Device, Operation, Problem, Scaling, Sizes, Tuning};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(name)
}

fn entries(tuning: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(tuning).unwrap()["entries"].as_array().unwrap().clone()
}

#[test]
#[cfg(all(feature = "cuda", feature = "wgpu"))]
fn tuning_files_open_whole_and_their_kernels_exist() {
    let kernels = BTreeSet::from_iter(warpweft::manifest::all().iter().map(ToString::to_string));
    for name in ["tuning-1-cpu.json", "tuning-1-h100.json"] {
        let stored = entries(&fs::read_to_string(sample(name)).unwrap());
        assert_eq!(entries(&Tuning::load(sample(name)).unwrap().to_json().unwrap()), stored);
        for entry in stored {
            assert!(kernels.contains(entry["winner"]["kernel"].as_str().unwrap()), "{entry}");
        }
    }
}

/// An entry whose class is spelt another way would never be found again.
#[test]
fn problems_keep_their_tuning_classes() {
    let problem = |operation, data_type| Problem::new(operation, data_type, [[40, 96, 256]]);
    let experts = |sizes| Problem::new(Operation::Gemm, BF16, [[3, 40, 96, 256]]).sizes(sizes);
    let weights = |format| problem(Operation::W4A16, F16).weights(format);
    let narrow =
        |data_type, scaling| problem(Operation::Narrow, data_type).a_scales(scaling).b_scales(scaling);
    let problems = [
        Problem::new(Operation::Gemm, F16, [[8, 16, 24], [100, 200, 300], [0, 1, 1]]).d_type(F32),
        problem(Operation::Gemm, F32).layouts(ColumnMajor, RowMajor).alignment(4),
        experts(Sizes::RaggedRows),
        experts(Sizes::MaskedRows),
        experts(Sizes::RaggedK),
        experts(Sizes::LiveShapes),
        problem(Operation::Softmax, BF16).causal(),
        problem(Operation::LogSoftmax, BF16),
        problem(Operation::LogSumExp, BF16),
        problem(Operation::Int4, S4),
        weights(WeightFormat::grouped(128).with_zeros(Zeros::Points).with_reordering()),
        weights(WeightFormat::per_channel().with_zeros(Zeros::Offsets)),
        weights(WeightFormat::mxfp4()),
        narrow(E4M3, Scaling::blocks(1, 128)),
        narrow(E4M3, Scaling::PER_TENSOR),
        narrow(E2M1, Scaling::NVFP4),
        narrow(E2M1, Scaling::MX).d_type(E4M3).d_scales(Scaling::MX),
    ];
    let (device, mut tuning) = (Device::open("cpu").unwrap(), Tuning::new());
    for problem in &problems {
        tuning.insert(device.info(), problem, &device.select(problem).unwrap()).unwrap();
    }
    let written = tuning.to_json().unwrap().replace(&device.info().name, "any processor");
    let classes =
        |text: &str| BTreeSet::from_iter(entries(text).iter().map(|entry| entry["class"].to_string()));
    assert_eq!(classes(&written).len(), problems.len());
    assert_eq!(classes(&written), classes(&fs::read_to_string(sample("tuning-1-cpu.json")).unwrap()));
}

#[test]
#[cfg(all(feature = "cuda", not(target_vendor = "apple")))]
fn emit_renews_an_older_bundle_and_names_what_it_cannot() {
    use crate::harness::{Folder, assert_mentions, expect_status};
    use crate::kernels::bundled;

    let (folder, index) = (Folder::with(&[]), fs::read_to_string(sample("bundle-1/index.json")).unwrap());
    let renew = |index: &str| {
        fs::create_dir_all(folder.path("out")).unwrap();
        fs::write(folder.path("out/index.json"), index).unwrap();
        let command = "emit --output=out --kernels=cuda_mma_gemm_f16 --instantiation-level=0 --sources-only";
        expect_status(&mut folder.warpweft(command), 0).stderr
    };
    assert_eq!(renew(&index), "");
    let renewed = bundled(&folder);
    for file in serde_json::from_str::<Value>(&index).unwrap()["files"].as_array().unwrap() {
        let path = file["path"].as_str().unwrap();
        assert!(file["kernel"].is_null() || renewed.contains(path), "{path} is lost");
    }
    assert_mentions(&renew(&index.replace("cuda_mma_", "cuda_gone_")), &["held cuda_gone_gemm_bf16"]);
}

#[test]
fn packed_weights_keep_their_layout() -> warpweft::Result<()> {
    let (codes, scales) = (vec![0x10, 0x0F, 0x98, 0x07], vec![0.5, 2.0]);
    let layer = QuantizedWeights::new(codes.clone(), scales.clone(), [2, 3], 16)?;
    assert_eq!(layer.dequantize(), [-4.0, -3.5, 3.5, 0.0, 2.0, -2.0]);
    assert_eq!(layer.clone().with_zero_points(vec![1, 7])?.dequantize(), [-0.5, 0.0, 7.0, 2.0, 4.0, 0.0]);
    assert_eq!(layer.with_offsets(vec![1.0, -1.0])?.dequantize(), [1.0, 1.5, 8.5, 15.0, 17.0, 13.0]);
    let layer = QuantizedWeights::e2m1(codes, scales, [2, 3], 16)?;
    assert_eq!(layer.dequantize(), [0.0, 0.25, -3.0, 0.0, -1.0, 12.0]);
    Ok(())
}
