//! Products: their kernels' descriptions and sources, and the programs that launch them.

pub mod catalogue;
mod epilogue;
pub mod manifest;
pub mod params;
mod passes;
pub mod program;
mod recipe;
pub mod source;
mod table;
mod tensor_map;
