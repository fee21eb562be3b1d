//! The memory that is in use.

use std::{fmt, fs};

use warpweft::Device;

/// What an allocator's slack may add. A leak of 100 bytes a launch passes it.
const SLACK_BYTES: i64 = 8 << 20;

/// In bytes.
#[derive(Clone, Copy)]
pub struct Usage {
    host: i64,
    /// Known for an NVIDIA GPU, under any API. Other processes count too.
    pub gpu: Option<i64>,
}

impl Usage {
    pub fn now(device: &Device) -> Option<Self> {
        let gpu = if device.info().name.contains("NVIDIA") { nvidia_bytes() } else { None };
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
        Some(Self { host: resident.trim().strip_suffix(" kB")?.parse::<i64>().ok()? << 10, gpu })
    }

    pub fn since(self, before: Self) -> Self {
        Self { host: self.host - before.host, gpu: self.gpu.zip(before.gpu).map(|(now, then)| now - then) }
    }

    pub fn is_flat(self) -> bool {
        self.host.max(self.gpu.unwrap_or(0)) <= SLACK_BYTES
    }
}

fn nvidia_bytes() -> Option<i64> {
    let query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits"];
    let printed = std::process::Command::new("nvidia-smi").args(query).output().ok()?.stdout;
    let mebibytes = String::from_utf8(printed)
        .ok()?
        .lines()
        .map(|line| line.trim().parse::<i64>().ok())
        .sum::<Option<i64>>();
    Some(mebibytes? << 20)
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} KiB of the host's memory", self.host >> 10)?;
        self.gpu.map_or(Ok(()), |bytes| write!(f, " and {} KiB of the GPU's", bytes >> 10))
    }
}
