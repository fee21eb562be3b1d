//! Packing 4-bit integers.

mod pack;

pub use pack::{pack_s4, unpack_s4};
