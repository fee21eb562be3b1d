//! Matrices that own device memory.

use std::fmt;
use std::sync::Arc;

use crate::api::{Device, View, ViewMut};
use crate::backend::Buffer;
use crate::base::{DataType, Element, Geometry, Region, Result, Shape, ensure};

/// A dense row-major matrix, or a batch of them, in a device's memory.
///
/// [`Device::upload`] and [`Device::zeros`] make one. Rows of a 4- or 6-bit type are padded to
/// whole bytes. A matrix may be dropped while work that uses it is still queued.
pub struct Matrix {
    /// Shared only with the pool of a sequence, which waits for this matrix to be dropped.
    pub(crate) buffer: Arc<Buffer>,
    pub(crate) device: Device,
    pub(crate) geometry: Geometry,
    pub(super) is_read_only: bool,
}

impl Matrix {
    pub(super) fn new(device: &Device, buffer: impl Into<Arc<Buffer>>, geometry: Geometry) -> Self {
        Self { buffer: buffer.into(), device: device.clone(), geometry, is_read_only: false }
    }

    pub(super) fn expect_writable(&self) -> Result<()> {
        ensure!(!self.is_read_only, InvalidArgument, "a matrix of borrowed bytes cannot be written");
        Ok(())
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.geometry.data_type
    }

    /// The extents.
    pub fn shape(&self) -> Shape {
        self.geometry.shape
    }

    /// Borrows the whole matrix for reading.
    pub fn view(&self) -> View<'_> {
        View::new(self, self.geometry)
    }

    /// Borrows the whole matrix for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        View::new(self, self.geometry)
    }

    /// Borrows the transpose. Nothing is copied.
    pub fn t(&self) -> View<'_> {
        self.view().t()
    }

    /// Borrows any region of the matrix's memory for reading.
    pub fn region(&self, region: Region) -> Result<View<'_>> {
        Ok(View::new(self, self.locate(region)?))
    }

    /// Borrows any region of the matrix's memory for writing.
    pub fn region_mut(&mut self, region: Region) -> Result<ViewMut<'_>> {
        Ok(View::new(self, self.locate_writable(region)?))
    }

    /// Borrows many regions for writing at once, such as the outputs of a grouped GEMM.
    ///
    /// Each region must end before the next one in memory starts.
    pub fn regions_mut(&mut self, regions: impl IntoIterator<Item = Region>) -> Result<Vec<ViewMut<'_>>> {
        let located = regions.into_iter().map(|region| self.locate_writable(region));
        let geometries = located.collect::<Result<Vec<_>>>()?;
        let mut spans: Vec<_> = geometries.iter().map(Geometry::byte_span).enumerate().collect();
        spans.retain(|(_, span)| !span.is_empty());
        spans.sort_by_key(|(_, span)| span.start);
        for [(earlier, before), (later, after)] in spans.array_windows() {
            ensure!(before.end <= after.start, Shape, "writable regions {earlier} and {later} overlap");
        }
        Ok(geometries.into_iter().map(|geometry| View::new(self, geometry)).collect())
    }

    /// Replaces every element. Work queued earlier still sees the old ones.
    pub fn write<T: Element>(&mut self, elements: &[T]) -> Result<()> {
        self.view_mut().write(elements)
    }

    /// Replaces every element from little-endian bytes.
    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.view_mut().write_bytes(bytes)
    }

    /// Waits for queued work, and copies the elements to the host in row-major order.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        self.view().read()
    }

    /// [`Self::read`] for a browser, which cannot block. Elsewhere it may.
    pub async fn read_async<T: Element>(&self) -> Result<Vec<T>> {
        self.view().read_async().await
    }

    /// [`Self::read`] as little-endian bytes, for any type. Packed rows are [padded](DataType).
    pub fn read_bytes(&self) -> Result<Vec<u8>> {
        self.view().read_bytes()
    }

    /// The same memory as f32, for a task that only moves bits. Its rows must be [padded](Region::aligned).
    pub(crate) fn as_words(&self) -> Self {
        let Geometry { data_type, shape, leading_dimension, .. } = self.geometry;
        let columns = data_type.bytes(leading_dimension) / size_of::<f32>();
        let words = Region::new(Shape { columns, ..shape }).resolve(DataType::F32).expect("it is no larger");
        Self::new(&self.device, self.buffer.clone(), words)
    }

    fn locate(&self, region: Region) -> Result<Geometry> {
        self.holding(region.resolve(self.data_type())?)
    }

    pub(super) fn holding(&self, geometry: Geometry) -> Result<Geometry> {
        let (needed, held) = (geometry.span().end, self.geometry.span().end);
        ensure!(needed <= held, Shape, "the region reaches element {needed} of a matrix that holds {held}");
        Ok(geometry)
    }

    fn locate_writable(&self, region: Region) -> Result<Geometry> {
        let geometry = self.locate(region)?;
        ensure!(
            !geometry.overlaps_itself(),
            Shape,
            "with a batch stride of {}, the matrices of a writable {} overlap",
            geometry.batch_stride,
            geometry.shape
        );
        Ok(geometry)
    }
}

/// Checks that `given` bytes are exactly the content of a dense matrix.
pub(crate) fn expect_bytes(dense: &Geometry, given: usize) -> Result<()> {
    let Geometry { shape, data_type, .. } = dense;
    let needed = dense.byte_span().len();
    ensure!(
        given == needed,
        Shape,
        "{shape} of {data_type} takes {needed} bytes ({} elements), but the data has {given} bytes",
        shape.elements()
    );
    Ok(())
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matrix({} {} on {})", self.data_type(), self.shape(), self.device.info().backend)
    }
}
