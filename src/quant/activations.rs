//! Quantising activations on the device.

use crate::device::Device;
use crate::error::Result;
use crate::gemm::Gemm;
use crate::matrix::Matrix;
use crate::view::View;

impl Device {
    /// Queues the quantising of each row of row-major floats `x` to s4, for the int4 GEMM.
    ///
    /// `codes` is s4 in `x`'s shape, and `scales` is f32 with one column. A row's scale is its
    /// largest magnitude over 7, and its codes are the nearest multiples of that. A row that is not
    /// finite gets the scale NaN. Only the first call with a shape compiles or allocates.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm, quant::pack_s4};
    /// let device = Device::auto()?;
    /// let x = device.upload(&[3.5f32, -1.0], [1, 2])?;
    /// let (mut codes, mut scales) = (device.zeros(DataType::S4, [1, 2])?, device.zeros(DataType::F32, [1, 1])?);
    /// device.quantize_rows(&x, &mut codes, &mut scales)?;
    /// let weight = device.upload_bytes(DataType::S4, &pack_s4(&[2, 1], [1, 2])?, [1, 2])?;
    /// let mut y = device.zeros(DataType::F32, [1, 1])?;
    /// device.run(Gemm::new(&codes, weight.t(), &mut y).row_scales(&scales))?;
    /// assert!((y.read::<f32>()?[0] - 6.0).abs() < 1e-5);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn quantize_rows<'a>(
        &self,
        x: impl Into<View<'a>>,
        codes: &'a mut Matrix,
        scales: &'a mut Matrix,
    ) -> Result<()> {
        self.run(Gemm::quantize(x.into(), codes, scales))
    }
}
