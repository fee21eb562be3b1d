//! Quantised data: packed integers for the int4 GEMM, 4-bit weights for 16-bit activations, and
//! narrow floats with block scales.

pub(crate) mod codes;
mod format;
mod import;
mod narrow;
mod pack;
pub(crate) mod quantized;
mod rounding;
mod weights;

pub use format::{Codes, WeightFormat, Zeros};
pub use import::{CheckpointFormat, Importer, StoredTensor};
pub use narrow::NarrowMatrix;
pub use pack::{pack_narrow, pack_s4, unpack_narrow, unpack_s4};
pub use quantized::QuantizedWeights;
pub use weights::Weights;
