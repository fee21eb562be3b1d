//! What follows from a kernel's description for the code that builds and launches it.

use crate::element::DataType;
use crate::error::{Result, error};
use crate::manifest::{Kernel, Scratch};
use crate::problem::Operation;
use crate::region::MAX_ALIGNMENT;

/// The CUDA pipelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Hopper's TMA and `wgmma`.
    Wgmma,
    /// The same on the transposed product, which lets a tile's rows flex.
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

    pub fn is_hopper(self) -> bool {
        matches!(self, Self::Wgmma | Self::WgmmaTransposed)
    }
}

/// The tallest tile that counts as decoding: one `mma.sync` block.
pub const DECODE_ROWS: u32 = 16;

/// A kernel with its family.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub kernel: &'a Kernel,
    pub family: Family,
}

impl<'a> Recipe<'a> {
    pub fn of(kernel: &'a Kernel) -> Result<Self> {
        let family = Family::ALL.into_iter().find(|family| family.name() == kernel.family);
        Ok(Self {
            kernel,
            family: family.ok_or_else(|| error!(Unsupported, "{kernel} is not a CUDA kernel"))?,
        })
    }

    pub fn operation(self) -> Operation {
        self.kernel.signature.operation
    }

    /// Whether B lies on the x axis of `kernels/fragment.cuh`.
    pub fn is_transposed(self) -> bool {
        self.family == Family::WgmmaTransposed || self.operation() == Operation::W4A16
    }

    /// The multiplying warps along x and y.
    pub fn warps(self) -> [u32; 2] {
        let [m, n, _] = self.kernel.tile;
        let x = if self.is_transposed() { n } else { m };
        match self.family {
            Family::Wgmma | Family::WgmmaTransposed => [x.min(128) / 16, 1],
            // A row of logits stays in one warp, and a weight is decoded by one.
            _ if self.operation().is_softmax() || self.is_transposed() => [4, 1],
            _ => [2, (n / 64).max(2)],
        }
    }

    pub fn warp_count(self) -> u32 {
        self.warps().iter().product()
    }

    pub fn sums_per_thread(self) -> u32 {
        self.kernel.tile[0] * self.kernel.tile[1] / (self.warp_count() * 32)
    }

    /// Whether a pass copies A to the workspace, where the mainloop reads it.
    pub fn copies_a(self) -> bool {
        matches!(self.kernel.scratch, Scratch::WidenedA { .. } | Scratch::GatheredA { .. })
    }

    /// The bits of an element of A as the mainloop reads it.
    pub fn a_bits(self) -> usize {
        let given = self.kernel.signature.a.data_type;
        if given == DataType::S4 && self.copies_a() { 8 } else { given.bits() }
    }

    /// Whether the mainloop's operands lie on 16 bytes. Packed weights and copies always do.
    pub fn loads_aligned(self) -> bool {
        self.kernel.alignment == MAX_ALIGNMENT || self.operation() == Operation::W4A16
    }

    /// Whether it loads with `kernels/load/threads.cuh`.
    pub fn has_loader_team(self) -> bool {
        self.family.is_hopper() && !self.loads_aligned()
    }

    /// Whether D passes through shared memory. Too little of it is not worth the room.
    pub fn stages_output(self) -> bool {
        self.family.is_hopper()
            && self.kernel.tile[0] > DECODE_ROWS
            && self.operation() != Operation::LogSumExp
    }
}
