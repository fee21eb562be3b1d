//! Opening devices from a command line.

use std::env;
use std::ffi::OsStr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::api::Device;
use crate::base::{ErrorKind, Result};

/// The environment variable that overrides `auto`.
pub const BACKEND_VARIABLE: &str = crate::backends::OVERRIDE;

/// Parses `--backend`: a backend's name, perhaps with a device's number, or `auto`.
#[derive(Clone)]
pub struct BackendName;

impl BackendName {
    fn names() -> impl Iterator<Item = PossibleValue> {
        ["auto"].iter().chain(Device::backend_names()).map(PossibleValue::new)
    }
}

impl TypedValueParser for BackendName {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        // Opening the device checks the number.
        let text = value.to_string_lossy();
        let name = text.split(':').next().unwrap_or_default();
        PossibleValuesParser::new(Self::names())
            .parse_ref(command, flag, name.as_ref())
            .map(|_| text.to_string())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(Self::names()))
    }
}

/// Prints the library's warnings, such as that of a kernel that did not compile, on standard error.
pub fn show_warnings() {
    struct Warnings;

    impl log::Log for Warnings {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                super::note(format_args!("warning: {}", record.args()));
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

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
