//! `benches/compare.py`, which races `warpweft bench` against peers or against another build.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::harness::{Folder, INPUT, Printed, assert_mentions, expect_status};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const WORKLOADS: &str = include_str!("data/workloads.json");
const TWO_CASES: &str = r#"{
    "ragged": [{"name": "dense", "n": 8, "k": 8, "rows": [8]}],
    "w4a4": [{"name": "layer", "m": 8, "n": 8, "k": 8}]
}"#;
const A_TASK: &str = r#"{"rows": [{"name": "norm", "task": "norm", "rows": 4096, "columns": 4096}]}"#;
const ON_THE_CPU: &str = "--warpweft=./real --backend=cpu";

/// A folder with the command as `real`, and with fakes of it.
fn folder_with(workloads: &str) -> Folder {
    let folder = Folder::with_bytes(workloads.as_bytes());
    symlink(env!("CARGO_BIN_EXE_warpweft"), folder.path("real")).unwrap();
    for name in ["us", "slow", "picky", "old"] {
        symlink(format!("{ROOT}/tests/command/data/fake_bench.py"), folder.path(name)).unwrap();
    }
    folder
}

#[track_caller]
fn compare(folder: &Folder, flags: &str, status: i32) -> Printed {
    let mut command = Command::new("python3");
    command.args(["-B", &format!("{ROOT}/benches/compare.py"), "--workloads", INPUT]);
    command.args(["--peer-module=fake_peers", "--output=out.csv"]).args(flags.split(' '));
    command.current_dir(folder.path("")).env("PYTHONPATH", format!("{ROOT}/tests/command/data"));
    expect_status(&mut command, status)
}

fn read(folder: &Folder, name: &str) -> String {
    fs::read_to_string(folder.path(name)).unwrap()
}

/// The peer column of out.csv, counted from the right since a device's name may hold commas.
fn sides(folder: &Folder) -> Vec<String> {
    read(folder, "out.csv").lines().skip(1).map(|line| line.rsplit(',').nth(5).unwrap().into()).collect()
}

fn turns(folder: &Folder) -> String {
    read(folder, "turns.log").trim().replace('\n', " ")
}

#[test]
fn equal_sides_tie_on_a_device_that_starts_cold_and_slows_down() {
    let folder = folder_with(TWO_CASES);
    assert_mentions(&compare(&folder, "--warpweft=./us", 0).stdout, &["1.00 dense", "1.00 layer"]);
    // Each case is set up, then warmed up, then raced.
    let expected = ["us peer", "peer us", "us peer peer us", "us peer", "us peer", "peer us us peer"];
    assert_eq!(turns(&folder), expected.join(" "));
}

#[test]
fn two_builds_take_turns_in_both_orders() {
    let folder = folder_with(TWO_CASES);
    fs::write(folder.path("turns.log"), "earlier\n").unwrap();
    let printed = compare(&folder, "--warpweft=./us --against=./slow", 0);
    assert_eq!(turns(&folder), "earlier us slow slow us slow us us slow");
    for printed in [printed, compare(&folder, "--redraw=out.csv", 0)] {
        assert_mentions(&printed.stdout, &["the other build", "2.00 dense", "2.00 layer"]);
    }
}

#[test]
fn losing_a_case_that_the_other_build_runs_is_a_failure() {
    let folder = folder_with(TWO_CASES);
    let printed = compare(&folder, "--warpweft=./picky --against=./us", 1);
    assert_mentions(&printed.stderr, &["w4a4 layer: only the other build runs it"]);
    compare(&folder, "--warpweft=./us --against=./picky --rounds=2", 0);
    assert_eq!(sides(&folder), ["other-build", "warpweft-fake", "warpweft-fake"]);
}

#[test]
fn a_suite_that_the_other_build_lacks_is_skipped() {
    let folder = folder_with(WORKLOADS);
    let printed = compare(&folder, "--warpweft=./us --against=./old --suite=w4a4,rows", 0);
    assert_mentions(&printed.stderr, &["rows: skipped, as the other build has no such suite"]);
    assert_eq!(sides(&folder), ["other-build", "warpweft-fake"]);
    let printed = compare(&folder, "--warpweft=./us --against=./old --suite=rows", 2);
    assert_mentions(&printed.stderr, &["none of the chosen suites"]);
}

#[test]
fn a_task_is_held_to_a_copys_rate_and_not_its_time() {
    // In the same time, ours moves 3 bytes and the copy 4.
    let folder = folder_with(A_TASK);
    for flags in ["--warpweft=./us", "--redraw=out.csv"] {
        assert_mentions(&compare(&folder, flags, 0).stdout, &["0.75 norm", "0.80, 0.80: MISSED"]);
    }
    fs::write(folder.path("out.csv"), "gpu,suite,case,peer,us\nG,rows,norm,torch-copy,1").unwrap();
    assert_mentions(&compare(&folder, "--redraw=out.csv", 2).stderr, &["line 2: '' is not a rate"]);
}

#[test]
fn each_type_of_a_task_gets_a_copy_of_that_type() {
    let folder = folder_with(WORKLOADS);
    compare(&folder, &format!("{ON_THE_CPU} --suite=rows --type=bf16,f32"), 0);
    let copied = |line: &str| {
        let cells: Vec<_> = line.rsplit(',').collect();
        [cells[2], cells[4]].map(|cell| cell.parse::<f64>().unwrap()).iter().product::<f64>() * 1e6
    };
    let table = read(&folder, "out.csv");
    let bytes = table.lines().filter(|line| line.contains("torch-copy")).map(|line| copied(line).round());
    assert_eq!(Vec::from_iter(bytes), [4.0, 8.0]);
}

#[test]
fn a_case_that_is_the_same_in_two_types_gets_one_time() {
    let folder = folder_with(TWO_CASES);
    compare(&folder, "--warpweft=./us --against=./slow --type=bf16,w4a16", 0);
    assert_eq!(sides(&folder), ["other-build", "warpweft-fake"].repeat(2));
}

#[test]
fn the_command_races_itself_on_every_suite() {
    let folder = folder_with(WORKLOADS);
    let printed = compare(&folder, &format!("{ON_THE_CPU} --against=./real"), 0);
    let summary = printed.stdout.lines().filter(|line| line.contains("the other build"));
    let suites: Vec<_> = summary.filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(suites, ["ragged", "grouped", "softmax", "w4a4", "w4a16", "rows"]);

    let table = read(&folder, "out.csv");
    for (flag, cause) in [("--case=dens", "no case is named 'dens'"), ("--type=f61", "'f61'")] {
        let printed = compare(&folder, &format!("{ON_THE_CPU} --against=./real {flag}"), 2);
        assert_mentions(&printed.stderr, &[cause]);
        assert_eq!(read(&folder, "out.csv"), table);
    }
}

#[test]
fn the_race_outlasts_a_failing_peer() {
    let folder = folder_with(WORKLOADS);
    let printed = compare(&folder, &format!("{ON_THE_CPU} --case=mixed,layer"), 1);
    assert_mentions(&printed.stderr, &["grouped mixed: the peers failed: out of order"]);
    assert_eq!(sides(&folder), ["warpweft-cpu", "warpweft-cpu-f16", "cublaslt-int8", "warpweft-cpu"]);
    assert!(folder.path("out.svg").exists());
}

#[test]
fn each_form_that_a_target_needs_is_raced_with_its_own_peers() {
    let folder = folder_with(&WORKLOADS.replace("scores", "vocab-llama"));
    let printed = compare(&folder, &format!("{ON_THE_CPU} --case=experts,vocab-llama"), 0);
    assert_mentions(&printed.stdout, &["4-bit experts", "our bf16", "0.91, 0.91: met", "workspace"]);
    let expected = [
        "cutlass-grouped-bf16 us",
        "cutlass-grouped-bf16 us-f16",
        "cutlass-grouped-fp8-rowwise us-fp8",
        "cutlass-grouped-bf16 us-mxfp4",
        "cutlass-grouped-bf16 us-w4a16",
        "torch-eager torch-compile cublas-gemm-alone us",
        "cublas-gemm-alone us-logsumexp",
    ];
    let mut expected: Vec<_> = expected.iter().flat_map(|race| race.split(' ')).collect();
    let mut found: Vec<_> = sides(&folder).iter().map(|side| side.replace("warpweft-cpu", "us")).collect();
    expected[10..13].sort();
    found[10..13].sort();
    assert_eq!(found, expected);
}

const TABLE: &str = "gpu,suite,case,peer,us
G,ragged,dense,warpweft-cpu,176.999
G,ragged,dense,cublas-loop-bf16,1769.99
";

#[track_caller]
fn redraw(table: &str, status: i32) -> Printed {
    let folder = folder_with(TWO_CASES);
    fs::write(folder.path("out.csv"), table).unwrap();
    let printed = compare(&folder, "--redraw=out.csv", status);
    if status == 0 {
        assert_mentions(&read(&folder, "out.svg"), &["10.00×"]);
    }
    printed
}

#[test]
fn a_table_is_redrawn_as_a_spreadsheet_saves_it() {
    for table in [
        TABLE.into(),
        TABLE.to_uppercase(),
        TABLE.replace("176.999", "1.76999E+02"),
        TABLE.replace("1769.99", "\"1,769.99\""),
        TABLE.replace(',', ";").replace('.', ",").replace("1769", "1.769"),
        format!("\u{FEFF}Times\r\n\r\n{},,,,\r\n", TABLE.replace(',', " , ").replace('\n', "\r\n")),
    ] {
        assert_mentions(&redraw(&table, 0).stdout, &["10.00 dense"]);
    }
}

#[test]
fn a_peer_counts_only_for_the_side_that_it_was_raced_beside() {
    let table = TABLE.replace(",us", ",us,beside").replace("1769.99", "1769.99,warpweft-cpu")
        + "G,ragged,dense,warpweft-cpu-f16,100\nG,ragged,dense,cublas-loop-bf16,300,warpweft-cpu-f16\n";
    assert_mentions(&redraw(&table, 0).stdout, &["10.00 dense", "3.00 dense"]);
}

#[test]
fn no_row_is_dropped_or_misread_in_silence() {
    for (row, status, cause) in [
        ("G,raged,dense,cublas-bf16,1", 2, "line 4: no suite is named 'raged'"),
        ("G,ragged,dense,cublas-bf16,\"1,769\"", 2, "line 4: the comma in '1,769' is ambiguous"),
        ("G,ragged,dense,cublas-bf16,nan", 2, "line 4: 'nan' is not a time"),
        ("G,ragged,dense,warpweft-cpu,5", 2, "line 4: an earlier line has another time"),
        ("G,ragged,dens,cublas-bf16,1", 0, "line 4: left out, as the workloads have no case 'dens'"),
    ] {
        assert_mentions(&redraw(&format!("{TABLE}{row}"), status).stderr, &[cause]);
    }
}

#[test]
fn random_shapes_are_charted_by_their_rows() {
    let script = format!("{ROOT}/benches/random_shapes.py");
    let shapes = expect_status(Command::new("python3").args(["-B", &script, "--count=3"]), 0).stdout;
    let folder = folder_with(&shapes);
    compare(&folder, "--warpweft=./slow --against=./us --by-rows", 0);
    assert_mentions(&read(&folder, "out.svg"), &["slower on the 3 of 3", "by the rows of A"]);
    let refused = compare(&folder_with(TWO_CASES), "--warpweft=./us --by-rows", 2);
    assert_mentions(&refused.stderr, &["linear suite"]);
}
