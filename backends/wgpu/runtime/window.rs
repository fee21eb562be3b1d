//! The ranges of buffers through which operands are bound.

use std::ops::Range;

use super::bounds::VECTOR_BYTES;
use super::memory::Memory;
use crate::base::{Result, ensure};
use crate::spec::Role;

/// A range of a buffer's bytes.
#[derive(Clone, Debug)]
pub struct Window<'a> {
    pub buffer: &'a wgpu::Buffer,
    pub bytes: Range<u64>,
}

impl<'a> Window<'a> {
    pub fn whole(buffer: &'a wgpu::Buffer) -> Self {
        Self { buffer, bytes: 0..buffer.size() }
    }

    pub fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// The least window that holds both, if they are of one buffer.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let bytes = self.bytes.start.min(other.bytes.start)..self.bytes.end.max(other.bytes.end);
        (self.buffer == other.buffer).then_some(Self { buffer: self.buffer, bytes })
    }
}

impl Memory {
    /// What to bind for `span` elements of so many `bits`, from position `first` on. It is never empty.
    pub fn window(&self, first: u64, span: u64, bits: u64, alignment: u64) -> Window<'_> {
        let Self { buffer, offset } = self;
        let end = (offset + ((first + span.max(1)) * bits).div_ceil(8)).next_multiple_of(VECTOR_BYTES);
        let end = end.min(buffer.size() / VECTOR_BYTES * VECTOR_BYTES);
        let start = (offset + first * bits / 8).min(end - VECTOR_BYTES);
        Window { buffer, bytes: start - start % alignment..end }
    }

    /// An element's `position` as seen through `window`. One before the window wraps around.
    pub fn position_in(&self, window: &Window<'_>, position: u64, bits: u64) -> u32 {
        if bits == 6 {
            // See `byte_of` in `shaders/common/codes.wgsl`.
            let byte = (self.offset + (position * bits).div_ceil(8)) as i64 - window.bytes.start as i64;
            return (4 * byte.div_euclid(3) + byte.rem_euclid(3)) as u32;
        }
        let elements = |bytes: u64| bytes * 8 / bits;
        (elements(self.offset) + position).wrapping_sub(elements(window.bytes.start)) as u32
    }
}

/// Only matrices that wrap one buffer of the caller's, and outputs cut from one matrix, can fail this.
pub fn refuse_aliases<'a>(operands: impl Iterator<Item = (Role, &'a Memory)> + Clone) -> Result<()> {
    for (output, written) in operands.clone().filter(|(role, _)| role.is_written()) {
        for (other, memory) in operands.clone().filter(|(role, _)| *role != output) {
            ensure!(
                memory.buffer != written.buffer,
                InvalidArgument,
                "{other} and {output} lie in one wgpu buffer, which WebGPU cannot bind twice if it is written"
            );
        }
    }
    Ok(())
}
