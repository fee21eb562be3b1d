//! The options that lists on the device steer: sizes, and the rows of A.

use super::Gemm;
use crate::api::View;
use crate::spec::{Picks, Role, Sizes};

impl<'a> Gemm<'a> {
    /// Cuts the rows of A `[M, K]` and D `[M, N]` among the matrices of B `[G, K, N]`, as a
    /// mixture-of-experts layer does.
    ///
    /// `ends` holds one past each group's last row, as G i32 on the device. Rows after the last end become
    /// zeros. C may have a batch of G, so `[G, 1, N]` is a bias for each group. See [`Sizes`].
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let tokens = device.upload(&[1.0f32; 4], [4, 1])?;
    /// let experts = device.upload(&[10.0f32, 20.0], [2, 1, 1])?;
    /// let ends = device.upload(&[1, 3], [1, 2])?;
    /// let mut out = device.zeros(DataType::F32, [4, 1])?;
    /// device.run(Gemm::new(&tokens, experts.t(), &mut out).ragged_rows(&ends))?;
    /// assert_eq!(out.read::<f32>()?, [10.0, 20.0, 20.0, 0.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn ragged_rows(self, ends: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::RaggedRows, ends.into())
    }

    /// Computes only the first `counts[g]` rows of each matrix of a batch of G.
    ///
    /// `counts` is G i32 on the device. The other rows of D stay as they were. See [`Sizes`].
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (tokens, experts) = (device.upload(&[1.0f32; 4], [2, 2, 1])?, device.upload(&[10.0f32, 20.0], [2, 1, 1])?);
    /// let counts = device.upload(&[1, 2], [1, 2])?;
    /// let mut out = device.zeros(DataType::F32, [2, 2, 1])?;
    /// device.run(Gemm::new(&tokens, experts.t(), &mut out).masked_rows(&counts))?;
    /// assert_eq!(out.read::<f32>()?, [10.0, 0.0, 20.0, 20.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn masked_rows(self, counts: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::MaskedRows, counts.into())
    }

    /// Cuts the K of A `[M, K]` and B `[K, N]` among the matrices of D `[G, M, N]`, as the gradient
    /// of the experts' weights does.
    ///
    /// `ends` holds each group's end along K, as G i32 on the device. It is fastest with A
    /// column-major and B row-major, so that no group starts in the middle of a line. See [`Sizes`].
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (tokens, errors) = (device.upload(&[1.0f32, 2.0, 4.0], [3, 1])?, device.upload(&[1.0f32; 3], [3, 1])?);
    /// let ends = device.upload(&[1, 3], [1, 2])?;
    /// let mut gradients = device.zeros(DataType::F32, [2, 1, 1])?;
    /// device.run(Gemm::new(errors.t(), &tokens, &mut gradients).ragged_k(&ends))?;
    /// assert_eq!(gradients.read::<f32>()?, [1.0, 6.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn ragged_k(self, ends: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::RaggedK, ends.into())
    }

    /// Gives each matrix of a batch of G its own M, N and K, which select the top left corners.
    ///
    /// `shapes` is i32 `[G, 3]` on the device. The rest of D stays as it was. See [`Sizes`].
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let ones = device.upload(&[1.0f32; 2 * 8], [2, 8])?;
    /// let shapes = device.upload(&[1, 2, 5], [1, 3])?;
    /// let mut d = device.zeros(DataType::F32, [2, 2])?;
    /// device.run(Gemm::new(&ones, ones.t(), &mut d).live_shapes(&shapes))?;
    /// assert_eq!(d.read::<f32>()?, [5.0, 5.0, 0.0, 0.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn live_shapes(self, shapes: impl Into<View<'a>>) -> Self {
        self.sized(Sizes::LiveShapes, shapes.into())
    }

    /// Multiplies the rows of A that `rows` names, in that order. It is M i32 on the device, as a row or a column.
    ///
    /// A is one row-major matrix of f16, bf16 or f32, of any height. [`Step::gather_rows`](crate::Step::gather_rows)
    /// says what other numbers do. It takes one `Gemm`, which may also have [ragged rows](Self::ragged_rows).
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Gemm};
    /// let device = Device::auto()?;
    /// let (tokens, weight) = (device.upload(&[1.0f32, 2.0], [2, 1])?, device.upload(&[10.0f32], [1, 1])?);
    /// let (rows, mut out) = (device.upload(&[1, 1, 0], [1, 3])?, device.zeros(DataType::F32, [3, 1])?);
    /// device.run(Gemm::new(&tokens, weight.t(), &mut out).gathered_rows(&rows))?;
    /// assert_eq!(out.read::<f32>()?, [20.0, 20.0, 10.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn gathered_rows(mut self, rows: impl Into<View<'a>>) -> Self {
        self.spec.gathers = true;
        self.with(Role::Rows, rows.into().into_column(), "gathered_rows")
    }

    /// See [`Picks`]. It has no C.
    pub(crate) fn picked(mut self, ids: View<'a>, picks: Picks) -> Self {
        self.spec.picks = Some(picks);
        self.with(Role::Ids, ids, "ids")
    }

    pub(crate) fn sized(mut self, sizes: Sizes, list: View<'a>) -> Self {
        self.spec.sizes = sizes;
        self.with(
            Role::Sizes,
            if sizes.per_group() == 1 { list.into_column() } else { list },
            "a list of sizes",
        )
    }
}
