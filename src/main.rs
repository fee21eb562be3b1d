//! The `warpweft` command. It is built with the library, whose internals its profiler reads.

fn main() -> std::process::ExitCode {
    // SAFETY: no other thread has started.
    unsafe { warpweft::__command() }
}
