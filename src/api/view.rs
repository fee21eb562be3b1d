//! Borrowed windows on a matrix.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use crate::api::Matrix;
use crate::base::{Axis, DataType, Geometry, Layout, Result, Shape, ensure};

/// The two ways to borrow. They cannot be named outside the crate.
pub(super) mod access {
    #[derive(Clone, Copy)]
    pub enum Shared {}
    pub enum Exclusive {}
}

/// A borrowed window on a [`Matrix`]. Slicing and transposing it copy nothing.
///
/// ```
/// # use warpweft::Device;
/// let device = Device::open("cpu")?;
/// let matrix = device.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?;
/// assert_eq!(matrix.view().columns(1..)?.t().read::<i32>()?, [2, 5, 3, 6]);
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, Access = access::Shared> {
    pub(crate) matrix: &'a Matrix,
    pub(crate) geometry: Geometry,
    access: PhantomData<Access>,
}

/// A [`View`] that may be written. No other view reaches its elements while it lives.
pub type ViewMut<'a> = View<'a, access::Exclusive>;

impl<'a, Access> View<'a, Access> {
    pub(crate) fn new(matrix: &'a Matrix, geometry: Geometry) -> Self {
        Self { matrix, geometry, access: PhantomData }
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.geometry.data_type
    }

    /// The extents.
    pub fn shape(&self) -> Shape {
        self.geometry.shape
    }

    /// Which axis is contiguous.
    pub fn layout(&self) -> Layout {
        self.geometry.layout
    }

    /// The transpose of each matrix.
    pub fn t(self) -> Self {
        Self::new(self.matrix, self.geometry.transposed())
    }

    /// Keeps a range of rows.
    pub fn rows(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice(Axis::Rows, range)
    }

    /// Keeps a range of columns.
    pub fn columns(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice(Axis::Columns, range)
    }

    /// Keeps a range of the batch.
    pub fn batch(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice(Axis::Batch, range)
    }

    /// Splits into the rows before `row` and the rest. Transpose around it to split columns.
    pub fn split_at_row(self, row: usize) -> Result<(Self, Self)> {
        Ok((self.slice(Axis::Rows, ..row)?, self.slice(Axis::Rows, row..)?))
    }

    /// Cuts one matrix's columns into `count` heads of equal width, which become the batch.
    ///
    /// ```
    /// # use warpweft::Device;
    /// let tokens = Device::auto()?.upload(&[1, 2, 3, 4, 5, 6, 7, 8], [2, 4])?;
    /// let heads = tokens.view().split_heads(2)?;
    /// assert_eq!(heads.shape(), [2, 2, 2].into());
    /// assert_eq!(heads.read::<i32>()?, [1, 2, 5, 6, 3, 4, 7, 8]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn split_heads(self, count: usize) -> Result<Self> {
        Ok(Self::new(self.matrix, self.geometry.split_heads(count)?))
    }

    /// Splits the batch into views of `size` matrices each. The last may have fewer.
    ///
    /// In grouped-query attention, each is the heads of queries that share one head of keys.
    pub fn batch_chunks(self, size: usize) -> Result<Vec<Self>> {
        ensure!(size > 0, InvalidArgument, "a chunk of a batch needs at least one matrix");
        let batch = self.shape().batch;
        let chunk = |first: usize| self.slice(Axis::Batch, first..batch.min(first.saturating_add(size)));
        // An empty or repeated view may have a vast batch.
        let (mut chunks, count) = (Vec::new(), batch.div_ceil(size));
        ensure!(chunks.try_reserve_exact(count).is_ok(), OutOfMemory, "the host cannot hold {count} views");
        for first in (0..batch).step_by(size) {
            chunks.push(chunk(first)?);
        }
        Ok(chunks)
    }

    /// One matrix as a batch, with a matrix for each of its rows.
    pub(crate) fn rows_as_batch(self) -> Self {
        let Shape { rows, columns, .. } = self.shape();
        let (shape, batch_stride) = ([rows, 1, columns].into(), self.geometry.strides()[1]);
        Self::new(self.matrix, Geometry { shape, batch_stride, ..self.geometry })
    }

    /// A list that was given as a row or as a column, as a column.
    pub(super) fn into_column(self) -> Self {
        if self.shape().rows == 1 && self.shape().columns != 1 { self.t() } else { self }
    }

    fn slice(&self, axis: Axis, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = bounded(range, self.geometry.extent(axis));
        Ok(Self::new(self.matrix, self.geometry.sliced(axis, range)?))
    }
}

impl<'a> ViewMut<'a> {
    /// The view as a step holds it. Its role there says that it is written.
    pub(crate) fn lent(self) -> View<'a> {
        View::new(self.matrix, self.geometry)
    }
}

impl ViewMut<'_> {
    /// Lends the view out for reading.
    pub fn view(&self) -> View<'_> {
        View::new(self.matrix, self.geometry)
    }

    /// Lends the view out for a shorter time, so that it can be used again.
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        View::new(self.matrix, self.geometry)
    }
}

fn bounded(range: impl RangeBounds<usize>, extent: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => extent,
    };
    start..end
}

impl<'a> From<&'a Matrix> for View<'a> {
    fn from(matrix: &'a Matrix) -> Self {
        matrix.view()
    }
}

impl<'a> From<&'a ViewMut<'_>> for View<'a> {
    fn from(view: &'a ViewMut<'_>) -> Self {
        view.view()
    }
}

impl<'a> From<&'a mut Matrix> for ViewMut<'a> {
    fn from(matrix: &'a mut Matrix) -> Self {
        matrix.view_mut()
    }
}

impl<Access> fmt::Debug for View<'_, Access> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({} {} {})", self.layout(), self.data_type(), self.shape())
    }
}
