//! Where a batch of matrices lies in linear memory.

use std::fmt;
use std::ops::Range;

use crate::base::{DataType, Result, ensure, error};

/// Kernels hold extents and leading dimensions in signed 32-bit integers.
pub(crate) const MAX_EXTENT: usize = i32::MAX as usize;

/// Which of a matrix's two axes is contiguous.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Layout {
    /// Each row is contiguous.
    #[default]
    RowMajor,
    /// Each column is contiguous.
    ColumnMajor,
}

impl Layout {
    pub(crate) const ALL: [Self; 2] = [Self::RowMajor, Self::ColumnMajor];

    fn transposed(self) -> Self {
        match self {
            Self::RowMajor => Self::ColumnMajor,
            Self::ColumnMajor => Self::RowMajor,
        }
    }

    /// Turns `[of rows, of columns]` into `[outer, contiguous]`, and back.
    pub(crate) fn outer_first<T>(self, [first, second]: [T; 2]) -> [T; 2] {
        match self {
            Self::RowMajor => [first, second],
            Self::ColumnMajor => [second, first],
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::RowMajor => "row-major",
            Self::ColumnMajor => "column-major",
        })
    }
}

/// The extents of a batch of matrices, written `[rows, columns]` or `[batch, rows, columns]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Shape {
    /// The number of matrices.
    pub batch: usize,
    /// The rows of each.
    pub rows: usize,
    /// The columns of each.
    pub columns: usize,
}

impl Shape {
    pub(crate) fn is_empty(self) -> bool {
        self.batch == 0 || self.rows == 0 || self.columns == 0
    }

    /// The number of elements, or `usize::MAX` if there are more.
    pub(crate) fn elements(self) -> usize {
        self.batch.saturating_mul(self.rows).saturating_mul(self.columns)
    }
}

impl From<[usize; 2]> for Shape {
    fn from([rows, columns]: [usize; 2]) -> Self {
        [1, rows, columns].into()
    }
}

impl From<[usize; 3]> for Shape {
    fn from([batch, rows, columns]: [usize; 3]) -> Self {
        Self { batch, rows, columns }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.batch {
            1 => write!(f, "[{}, {}]", self.rows, self.columns),
            batch => write!(f, "[{batch}, {}, {}]", self.rows, self.columns),
        }
    }
}

/// A shape with an offset, a layout and strides, all counted in elements.
///
/// [`Matrix::region`](crate::Matrix::region) views a matrix's memory through one, which is how
/// BLAS-style leading dimensions and many groups in one allocation are expressed.
///
/// ```
/// # use warpweft::{DataType, Device, Layout, Region};
/// let device = Device::open("cpu")?;
/// let arena = device.zeros(DataType::F32, [1, 100])?;
/// let region = Region::new([3, 4]).offset(8).layout(Layout::ColumnMajor).leading_dimension(5);
/// assert_eq!(arena.region(region)?.shape().columns, 4);
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    shape: Shape,
    offset: usize,
    layout: Layout,
    leading_dimension: Option<usize>,
    batch_stride: Option<usize>,
}

impl Region {
    /// A dense row-major region at the start of the memory.
    pub fn new(shape: impl Into<Shape>) -> Self {
        Self {
            shape: shape.into(),
            offset: 0,
            layout: Layout::RowMajor,
            leading_dimension: None,
            batch_stride: None,
        }
    }

    /// Sets the position of the first element.
    pub fn offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Sets which axis is contiguous.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Sets the distance between rows (row-major) or between columns (column-major).
    pub fn leading_dimension(self, stride: usize) -> Self {
        Self { leading_dimension: Some(stride), ..self }
    }

    /// Sets the distance between the matrices of a batch.
    pub fn batch_stride(self, stride: usize) -> Self {
        Self { batch_stride: Some(stride), ..self }
    }

    /// Row-major, with each row padded so that the next starts on [`MAX_ALIGNMENT`] bytes.
    pub(crate) fn aligned(data_type: DataType, shape: impl Into<Shape>) -> Result<Geometry> {
        let dense = Self::new(shape).resolve(data_type)?.shape;
        let padded = dense.columns.next_multiple_of(8 * MAX_ALIGNMENT / data_type.bits());
        Self::new(dense).leading_dimension(padded).resolve(data_type)
    }

    /// Fills in the default strides, and checks that kernels can index the result.
    pub(crate) fn resolve(self, data_type: DataType) -> Result<Geometry> {
        let Self { shape, offset, layout, .. } = self;
        let [outer, inner] = layout.outer_first([shape.rows, shape.columns]);
        let longest = shape.batch.max(outer).max(inner).max(self.leading_dimension.unwrap_or(0));
        ensure!(
            longest <= MAX_EXTENT,
            Overflow,
            "an extent or leading dimension of {longest} passes the limit of {MAX_EXTENT}"
        );
        let dense = inner.next_multiple_of(data_type.packing());
        let leading_dimension = self.leading_dimension.unwrap_or(dense);
        ensure!(
            leading_dimension >= inner,
            Shape,
            "a {layout} {shape} needs a leading dimension of at least {inner}, not {leading_dimension}"
        );
        let batch_stride = self.batch_stride.unwrap_or(outer.saturating_mul(leading_dimension));
        Geometry {
            data_type,
            shape,
            offset,
            layout,
            leading_dimension,
            batch_stride,
            heads: 1,
            head_stride: 0,
        }
        .addressable()?
        .on_whole_bytes()
    }
}

/// One of a shape's three axes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Axis {
    Batch,
    Rows,
    Columns,
}

/// A [`Region`] of typed elements whose strides are settled and whose end does not overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub data_type: DataType,
    pub shape: Shape,
    pub offset: usize,
    pub layout: Layout,
    pub leading_dimension: usize,
    pub batch_stride: usize,
    /// Only a tensor of attention has other than one. The rest then describes its first.
    pub heads: usize,
    pub head_stride: usize,
}

impl Geometry {
    /// The batch, row and column strides.
    pub fn strides(&self) -> [usize; 3] {
        let [row, column] = self.layout.outer_first([self.leading_dimension, 1]);
        [self.batch_stride, row, column]
    }

    fn extents(&self) -> [usize; 3] {
        [self.shape.batch, self.shape.rows, self.shape.columns]
    }

    /// The batch, the heads, the rows and the columns.
    pub fn axes(&self) -> [usize; 4] {
        [self.shape.batch, self.heads, self.shape.rows, self.shape.columns]
    }

    fn addressable(self) -> Result<Self> {
        let Self { shape, data_type, .. } = self;
        let bits = self.end().and_then(|end| end.checked_mul(data_type.bits() as u128));
        ensure!(
            bits.is_some_and(|bits| bits / 8 < isize::MAX as u128 / 2),
            Overflow,
            "{shape} of {data_type} is too large to address"
        );
        Ok(self)
    }

    fn end(&self) -> Option<u128> {
        if self.axes().contains(&0) {
            return Some(self.offset as u128);
        }
        let mut axes = self.extents().into_iter().zip(self.strides()).chain([(self.heads, self.head_stride)]);
        axes.try_fold(self.offset as u128 + 1, |end, (extent, stride)| {
            end.checked_add((extent as u128 - 1) * stride as u128)
        })
    }

    /// The elements from the first to the last, gaps included.
    pub fn span(&self) -> Range<usize> {
        self.offset..self.end().map_or(usize::MAX, |end| end as usize)
    }

    /// The bytes that hold [`Self::span`].
    pub fn byte_span(&self) -> Range<usize> {
        let span = self.span();
        self.data_type.line_bytes(span.start)..self.data_type.line_bytes(span.end)
    }

    /// Whether the elements lie as far apart as those of `other`, which has the same shape.
    pub fn is_spaced_like(&self, other: &Self) -> bool {
        let mut axes = self.extents().into_iter().zip(self.strides()).zip(other.strides());
        axes.all(|((extent, stride), other)| extent <= 1 || stride == other)
    }

    /// Whether two positions could be the same element, which forbids writing.
    pub fn overlaps_itself(&self) -> bool {
        let [outer, inner] = self.layout.outer_first([self.shape.rows, self.shape.columns]);
        if self.shape.is_empty() || self.shape.batch == 1 {
            return false;
        }
        let one_matrix = (outer - 1) * self.leading_dimension + inner;
        let one_line_of_each = (self.shape.batch - 1) * self.batch_stride + inner;
        let stacked = self.batch_stride >= one_matrix;
        let interleaved = self.batch_stride >= inner && self.leading_dimension >= one_line_of_each;
        !stacked && !interleaved
    }

    /// The largest power of two, up to 16, that divides the byte offset of every contiguous line.
    pub fn alignment(&self) -> usize {
        if self.shape.is_empty() {
            return MAX_ALIGNMENT;
        }
        let bytes = self.data_type.bytes(self.line_starts());
        1 << (bytes | MAX_ALIGNMENT).trailing_zeros()
    }

    /// The offset and the strides in use, or-ed together to expose their common power of two.
    fn line_starts(&self) -> usize {
        let [outer, _] = self.layout.outer_first([self.shape.rows, self.shape.columns]);
        let used = |extent: usize, stride: usize| if extent > 1 { stride } else { 0 };
        let starts =
            self.offset | used(outer, self.leading_dimension) | used(self.shape.batch, self.batch_stride);
        starts & 0xFF
    }

    fn on_whole_bytes(self) -> Result<Self> {
        let (data_type, packing) = (self.data_type, self.data_type.packing());
        ensure!(
            self.shape.is_empty() || self.line_starts().is_multiple_of(packing),
            Shape,
            "lines of {data_type} must start on whole bytes, so offsets and strides must be multiples of {packing}"
        );
        Ok(self)
    }

    pub fn transposed(self) -> Self {
        let shape = [self.shape.batch, self.shape.columns, self.shape.rows].into();
        Self { shape, layout: self.layout.transposed(), ..self }
    }

    pub fn split_heads(self, count: usize) -> Result<Self> {
        let shape = self.shape;
        ensure!(shape.batch == 1, Shape, "only one matrix can be split into heads, but {shape} is a batch");
        let Self { shape, head_stride, .. } = self.adjacent_heads(count)?;
        Self { shape: Shape { batch: count, ..shape }, batch_stride: head_stride, ..self }.on_whole_bytes()
    }

    pub fn adjacent_heads(self, count: usize) -> Result<Self> {
        let columns = self.shape.columns;
        ensure!(
            (1..=MAX_EXTENT).contains(&count) && columns.is_multiple_of(count),
            Shape,
            "{columns} columns do not make {count} heads of equal width"
        );
        let (width, [.., column_stride]) = (columns / count, self.strides());
        let shape = Shape { columns: width, ..self.shape };
        Ok(Self { shape, heads: count, head_stride: width.saturating_mul(column_stride), ..self })
    }

    pub fn stacked_heads(self, count: usize) -> Result<Self> {
        let Self { shape: Shape { batch, .. }, batch_stride, .. } = self;
        ensure!(
            count > 0 && batch.is_multiple_of(count),
            Shape,
            "{batch} matrices do not make sequences of {count} heads"
        );
        let shape = Shape { batch: batch / count, ..self.shape };
        Ok(Self {
            shape,
            batch_stride: batch_stride.saturating_mul(count),
            heads: count,
            ..self.batch_as_heads()
        })
    }

    pub fn batch_as_heads(self) -> Self {
        Self {
            shape: Shape { batch: 1, ..self.shape },
            heads: self.shape.batch,
            head_stride: self.batch_stride,
            ..self
        }
    }

    pub fn with_heads(self, heads: usize, head_stride: usize) -> Result<Self> {
        Self { heads, head_stride, ..self }.addressable()
    }

    pub fn extent(&self, axis: Axis) -> usize {
        self.extents()[axis as usize]
    }

    pub fn sliced(self, axis: Axis, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.extent(axis) {
            let axis = format!("{axis:?}").to_lowercase();
            return Err(error!(Shape, "{range:?} is outside the {axis} of {}", self.shape));
        }
        let mut extents = self.extents();
        extents[axis as usize] = range.len();
        let shape = Shape::from(extents);
        // An empty slice stays put, since its start may lie past the memory.
        let skipped = if shape.is_empty() { 0 } else { range.start * self.strides()[axis as usize] };
        Self { shape, offset: self.offset + skipped, ..self }.on_whole_bytes()
    }
}

/// No kernel asks for more than one 128-bit access.
pub(crate) const MAX_ALIGNMENT: usize = 16;
