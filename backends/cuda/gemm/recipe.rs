//! What follows from a kernel's description for the code that builds and launches it.

use crate::backend::{Kernel, Scratch, Strategy};
use crate::backends::cuda::occupancy::SharedMemory;
use crate::base::{DataType, MAX_ALIGNMENT, Result, error};
use crate::spec::{Codes, Operation};

/// The CUDA pipelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Hopper's TMA and `wgmma`.
    Wgmma,
    /// The same on the transposed product, which lets a tile's rows flex.
    WgmmaTransposed,
    /// [`Self::Wgmma`] with two warpgroups that take alternate tiles, which hides the epilogue.
    WgmmaPingPong,
    /// `cp.async` and `mma.sync`, for sm_80 and later. f32 runs on the ordinary cores.
    Mma,
    /// [`Self::Mma`] with the 4-bit instruction that Ampere and Ada have.
    MmaS4,
}

impl Family {
    pub const ALL: [Self; 5] =
        [Self::Wgmma, Self::WgmmaTransposed, Self::WgmmaPingPong, Self::Mma, Self::MmaS4];

    pub fn name(self) -> &'static str {
        match self {
            Self::Wgmma => "wgmma",
            Self::WgmmaTransposed => "wgmmat",
            Self::WgmmaPingPong => "wgmmapp",
            Self::Mma => "mma",
            Self::MmaS4 => "mmas4",
        }
    }

    pub fn is_hopper(self) -> bool {
        !matches!(self, Self::Mma | Self::MmaS4)
    }
}

/// The tallest tile that counts as decoding: one `mma.sync` block.
pub const DECODE_ROWS: u32 = 16;

/// The widest tile whose warps share out K, in `kernels/gemm/mainloop/direct.cuh`.
pub const DIRECT_COLUMNS: u32 = 32;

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

    /// Those of its packed weights. Other kernels make no use of them.
    pub fn codes(self) -> Codes {
        self.kernel.codes.unwrap_or_default()
    }

    /// Whether its operands go straight to registers.
    pub fn is_direct(self) -> bool {
        !self.family.is_hopper() && self.kernel.tile[1] <= DIRECT_COLUMNS
    }

    /// The warps of such a kernel, each of which takes four chunks of B's lines in a step.
    pub fn warps_along_k(self) -> u32 {
        self.kernel.tile[2] * self.staged_bits()[1] as u32 / (4 * 8 * MAX_ALIGNMENT as u32)
    }

    /// Whether B lies on the x axis of `kernels/gemm/fragment.cuh`.
    pub fn is_transposed(self) -> bool {
        self.family == Family::WgmmaTransposed || self.operation() == Operation::W4A16 || self.is_direct()
    }

    /// Whether packed weights are decoded for `mma.sync`, which Hopper prefers for few rows.
    pub fn decodes_with_mma(self) -> bool {
        self.operation() == Operation::W4A16
            && (!self.family.is_hopper() || self.kernel.tile[0] == DECODE_ROWS)
    }

    /// A tile that is cut short multiplies a multiple of this along y.
    pub fn y_step(self) -> u32 {
        let holds_rows = self.kernel.strategy == Some(Strategy::OnePass) && !self.exchanges();
        match self.is_transposed() {
            true if self.decodes_with_mma() => 8,
            true => self.kernel.row_step,
            false if holds_rows && self.family.is_hopper() => 32,
            false => self.kernel.tile[1],
        }
    }

    /// The warps that multiply a tile, along x and y.
    pub fn warps(self) -> [u32; 2] {
        let [m, n, _] = self.kernel.tile;
        let x = if self.is_transposed() { n } else { m };
        match self.family {
            // Two warpgroups take two blocks each of the longest x.
            Family::Wgmma | Family::WgmmaTransposed => [if x == 256 { 8 } else { x / 16 }, 1],
            Family::WgmmaPingPong => [4, 1],
            _ if self.is_direct() => [1, 1],
            // A row of logits stays in one warp, and a weight is decoded by one.
            _ if self.operation().is_softmax() || self.is_transposed() => [4, 1],
            // The products take registers beside the sums.
            _ if self.scales_blocks() => [m / 32, (n / 64).max(2)],
            _ => [(m / 64).max(2), (n / 64).max(2)],
        }
    }

    pub fn warp_count(self) -> u32 {
        self.warps().iter().product()
    }

    /// The tiles that a block works on at once.
    pub fn teams(self) -> u32 {
        if self.family == Family::WgmmaPingPong { 2 } else { 1 }
    }

    /// The blocks for which a multiprocessor is to have the registers.
    pub fn blocks_per_unit(self) -> u32 {
        let [m, n, _] = self.kernel.tile;
        if self.is_direct() {
            return (16 / self.warps_along_k()).max(1);
        }
        if !self.family.is_hopper() {
            let is_light =
                self.operation() == Operation::Gemm && self.loads_aligned() && self.sums_per_thread() <= 32;
            return if is_light { 4 } else { (8 / self.warp_count()).max(1) };
        }
        let has_few_registers =
            self.teams() * m * n <= 64 * 128 && !self.has_loader_team() && !self.scales_blocks();
        if has_few_registers {
            SharedMemory::HOPPER.blocks_of(self.kernel.shared_memory).clamp(1, 2)
        } else {
            1
        }
    }

    pub fn sums_per_thread(self) -> u32 {
        self.kernel.tile[0] * self.kernel.tile[1] / (self.warp_count() * 32)
    }

    /// Whether it can find ragged rows with no table. Its boxes of A have one height, and it stores D without TMA.
    pub fn walks_ends(self) -> bool {
        self.family.is_hopper() && self.kernel.tile[0] == DECODE_ROWS && !self.copies_a()
    }

    /// Whether a pass copies A to the workspace, where the mainloop reads it.
    pub fn copies_a(self) -> bool {
        matches!(self.kernel.scratch, Scratch::AlongK { .. }) || self.expands()
    }

    /// Whether that pass turns a narrow A and B, with their scales, into bf16.
    pub fn expands(self) -> bool {
        matches!(self.kernel.scratch, Scratch::BothAlongK { .. })
    }

    /// Whether the mainloop applies block scales.
    pub fn scales_blocks(self) -> bool {
        self.operation() == Operation::Narrow && !self.expands()
    }

    /// Whether that copy has a byte for each s4.
    pub fn widens_a(self) -> bool {
        self.copies_a() && self.operation() == Operation::Int4
    }

    /// Whether its loader turns narrow floats into 16-bit ones.
    pub fn decodes_narrow(self) -> bool {
        self.scales_blocks() && !self.loads_aligned()
    }

    /// The bits of an element of A and of B as the multiplier reads them.
    pub fn staged_bits(self) -> [usize; 2] {
        let [a, b] = [self.kernel.signature.a, self.kernel.signature.b].map(|format| format.data_type);
        match a {
            _ if self.decodes_narrow() || self.expands() => [16, 16],
            DataType::S4 if self.copies_a() => [8, b.bits()],
            _ => [a.bits(), self.kernel.codes.map_or(b.bits(), Codes::line_bits)],
        }
    }

    /// Whether the mainloop's operands lie on 16 bytes. Packed weights and copies always do.
    pub fn loads_aligned(self) -> bool {
        self.kernel.alignment == MAX_ALIGNMENT || self.operation() == Operation::W4A16 || self.expands()
    }

    /// Whether the blocks of a cluster pass each other their rows' maxima and sums.
    pub fn exchanges(self) -> bool {
        self.kernel.strategy == Some(Strategy::OnePass) && self.kernel.cluster[1] > 1
    }

    /// Whether it loads with `kernels/gemm/load/threads.cuh`.
    pub fn has_loader_team(self) -> bool {
        self.family.is_hopper() && !self.loads_aligned()
    }

    /// The gates that lie side by side in its tile, before their ups, or 0 if it has no gate. Columns on y share a block
    /// scale only in long runs.
    pub fn gate_run(self) -> u32 {
        match self.kernel.needs_gate {
            false => 0,
            true if self.operation() == Operation::Narrow && !self.is_transposed() => 32,
            true => 8,
        }
    }

    /// The buffers through which each warp passes D. Too little of D is not worth the room, and the
    /// largest stages leave room for one: those with block scales or wide codes, or four beside an exchange.
    pub fn staging_buffers(self) -> u32 {
        let ([m, n, _], operation) = (self.kernel.tile, self.operation());
        let stores_itself = operation == Operation::LogSumExp || self.kernel.signature.d.is_narrow();
        // A box that is wider than what is left of a tile would overwrite the next.
        if !self.family.is_hopper() || m == DECODE_ROWS || stores_itself || n % 64 != 0 {
            return 0;
        }
        let is_crowded =
            self.scales_blocks() || self.codes().bits() > 5 || self.exchanges() && self.kernel.stages > 3;
        if is_crowded && m + n >= 384 || self.warp_count() > 8 { 1 } else { 2 }
    }
}
