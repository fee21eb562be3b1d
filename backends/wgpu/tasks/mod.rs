//! Tasks: kernels that go through the rows of a batch of matrices once, at the speed of memory.
//!
//! Each has a shader for rows that are aligned, and one for any. Lengths and settings are parameters of a
//! dispatch, so tasks of like types and widths share their shaders.

pub mod program;
mod recipe;
pub mod shader;
