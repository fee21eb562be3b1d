//! The crate's layers import one way. Its CPU backend needs nothing that another crate lacks, and built so, can be opened
//! with each set of vector instructions.

#[path = "../backends/cpu/mod.rs"]
#[allow(unused_imports, reason = "the crate also lists its manifest")]
mod cpu;
#[path = "layers/vectors.rs"]
mod vectors;

use std::fs;
use std::path::{Path, PathBuf};

use warpweft::quant::WeightFormat;
use warpweft::verify::{Setup, Trial};
use warpweft::{DataType, Device, Operation, Problem, Scaling, Sizes};

/// Each row may import only the rows above it, and its own module.
const LAYERS: [&[&str]; 8] = [
    &["base"],
    &["spec"],
    &["backend"],
    &["planner", "backends"],
    &["api"],
    &["layers"],
    &["checkpoint", "verify"],
    &["cli"],
];

/// The Rust files of a module, less those that only tests use.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let shipped = entries.filter(|path| path.file_stem().is_some_and(|stem| stem != "tests"));
    let files = shipped.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// What follows each `crate::` in the code that comes before a file's own tests.
fn imports(source: &str) -> Vec<&str> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let paths =
        code.lines().flat_map(|line| line.split("//").next().unwrap_or_default().split("crate::").skip(1));
    paths
        .map(|path| path.split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default())
        .collect()
}

#[test]
fn each_layer_imports_only_those_above_it() {
    let (root, mut faults) = (Path::new(env!("CARGO_MANIFEST_DIR")), Vec::new());
    for (row, modules) in LAYERS.iter().enumerate() {
        for &module in *modules {
            let folder = if module == "backends" { root.join(module) } else { root.join("src").join(module) };
            let allowed = [&LAYERS[..row].concat()[..], &[module]].concat();
            for file in sources(&folder) {
                let source = fs::read_to_string(&file).unwrap();
                let is_outside = file.starts_with(root.join("backends/cpu"));
                let strays =
                    imports(&source).into_iter().filter(|name| is_outside || !allowed.contains(name));
                faults.extend(strays.map(|name| format!("{} imports crate::{name}", file.display())));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn every_module_is_in_a_layer() {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.retain(|name| !LAYERS.concat().contains(&name.as_str()));
    names.sort();
    assert_eq!(names, ["lib.rs", "main.rs"]);
}

#[test]
fn the_cpu_backend_works_from_outside_the_crate() {
    let device = Device::from_backend(cpu::Cpu::open().unwrap());
    let problem = |operation, input| Problem::new(operation, input, [[3, 40, 70, 64]]);
    for problem in [
        problem(Operation::Softmax, DataType::BF16).sizes(Sizes::MaskedRows).causal(),
        problem(Operation::W4A16, DataType::F16).weights(WeightFormat::grouped(24)).sizes(Sizes::RaggedRows),
        problem(Operation::Narrow, DataType::E2M1).a_scales(Scaling::MX),
        Problem::new(Operation::Quantize, DataType::F32, [[5, 1, 33]]),
    ] {
        let mut trial = Trial::new(&device, &problem, &Setup::new()).unwrap();
        device.run(trial.groups()).unwrap();
        let report = trial.check().unwrap();
        assert!(report.passed(), "{problem:?}: {report}");
    }
}
