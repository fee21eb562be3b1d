//! What every kernel needs: NVIDIA's driver and compiler, streams, memory, modules and a clock.

pub mod bundle;
mod cache;
pub mod compiler;
pub mod cubins;
pub mod driver;
pub mod fault;
pub mod graph;
mod library;
pub mod memory;
pub mod module;
pub mod nvrtc;
pub mod sources;
pub mod stream;
pub mod sys;
pub mod tensor_map;
pub mod timeline;
pub mod timing;
pub mod version;
