//! Products: their kernels' descriptions and sources, and their launches.

pub mod catalogue;
mod epilogue;
pub mod manifest;
pub mod params;
mod passes;
pub mod product;
mod recipe;
pub mod source;
mod table;
mod tensor_map;
