//! `warpweft profile`: sweep, verify and time.

use anyhow::Result;
use warpweft::cli::profile::{Profile, ProfileArgs};
use warpweft::cli::{open_device, print};

pub fn main(backend: Option<&str>, arguments: ProfileArgs) -> Result<()> {
    let profile = Profile::new(arguments)?;
    let results = profile.run(&open_device(backend.unwrap_or("auto"))?)?;
    print(&results)?;
    Ok(results.verdict()?)
}
