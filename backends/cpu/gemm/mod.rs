//! Products.

mod epilogue;
mod few_rows;
mod kernels;
mod mainloop;
mod narrow;
mod product;
mod program;
mod softmax;
mod weights;

pub(crate) use self::kernels::manifest;
pub(super) use self::program::Tiled;
pub(super) use self::weights::Decoder;
