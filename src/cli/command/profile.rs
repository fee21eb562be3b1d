//! `warpweft profile`: sweep, verify and time.

use super::devices;
use crate::api::Device;
use crate::base::ensure;
use crate::cli::profile::{Profile, ProfileArgs};
use crate::cli::{open_device, print};
use anyhow::Result;

pub fn main(backend: Option<&str>, arguments: ProfileArgs) -> Result<()> {
    if arguments.version {
        return Ok(print(concat!("warpweft ", env!("CARGO_PKG_VERSION")))?);
    }
    if arguments.device_info {
        return devices::main(backend);
    }
    let number = arguments.devices;
    let profile = Profile::new(arguments)?;
    let results = profile.run(&open_numbered(backend.unwrap_or("auto"), number)?)?;
    print(&results)?;
    Ok(results.verdict()?)
}

/// The backend's usual device, or the one that `--devices` names.
fn open_numbered(backend: &str, number: Option<u32>) -> crate::base::Result<Device> {
    let Some(number) = number else { return open_device(backend) };
    ensure!(!backend.contains(':'), InvalidArgument, "--backend={backend} and --devices both name a device");
    let backend = open_device(backend)?.info().backend;
    open_device(&format!("{backend}:{number}"))
}
