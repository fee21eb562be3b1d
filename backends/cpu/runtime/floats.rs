//! Working memory whose vectors never straddle cache lines.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use super::LANES;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; LANES]);

#[derive(Default)]
pub struct Floats {
    lines: Vec<CacheLine>,
    length: usize,
}

impl Floats {
    /// Gives it this length. It holds whatever it last did.
    pub fn sized(&mut self, length: usize) -> &mut [f32] {
        self.lines.resize(length.div_ceil(LANES).max(self.lines.len()), CacheLine::zeroed());
        self.length = length;
        self
    }

    pub fn zeroed(&mut self, length: usize) -> &mut [f32] {
        self.sized(length).fill(0.0);
        self
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.length]
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.length]
    }
}
