//! Opening devices from a command line.

use std::env;

use crate::device::Device;
use crate::error::{ErrorKind, Result};

/// The environment variable that overrides `auto`.
pub const BACKEND_VARIABLE: &str = crate::backends::OVERRIDE;

/// [`Device::open`], with an error that says which backend was asked for.
pub fn open_device(backend: &str) -> Result<Device> {
    Device::open(backend).map_err(|error| match error.kind() {
        ErrorKind::InvalidArgument => error,
        _ => error.within(format_args!("cannot open backend {backend}")),
    })
}

/// Turns off Mesa's device-selection layer where it could only print an error about a missing desktop.
///
/// # Safety
///
/// It writes the environment, so no other thread may be running.
pub unsafe fn quiet_headless_mesa() {
    let reasons_to_keep_it = ["XDG_RUNTIME_DIR", "DISPLAY", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"];
    if cfg!(target_os = "linux") && reasons_to_keep_it.iter().all(|name| env::var_os(name).is_none()) {
        // SAFETY: the caller promises that no other thread reads the environment.
        unsafe { env::set_var("NODEVICE_SELECT", "1") };
    }
}
