//! The kinds of code. Each is a row of one table, from which packing, kernels' names and shaders' constants follow.

use std::fmt;

use half::{bf16, f16};

use crate::base::DataType;
use crate::base::codes::{decode, largest};

/// What the bits of a weight stand for, before it is scaled.
///
/// Only integers may have [zero points or offsets](super::Zeros).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codes {
    /// An integer of 4 bits.
    #[default]
    Integers,
    /// A value of [`DataType::E2M1`], as in MXFP4 and NVFP4.
    E2M1,
    /// An integer of 2 bits.
    Int2,
    /// An integer of 3 bits, in symmetric groups of 16.
    Int3,
    /// An integer of 5 bits, in groups of 32.
    Int5,
    /// An integer of 6 bits, in symmetric groups of 16.
    Int6,
    /// An integer of 8 bits.
    Int8,
    /// One of the 16 unevenly spaced levels of GGUF's IQ4_NL and IQ4_XS, from -127 to 113.
    NonLinear,
    /// A value of [`DataType::E4M3`].
    E4M3,
    /// An f16. Beside 16-bit activations, such weights are a plain matrix of the activations' type.
    F16,
    /// A bf16, which is kept as an f16 is.
    BF16,
    /// An f32. Such weights are always a plain matrix of the activations' type.
    F32,
}

/// How a code becomes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// It is the value.
    Integer,
    Float(DataType),
    /// It picks one of these.
    Levels(&'static [i8; 16]),
}

struct Row {
    codes: Codes,
    name: &'static str,
    meaning: Meaning,
    /// The bits that lie in a line of B, and those that lie beside the scales.
    bits: [usize; 2],
    /// The only group size, if the high bits of a group must fill a word.
    group_size: Option<usize>,
    takes_zeros: bool,
}

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

const TABLE: [Row; 12] = {
    const fn integer(codes: Codes, name: &'static str, bits: [usize; 2]) -> Row {
        Row { codes, name, meaning: Meaning::Integer, bits, group_size: None, takes_zeros: true }
    }
    const fn float(codes: Codes, name: &'static str, of: DataType) -> Row {
        Row { meaning: Meaning::Float(of), takes_zeros: false, ..integer(codes, name, [of.bits(), 0]) }
    }
    [
        integer(Codes::Integers, "int4", [4, 0]),
        float(Codes::E2M1, "e2m1", DataType::E2M1),
        integer(Codes::Int2, "int2", [2, 0]),
        Row { group_size: Some(16), takes_zeros: false, ..integer(Codes::Int3, "int3", [2, 1]) },
        Row { group_size: Some(32), ..integer(Codes::Int5, "int5", [4, 1]) },
        Row { group_size: Some(16), takes_zeros: false, ..integer(Codes::Int6, "int6", [4, 2]) },
        integer(Codes::Int8, "int8", [8, 0]),
        Row {
            meaning: Meaning::Levels(&IQ4_LEVELS),
            takes_zeros: false,
            ..integer(Codes::NonLinear, "nonlinear", [4, 0])
        },
        float(Codes::E4M3, "e4m3", DataType::E4M3),
        float(Codes::F16, "f16", DataType::F16),
        float(Codes::BF16, "bf16", DataType::BF16),
        float(Codes::F32, "f32", DataType::F32),
    ]
};

impl Codes {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.codes)
    }

    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    /// The width of a code.
    pub fn bits(self) -> usize {
        self.line_bits() + self.high_bits()
    }

    /// What a code stands for. An integer stands for itself, before its zero point is subtracted.
    #[inline]
    pub fn value(self, code: u32) -> f32 {
        match self.meaning() {
            Meaning::Integer => code as f32,
            Meaning::Levels(levels) => levels[code as usize % levels.len()].into(),
            Meaning::Float(DataType::F16) => f16::from_bits(code as u16).into(),
            Meaning::Float(DataType::BF16) => bf16::from_bits(code as u16).into(),
            Meaning::Float(DataType::F32) => f32::from_bits(code),
            Meaning::Float(narrow) => decode(narrow, code as u8),
        }
    }

    /// The zero point of [symmetric](super::Zeros::Symmetric) weights: half the range of an integer, or else 0.
    pub fn middle(self) -> u8 {
        if self.meaning() == Meaning::Integer { 1 << (self.bits() - 1) } else { 0 }
    }

    /// Whether kernels decode them beside these activations. If not, they are a plain matrix of that type.
    pub fn are_packed_beside(self, activations: DataType) -> bool {
        self.bits() < activations.bits().max(16)
    }

    pub(crate) fn meaning(self) -> Meaning {
        self.row().meaning
    }

    /// For a kernel that takes any kind: i32 for integers, the type of a float, or s4 for 4 bits that pick one of the values.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub(crate) fn as_type_or_levels(self) -> (DataType, [f32; 16]) {
        match self.meaning() {
            Meaning::Integer => (DataType::I32, [0.0; 16]),
            Meaning::Float(data_type) if self.bits() > 4 => (data_type, [0.0; 16]),
            _ => (DataType::S4, std::array::from_fn(|code| self.value(code as u32))),
        }
    }

    pub(crate) fn line_bits(self) -> usize {
        self.row().bits[0]
    }

    pub(crate) fn high_bits(self) -> usize {
        self.row().bits[1]
    }

    pub(crate) fn only_group_size(self) -> Option<usize> {
        self.row().group_size
    }

    pub(crate) fn takes_zeros(self) -> bool {
        self.row().takes_zeros
    }

    /// No value, less any zero point, is larger than this. Wide floats count as 1, since they scale themselves.
    pub(crate) fn reach(self) -> f32 {
        match self.meaning() {
            Meaning::Integer => 2.0 * f32::from(self.middle()),
            Meaning::Levels(_) => 128.0,
            Meaning::Float(data_type) if data_type.is_narrow() => largest(data_type),
            Meaning::Float(_) => 1.0,
        }
    }
}

impl fmt::Display for Codes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().name)
    }
}

#[cfg(test)]
#[test]
fn the_table_is_in_the_order_of_the_kinds() {
    assert!(Codes::all().enumerate().all(|(index, codes)| codes as usize == index));
}
