//! Whole layers, each a [sequence](crate::Sequence) of products and tasks.

pub mod moe;
