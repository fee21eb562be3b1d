//! Copying a view's elements to and from the host.

use super::matrix::{Matrix, expect_bytes};
use crate::api::{View, ViewMut};
use crate::base::codes::{code_at, set_code};
use crate::base::{Axis, Element, Geometry, Region, Result, Shape, blocking, ensure, zeroed_vec};

/// The unit in which every backend can write.
const WORD_BYTES: usize = 4;
/// A view with gaps or another order passes through the host in parts that span at most this much.
const PART_BYTES: usize = 16 << 20;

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
            let mut strided = zeroed_vec(span.len().min(PART_BYTES))?;
            for part in Part::cut(source, PART_BYTES)? {
                let span = part.geometry.byte_span();
                device.backend().read(buffer, span.start, &mut strided[..span.len()]).await?;
                part.gather(&strided, source.shape, target);
            }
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
        self.matrix.expect_writable()?;
        let Matrix { buffer, device, geometry: whole, .. } = self.matrix;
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

/// A box of a view's elements.
struct Part {
    geometry: Geometry,
    /// The batch, row and column of its first element in the view.
    corner: [usize; 3],
}

impl Part {
    /// Halves a non-empty view along the axis that reaches furthest, until no part spans more than `limit` bytes.
    fn cut(geometry: Geometry, limit: usize) -> Result<Vec<Self>> {
        let (mut parts, mut pending) = (Vec::new(), vec![Self { geometry, corner: [0; 3] }]);
        while let Some(Self { geometry, mut corner }) = pending.pop() {
            let reach = |&axis: &Axis| (geometry.extent(axis) - 1) * geometry.strides()[axis as usize];
            let furthest = [Axis::Batch, Axis::Rows, Axis::Columns].into_iter().max_by_key(reach);
            let Some(axis) = furthest.filter(|_| geometry.byte_span().len() > limit) else {
                parts.push(Self { geometry, corner });
                continue;
            };
            // A power of two keeps both halves of a long packed line on whole bytes.
            let (extent, middle) = (geometry.extent(axis), geometry.extent(axis).next_power_of_two() / 2);
            pending.push(Self { geometry: geometry.sliced(axis, 0..middle)?, corner });
            corner[axis as usize] += middle;
            pending.push(Self { geometry: geometry.sliced(axis, middle..extent)?, corner });
        }
        Ok(parts)
    }

    /// Copies the elements, whose first is at `strided[0]`, to their places in the zeroed rows of the `whole` view.
    fn gather(&self, strided: &[u8], whole: Shape, dense: &mut [u8]) {
        let (Geometry { data_type, shape, .. }, [batch, row, column]) = (self.geometry, self.corner);
        let [batch_stride, row_stride, column_stride] = self.geometry.strides();
        let (size, line_bytes) = (data_type.bytes(1), data_type.line_bytes(whole.columns));
        for (matrix, line) in (0..shape.batch * shape.rows).map(|at| (at / shape.rows, at % shape.rows)) {
            let target =
                &mut dense[((batch + matrix) * whole.rows + row + line) * line_bytes..][..line_bytes];
            let first = matrix * batch_stride + line * row_stride;
            let sources = (0..shape.columns).map(|at| first + at * column_stride);
            if data_type.packing() > 1 {
                for (column, source) in (column..).zip(sources) {
                    set_code(target, data_type, column, code_at(strided, data_type, source));
                }
                continue;
            }
            let target = &mut target[column * size..][..shape.columns * size];
            if column_stride == 1 {
                target.copy_from_slice(&strided[first * size..][..target.len()]);
            } else {
                for (element, source) in target.chunks_exact_mut(size).zip(sources) {
                    element.copy_from_slice(&strided[source * size..][..size]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DataType, Layout};

    #[test]
    fn a_view_gathered_in_parts_equals_one_gathered_whole() {
        let mut memory = vec![0; 1 << 18];
        fastrand::Rng::with_seed(1).fill(&mut memory);
        for data_type in [DataType::F32, DataType::E4M3, DataType::E3M2, DataType::S4] {
            for layout in Layout::ALL {
                let region = Region::new([3, 13, 203]).layout(layout).offset(8).leading_dimension(208);
                let view = region.batch_stride(24).resolve(data_type).unwrap();
                let gathered = |limit| {
                    let mut dense = vec![0; 3 * 13 * data_type.line_bytes(203)];
                    for part in Part::cut(view, limit).unwrap() {
                        let span = part.geometry.byte_span();
                        assert!(span.len() <= limit);
                        part.gather(&memory[span], view.shape, &mut dense);
                    }
                    dense
                };
                assert_eq!(gathered(32), gathered(usize::MAX), "{layout} {data_type}");
            }
        }
    }
}
