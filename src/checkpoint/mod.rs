//! Reading the models that people have on disk, and saving layers. See `docs/quantization.md`.

mod config;
pub(crate) mod files;
mod format;
mod formats;
mod gguf;
mod importer;
mod model;
mod scheme;
mod tensor;

pub use self::format::CheckpointFormat;
pub use self::gguf::Metadata;
pub use self::importer::Importer;
pub use self::model::{Layer, Model};
pub use self::tensor::StoredTensor;
