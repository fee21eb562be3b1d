//! How a multiprocessor's shared memory limits the blocks that it holds.

/// What the driver keeps beside each block's own.
const RESERVED_BYTES: usize = 1 << 10;

/// The most shared memory that one block may take, in bytes.
#[derive(Clone, Copy)]
pub struct SharedMemory(pub usize);

impl SharedMemory {
    pub const HOPPER: Self = Self(227 << 10);

    /// How many blocks of so many bytes fit a multiprocessor.
    pub fn blocks_of(self, bytes: usize) -> u32 {
        ((self.0 + RESERVED_BYTES) / (bytes + RESERVED_BYTES)) as u32
    }

    /// The most that each of so many blocks may take.
    pub const fn share(self, blocks: u32) -> usize {
        ((self.0 / RESERVED_BYTES + 1) / blocks as usize).saturating_sub(1) * RESERVED_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hopper_holds_two_blocks_of_96_kib() {
        assert_eq!([227, 163, 99].map(|kib| SharedMemory(kib << 10).blocks_of(96 << 10)), [2, 1, 1]);
        assert_eq!([1, 2, 3, 300].map(|blocks| SharedMemory::HOPPER.share(blocks) >> 10), [227, 113, 75, 0]);
    }
}
