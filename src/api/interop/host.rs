//! Matrices over the caller's bytes.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::api::matrix::expect_bytes;
use crate::api::{Device, Matrix};
use crate::base::{DataType, Region, Result, Shape, error};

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

    /// Treats the caller's memory as a dense row-major matrix on the CPU, with no copy. It may be an output.
    ///
    /// For strides, wrap the enclosing memory and take a [`Matrix::region`] of it. Dropping the matrix frees nothing.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let (device, mut square) = (Device::open("cpu")?, [0.0f32]);
    /// let x = device.upload(&[3.0f32], [1, 1])?;
    /// // SAFETY: `square` is left alone while the matrix lives.
    /// let mut y = unsafe { device.wrap_host(square.as_mut_ptr().cast(), DataType::F32, [1, 1]) }?;
    /// device.run(Gemm::new(&x, &x, &mut y))?;
    /// assert_eq!(square, [9.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Every element that a run, a read or a write names must be valid for that. While a run writes it, nothing
    /// else may use it, another wrapping of it in the same run included.
    pub unsafe fn wrap_host(
        &self,
        start: *mut u8,
        data_type: DataType,
        shape: impl Into<Shape>,
    ) -> Result<Matrix> {
        let geometry = Region::new(shape).resolve(data_type)?;
        let length = geometry.byte_span().end;
        let start = if length == 0 { Some(NonNull::<u32>::dangling().cast()) } else { NonNull::new(start) };
        let start = start.filter(|start| start.addr().get().is_multiple_of(data_type.bytes(1)));
        let start = start
            .ok_or_else(|| error!(InvalidArgument, "the address is null, or not aligned to {data_type}"))?;
        // SAFETY: the caller's promises.
        let buffer = unsafe { self.backend().wrap(NonNull::slice_from_raw_parts(start, length)) };
        let buffer =
            buffer.ok_or_else(|| error!(WrongDevice, "{} cannot use the host's memory", self.info()))?;
        Ok(Matrix::new(self, buffer, geometry))
    }
}
