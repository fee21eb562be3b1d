//! Taking K in parts, each in a dispatch of its own.
//!
//! A pass that multiplies then becomes two shaders. One adds each part's sums to a buffer, the
//! carry, and the other runs the epilogue on the totals. They keep the pass's loader and epilogue,
//! and replace only `gemm.wgsl`, so a product that needs no parts pays nothing for them.

use super::bounds::Bounds;
use super::kernels::{ROWS, STREAM, THREADS};
use crate::manifest::Kernel;

const WHOLE: &str = include_str!("../../shaders/gemm.wgsl");
const ADD: &str = include_str!("../../shaders/carry/add.wgsl");
const FINISH: &str = include_str!("../../shaders/carry/finish.wgsl");

/// Each thread's `Blocks`.
pub(super) const TILE_BYTES: u64 = THREADS as u64 * size_of::<[[u32; 16]; 4]>() as u64;

/// Enough for several waves of tiles on the largest GPU.
const MOST_BYTES: u64 = 64 << 20;

/// Whether a kernel can take K in parts.
pub(super) fn serves(kernel: &Kernel) -> bool {
    !matches!(kernel.family, ROWS | STREAM)
}

/// The shaders that add and that finish, if `pass` multiplies.
pub(super) fn sources(pass: &str) -> Option<[String; 2]> {
    pass.contains(WHOLE).then(|| [ADD, FINISH].map(|replacement| pass.replace(WHOLE, replacement)))
}

/// The tiles whose sums the carry holds at once.
pub(super) fn capacity(bounds: &Bounds) -> u32 {
    (bounds.reach.min(MOST_BYTES) / TILE_BYTES).max(1) as u32
}
