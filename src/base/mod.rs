//! What every layer uses: errors, element types, and where a matrix's elements lie.

pub(crate) mod blocking;
pub mod codes;
mod element;
mod error;
mod region;
mod scaling;
pub(crate) mod text;

pub use element::{DataType, Element};
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{ensure, error, zeroed_vec};
pub(crate) use region::{Axis, Geometry, MAX_ALIGNMENT, MAX_EXTENT};
pub use region::{Layout, Region, Shape};
pub use scaling::Scaling;
