//! The CUDA pipelines, and what follows from a kernel's tile in each.

use crate::error::{Result, error};
use crate::manifest::Kernel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Hopper's TMA and `wgmma`.
    Wgmma,
    /// The same on the transposed product, which lets a tile's rows flex in steps of 16.
    WgmmaTransposed,
    /// `cp.async` and `mma.sync`, for sm_80 and later. f32 runs on the ordinary cores.
    Mma,
    /// [`Self::Mma`] with the 4-bit instruction that Ampere and Ada have.
    MmaS4,
}

impl Family {
    pub const ALL: [Self; 4] = [Self::Wgmma, Self::WgmmaTransposed, Self::Mma, Self::MmaS4];

    pub fn name(self) -> &'static str {
        match self {
            Self::Wgmma => "wgmma",
            Self::WgmmaTransposed => "wgmmat",
            Self::Mma => "mma",
            Self::MmaS4 => "mmas4",
        }
    }

    pub fn of(kernel: &Kernel) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|family| family.name() == kernel.family);
        found.ok_or_else(|| error!(Unsupported, "{kernel} is not a CUDA kernel"))
    }

    pub fn is_hopper(self) -> bool {
        matches!(self, Self::Wgmma | Self::WgmmaTransposed)
    }

    /// The multiplying warps along the x and y axes of `kernels/fragment.cuh`.
    pub fn warps(self, [m, n, _]: [u32; 3]) -> [u32; 2] {
        match self {
            Self::Wgmma => [m.min(128) / 16, 1],
            Self::WgmmaTransposed => [n.min(128) / 16, 1],
            Self::Mma | Self::MmaS4 => [2, (n / 64).max(2)],
        }
    }
}
