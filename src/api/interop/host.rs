//! Matrices over the caller's bytes.

use std::sync::Arc;

use crate::api::matrix::expect_bytes;
use crate::api::{Device, Matrix};
use crate::base::{DataType, Region, Result, Shape};

impl Device {
    /// A matrix that can only be read, over bytes that the caller has, such as part of a mapped file.
    ///
    /// The CPU backend uses them where they lie, and keeps `bytes` until the matrix is dropped. They are
    /// copied, as by [`Self::upload_bytes`], on other devices or if they are not aligned to one element.
    ///
    /// ```
    /// # use warpweft::{DataType, Device};
    /// let file = [1.5f32, 2.5].map(f32::to_le_bytes).concat();
    /// let weight = Device::open("cpu")?.borrow_bytes(file, DataType::F32, [1, 2])?;
    /// assert_eq!(weight.read::<f32>()?, [1.5, 2.5]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn borrow_bytes(
        &self,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        data_type: DataType,
        shape: impl Into<Shape>,
    ) -> Result<Matrix> {
        let (owner, geometry) = (Arc::new(bytes), Region::new(shape).resolve(data_type)?);
        // Asked once, since nothing makes `as_ref` give the same answer twice.
        let bytes: &[u8] = (*owner).as_ref();
        expect_bytes(&geometry, bytes.len())?;
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(data_type.bytes(1));
        // SAFETY: the bytes are borrowed from `owner`, which is shared from now on and so cannot change
        // them. The matrix is read-only, and holds exactly these bytes.
        let lent = is_aligned.then(|| unsafe { self.backend().borrow(bytes, owner.clone()) }).flatten();
        let matrix = match lent {
            Some(buffer) => Matrix::new(self, buffer, geometry),
            None => self.upload_bytes(bytes, data_type, geometry.shape)?,
        };
        Ok(Matrix { is_read_only: true, ..matrix })
    }
}
