//! Which backends must open on this machine, so that no suite passes by skipping one.

use std::process::Command;

pub fn must_open(backend: &str) -> bool {
    match backend {
        "cuda" => cfg!(feature = "cuda") && has_ampere_or_later(),
        "wgpu" => cfg!(feature = "wgpu"),
        _ => true,
    }
}

fn has_ampere_or_later() -> bool {
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    let printed = Command::new("nvidia-smi").args(query).output().map(|output| output.stdout);
    let printed = String::from_utf8(printed.unwrap_or_default()).unwrap_or_default();
    printed.lines().any(|line| line.trim().parse().is_ok_and(|capability: f32| capability >= 8.0))
}
