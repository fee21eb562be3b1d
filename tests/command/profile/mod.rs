//! `warpweft profile`. What needs a faulty device is tested beside the profiler's code.

mod cutlass;
mod files;
#[cfg(unix)]
mod interrupts;
mod sweeps;

use std::collections::HashMap;
use std::process::Command;

use crate::harness::{Folder, assert_mentions, expect_status};

const SMALL: &str = "--operation=Gemm --m=8 --n=16 --k=32";

type Row = HashMap<String, String>;

impl Folder {
    /// `warpweft profile` with one timed run, on the CPU unless the flags say otherwise.
    fn profile(&self, flags: &str) -> Command {
        let mut command =
            self.warpweft(&format!("profile --warmup-iterations=0 --profiling-iterations=1 {flags}"));
        command.env("WARPWEFT_BACKEND", "cpu").env_remove("WARPWEFT_TUNING_FILE");
        command
    }

    fn rows(&self, name: &str) -> Vec<Row> {
        csv::Reader::from_path(self.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
    }
}

fn folder() -> Folder {
    Folder::with_bytes(b"")
}

/// Some columns of each row of an operation's report, joined by spaces.
#[track_caller]
fn columns(operation: &str, flags: &str, names: &str) -> Vec<String> {
    let folder = folder();
    expect_status(&mut folder.profile(&format!("{flags} --output=out")), 0);
    let cells = |row: &Row| Vec::from_iter(names.split(' ').map(|name| row[name].as_str())).join(" ");
    folder.rows(&format!("out.{operation}.csv")).iter().map(cells).collect()
}

#[track_caller]
fn refused(flags: &str, status: i32, parts: &[&str]) {
    assert_mentions(&expect_status(&mut folder().profile(flags), status).stderr, parts);
}
