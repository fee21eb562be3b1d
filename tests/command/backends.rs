//! `compare`, `devices`, and the choice of a backend.

use std::io;

use safetensors::Dtype::F32;
use warpweft::Device;

use crate::harness::*;

const OPERATIONS: [&str; 3] = ["grouped", "softmax", "int4"];

/// The operation, the backend and the verdict of each row of `compare`'s table.
fn verdicts(stdout: &str) -> Vec<[&str; 3]> {
    let lines = stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows = lines.filter(|words| words.first().is_some_and(|first| OPERATIONS.contains(first)));
    rows.map(|words| [words[0], words[1], words[words.len() - 1]]).collect()
}

fn small_input() -> Folder {
    Folder::with(&[ones("a.0", F32, &[1, 3]), ones("b.0", F32, &[1, 3])])
}

#[test]
fn the_bare_command_verifies_every_backend_and_skips_the_absent() {
    let available = available_backends();
    let verdict = |backend| if available.contains(&backend) { "passed" } else { "skipped" };
    let rows = |operation| {
        Device::backend_names().iter().map(move |&backend| [operation, backend, verdict(backend)])
    };
    let stdout = expect_status(&mut warpweft(""), 0).stdout;
    assert_eq!(verdicts(&stdout), Vec::from_iter(OPERATIONS.into_iter().flat_map(rows)), "{stdout}");
    assert_mentions(&stdout, &["MxNxK", " ms", "FLOP/s", "max error"]);
    for backend in Device::backend_names().iter().filter(|backend| !available.contains(backend)) {
        assert_mentions(&stdout, &[&format!("{backend}  skipped: ")]);
    }
}

#[test]
fn compare_keeps_to_a_named_backend() {
    let mut by_variable = warpweft("compare");
    by_variable.env("WARPWEFT_BACKEND", "cpu");
    for mut command in [warpweft("compare --backend=cpu"), warpweft("--backend CPU"), by_variable] {
        let stdout = expect_status(&mut command, 0).stdout;
        assert_eq!(verdicts(&stdout), OPERATIONS.map(|operation| [operation, "cpu", "passed"]), "{stdout}");
    }
}

#[test]
fn devices_describes_each_backend_and_the_choice() {
    let stdout = expect_status(without_cuda(&mut warpweft("devices")), 0).stdout;
    assert_mentions(
        &stdout,
        &["cuda: unavailable", "NVRTC", "wgpu: ", "auto: picks ", "passed over  cuda: "],
    );
    assert_mentions(&stdout, &[&format!("cpu: {}", Device::open("cpu").unwrap().info().name)]);

    let stdout = expect_status(warpweft("devices").env("WARPWEFT_BACKEND", "cpu"), 0).stdout;
    assert_mentions(&stdout, &["auto: picks cpu, because WARPWEFT_BACKEND names it"]);
}

#[test]
fn the_variable_overrides_auto_but_not_a_named_backend() {
    let folder = small_input();
    for backend in available_backends() {
        let printed = expect_status(folder.run("grouped --backend=auto").env("WARPWEFT_BACKEND", backend), 0);
        assert_mentions(&printed.stderr, &[&format!("running on {backend}")]);
    }
    let printed = expect_status(folder.run("grouped --backend=cpu").env("WARPWEFT_BACKEND", "wgpu"), 0);
    assert_mentions(&printed.stderr, &["running on cpu"]);
}

#[test]
fn a_bad_or_unavailable_name_in_the_variable_is_an_error() {
    let folder = small_input();
    for (name, status) in [("metal", 2), ("cuda", 1)] {
        for mut command in [warpweft("compare"), warpweft("devices"), folder.run("grouped")] {
            let printed = expect_status(without_cuda(&mut command).env("WARPWEFT_BACKEND", name), status);
            assert_mentions(&printed.stderr, &[&format!("WARPWEFT_BACKEND={name}")]);
        }
    }
}

#[test]
fn a_named_backend_that_cannot_open_is_never_a_fallback() {
    let folder = small_input();
    for mut command in [warpweft("compare"), warpweft("devices"), folder.run("grouped")] {
        let printed = expect_status(without_cuda(command.arg("--backend=cuda")), 1);
        assert_mentions(&printed.stderr.to_lowercase(), &["error: ", "cuda"]);
        assert_eq!((printed.stdout.as_str(), folder.file_count()), ("", 1));
    }
}

#[test]
fn without_cuda_the_next_backend_runs_and_says_why() {
    let folder = small_input();
    let printed = expect_status(without_cuda(&mut folder.run("grouped")), 0);
    assert_mentions(&printed.stderr, &["passed over cuda: ", "running on "]);
    assert_eq!(folder.output(), [tensor("d.0", F32, &[1, 1], &[3.0])]);
}

#[test]
fn a_number_chooses_among_a_backends_devices() {
    for backend in available_backends() {
        let printed = expect_status(&mut warpweft(&format!("devices --backend={backend}:0")), 0);
        assert_mentions(&printed.stdout, &[&format!("{backend}: ")]);
        let printed = expect_status(&mut warpweft(&format!("devices --backend={backend}:99")), 1);
        assert_mentions(
            &printed.stderr,
            &[&format!("there is no {backend}:99; this machine has {backend}:0 (")],
        );
    }
    for (name, words) in [("cpu:one", "a device's number"), ("cpu:", "a device's number"), ("tpu:0", "tpu")] {
        assert_mentions(
            &expect_status(&mut warpweft(&format!("devices --backend={name}")), 2).stderr,
            &[words],
        );
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = small_input();
    for mut command in
        [warpweft("devices"), warpweft("--backend=cpu"), warpweft("--help"), folder.run("grouped")]
    {
        let (_, writer) = io::pipe().unwrap();
        expect_status(command.stdout(writer.try_clone().unwrap()).stderr(writer), 0);
    }
}
