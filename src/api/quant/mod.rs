//! Quantised data on the host, and its way to a device.

mod join;
mod narrow;
mod pack;
mod packer;
mod quantized;
mod rounding;
mod weights;

pub use narrow::NarrowMatrix;
pub use pack::{pack_narrow, pack_s4, unpack_narrow, unpack_s4};
pub use quantized::QuantizedWeights;
pub(crate) use quantized::ZeroValues;
pub use weights::Weights;
pub(crate) use weights::shared_format;
