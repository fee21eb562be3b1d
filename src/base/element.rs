//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::base::{Error, Result, error};

/// The type of a matrix's elements.
///
/// Elements of fewer than 8 bits are packed with the earlier in the lower bits. Each line starts on a
/// whole byte, so dense lines are padded to a multiple of two 4-bit or four 6-bit elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// IEEE single precision.
    F32,
    /// A signed 32-bit integer.
    I32,
    /// A two's complement 4-bit integer. Two share a byte, the earlier in the low nibble.
    S4,
    /// The OCP's 8-bit float with 3 bits of mantissa, up to 448. It has NaN but no infinity.
    E4M3,
    /// The OCP's 8-bit float with 2 bits of mantissa, up to 57,344. It has NaN and infinities.
    E5M2,
    /// The OCP's 6-bit float with 2 bits of mantissa, up to 28. Four share three bytes.
    E3M2,
    /// The OCP's 6-bit float with 3 bits of mantissa, up to 7.5. Four share three bytes.
    E2M3,
    /// The OCP's 4-bit float, up to 6. Two share a byte.
    E2M1,
    /// A scale of `2^(byte - 127)`. The byte 255 is NaN.
    UE8M0,
}

impl DataType {
    pub(crate) const ALL: [Self; 11] = [
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::I32,
        Self::S4,
        Self::E4M3,
        Self::E5M2,
        Self::E3M2,
        Self::E2M3,
        Self::E2M1,
        Self::UE8M0,
    ];

    /// The width of one element.
    pub const fn bits(self) -> usize {
        match self {
            Self::S4 | Self::E2M1 => 4,
            Self::E3M2 | Self::E2M3 => 6,
            Self::E4M3 | Self::E5M2 | Self::UE8M0 => 8,
            Self::F16 | Self::BF16 => 16,
            Self::F32 | Self::I32 => 32,
        }
    }

    /// Whether this is a float of 16 or 32 bits.
    pub const fn is_wide_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32)
    }

    /// Whether this is a signed float of 8 bits or fewer.
    pub const fn is_narrow(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2 | Self::E3M2 | Self::E2M3 | Self::E2M1)
    }

    /// The bytes that `count` consecutive elements occupy.
    pub(crate) const fn bytes(self, count: usize) -> usize {
        (count as u128 * self.bits() as u128).div_ceil(8) as usize
    }

    /// The fewest elements that fill whole bytes. Rows start at multiples of it.
    pub(crate) const fn packing(self) -> usize {
        8 >> (self.bits() | 8).trailing_zeros()
    }

    /// The bytes of a dense line of `count` elements, with its padding.
    pub(crate) const fn line_bytes(self, count: usize) -> usize {
        count.div_ceil(self.packing()).saturating_mul(self.bytes(self.packing()))
    }

    /// The name used in kernel names and on the command line.
    const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::I32 => "s32",
            Self::S4 => "s4",
            Self::E4M3 => "e4m3",
            Self::E5M2 => "e5m2",
            Self::E3M2 => "e3m2",
            Self::E2M3 => "e2m3",
            Self::E2M1 => "e2m1",
            Self::UE8M0 => "ue8m0",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DataType {
    type Err = Error;

    /// Reads a type's name in any letter case. `i32` and `i4` stand for `s32` and `s4`.
    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase().replacen('i', "s", 1);
        let found = Self::ALL.into_iter().find(|known| known.name() == name);
        found.ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            error!(InvalidArgument, "unknown type '{text}'; the types are {known}")
        })
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that holds one element of a [`DataType`]. Sealed.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The type's name at run time.
    const DATA_TYPE: DataType;
}

macro_rules! elements {
    ($($rust:ty => $data_type:ident),+) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$data_type;
        }
    )+};
}

elements!(f16 => F16, bf16 => BF16, f32 => F32, i32 => I32);
