//! What a framework's tensor must be able to do.

use std::fmt;

use warpweft::DataType;

use crate::Site;

/// A handle to strided elements. Clones share them.
///
/// # Safety
///
/// The description and the addresses must be true, and the site must be one that can use that memory. CUDA memory
/// must stay until the site's stream has done what was queued, as it does when a framework frees in stream order.
pub unsafe trait Tensor: Clone {
    /// The framework's error.
    type Error: From<warpweft::Error>;

    /// Its type, shape and strides.
    fn description(&self) -> &Description;

    /// The address of its first element, to read from.
    fn address(&self) -> Result<usize, Self::Error>;

    /// The same to write to, for a tensor that [`Self::empty`] has made.
    fn address_mut(&mut self) -> Result<usize, Self::Error> {
        self.address()
    }

    /// A copy in row-major order.
    fn dense(&self) -> Result<Self, Self::Error>;

    /// Its integers as i32. One that does not fit must not become a valid index.
    fn to_i32(&self) -> Result<Self, Self::Error>;

    /// A new row-major tensor of the same type and place, with any content.
    fn empty(&self, shape: &[usize]) -> Result<Self, Self::Error>;

    /// Where an operation on it runs now.
    fn site(&self) -> Result<Site, Self::Error>;

    /// Does `work`, which may take long, while other threads go on.
    fn unlocked<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        work()
    }
}

/// How a tensor lies in memory.
#[derive(Clone, Debug)]
pub struct Description {
    /// The type of its elements.
    pub element: Element,
    /// Its extents, outermost first.
    pub shape: Vec<usize>,
    /// In elements.
    pub strides: Vec<isize>,
    /// Whose memory it is.
    pub place: Place,
}

/// The type of a tensor's elements.
#[derive(Clone, Debug, PartialEq)]
pub enum Element {
    /// f16, bf16, f32 or i32.
    Native(DataType),
    /// i64, which an operation [converts](Tensor::to_i32).
    WideIndex,
    /// Any other, by its name.
    Other(String),
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Native(DataType::I32) => f.write_str("i32"),
            Self::Native(data_type) => data_type.fmt(f),
            Self::WideIndex => f.write_str("i64"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

/// Whose memory a tensor is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The CPU's.
    Host,
    /// That of the CUDA device of this number, in its primary context.
    Cuda(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("cpu"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
        }
    }
}
