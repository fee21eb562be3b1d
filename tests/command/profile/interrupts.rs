//! What is left of a sweep that is cut short, or one of whose outputs fails.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGKILL, SIGTERM, c_int};

use super::folder;
use crate::harness::{Folder, INPUT, assert_mentions, expect_status};

/// Each problem names its one kernel twice: to time it, and to verify it.
const SEARCH: &str = "--operation=Gemm --n=8 --k=8 --A=f32:t --B=f32:n --D=f32 --cta_m=32 --raster_order=m \
    --swizzle_size=1 --enable-best-kernel-for-fixed-shape --print-kernel-before-running \
    --output=out --junit-output=out --save-tuning=tuning.json";
const ENDLESS: &str = "--m=1:3000 --sleep-duration=20";
const FILES: [&str; 3] = ["out.gemm.csv", "out.gemm.junit.xml", "tuning.json"];

struct Running(Child);

impl Running {
    /// Starts a search with this handling of signals, and waits until it has begun `problems`.
    fn start(mut command: Command, handler: libc::sighandler_t, problems: usize) -> Self {
        let handle = move || {
            for signal in [SIGINT, SIGTERM, SIGHUP] {
                // SAFETY: the handler is one of the system's.
                unsafe { libc::signal(signal, handler) };
            }
            Ok(())
        };
        // SAFETY: `signal` may be called between a fork and an exec.
        unsafe { command.pre_exec(handle) };
        let mut running = Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        // The pipe closes after these lines, as it does under `head`.
        BufReader::new(running.0.stdout.take().unwrap()).lines().nth(2 * (problems - 1)).unwrap().unwrap();
        running
    }

    fn send(&self, signal: c_int) {
        // SAFETY: it has no preconditions, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(self.0.id() as libc::pid_t, signal) }, 0);
    }

    fn stop(mut self, signal: c_int) {
        self.send(signal);
        assert_eq!(self.0.wait().unwrap().signal(), Some(signal));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn search(folder: &Folder, flags: &str) -> Command {
    folder.profile(&format!("{SEARCH} {flags}"))
}

/// The rows, the test cases and the winners.
fn counts(folder: &Folder) -> [usize; 3] {
    let count =
        |file, mark| fs::read_to_string(folder.path(file)).map_or(0, |text| text.matches(mark).count());
    [count(FILES[0], ",passed,"), count(FILES[1], "<testcase"), count(FILES[2], "\"winner\"")]
}

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(50), "nothing was saved");
        sleep(Duration::from_millis(10));
    }
}

#[track_caller]
fn assert_no_strays(folder: &Folder) {
    for entry in fs::read_dir(folder.path("")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(FILES.contains(&&*name) || [INPUT, "tuning.json.lock"].contains(&&*name), "{name} is left");
    }
}

#[test]
fn an_interrupt_keeps_every_finished_row_and_winner() {
    for (signal, flags) in [(SIGINT, ""), (SIGTERM, "--append"), (SIGHUP, "--sort-results")] {
        let folder = folder();
        Running::start(search(&folder, &format!("{ENDLESS} {flags}")), SIG_DFL, 4).stop(signal);
        let [rows, cases, winners] = counts(&folder);
        assert!(rows >= 3 && cases == rows && winners >= 3, "{rows}, {cases}, {winners}");
        assert_eq!(folder.rows(FILES[0]).len(), rows);
        assert_no_strays(&folder);
    }
}

#[test]
fn a_killed_sweep_has_saved_as_it_went() {
    let folder = folder();
    // The signal comes while the second problem sleeps, which is long after a save.
    let running = Running::start(search(&folder, "--m=1:99 --sleep-duration=1500"), SIG_DFL, 2);
    wait_until(|| !counts(&folder).contains(&0));
    running.stop(SIGKILL);
    assert!(!counts(&folder).contains(&0));
    assert_no_strays(&folder);
}

#[test]
fn an_interrupt_before_the_first_row_leaves_older_files() {
    for signal in [SIGINT, SIGKILL] {
        let folder = folder();
        expect_status(&mut search(&folder, "--m=1,2"), 0);
        let contents = || FILES.map(|name| fs::read(folder.path(name)).unwrap());
        let before = contents();
        Running::start(search(&folder, "--m=4 --sleep-duration=100000"), SIG_DFL, 1).stop(signal);
        assert_eq!(contents(), before);
        assert_no_strays(&folder);
    }
}

#[test]
fn neither_an_ignored_signal_nor_a_closed_pipe_ends_a_sweep() {
    let folder = folder();
    let mut running = Running::start(search(&folder, "--m=1,2,4 --sleep-duration=100"), SIG_IGN, 1);
    running.send(SIGHUP);
    assert!(running.0.wait().unwrap().success());
    assert_eq!(counts(&folder), [3; 3]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /dev/full")]
fn an_output_that_fails_costs_no_other() {
    for (broken, flags) in [(FILES[0], ""), (FILES[1], ""), ("gemm_1.safetensors", "--save-workspace=always")]
    {
        let folder = folder();
        symlink("/dev/full", folder.path(broken)).unwrap();
        let printed = expect_status(&mut search(&folder, &format!("--m=1,2 {flags}")), 1);
        assert_mentions(&printed.stderr, &["cannot write", broken]);
        assert_mentions(&printed.stdout, &["2 passed"]);
        fs::remove_file(folder.path(broken)).unwrap();
        assert_eq!(counts(&folder), FILES.map(|name| if name == broken { 0 } else { 2 }));
    }
    let folder = folder();
    let full = fs::File::create("/dev/full").unwrap();
    assert_mentions(&expect_status(search(&folder, "--m=1,2").stdout(full), 1).stderr, &["standard output"]);
    assert_eq!(counts(&folder), [2; 3]);
}

#[test]
fn sweeps_that_append_side_by_side_keep_each_row_once() {
    let folder = folder();
    let start = |k| {
        let flags = format!("--operation=Gemm --m=6,5,4,3,2,1 --n=8 --k={k} --sleep-duration=120");
        folder.profile(&format!("{flags} --output=out --append --sort-results")).stdout(Stdio::null()).spawn()
    };
    let sizes =
        || Vec::from_iter(folder.rows(FILES[0]).iter().map(|row| format!("{}x{}", row["k"], row["m"])));
    let of = |k| (1..=6).map(move |m| format!("{k}x{m}"));
    assert!(start(1).unwrap().wait().unwrap().success());
    assert_eq!(sizes(), Vec::from_iter(of(1)), "rows of several saves are sorted as one");
    assert!([2, 3].map(start).into_iter().all(|sweep| sweep.unwrap().wait().unwrap().success()));
    let mut sizes = sizes();
    sizes.sort();
    assert_eq!(sizes, Vec::from_iter((1..=3).flat_map(of)));
}
