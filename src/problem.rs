//! What is to be computed, apart from the data and from how.

use std::borrow::Cow;
use std::fmt;

use crate::element::DataType;
use crate::error::{Result, ensure, error};
use crate::gemm::Gemm;
use crate::region::{Layout, MAX_ALIGNMENT, Region, Shape};
use crate::sizes::Sizes;

/// The longest K whose sum of int4 products, each at most 64, always fits an i32.
const MAX_INT4_DEPTH: usize = i32::MAX as usize / 64;

/// Planning takes time and memory for each group, even those that exist only on the device.
const MAX_DEVICE_GROUPS: usize = 1 << 24;

/// The kinds of work. Each runs on a list of groups; a plain or batched GEMM is a list of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Operation {
    /// `D = alpha A B + beta C` in floating point.
    Gemm,
    /// The row softmax of `alpha A B + beta C`.
    Softmax,
    /// `D = A B` exactly, from s4 to i32.
    Int4,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gemm => "gemm",
            Self::Softmax => "softmax",
            Self::Int4 => "int4",
        })
    }
}

/// The size of one group, written `[m, n, k]` or `[batch, m, n, k]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Extents {
    /// The number of products.
    pub batch: usize,
    /// The rows of A and D.
    pub m: usize,
    /// The columns of B and D.
    pub n: usize,
    /// The columns of A and the rows of B.
    pub k: usize,
}

impl Extents {
    /// The shapes of A, B and D.
    pub(crate) fn shapes(self) -> [Shape; 3] {
        let Self { batch, m, n, k } = self;
        [[batch, m, k], [batch, k, n], [batch, m, n]].map(Shape::from)
    }
}

impl From<[usize; 3]> for Extents {
    fn from([m, n, k]: [usize; 3]) -> Self {
        [1, m, n, k].into()
    }
}

impl From<[usize; 4]> for Extents {
    fn from([batch, m, n, k]: [usize; 4]) -> Self {
        Self { batch, m, n, k }
    }
}

impl fmt::Display for Extents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.batch != 1 {
            write!(f, "{} of ", self.batch)?;
        }
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}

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
    /// D's type. Every kernel writes either layout.
    pub d: DataType,
}

impl Signature {
    /// Every valid signature.
    pub fn all() -> impl Iterator<Item = Self> {
        let mut all = Vec::new();
        for operation in [Operation::Gemm, Operation::Softmax, Operation::Int4] {
            for (input, d) in pairs(DataType::ALL) {
                for (a, b) in pairs(Layout::ALL) {
                    let [a, b] = [a, b].map(|layout| Format::new(input, layout));
                    all.push(Self { operation, a, b, d });
                }
            }
        }
        all.into_iter().filter(|signature| signature.validate().is_ok())
    }

    pub(crate) fn of(group: &Gemm<'_>) -> Self {
        let (a, b) = (group.a.geometry.into(), group.b.geometry.into());
        Self { operation: group.operation(), a, b, d: group.d.data_type() }
    }

    /// Whether K is the contiguous axis of A and of B.
    pub(crate) fn k_major(&self) -> [bool; 2] {
        [self.a.layout == Layout::RowMajor, self.b.layout == Layout::ColumnMajor]
    }

    /// Whether this is what [`Problem::new`] gives unless told otherwise.
    pub(crate) fn is_common(&self) -> bool {
        *self == Problem::new(self.operation, self.a.data_type, [[0; 3]; 0]).signature
    }

    fn validate(&self) -> Result<()> {
        let Self { operation, d, .. } = *self;
        let (a, b) = (self.a.data_type, self.b.data_type);
        ensure!(a == b, Type, "A is {a} and B is {b}, but they must have one type");
        if operation == Operation::Int4 {
            ensure!(
                (a, d) == (DataType::S4, DataType::I32),
                Type,
                "the int4 GEMM takes s4 to s32, not {a} to {d}"
            );
            ensure!(
                self.k_major() == [true, true],
                Shape,
                "s4 operands must be packed along K: pass A [M, K] as it is, and B [N, K] as b.t()"
            );
        } else {
            ensure!(
                a.is_float() && d.is_float(),
                Type,
                "{operation} takes and gives f16, bf16 or f32, not {a} to {d}"
            );
        }
        Ok(())
    }

    /// Checks that a group can run on a kernel compiled for this signature.
    pub(crate) fn expect(&self, group: &Gemm<'_>) -> Result<()> {
        let found = Self::of(group);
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

/// An operation with its sizes, types and layouts, but no data: what a [`Plan`](crate::Plan) is for.
///
/// ```
/// # use warpweft::{DataType, Device, Operation, Problem};
/// let problem = Problem::new(Operation::Gemm, DataType::BF16, [[128, 256, 64], [7, 0, 33]]).output(DataType::F32);
/// let selection = Device::auto()?.select(&problem)?;
/// println!("{} needs {} bytes", selection.kernel, selection.workspace_bytes);
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Problem {
    pub(crate) signature: Signature,
    pub(crate) groups: Vec<Extents>,
    pub(crate) sizes: Sizes,
    alignment: Option<usize>,
}

impl Problem {
    /// Groups of dense `input` operands laid out as a linear layer's: A row-major, B column-major.
    ///
    /// The output has the input's type, or i32 for [`Operation::Int4`].
    pub fn new(
        operation: Operation,
        input: DataType,
        groups: impl IntoIterator<Item = impl Into<Extents>>,
    ) -> Self {
        let signature = Signature {
            operation,
            a: Format::new(input, Layout::RowMajor),
            b: Format::new(input, Layout::ColumnMajor),
            d: if operation == Operation::Int4 { DataType::I32 } else { input },
        };
        Self {
            signature,
            groups: groups.into_iter().map(Into::into).collect(),
            sizes: Sizes::Host,
            alignment: None,
        }
    }

    /// The problem that these groups pose.
    pub fn of<'a>(groups: impl AsRef<[Gemm<'a>]>) -> Result<Self> {
        let groups = groups.as_ref();
        let first = groups
            .first()
            .ok_or_else(|| error!(Shape, "an empty list of groups has no types to plan for"))?;
        let signature = Signature::of(first);
        signature.validate()?;
        let mut extents = Vec::with_capacity(groups.len());
        each_group(groups, |_, group| {
            signature.expect(group)?;
            group.extents().map(|found| extents.push(found))
        })?;
        let alignment = groups.iter().map(Gemm::alignment).min();
        let sizes =
            groups.iter().map(|group| group.sizes).find(|&sizes| sizes != Sizes::Host).unwrap_or_default();
        Ok(Self { signature, groups: extents, sizes, alignment })
    }

    /// Sets the layouts of A and B.
    pub fn layouts(mut self, a: Layout, b: Layout) -> Self {
        (self.signature.a.layout, self.signature.b.layout) = (a, b);
        self
    }

    /// Sets D's type.
    pub fn output(mut self, data_type: DataType) -> Self {
        self.signature.d = data_type;
        self
    }

    /// Says that the sizes lie on the device, within the capacity of the problem's one entry.
    ///
    /// ```
    /// # use warpweft::{DataType, Operation, Problem, Sizes};
    /// let (experts, max_rows, n, k) = (8, 4096, 1024, 512);
    /// let layer = Problem::new(Operation::Gemm, DataType::BF16, [[experts, max_rows, n, k]]).sizes(Sizes::RaggedRows);
    /// ```
    pub fn sizes(self, sizes: Sizes) -> Self {
        Self { sizes, ..self }
    }

    /// Promises that every contiguous line of A and B starts at a multiple of this many bytes.
    ///
    /// The default is what dense operands give. 16 allows the fastest kernels, and 1 any view.
    pub fn alignment(self, bytes: usize) -> Self {
        Self { alignment: Some(bytes), ..self }
    }

    /// The operation, the types and the layouts.
    pub fn signature(&self) -> Signature {
        self.signature
    }

    /// The size of each group.
    pub fn groups(&self) -> &[Extents] {
        &self.groups
    }

    /// The groups that the cost model should assume, for a valid problem.
    pub(crate) fn typical_groups(&self) -> Cow<'_, [Extents]> {
        match self.sizes {
            Sizes::Host => Cow::Borrowed(&self.groups),
            sizes => Cow::Owned(sizes.typical_groups(self.groups[0])),
        }
    }

    fn validate_device_sizes(&self) -> Result<()> {
        let (sizes, operation) = (self.sizes, self.signature.operation);
        let [capacity] = self.groups[..] else {
            return Err(error!(
                Shape,
                "{sizes} takes one Gemm or entry for all groups, not {}",
                self.groups.len()
            ));
        };
        let count = capacity.batch;
        ensure!(
            count <= MAX_DEVICE_GROUPS,
            Overflow,
            "{count} groups on the device pass the limit of {MAX_DEVICE_GROUPS}"
        );
        let refused = [(Sizes::RaggedRows, Operation::Softmax), (Sizes::RaggedK, Operation::Int4)];
        ensure!(!refused.contains(&(sizes, operation)), Unsupported, "{operation} does not take {sizes}");
        Ok(())
    }

    /// Checks everything that does not depend on the device, and returns the inputs' alignment.
    pub(crate) fn validate(&self) -> Result<usize> {
        let Signature { operation, a, b, d } = self.signature;
        self.signature.validate()?;
        if self.sizes != Sizes::Host {
            self.validate_device_sizes()?;
        }
        let mut dense_alignment = MAX_ALIGNMENT;
        each_group(&self.groups, |_, extents| {
            let [a_shape, b_shape, d_shape] = self.sizes.shapes(*extents);
            Region::new(d_shape).resolve(d)?;
            for (shape, format) in [(a_shape, a), (b_shape, b)] {
                let dense = Region::new(shape).layout(format.layout).resolve(format.data_type)?;
                dense_alignment = dense_alignment.min(dense.alignment());
            }
            ensure!(
                operation != Operation::Int4 || extents.k <= MAX_INT4_DEPTH,
                Overflow,
                "an int4 sum over K = {} could overflow i32; the limit is {MAX_INT4_DEPTH}",
                extents.k
            );
            Ok(())
        })?;
        let alignment = self.alignment.unwrap_or(dense_alignment);
        ensure!(
            alignment.is_power_of_two(),
            InvalidArgument,
            "an alignment must be a power of two, not {alignment}"
        );
        let alignment = if self.sizes.cuts_lines(&self.signature) { 1 } else { alignment };
        Ok(alignment.clamp(a.data_type.bytes(1), MAX_ALIGNMENT))
    }
}

/// Visits the groups in order. An error names the group, if there are several.
pub(crate) fn each_group<T>(groups: &[T], mut visit: impl FnMut(usize, &T) -> Result<()>) -> Result<()> {
    groups.iter().enumerate().try_for_each(|(index, group)| {
        visit(index, group).map_err(|error| match groups.len() {
            1 => error,
            _ => error.within(format_args!("group {index}")),
        })
    })
}
