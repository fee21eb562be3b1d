//! `warpweft profile`: sweep, verify and time.

use crate::cli::profile::{Profile, ProfileArgs};
use crate::cli::{open_device, print};
use anyhow::Result;

pub fn main(backend: Option<&str>, arguments: ProfileArgs) -> Result<()> {
    let profile = Profile::new(arguments)?;
    let results = profile.run(&open_device(backend.unwrap_or("auto"))?)?;
    print(&results)?;
    Ok(results.verdict()?)
}
