//! Borrowed windows on a matrix.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use crate::blocking;
use crate::element::{DataType, Element};
use crate::error::{Result, ensure, zeroed_vec};
use crate::matrix::{Matrix, expect_bytes};
use crate::quant::codes::{code_at, set_code};
use crate::region::{Axis, Geometry, Layout, Region, Shape};

/// The unit in which every backend can write.
const WORD_BYTES: usize = 4;

/// The two ways to borrow. They cannot be named outside the crate.
mod access {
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

    fn slice(&self, axis: Axis, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = bounded(range, self.geometry.extent(axis));
        Ok(Self::new(self.matrix, self.geometry.sliced(axis, range)?))
    }

    /// Waits for queued work, and copies the elements to the host in row-major order.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        blocking::wait(self.read_async())
    }

    /// [`Self::read`] for a browser, which cannot block. Elsewhere it may.
    pub async fn read_async<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_type::<T>()?;
        self.read_dense().await
    }

    /// [`Self::read`] as little-endian bytes, for any type. Packed rows are [padded](DataType).
    pub fn read_bytes(&self) -> Result<Vec<u8>> {
        blocking::wait(self.read_bytes_async())
    }

    /// [`Self::read_bytes`] for a browser, which cannot block. Elsewhere it may.
    pub async fn read_bytes_async(&self) -> Result<Vec<u8>> {
        self.read_dense().await
    }

    async fn read_dense<T: bytemuck::Pod>(&self) -> Result<Vec<T>> {
        let Matrix { buffer, device, .. } = self.matrix;
        let (source, span) = (self.geometry, self.geometry.byte_span());
        let dense = Region::new(source.shape).resolve(source.data_type)?;
        let mut elements = zeroed_vec::<T>(dense.byte_span().len() / size_of::<T>())?;
        let target = bytemuck::cast_slice_mut(&mut elements);
        if target.is_empty() {
            device.synchronize_async().await?;
        } else if source.is_dense() && source.shape.columns == dense.leading_dimension {
            device.backend().read(buffer, span.start, target).await?;
        } else {
            let mut strided = zeroed_vec(span.len())?;
            device.backend().read(buffer, span.start, &mut strided).await?;
            gather(&strided, &source, target);
        }
        Ok(elements)
    }

    pub(crate) fn expect_type<T: Element>(&self) -> Result<()> {
        let (held, asked) = (self.data_type(), T::DATA_TYPE);
        ensure!(held == asked, Type, "the matrix holds {held}, not {asked}");
        Ok(())
    }
}

impl ViewMut<'_> {
    /// Lends the view out for a shorter time, so that it can be used again.
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        View::new(self.matrix, self.geometry)
    }

    /// Replaces the elements, given in row-major order. Work queued earlier still sees the old ones.
    ///
    /// The view must be whole rows that follow each other in memory. As WebGPU copies words, it must
    /// start on a multiple of 4 bytes, and end on one or at the matrix's end.
    ///
    /// ```
    /// # use warpweft::{DataType, Device};
    /// let mut cache = Device::auto()?.zeros(DataType::I32, [3, 2])?;
    /// cache.view_mut().rows(1..2)?.write(&[7, 8])?;
    /// assert_eq!(cache.read::<i32>()?, [0, 0, 7, 8, 0, 0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn write<T: Element>(&mut self, elements: &[T]) -> Result<()> {
        self.expect_type::<T>()?;
        self.write_bytes(bytemuck::cast_slice(elements))
    }

    /// [`Self::write`] from little-endian bytes, for any type. Packed rows are [padded](DataType).
    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let Matrix { buffer, device, geometry: whole } = self.matrix;
        let (geometry, span) = (self.geometry, self.geometry.byte_span());
        expect_bytes(&Region::new(geometry.shape).resolve(geometry.data_type)?, bytes.len())?;
        if bytes.is_empty() {
            return Ok(());
        }
        // The padding of packed rows is written too, so it must be the matrix's own.
        let owns_its_bytes = geometry.shape.columns.is_multiple_of(geometry.data_type.packing())
            || (geometry.shape.columns == whole.shape.columns
                && geometry.offset.is_multiple_of(whole.leading_dimension));
        ensure!(
            geometry.is_dense() && owns_its_bytes,
            Shape,
            "only whole rows that follow each other can be written from the host, and {self:?} has gaps or another order"
        );
        ensure!(
            span.start.is_multiple_of(WORD_BYTES)
                && (span.end.is_multiple_of(WORD_BYTES) || span.end == whole.byte_span().end),
            Shape,
            "a write must start and end on multiples of {WORD_BYTES} bytes, but {self:?} lies at bytes {span:?}"
        );
        // SAFETY: the bytes hold only this view's elements and padding, which no other view reaches.
        unsafe { device.backend().write(buffer, span.start, bytes) }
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

/// Copies the elements of a non-empty `geometry`, whose first is at `strided[0]`, into zeroed rows.
fn gather(strided: &[u8], geometry: &Geometry, dense: &mut [u8]) {
    let Geometry { data_type, shape, .. } = *geometry;
    let [batch_stride, row_stride, column_stride] = geometry.strides();
    let size = data_type.bytes(1);
    for (line, target) in dense.chunks_exact_mut(data_type.line_bytes(shape.columns)).enumerate() {
        let first = line / shape.rows * batch_stride + line % shape.rows * row_stride;
        let sources = (0..shape.columns).map(|column| first + column * column_stride);
        if data_type.packing() > 1 {
            for (column, source) in sources.enumerate() {
                set_code(target, data_type, column, code_at(strided, data_type, source));
            }
        } else if column_stride == 1 {
            target.copy_from_slice(&strided[first * size..][..target.len()]);
        } else {
            for (element, source) in target.chunks_exact_mut(size).zip(sources) {
                element.copy_from_slice(&strided[source * size..][..size]);
            }
        }
    }
}

impl<'a> From<&'a Matrix> for View<'a> {
    fn from(matrix: &'a Matrix) -> Self {
        matrix.view()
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
