//! Running inside a program that has memory, a device or a queue of its own.

#[cfg(feature = "cuda")]
mod cuda;
mod host;
#[cfg(feature = "wgpu-31")]
mod wgpu;
