//! Drives the built `warpweft` command, as a script would.

mod backends;
mod bad_input;
mod bench;
mod compare;
mod formats;
mod harness;
mod kernels;
mod narrow;
mod profile;
mod run;
mod w4a16;
