//! 4-bit data: packed integers for the int4 GEMM, and scaled weights for 16-bit activations.

mod activations;
pub(crate) mod codes;
mod format;
mod import;
mod pack;
pub(crate) mod quantized;
mod rounding;
mod weights;

pub use format::{Codes, WeightFormat, Zeros};
pub use import::{CheckpointFormat, Importer, StoredTensor};
pub use pack::{pack_s4, unpack_s4};
pub use quantized::QuantizedWeights;
pub use weights::Weights;
