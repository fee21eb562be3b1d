//! GGUF: its header, its types of tensor, and their blocks.

mod blocks;
mod header;
mod metadata;
mod types;

pub(super) use self::header::{Header, MAGIC};
pub use self::metadata::Metadata;
pub(super) use self::types::{read_blocks, read_rows, read_tensor};
