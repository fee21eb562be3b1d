//! Products: their kernels, the shaders of those, and the cutting of a launch into dispatches.

pub mod carry;
mod coding;
pub mod derive;
pub mod dispatch;
pub mod epilogue;
mod footprint;
mod halve;
pub mod kernels;
mod limits;
mod loader;
pub mod program;
mod section;
pub mod shader;
pub mod weights;
