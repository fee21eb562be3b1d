//! The description of a device.

use std::fmt;
use std::time::Duration;

/// What a device is and what it can do.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend's name, such as `cuda`.
    pub backend: &'static str,
    /// The hardware's name.
    pub name: String,
    /// Whether the work runs on a GPU, and not on the host's processors.
    pub is_gpu: bool,
    /// Abilities and limits as labelled text, for people to read.
    pub abilities: Vec<(&'static str, String)>,
    /// How many tiles it works on side by side: multiprocessors or cores.
    pub compute_units: u32,
    /// The bandwidth of its memory.
    pub(crate) memory_bytes_per_ns: f64,
    /// The size of its memory, if known.
    pub memory_bytes: Option<u64>,
    /// The size of its last cache, or a guess on the large side.
    pub(crate) cache_bytes: usize,
    /// How long it must be kept busy, after idling, before it runs at its full clock.
    pub(crate) warm_up: Duration,
    /// Why [`Device::auto`](crate::Device::auto) passed over each backend that it prefers.
    pub passed_over: Vec<(&'static str, String)>,
}

impl DeviceInfo {
    /// A host device of one compute unit. Set the fields that differ.
    pub fn new(backend: &'static str, name: impl Into<String>) -> Self {
        Self {
            backend,
            name: name.into(),
            is_gpu: false,
            abilities: Vec::new(),
            compute_units: 1,
            memory_bytes_per_ns: 50.0,
            memory_bytes: None,
            cache_bytes: 32 << 20,
            warm_up: Duration::ZERO,
            passed_over: Vec::new(),
        }
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.backend, self.name)
    }
}
