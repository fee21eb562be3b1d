//! The library's error type.

use std::fmt;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A backend cannot open on this machine.
    Unavailable,
    /// Shapes, layouts or strides do not fit each other or the plan.
    Shape,
    /// Element types do not fit each other or the plan.
    Type,
    /// An operand lives on another device.
    WrongDevice,
    /// A size is too large to index, or a result could overflow its type.
    Overflow,
    /// The device or the host has too little memory. The device stays usable.
    OutOfMemory,
    /// The request is well formed, but no kernel on this device serves it.
    Unsupported,
    /// An argument or a file's content is out of range or malformed.
    InvalidArgument,
    /// A kernel failed to compile or load.
    Compile,
    /// The device or its driver failed.
    Device,
    /// A file could not be read or written.
    Io,
}

/// A failure: a [kind](ErrorKind) to match on, and a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// Makes an error, as a [`Backend`](crate::backend::Backend) must to report one.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where the error arose, in front of its message.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::base::Error::new($crate::base::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] of the named kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::base::error!($kind, $($message)+));
        }
    };
}

pub(crate) use ensure;
pub(crate) use error;

/// Allocates host memory whose size a caller chose, without aborting when there is too little.
pub(crate) fn zeroed_vec<T: bytemuck::Zeroable>(length: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(length).map_err(|()| {
        let size = size_of::<T>();
        error!(OutOfMemory, "the host cannot allocate {length} values of {size} bytes")
    })
}
