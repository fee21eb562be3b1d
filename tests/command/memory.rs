//! Under a limit on its memory, the command runs in about that of its operands, or refuses with the reason.
#![cfg(target_os = "linux")]

use std::process::Command;

use safetensors::Dtype::F32;
use warpweft::verify::{Distribution, Method, Reference, Setup, Trial};
use warpweft::{DataType, Device, Gemm, Operation, Problem, Scaling};

use crate::harness::*;

/// The command on the CPU, with `megabytes` for its data. That leaves out its code and unused address space.
fn limited(megabytes: usize, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit -d {} && exec "$0" {arguments} --backend=cpu"#, megabytes << 10)]);
    command.arg(env!("CARGO_BIN_EXE_warpweft")).env("RAYON_NUM_THREADS", "2");
    command
}

fn run(folder: &Folder, megabytes: usize) -> Command {
    let mut command = limited(megabytes, &format!("run grouped {INPUT} {OUTPUT}"));
    command.current_dir(folder.path(""));
    command
}

fn profile(megabytes: usize, flags: &str) -> Command {
    limited(megabytes, &format!("profile --profiling-enabled=false {flags}"))
}

fn counting(name: &str, shape: &[usize]) -> Tensor {
    tensor(name, F32, shape, &Vec::from_iter((0..shape.iter().product()).map(|at: usize| at as f32)))
}

#[test]
fn an_output_is_held_once_or_refused() {
    const SIDE: usize = 3500;
    let folder = Folder::with(&[counting("a.0", &[SIDE, 1]), counting("b.0", &[SIDE, 1])]);
    assert_mentions(
        &expect_status(&mut run(&folder, 40), 1).stderr,
        &["'d.0'", "cannot allocate 49000000 bytes"],
    );
    assert_eq!(folder.file_count(), 1);

    expect_status(&mut run(&folder, 80), 0);
    let products = (0..SIDE * SIDE).map(|at| ((at / SIDE * (at % SIDE)) as f32).to_le_bytes());
    assert!(products.eq(folder.output()[0].bytes.as_chunks::<4>().0.iter().copied()));
}

#[test]
fn an_input_is_held_once() {
    let [m, k] = [3000, 4001];
    let mut last_column = vec![0.0; k];
    last_column[k - 1] = 1.0;
    let folder = Folder::with(&[counting("a.0", &[m, k]), tensor("b.0", F32, &[1, k], &last_column)]);
    expect_status(&mut run(&folder, 80), 0);
    let expected = Vec::from_iter((1..=m).map(|row| (row * k - 1) as f32));
    assert_eq!(folder.output(), [tensor("d.0", F32, &[m, 1], &expected)]);
}

#[test]
fn long_lines_are_verified_in_bounded_memory() {
    for flags in ["--operation=Gemm --m=2 --n=2 --k=2000000", "--operation=Gemm --m=1 --n=3000000 --k=1"] {
        assert_mentions(&expect_status(&mut profile(96, flags), 0).stdout, &["1 passed"]);
    }
}

#[test]
fn a_profile_that_cannot_fit_is_refused() {
    let printed = expect_status(&mut profile(96, "--operation=Gemm --m=16 --n=16 --k=30000000"), 2);
    assert_mentions(&printed.stderr, &["cannot fit", "96.00 MiB"]);
    // These operands fit, but a softmax is judged a whole row at a time.
    let printed = expect_status(&mut profile(96, "--operation=GemmSoftmax --m=1 --n=3000000 --k=1"), 1);
    assert_mentions(&printed.stdout, &["that verifying this problem takes"]);
}

/// More than the verifier widens at once.
const LONG: usize = 70_016;

#[test]
fn the_verifier_passes_long_lines_of_every_encoding() {
    let device = Device::open("cpu").unwrap();
    for shape in [[3, 3, LONG], [2, LONG, 8]] {
        let problem = |operation, input| Problem::new(operation, input, [shape]);
        for problem in [
            problem(Operation::W4A16, DataType::F16),
            problem(Operation::Int4, DataType::S4),
            problem(Operation::Narrow, DataType::E4M3).a_scales(Scaling::MX).b_scales(Scaling::MX),
        ] {
            let setup = Setup::new().distribution(Distribution::SmallIntegers);
            let mut trial = Trial::new(&device, &problem, &setup).unwrap();
            device.run(trial.groups()).unwrap();
            for method in [Method::Full, Method::Randomised] {
                let report = trial.check_by(method).unwrap();
                assert!(report.passed(), "{problem:?}: {report}");
            }
        }
    }
}

#[test]
fn the_verifier_sees_the_last_term_of_a_long_sum() {
    const ROWS: usize = 12;
    let device = Device::open("cpu").unwrap();
    let ones = device.upload(&vec![1.0f32; ROWS * LONG], [ROWS, LONG]).unwrap();
    let mut d = device.zeros(DataType::F32, [ROWS, ROWS]).unwrap();
    let reference = Reference::capture(Gemm::new(&ones, ones.t(), &mut d)).unwrap();
    for missing_terms in [0, 1] {
        let mut sums = [LONG as f32; ROWS * ROWS];
        sums[5 * ROWS] -= missing_terms as f32;
        d.write(&sums).unwrap();
        for method in [Method::Full, Method::Randomised] {
            let report = reference.check_by(Gemm::new(&ones, ones.t(), &mut d), method).unwrap();
            assert_eq!(report.passed(), missing_terms == 0, "{report}");
        }
    }
}

#[test]
fn a_large_transposed_view_is_read_in_order() {
    let [rows, columns] = [2100, 2101];
    let device = Device::open("cpu").unwrap();
    let matrix = device.upload(&Vec::from_iter(0..(rows * columns) as i32), [rows, columns]).unwrap();
    let expected = (0..rows * columns).map(|at| (at % rows * columns + at / rows) as i32);
    assert!(expected.eq(matrix.t().read::<i32>().unwrap()));
}
