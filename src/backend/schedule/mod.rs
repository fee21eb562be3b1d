//! The one scheduler: a table of groups, and a function from a linear index to a tile.
//!
//! `kernels/gemm/schedule.cuh` and `shaders/gemm/schedule.wgsl` hold the same table and the same
//! `locate_tile`. Each GPU backend has a trace test that compares its order with this one.

mod derive;
mod order;
mod stream;
mod table;
#[cfg(test)]
pub(crate) mod traces;

pub(crate) use derive::Derivation;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub(crate) use derive::bad_sizes;
pub use order::Raster;
#[cfg(test)]
pub(crate) use order::Tile;
pub(crate) use order::{Order, locate_tile};
pub(crate) use stream::Streams;
#[cfg(all(test, feature = "cuda"))]
pub(crate) use stream::Turn;
pub(crate) use table::{Cut, Group, Placement, Schedule};
