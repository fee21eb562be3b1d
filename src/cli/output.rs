//! Writing to the terminal, and the exit status.

use std::fmt::Display;
use std::io::{self, Write};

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
