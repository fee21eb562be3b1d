//! The example on a tiny model, and its downloads from a server on this machine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::thread;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use warpweft::quant::unpack_s4;

use super::*;
use crate::hub::{Hub, Source};
use crate::model::is_needed;

const TINY_MODEL: [(&str, [usize; 2]); 8] = [
    ("embed_tokens", [50, 24]),
    ("layers.0.self_attn.q_proj", [24, 24]),
    ("layers.0.self_attn.k_proj", [8, 24]),
    ("layers.0.self_attn.v_proj", [8, 24]),
    ("layers.0.self_attn.o_proj", [24, 24]),
    ("layers.0.mlp.gate_proj", [41, 24]),
    ("layers.0.mlp.up_proj", [41, 24]),
    ("layers.0.mlp.down_proj", [24, 41]),
];

/// What the example prints for a model with these weights.
fn output(weights: &[(&str, [usize; 2])]) -> Result<String> {
    let bytes = Vec::from_iter((0..50 * 24).flat_map(|index| (index as f32).sin().to_le_bytes()));
    let views = weights.iter().map(|&(name, [rows, columns])| {
        let view = TensorView::new(Dtype::F32, vec![rows, columns], &bytes[..4 * rows * columns]);
        (format!("model.{name}.weight"), view.unwrap())
    });
    let (folder, mut out) = (tempfile::tempdir()?, Vec::new());
    safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors"))?;
    let command = ["real_weights", "--backend=cpu", "--tokens=5", folder.path().to_str().unwrap()];
    run(&Arguments::try_parse_from(command)?, &mut out)?;
    Ok(String::from_utf8(out)?)
}

/// A hub whose server gives these responses, one to a connection, and then is gone.
fn hub(cache: &Path, responses: Vec<String>) -> Hub {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (response, stream) in responses.iter().zip(listener.incoming().flatten()) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            (&stream).write_all(response.as_bytes()).unwrap();
        }
    });
    let agent = ureq::Agent::config_builder().proxy(None).build().into();
    Hub { agent, endpoint, cache: cache.into(), token: None }
}

fn response(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn a_tiny_model_passes_all_three_operations() -> Result<()> {
    let table = output(&TINY_MODEL)?;
    assert_eq!(table.matches("passed").count(), 3, "{table}");
    Ok(())
}

#[test]
fn a_missing_or_empty_weight_is_named() {
    let empty = [&TINY_MODEL[..7], &[("layers.0.mlp.down_proj", [24, 0])]].concat();
    for weights in [&TINY_MODEL[..7], &empty] {
        let error = output(weights).unwrap_err();
        assert!(format!("{error:#}").contains("down_proj"), "{error:#}");
    }
}

#[test]
fn each_row_is_quantised_by_its_own_scale() -> Result<()> {
    let levels = products::quantize(&Device::open("cpu")?, &[0.7, -0.3, 20.0, -70.0, 0.0, 0.0], [3, 2])?;
    assert_eq!(unpack_s4(&levels.read_bytes()?, [3, 2])?, [7, -3, 2, -7, 0, 0]);
    Ok(())
}

#[test]
fn a_download_is_kept_only_when_whole() -> Result<()> {
    let cache = tempfile::tempdir()?;
    let whole = response(200, "weights");
    let hub = hub(cache.path(), vec![whole[..whole.len() - 3].into(), whole]);
    assert!(hub.fetch("owner/model", "file").is_err());
    // The server answers only the first of these.
    for _ in 0..2 {
        assert_eq!(fs::read(hub.fetch("owner/model", "file")?.unwrap())?, b"weights");
    }
    Ok(())
}

#[test]
fn only_the_needed_shards_are_downloaded() -> Result<()> {
    let cache = tempfile::tempdir()?;
    let index = r#"{"weight_map": {"model.layers.9.mlp.up_proj.weight": "one", "lm_head.weight": "two"}}"#;
    let hub = hub(cache.path(), vec![response(404, ""), response(200, index), response(200, "head")]);
    let source = Source::Hub(hub, "owner/model".into());
    assert_eq!(source.weight_files(is_needed)?, [cache.path().join("owner--model/two")]);
    Ok(())
}

#[test]
fn bad_names_and_refusals_are_explained() -> Result<()> {
    let cache = tempfile::tempdir()?;
    let hub = hub(cache.path(), vec![response(401, "")]);
    for (model, file, explanation) in [
        ("../model", "file", "model name"),
        ("a/b", "../file", "name of a file"),
        ("a/b", "file", "HF_TOKEN"),
    ] {
        let error = hub.fetch(model, file).unwrap_err();
        assert!(error.to_string().contains(explanation), "{error}");
    }
    Ok(())
}
