//! Checking results against an f64 reference.
//!
//! Its arithmetic is its own. With the kernels and the scheduler it shares only the description of a problem:
//! its validation, and the shapes that its sizes give the operands.
//!
//! A [`Trial`] makes up operands for a problem, and checks what a run did to them:
//!
//! ```
//! use warpweft::verify::{Setup, Trial};
//! use warpweft::{DataType, Device, Operation, Problem};
//!
//! let device = Device::auto()?;
//! let problem = Problem::new(Operation::Gemm, DataType::BF16, [[33, 65, 128], [7, 8, 9]]);
//! let mut trial = Trial::new(&device, &problem, &Setup::new().beta(0.5))?;
//! device.run(trial.groups())?;
//! let report = trial.check()?;
//! assert!(report.passed(), "{report}");
//! # Ok::<(), warpweft::Error>(())
//! ```
//!
//! A [`Reference`] checks a run on operands of your own. `docs/numerics.md` derives the bounds.

mod arena;
mod bound;
mod case;
mod distribution;
mod epilogue;
mod extras;
mod host;
mod live;
mod moe;
mod narrow;
mod operands;
mod panel;
mod peer;
mod reference;
mod report;
mod room;
mod screen;
mod setup;
mod softmax;
mod tasks;
mod tolerance;
mod trial;
mod weight_sources;
mod weights;

pub use distribution::Distribution;
#[cfg(feature = "cli")]
pub(crate) use operands::Operands;
pub use reference::Reference;
pub use report::{Method, Mismatch, Report};
pub use setup::Setup;
pub use trial::Trial;
#[cfg(feature = "cli")]
pub(crate) use weight_sources::draw_layer;
