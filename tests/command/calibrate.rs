//! `warpweft calibrate`, and the rates that it leaves in a tuning file.

use std::fs;

use warpweft::{DataType, Device, Operation, Options, Problem, Tuning};

use crate::harness::{Folder, INPUT, assert_mentions, expect_status};

const TIMES: &str = include_str!("../formats/times-1.csv");

fn refit(folder: &Folder, status: i32) -> String {
    let arguments = format!("calibrate --backend=cpu --refit={INPUT} --output=tuning.json");
    let printed = expect_status(&mut folder.warpweft(&arguments), status);
    printed.stdout + &printed.stderr
}

fn tuning(folder: &Folder) -> Tuning {
    Tuning::load(folder.path("tuning.json")).unwrap()
}

#[test]
fn a_sweep_and_a_refit_of_its_times_give_the_same_rates() {
    let folder = Folder::with_bytes(b"");
    let sweep =
        format!("calibrate --backend=cpu --kind=router --shapes=10 --times={INPUT} --output=tuning.json");
    assert_mentions(&expect_status(&mut folder.warpweft(&sweep), 0).stdout, &["router", "after"]);
    let swept = tuning(&folder);
    assert_mentions(&swept.to_json().unwrap(), &["cpu_simd_softmax", "ops_per_ns"]);
    fs::remove_file(folder.path("tuning.json")).unwrap();
    refit(&folder, 0);
    assert_eq!(tuning(&folder), swept);
}

/// In the sample, the kernel that the planner prefers for large products is by far the slowest.
#[test]
fn the_planner_follows_the_rates_and_the_file_keeps_its_winners() {
    let folder = Folder::with_bytes(TIMES.as_bytes());
    fs::write(folder.path("tuning.json"), include_str!("../formats/tuning-1-cpu.json")).unwrap();
    refit(&folder, 0);
    assert_mentions(&tuning(&folder).to_json().unwrap(), &["sizes=LiveShapes"]);
    let (device, problem) =
        (Device::open("cpu").unwrap(), Problem::new(Operation::Gemm, DataType::BF16, [[2048; 3]]));
    let tile = |options| device.with_options(options).select(&problem).unwrap().kernel.tile;
    assert_ne!(tile(Options::new().tuning(tuning(&folder))), tile(Options::new()));
}

#[test]
fn a_table_as_a_spreadsheet_saves_it_gives_the_same_rates() {
    let cells = TIMES.replace('\n', "\r\n").replace(',', ", ").replace("format", "Format");
    let saved = format!("\u{feff}{cells} \r\n,,,,,,,,,,\r\n");
    let [clean, saved] = [TIMES, &saved].map(|text| Folder::with_bytes(text.as_bytes()));
    assert_eq!(refit(&clean, 0), refit(&saved, 0));
    assert_eq!(tuning(&clean), tuning(&saved));
}

#[test]
fn a_bad_table_is_refused_and_writes_nothing() {
    let header = TIMES.lines().next().unwrap();
    for (row, cause) in [
        ("2,linear,1,8,8,8,any,32,1,0,5", "format 2"),
        ("1,cubic,1,8,8,8,any,32,1,0,5", "no kind 'cubic'"),
        ("1,linear,1,8,8,8,any,32,1,0,-5", "the time -5"),
        ("1,linear,1,8,8,eight,any,32,1,0,5", "line: 2"),
        ("1,linear,1,8,8,8,another_backends,32,1,0,5", "no times"),
    ] {
        let folder = Folder::with_bytes(format!("{header}\n{row}\n").as_bytes());
        assert_mentions(&refit(&folder, 2), &[cause]);
        assert!(!folder.path("tuning.json").exists());
    }
}

#[test]
fn a_table_with_other_separators_is_told_to_use_commas() {
    assert_mentions(&refit(&Folder::with_bytes(TIMES.replace(',', ";").as_bytes()), 2), &["with commas"]);
}

#[test]
fn damaged_rates_are_refused() {
    let sample = include_str!("../formats/tuning-1-rates.json");
    assert_eq!(Tuning::from_json(sample).unwrap().to_json().unwrap(), sample);
    for (from, to, cause) in
        [("\"tile_ns\": ", "\"tile_ns\": -", "negative rate"), ("_1x1_", "_", "no kernel's name")]
    {
        assert_mentions(&Tuning::from_json(&sample.replace(from, to)).unwrap_err().to_string(), &[cause]);
    }
}

#[test]
#[cfg(unix)]
fn an_interrupted_sweep_keeps_its_times() {
    use std::os::unix::process::ExitStatusExt;
    let folder = Folder::with_bytes(b"");
    let sweep = "calibrate --backend=cpu --kind=router --shapes=400 --times=times.csv --output=tuning.json";
    // How soon the first shape is timed depends on the machine.
    let has_times = [1, 4, 16, 64].into_iter().any(|seconds| {
        let mut child = folder.warpweft(sweep).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_secs(seconds));
        // SAFETY: it has no preconditions, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) }, 0);
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
        fs::read_to_string(folder.path("times.csv")).is_ok_and(|table| table.contains("router"))
    });
    assert!(has_times && !folder.path("tuning.json").exists());
}
