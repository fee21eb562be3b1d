//! Writing to the terminal, and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::base::{Error, ErrorKind, Result, error};

/// 2 for bad usage or input, as clap has it, and 1 for a wrong result or a failed run.
pub fn exit_status(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::Shape | ErrorKind::Type | ErrorKind::Overflow => 2,
        _ => 1,
    }
}

/// Prints a line on standard output. A reader that has left, as `head` does, is no failure.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error!(Io, "cannot write to standard output: {cause}"))
        }
        _ => Ok(()),
    }
}

/// Prints a line on standard error, if anyone is there to read it.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// It draws on standard error, and only if that is a terminal.
pub fn progress_bar(length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {bar:24} {pos}/{len} {elapsed} {wide_msg}");
    let bar = ProgressBar::new(length as u64).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}
