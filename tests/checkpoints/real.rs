//! Checks of a whole GGUF model that is too large to keep here. `docs/quantization.md` says how to run them.

use std::hint::black_box;
use std::io::{BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use warpweft::quant::{Model, Weights};
use warpweft::{DataType, Device};

use crate::values;

fn path() -> String {
    env::var("GGUF").expect("GGUF must name a file")
}

/// Calls `keep` with each layer on the CPU.
fn upload(activations: DataType, mut keep: impl FnMut(Weights)) {
    let (model, device) = (Model::open(path()).unwrap(), Device::open("cpu").unwrap());
    for name in model.layer_names() {
        keep(device.upload_weights(model.layer(name).unwrap().weights(), activations).unwrap());
    }
}

#[test]
#[ignore = "needs a model, and Python's gguf package"]
fn every_tensor_is_what_the_package_dequantises() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoints/make_gguf.py");
    let mut python = Command::new("python3").args([script, &path()]).stdout(Stdio::piped()).spawn().unwrap();
    let (model, mut printed) = (Model::open(path()).unwrap(), BufReader::new(python.stdout.take().unwrap()));
    let mut count = 0;
    for name in model.tensor_names() {
        let tensor = model.tensor(name).unwrap();
        let found = if tensor.shape().len() == 1 {
            tensor.to_f32().unwrap()
        } else {
            values(&model.layer(name).unwrap())
        };
        let mut expected = vec![0f32; found.len()];
        printed.read_exact(bytemuck::cast_slice_mut(&mut expected)).unwrap();
        assert!(found == expected, "{tensor} differs");
        count += found.len();
    }
    assert!(printed.bytes().next().is_none() && python.wait().unwrap().success());
    println!("{} tensors with {count} values are equal", model.tensor_names().count());
}

#[test]
#[ignore = "needs a model"]
fn it_takes_little_more_on_a_device_than_on_disk() {
    let size = fs::metadata(path()).unwrap().len() as f64;
    for activations in [DataType::F16, DataType::BF16, DataType::F32] {
        let mut bytes = 0;
        upload(activations, |weights| bytes += weights.byte_len());
        println!("{activations}: {bytes} bytes, {:.3} times the file", bytes as f64 / size);
        assert!(bytes as f64 <= 1.2 * size);
    }
}

#[test]
#[ignore = "needs a model, a release build and an idle machine"]
fn uploading_costs_at_most_three_times_reading_and_copying() {
    /// What the work made is dropped after the clock has stopped.
    fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
        let start = Instant::now();
        let _made = black_box(work());
        start.elapsed().as_secs_f64()
    }
    let copy = || {
        let bytes = fs::read(path()).unwrap();
        (black_box(&bytes).clone(), bytes)
    };
    let load = || {
        let mut all = Vec::new();
        upload(DataType::F16, |weights| all.push(weights));
        all
    };
    let rounds = Vec::from_iter((0..7).map(|_| [seconds(copy), seconds(load)]));
    let [copying, loading] = [0, 1].map(|side| {
        let mut times = Vec::from_iter(rounds.iter().map(|round| round[side]));
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    });
    println!("{rounds:.2?}: medians of {copying:.2} s and {loading:.2} s, {:.2} times", loading / copying);
    assert!(loading <= 3.0 * copying);
}
