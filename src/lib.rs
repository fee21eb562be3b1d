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

// The CPU backend names this crate as one from outside would.
extern crate self as warpweft;

// Each of these layers imports only those above it. `tests/layers.rs` holds that.
mod base;

mod spec;

pub mod backend;

#[path = "../backends/mod.rs"]
mod backends;
mod planner;

mod api;

mod layers;

mod checkpoint;
pub mod verify;

#[cfg(feature = "cli")]
mod cli;

/// The list of kernels, and the choice among them.
pub mod manifest {
    pub use crate::backend::kernel::{Kernel, Level, Strategy};
    pub use crate::backend::selection::Selection;
    pub use crate::backends::all;
    pub use crate::planner::Options;
}

/// Quantised data: models on disk and their weights, packed integers for the int4 GEMM, and
/// narrow floats with block scales.
pub mod quant {
    pub use crate::api::{
        NarrowMatrix, QuantizedWeights, Weights, pack_narrow, pack_s4, unpack_narrow, unpack_s4,
    };
    pub use crate::checkpoint::{CheckpointFormat, Importer, Layer, Metadata, Model, StoredTensor};
    pub use crate::spec::{Codes, WeightFormat, Zeros};
}

#[doc(no_inline)]
pub use half::{bf16, f16};

pub use api::{
    Attention, Device, Gemm, Heads, HeadsMut, Lengths, Matrix, Plan, Replay, Sequence, Step, Steps, View,
    ViewMut,
};
pub use backend::DeviceInfo;
pub use backend::schedule::Raster;
pub use backend::timing::Timing;
pub use base::{DataType, Element, Error, ErrorKind, Layout, Region, Result, Scaling, Shape};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __command;
pub use layers::moe::{Experts, Moe, Projection};
pub use manifest::Options;
pub use planner::Tuning;
pub use spec::{Activation, Extents, Format, Gate, Operation, Pairing, Problem, Routing, Signature, Sizes};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/architecture.md")]
struct ArchitecturePage;

#[cfg(doctest)]
#[doc = include_str!("../docs/attention.md")]
struct AttentionPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/backends.md")]
struct BackendsPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/moe.md")]
struct MoePage;

#[cfg(doctest)]
#[doc = include_str!("../docs/narrow.md")]
struct NarrowPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/operations.md")]
struct OperationsPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/quantization.md")]
struct QuantizationPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/tasks.md")]
struct TasksPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
struct TutorialPage;
