//! `warpweft bench`, and the script that alternates it with the peers.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::harness::{Folder, INPUT, assert_mentions, expect_status};

const WORKLOADS: &str = include_str!("data/workloads.json");
const HEADER: &str = "gpu,suite,case,peer,us,tera_ops_per_s,tera_bytes_per_s,kernel";

fn workloads() -> Folder {
    Folder::with_bytes(WORKLOADS.as_bytes())
}

fn bench(folder: &Folder, flags: &str) -> Command {
    folder.warpweft(&format!("bench {INPUT} --backend=cpu --output=out.csv {flags}"))
}

/// A column of out.csv, counted from the right since a device's name may hold commas.
fn column(folder: &Folder, name: &str) -> Vec<String> {
    let text = fs::read_to_string(folder.path("out.csv")).unwrap();
    assert_eq!(text.lines().next(), Some(HEADER));
    let place = HEADER.rsplit(',').position(|column| column == name).unwrap();
    text.lines().skip(1).map(|line| line.rsplit(',').nth(place).unwrap().into()).collect()
}

#[test]
fn every_case_is_timed_or_skipped_with_a_reason() {
    let folder = workloads();
    let printed = expect_status(&mut bench(&folder, "--also=decode:fp8,dense:mma"), 0);
    assert_mentions(&printed.stderr, &["w4a16 decode: skipped: quantised weights take f16, bf16 or f32"]);
    assert_mentions(&printed.stderr, &["ragged dense: skipped: only CUDA has the mma family"]);
    assert_eq!(column(&folder, "case"), ["dense", "experts", "mixed", "scores", "layer", "decode", "norm"]);
    assert_eq!(column(&folder, "peer"), ["warpweft-cpu"; 7]);
    let [us, rate] = ["us", "tera_ops_per_s"].map(|name| column(&folder, name)[0].parse::<f64>().unwrap());
    assert!((rate - 2.0 * 64.0 * 256.0 * 256.0 / us / 1e6).abs() < 1e-4, "{rate} in {us} us");
}

#[test]
fn suites_cases_and_types_take_lists() {
    let folder = workloads();
    expect_status(&mut bench(&folder, "--suite=grouped,w4a4 --type=f16,f32"), 0);
    let kernels = column(&folder, "kernel");
    assert_eq!(kernels.len(), 3);
    for (kernel, part) in kernels.iter().zip(["gemm_f16", "gemm_f32", "int4_s4"]) {
        assert_mentions(kernel, &[part]);
    }
    expect_status(&mut bench(&folder, "--case=layer,mixed"), 0);
    assert_eq!(column(&folder, "suite"), ["grouped", "w4a4"]);
    let printed = expect_status(&mut bench(&folder, "--case=mixed --type=mxfp4"), 1);
    assert_mentions(
        &printed.stderr,
        &["skipped: quantised weights are for the linear", "every case was skipped"],
    );
}

#[test]
fn experts_run_in_4_bits_and_softmax_as_logsumexp() {
    let folder = workloads();
    for (flags, parts) in [
        ("--case=experts,mixed --type=fp8", &["_narrow_span16_e4m3_e4m3_bf16"; 2][..]),
        ("--case=experts,decode --type=mxfp4", &["_w4a16_"; 2]),
        ("--case=experts,decode --type=w4a16,bf16", &["_w4a16_", "_gemm_bf16", "_w4a16_"]),
        ("--case=scores --gemm-alone --also=scores:bf16", &["_gemm_", "_softmax_"]),
        ("--case=scores --logsumexp --also=scores:f16", &["_logsumexp_", "_f16_f16_f16_"]),
    ] {
        expect_status(&mut bench(&folder, flags), 0);
        let kernels = column(&folder, "kernel");
        assert_eq!(kernels.len(), parts.len());
        kernels.iter().zip(parts).for_each(|(kernel, part)| assert_mentions(kernel, &[part]));
    }
}

#[test]
fn every_task_is_verified_and_timed_in_each_float_type() {
    let tasks = [
        "norm",
        "add-norm",
        "rope-halves",
        "rope-neighbours",
        "quantize-s4",
        "quantize-fp8",
        "quantize-fp8-blocks",
    ];
    let cases =
        tasks.map(|task| format!(r#"{{"name": "{task}", "task": "{task}", "rows": 9, "columns": 384}}"#));
    let folder = Folder::with_bytes(format!(r#"{{"rows": [{}]}}"#, cases.join(",")).as_bytes());
    // To a task, fp8 means bf16.
    expect_status(&mut bench(&folder, "--type=bf16,fp8,f32"), 0);
    assert_eq!(column(&folder, "case"), tasks.map(|task| [task; 2]).concat());
    assert_eq!(column(&folder, "kernel")[..2], ["rms_norm_bf16", "rms_norm_f32"]);
}

#[test]
fn bad_workloads_are_refused_before_any_work() {
    let case = |sizes| format!(r#"{{"w4a4": [{{"name": "x", {sizes}}}]}}"#);
    let rope = |sizes| format!(r#"{{"rows": [{{"name": "x", "task": "rope-halves", {sizes}}}]}}"#);
    for (text, flags, cause) in [
        (WORKLOADS.into(), "--case=dens", "no case is named 'dens'; there are dense,"),
        (WORKLOADS.into(), "--also=dens:f16", "--also names 'dens'"),
        (WORKLOADS.into(), "--also=dense", "CASE:gemm, CASE:mma or CASE:int8"),
        (WORKLOADS.replace("size\": 128", "size\": 0"), "", "a group size of 0"),
        (WORKLOADS.replace("size\": 128", "size\": -2"), "", "group_size must be positive or -1, not -2"),
        (WORKLOADS.into(), "--suite=dense", "ragged, grouped"),
        (WORKLOADS.replace("\"softmax\"", "\"softmux\""), "", "unknown field `softmux`"),
        (WORKLOADS.replace("experts", "dense"), "", "ragged dense is listed twice"),
        (
            WORKLOADS.replace("task\": \"norm", "task\": \"nrom"),
            "",
            "unknown variant `nrom`, expected one of `norm`",
        ),
        (WORKLOADS.replace("rows\": 5", "rows\": 0"), "", "rows norm: its matrix is empty"),
        (
            rope(r#""rows": 1, "columns": 96"#),
            "",
            "rows x: 96 columns are not a whole number of heads of 128",
        ),
        (rope(r#""rows": 9000000000, "columns": 128"#), "", "rows x: an extent is past"),
        (case(r#""m": 1, "n": 1"#), "", "missing field `k` at line 1"),
        (case(r#""m": 0, "n": 1, "k": 2"#), "", "w4a4 x has nothing to multiply"),
        (case(r#""m": 9000000, "n": 9000000, "k": 2"#), "", "w4a4 x: "),
    ] {
        let folder = Folder::with_bytes(text.as_bytes());
        assert_mentions(&expect_status(&mut bench(&folder, flags), 2).stderr, &[cause]);
        assert_eq!(folder.file_count(), 1);
    }
}

#[test]
fn a_group_size_of_minus_one_is_all_of_k() {
    let folder =
        Folder::with_bytes(br#"{"w4a16": [{"name": "x", "m": 1, "n": 8, "k": 72, "group_size": -1}]}"#);
    expect_status(&mut bench(&folder, ""), 0);
    assert_eq!(column(&folder, "case"), ["x"]);
}

#[test]
fn a_run_that_times_nothing_leaves_the_old_table() {
    let folder = workloads();
    fs::write(folder.path("out.csv"), "old").unwrap();
    for flags in ["--case=mixed --type=mxfp4", "--paced"] {
        expect_status(bench(&folder, flags).stdin(Stdio::null()), 1);
        assert_eq!((fs::read(folder.path("out.csv")).unwrap(), folder.file_count()), (b"old".into(), 2));
    }
}

#[test]
fn a_killed_run_keeps_its_rows() {
    let folder = workloads();
    let mut run = bench(&folder, "--paced").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    run.stdin.as_ref().unwrap().write_all(b"\n\n").unwrap();
    let events = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
    events.filter(|event| event.contains("\"timed\"")).nth(1).unwrap();
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!(column(&folder, "case"), ["dense", "experts"]);
    assert_eq!(folder.file_count(), 2);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
fn a_pipe_gets_each_row_once_and_a_full_disk_stops_no_case() {
    let folder = workloads();
    let to = |output| {
        folder.warpweft(&format!("bench {INPUT} --backend=cpu --case=layer,mixed --output={output}"))
    };
    let piped = expect_status(&mut to("/dev/stdout"), 0).stdout;
    assert_eq!([HEADER, ",warpweft-cpu,"].map(|part| piped.matches(part).count()), [1, 2]);
    let printed = expect_status(&mut to("/dev/full"), 1);
    assert_mentions(&printed.stdout, &["grouped mixed", "w4a4 layer"]);
    assert_mentions(&printed.stderr, &["error: cannot write /dev/full"]);
}

#[test]
fn names_cannot_break_the_table() {
    let folder = Folder::with_bytes(format!("\u{FEFF}{}", WORKLOADS.replace("mixed", "=1,2")).as_bytes());
    expect_status(&mut bench(&folder, "--suite=grouped"), 0);
    assert_mentions(
        &fs::read_to_string(folder.path("out.csv")).unwrap(),
        &[",grouped,\"'=1,2\",warpweft-cpu,"],
    );
}

#[test]
fn a_paced_run_times_nothing_without_a_turn() {
    let printed = expect_status(bench(&workloads(), "--paced").stdin(Stdio::null()), 1);
    assert_eq!(printed.stdout.trim(), r#"{"event":"ready"}"#);
}
