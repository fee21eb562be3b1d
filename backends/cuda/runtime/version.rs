//! CUDA's releases, and the chips that each can compile for.

use std::fmt;

/// A CUDA release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub i32, pub i32);

impl Version {
    /// The oldest NVRTC that serves a compute capability. A chip that is not listed takes PTX from any.
    pub fn needed_for(architecture: u32) -> Self {
        match architecture {
            100 | 101 | 120 => Self(12, 8),
            103 | 121 => Self(12, 9),
            88 | 110 => Self(13, 0),
            // Earlier releases lack `tensormap.replace`, or scale its strides differently.
            _ => Self(12, 5),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// What NVRTC makes of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Machine code for a compute capability.
    Cubin(u32),
    /// Portable code, which the driver compiles for that compute capability or any later one.
    Ptx(u32),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Hopper's own instructions need the `a` form.
            Self::Cubin(90) => write!(f, "sm_90a"),
            Self::Cubin(architecture) => write!(f, "sm_{architecture}"),
            Self::Ptx(architecture) => write!(f, "compute_{architecture}"),
        }
    }
}

/// Whether a cubin that was built for one compute capability runs on a chip of another.
///
/// It serves the later chips of its generation, except that Tegra, as in a Jetson, takes only its own.
pub fn cubin_serves(built: u32, chip: u32) -> bool {
    const TEGRA: [u32; 4] = [87, 88, 101, 110];
    let is_portable = !TEGRA.contains(&built) && !TEGRA.contains(&chip);
    built == chip || is_portable && built / 10 == chip / 10 && built < chip
}
