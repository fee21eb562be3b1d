//! warpweft's operations on another framework's tensors, which the bindings for Python and candle share.
//!
//! A binding implements [`Tensor`]. Each operation here then checks its arguments by their names, copies only those
//! whose strides no kernel takes, and runs a plan that it keeps for the next such call.
//!
//! This crate is part of those bindings, and promises nothing to others.

/// An error of some kind, with a message to format.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => { warpweft::Error::new(warpweft::ErrorKind::$kind, format!($($message)+)) };
}

macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err(error!($($error)+).into());
        }
    };
}

mod argument;
mod attention;
mod call;
mod layer;
mod lent;
mod moe;
mod products;
mod queue;
mod tensor;

pub use attention::{AttentionOptions, attention};
pub use layer::{Layer, Weight};
pub use moe::moe;
pub use products::{grouped_mm, linear, softmax_mm};
pub use queue::{Site, synchronize};
pub use tensor::{Description, Element, Place, Tensor};
