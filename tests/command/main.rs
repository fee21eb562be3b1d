//! Drives the built `warpweft` command, as a script would.

mod attention;
mod backends;
mod bad_input;
mod bench;
mod calibrate;
mod compare;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cuda;
mod formats;
mod hard_checkpoints;
mod harness;
mod kernels;
mod linear;
mod memory;
mod moe;
mod narrow;
mod profile;
mod run;
mod w4a16;
