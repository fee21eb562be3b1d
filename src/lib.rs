//! Grouped GEMM, softmax-fused GEMM and int4 GEMM on NVIDIA tensor cores, WebGPU and the CPU.
//!
//! Open a [`Device`], put [matrices](Matrix) on it, describe products with [`Gemm`], and run them
//! at once or through a [`Plan`]. [`verify`] checks a result against an f64 reference.
//!
//! ```
//! use warpweft::{DataType, Device, Gemm, bf16};
//!
//! let device = Device::auto()?;
//! let queries = device.upload(&[bf16::ONE; 4 * 64], [4, 64])?;
//! let keys = device.upload(&[bf16::ONE; 8 * 64], [8, 64])?;
//! let mut scores = device.zeros(DataType::F32, [4, 8])?;
//! device.run(Gemm::new(&queries, keys.t(), &mut scores).alpha(0.125).softmax())?;
//! assert!(scores.read::<f32>()?.iter().all(|p| (p - 0.125).abs() < 1e-6));
//! # Ok::<(), warpweft::Error>(())
//! ```
//!
//! # Features
//!
//! `cuda`, `wgpu` and `cli` are on by default. A library leaves out the command's dependencies with
//! `default-features = false, features = ["cuda", "wgpu"]`. `wgpu-31` adds calls that take wgpu's types.
//!
//! # Stability
//!
//! Later releases keep every documented item, and open every stored format. They may change kernels'
//! names, the choice among kernels, the wording of messages, and the last bits of float results.
//! `half` 2 and `bytemuck` 1 are part of the API.

pub mod backend;
#[path = "../backends/mod.rs"]
mod backends;
mod blocking;
#[cfg(feature = "cli")]
mod cli;
mod device;
mod element;
mod error;
mod gemm;
pub mod manifest;
mod matrix;
mod plan;
mod problem;
pub mod quant;
mod region;
mod scaling;
mod schedule;
mod sizes;
mod text;
mod tuning;
pub mod verify;
mod view;
mod view_copies;

#[doc(no_inline)]
pub use half::{bf16, f16};

pub use backend::DeviceInfo;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __command;
pub use device::Device;
pub use element::{DataType, Element};
pub use error::{Error, ErrorKind, Result};
pub use gemm::Gemm;
pub use manifest::Options;
pub use matrix::Matrix;
pub use plan::{Plan, Timing};
pub use problem::{Extents, Format, Operation, Problem, Signature};
pub use region::{Layout, Region, Shape};
pub use scaling::Scaling;
pub use schedule::Raster;
pub use sizes::Sizes;
pub use tuning::Tuning;
pub use view::{View, ViewMut};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
