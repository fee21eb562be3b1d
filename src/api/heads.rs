//! The tensors of attention, which have one axis more than a view.

use std::fmt;

use super::view::access;
use super::{Matrix, View, ViewMut};
use crate::base::{DataType, Region, Result};

/// A borrowed tensor `[sequences, heads, tokens, size]`, for [`Attention`](crate::Attention). Making one copies nothing.
///
/// | It lies as | Write |
/// | --- | --- |
/// | `[heads, tokens, size]`, for one sequence | the view or the matrix itself |
/// | `[sequences * heads, tokens, size]` | [`View::stacked_heads`] |
/// | `[sequences, tokens, heads * size]` | [`View::adjacent_heads`] |
/// | anything else | [`Matrix::heads`] |
#[derive(Clone, Copy)]
pub struct Heads<'a, Access = access::Shared>(pub(super) View<'a, Access>);

/// [`Heads`] that may be written.
pub type HeadsMut<'a> = Heads<'a, access::Exclusive>;

impl<Access> Heads<'_, Access> {
    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.0.data_type()
    }

    /// The sequences, the heads, the tokens and the size.
    pub fn shape(&self) -> [usize; 4] {
        self.0.geometry.axes()
    }
}

impl<'a, Access> View<'a, Access> {
    /// Takes each `count` consecutive matrices as the heads of one sequence.
    ///
    /// ```
    /// # use warpweft::{DataType, Device};
    /// let keys = Device::open("cpu")?.zeros(DataType::F16, [2 * 8, 100, 64])?;
    /// assert_eq!(keys.view().rows(..30)?.stacked_heads(8)?.shape(), [2, 8, 30, 64]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn stacked_heads(self, count: usize) -> Result<Heads<'a, Access>> {
        Ok(Heads(Self::new(self.matrix, self.geometry.stacked_heads(count)?)))
    }

    /// Takes each matrix as one sequence, and cuts its columns into `count` heads of equal width.
    ///
    /// ```
    /// # use warpweft::{DataType, Device};
    /// let qkv = Device::open("cpu")?.zeros(DataType::F16, [2, 100, 3 * 512])?;
    /// assert_eq!(qkv.view().columns(512..1024)?.adjacent_heads(8)?.shape(), [2, 8, 100, 64]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn adjacent_heads(self, count: usize) -> Result<Heads<'a, Access>> {
        Ok(Heads(Self::new(self.matrix, self.geometry.adjacent_heads(count)?)))
    }
}

impl Matrix {
    /// Borrows `count` heads for reading. The `first` is `[sequences, tokens, size]`, and the others follow it
    /// `stride` elements apart.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Region};
    /// // Each head has its query, key and value side by side.
    /// let qkv = Device::open("cpu")?.zeros(DataType::F16, [100, 8 * 3 * 64])?;
    /// let first_key = Region::new([100, 64]).offset(64).leading_dimension(8 * 3 * 64);
    /// assert_eq!(qkv.heads(first_key, 8, 3 * 64)?.shape(), [1, 8, 100, 64]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn heads(&self, first: Region, count: usize, stride: usize) -> Result<Heads<'_>> {
        let geometry = first.resolve(self.data_type())?.with_heads(count, stride)?;
        Ok(Heads(View::new(self, self.holding(geometry)?)))
    }
}

impl<'a, Access> From<View<'a, Access>> for Heads<'a, Access> {
    fn from(view: View<'a, Access>) -> Self {
        Self(View::new(view.matrix, view.geometry.batch_as_heads()))
    }
}

impl<'a> From<&'a Matrix> for Heads<'a> {
    fn from(matrix: &'a Matrix) -> Self {
        matrix.view().into()
    }
}

impl<'a> From<&'a mut Matrix> for HeadsMut<'a> {
    fn from(matrix: &'a mut Matrix) -> Self {
        ViewMut::from(matrix).into()
    }
}

impl<Access> fmt::Debug for Heads<'_, Access> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Heads({} {:?})", self.data_type(), self.shape())
    }
}
