//! Copying a view's elements to and from the host.

use crate::blocking;
use crate::element::Element;
use crate::error::{Result, ensure, zeroed_vec};
use crate::matrix::{Matrix, expect_bytes};
use crate::quant::codes::{code_at, set_code};
use crate::region::{Geometry, Region};
use crate::view::{View, ViewMut};

/// The unit in which every backend can write.
const WORD_BYTES: usize = 4;

impl<'a, Access> View<'a, Access> {
    /// Waits for queued work, and copies the elements to the host in row-major order.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        blocking::wait(self.read_async())
    }

    /// [`Self::read`] for a browser, which cannot block. Elsewhere it may.
    pub async fn read_async<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_type::<T>()?;
        self.read_dense().await
    }

    /// [`Self::read`] as little-endian bytes, for any type. Packed rows are [padded](crate::DataType).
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
        } else if source.is_spaced_like(&dense) && source.shape.columns == dense.leading_dimension {
            device.backend().read(buffer, span.start, target).await?;
        } else {
            let mut strided = zeroed_vec(span.len())?;
            device.backend().read(buffer, span.start, &mut strided).await?;
            gather(&strided, &source, target);
        }
        Ok(elements)
    }

    fn expect_type<T: Element>(&self) -> Result<()> {
        let (held, asked) = (self.data_type(), T::DATA_TYPE);
        ensure!(held == asked, Type, "the matrix holds {held}, not {asked}");
        Ok(())
    }
}

impl ViewMut<'_> {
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

    /// [`Self::write`] from little-endian bytes, for any type. Packed rows are [padded](crate::DataType).
    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let Matrix { buffer, device, geometry: whole } = self.matrix;
        let (geometry, span) = (self.geometry, self.geometry.byte_span());
        let dense = Region::new(geometry.shape).resolve(geometry.data_type)?;
        expect_bytes(&dense, bytes.len())?;
        if bytes.is_empty() {
            return Ok(());
        }
        // The padding of packed rows is written too, so it must be the matrix's own.
        let owns_its_bytes = geometry.shape.columns.is_multiple_of(geometry.data_type.packing())
            || (geometry.shape.columns == whole.shape.columns
                && geometry.offset.is_multiple_of(whole.leading_dimension));
        ensure!(
            geometry.is_spaced_like(&dense) && owns_its_bytes,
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
