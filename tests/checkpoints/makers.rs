//! Each maker's layer, opened as a model with its config.

use std::fs;

use warpweft::quant::{Codes, Model};
use warpweft::{DataType, Device, Scaling};

use crate::{Checkpoint, assert_refused, config_of, data, folder, values};

/// Every fixture that has a config.
fn fixtures() -> Vec<String> {
    let names =
        fs::read_dir(data("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    Vec::from_iter(names.filter_map(|name| name.strip_suffix(".json").map(String::from)))
}

#[test]
fn every_layer_is_what_its_maker_dequantises() {
    let device = Device::open("cpu").unwrap();
    assert_eq!(fixtures().len(), 28);
    for name in fixtures() {
        let fixture = Checkpoint::fixture(&name);
        let layer =
            fixture.layer(&config_of(&name), "layer").unwrap_or_else(|error| panic!("{name}: {error}"));
        let ((shape, expected), found) = (fixture.expected(), values(&layer));
        assert_eq!((layer.weights()[0].shape(), found.len()), (shape, expected.len()), "{name}");
        // ModelOpt multiplies NVFP4's two scales first, which rounds in another place.
        let tolerance = if name == "modelopt-nvfp4" { 2.0 * f32::EPSILON } else { 0.0 };
        assert!(found.iter().zip(&expected).all(|(x, y)| (x - y).abs() <= y.abs() * tolerance), "{name}");
        assert!(layer.weights()[0].format().codes().bits() <= 8, "{name} was widened");
        assert_eq!(device.upload_weights(layer.weights(), DataType::F16).unwrap().shape(), layer.shape());
    }
}

#[test]
fn modelopts_config_may_lie_in_a_file_of_its_own() {
    let (tensors, config) = (Checkpoint::fixture("modelopt-nvfp4").to_bytes(), config_of("modelopt-nvfp4"));
    let folder = folder(&[
        ("model.safetensors", &tensors),
        ("config.json", b"{}"),
        ("hf_quant_config.json", config.as_bytes()),
    ]);
    let layer = Model::open(folder.path()).unwrap().layer("layer").unwrap();
    assert_eq!(layer.weights()[0].format().codes(), Codes::E2M1);
}

#[test]
fn an_fp8_layer_keeps_its_values_and_its_blocks_as_a_narrow_matrix() {
    let narrow = |name| Checkpoint::fixture(name).layer(&config_of(name), "layer").unwrap().to_narrow();
    for (name, scaling) in [
        ("fp8-tensor", Scaling::PER_LINE),
        ("fp8-block", Scaling::blocks(4, 32)),
        ("compressed-tensors-fp8-channel", Scaling::PER_LINE),
        ("compressed-tensors-fp8-block", Scaling::blocks(4, 64)),
        ("modelopt-mxfp8", Scaling::blocks(1, 32)),
    ] {
        let matrix = narrow(name).unwrap();
        assert_eq!(
            (matrix.scaling(), matrix.dequantize().unwrap()),
            (scaling, Checkpoint::fixture(name).expected().1)
        );
    }
    assert_refused(narrow("modelopt-nvfp4"), &["needs e4m3", "e2m1"]);
}

#[test]
fn scales_that_do_not_fit_or_are_not_finite_are_refused() {
    let read = |name, shape: &[usize], scale| {
        let fixture = Checkpoint::fixture(name).floats("layer.weight_scale_inv", shape, &[scale]);
        fixture.layer(&config_of(name), "layer")
    };
    assert_refused(read("fp8-block", &[3, 2], 1.0), &["'layer.weight_scale_inv'", "must be [2, 3]"]);
    assert_refused(read("fp8-tensor", &[2, 3], 1.0), &["'layer.weight_scale_inv'", "must be [8, 1]"]);
    assert_refused(read("fp8-block", &[2, 3], f32::NAN), &["'layer'", "not finite"]);
}
