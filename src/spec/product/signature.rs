//! The operation, types and layouts that a kernel is compiled for.

use std::fmt;

use super::Operation;
use crate::base::{DataType, Layout, Result, ensure};

/// An operand's type and layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Format {
    /// The type of the elements.
    pub data_type: DataType,
    /// Which axis is contiguous.
    pub layout: Layout,
}

impl Format {
    /// Pairs a type with a layout.
    pub const fn new(data_type: DataType, layout: Layout) -> Self {
        Self { data_type, layout }
    }

    /// As command lines, reports and tuning files write it, such as `f16:row`.
    pub(crate) fn spelling(self) -> String {
        format!("{}:{}", self.data_type, if self.layout == Layout::RowMajor { "row" } else { "column" })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.layout, self.data_type)
    }
}

/// The part of a problem that a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Signature {
    /// The kind of work.
    pub operation: Operation,
    /// A's type and layout.
    pub a: Format,
    /// B's type and layout.
    pub b: Format,
    /// D's type. Every kernel writes either layout, but a narrow D is always row-major.
    pub d: DataType,
}

impl Signature {
    /// Every valid signature, except that of f32 activations beside quantised weights.
    ///
    /// The list never grows, since backends claim kernels by it.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::valid().filter(|one| one.operation != Operation::W4A16 || one.a.data_type != DataType::F32)
    }

    pub(crate) fn valid() -> impl Iterator<Item = Self> {
        let mut all = Vec::new();
        for operation in Operation::ALL {
            for (input, d) in pairs(DataType::ALL) {
                let usual = Self { d, ..Self::common(operation, input) };
                if operation == Operation::Narrow {
                    all.extend(
                        DataType::ALL.map(|data_type| Self { b: Format { data_type, ..usual.b }, ..usual }),
                    );
                    continue;
                }
                for (a, b) in pairs(Layout::ALL) {
                    let mut signature = usual;
                    (signature.a.layout, signature.b.layout) = (a, b);
                    all.push(signature);
                }
            }
        }
        all.into_iter().filter(|signature| signature.validate().is_ok())
    }

    /// A linear layer's layouts, and the usual output for the operation.
    pub(super) fn common(operation: Operation, input: DataType) -> Self {
        let b = match operation {
            Operation::W4A16 => DataType::S4,
            Operation::Narrow if !input.is_narrow() => DataType::E2M1,
            _ => input,
        };
        let d = match operation {
            Operation::Int4 => DataType::I32,
            Operation::LogSumExp => DataType::F32,
            Operation::Quantize => DataType::S4,
            Operation::Narrow if input.is_narrow() => DataType::BF16,
            _ => input,
        };
        Self { operation, a: Format::new(input, Layout::RowMajor), b: Format::new(b, Layout::ColumnMajor), d }
    }

    /// Whether K is the contiguous axis of A and of B.
    pub(crate) fn k_major(&self) -> [bool; 2] {
        [self.a.layout == Layout::RowMajor, self.b.layout == Layout::ColumnMajor]
    }

    /// The alignment in bytes that the lines of any A and B have.
    pub(crate) fn least_alignment(&self) -> usize {
        if self.operation == Operation::Narrow { 1 } else { self.a.data_type.bytes(1) }
    }

    /// Whether this is what [`Problem::new`](super::Problem::new) gives unless told otherwise,
    /// for an operation that most models use.
    pub(crate) fn is_common(&self) -> bool {
        let is_rare = self.operation == Operation::LogSoftmax
            || self.operation == Operation::Narrow && self.a.data_type != DataType::E4M3;
        !is_rare && *self == Self::common(self.operation, self.a.data_type)
    }

    pub(super) fn validate(&self) -> Result<()> {
        use DataType::{F32, I32, S4};
        let Self { operation, d, .. } = *self;
        let (a, b) = (self.a.data_type, self.b.data_type);
        ensure!(
            a == b || matches!(operation, Operation::W4A16 | Operation::Narrow),
            Type,
            "A is {a} and B is {b}, but they must have one type"
        );
        ensure!(
            operation != Operation::Narrow || b.is_narrow(),
            Type,
            "beside an A of {a}, B must be e4m3, e5m2, e3m2, e2m3 or e2m1, not {b}"
        );
        let (allowed, rule) = match operation {
            Operation::Narrow => (
                a.is_narrow() && (d.is_narrow() || d.is_wide_float())
                    || a.is_wide_float() && a != F32 && d.is_wide_float(),
                "an A of f16 or bf16 to f16, bf16 or f32, or a narrow A to those or a narrow float",
            ),
            Operation::Int4 => (a == S4 && (d == I32 || d.is_wide_float()), "s4 to s32 or a float"),
            Operation::W4A16 => {
                (a.is_wide_float() && b == S4 && (d == a || d == F32), "f16, bf16 or f32 to the same or f32")
            }
            Operation::Quantize => {
                (a.is_wide_float() && d == S4, "f16, bf16 or f32 to s4 (Step::quantize_rows also makes fp8)")
            }
            _ => (a.is_wide_float() && d.is_wide_float(), "and gives f16, bf16 or f32"),
        };
        ensure!(allowed, Type, "{operation} takes {rule}, not {a} to {d}");
        let layout_rule = match operation {
            Operation::Int4 => {
                "s4 operands must be packed along K: pass A [M, K] as it is, and B [N, K] as b.t()"
            }
            Operation::Narrow => {
                "beside narrow floats K must be contiguous: pass A [M, K] as it is, and B [N, K] as b.t()"
            }
            Operation::W4A16 | Operation::Quantize => "the activations must be row-major",
            _ => return Ok(()),
        };
        ensure!(self.k_major() == [true, true], Shape, "{layout_rule}");
        Ok(())
    }

    /// Checks that a group can run on a kernel compiled for this signature.
    pub(super) fn expect(&self, found: Self) -> Result<()> {
        let mismatch = || format!("it is {found}, in a launch of {self}");
        let types = |signature: &Self| [signature.a.data_type, signature.b.data_type, signature.d];
        ensure!(types(&found) == types(self), Type, "{}", mismatch());
        ensure!(found.operation == self.operation, InvalidArgument, "{}", mismatch());
        ensure!(found == *self, Shape, "{}", mismatch());
        Ok(())
    }
}

fn pairs<T: Copy, const N: usize>(values: [T; N]) -> impl Iterator<Item = (T, T)> {
    values.into_iter().flat_map(move |first| values.map(|second| (first, second)))
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} by {} into {}", self.operation, self.a, self.b, self.d)
    }
}
