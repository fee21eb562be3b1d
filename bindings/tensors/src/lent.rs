//! A tensor's memory as a matrix on a device.

use std::{ptr, slice};

use warpweft::{DataType, Device, Heads, Layout, Matrix, Region, Result, View};

use crate::Site;

/// CUDA memory is wrapped from a multiple of this.
const CUDA_ALIGNMENT: usize = 16;
/// Memory that is too long for one row is wrapped in rows of this length.
const LONG_ROW: usize = 1 << 16;

/// The axes that an operation wants. The first of them stands for all that come before.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// One row-major matrix.
    Rows,
    /// A batch of matrices in either layout.
    Matrices,
    /// Sequences of heads, each a row-major matrix.
    Heads,
    /// A batch of row-major matrices, whose columns are the last two axes.
    JoinedHeads,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Axis {
    extent: usize,
    stride: usize,
}

/// Where elements lie from the first, as far as a plan may depend on it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arrangement {
    pub data_type: DataType,
    /// The batch, the heads, the rows and the columns.
    axes: [Axis; 4],
    layout: Layout,
    /// The elements before the first, from a multiple of [`CUDA_ALIGNMENT`] on.
    lead: usize,
}

/// A tensor's elements, for as long as the tensor lives.
#[derive(Clone, Copy)]
pub struct Lent {
    address: usize,
    pub arrangement: Arrangement,
}

/// Several axes as one, if their elements are evenly spaced and in order.
fn merged(shape: &[usize], strides: &[isize]) -> Option<Axis> {
    let mut axes = shape.iter().zip(strides).rev().filter(|(extent, _)| **extent != 1);
    axes.try_fold(Axis { extent: 1, stride: 0 }, |inner, (&extent, &stride)| {
        let stride = usize::try_from(stride).ok()?;
        match inner.extent {
            1 => Some(Axis { extent, stride }),
            _ => (stride == inner.extent * inner.stride)
                .then_some(Axis { extent: extent * inner.extent, ..inner }),
        }
    })
}

/// Whether the lines along `inner` are contiguous, and follow each other along `outer`.
fn are_lines(outer: Axis, inner: Axis) -> bool {
    (inner.extent == 1 || inner.stride == 1) && (outer.extent == 1 || outer.stride >= inner.extent)
}

impl Lent {
    /// `None` if only a copy can have this form.
    pub fn fit(
        form: Form,
        data_type: DataType,
        address: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Option<Self> {
        // How many of the tensor's axes make the batch, the heads, the rows and the columns.
        let counts = match form {
            Form::Rows => [0, 0, usize::MAX, 1],
            Form::Matrices => [usize::MAX, 0, 1, 1],
            Form::Heads => [usize::MAX, 1, 1, 1],
            Form::JoinedHeads => [usize::MAX, 0, 1, 2],
        };
        let (is_empty, mut axes, mut end) =
            (shape.contains(&0), [Axis { extent: 1, stride: 0 }; 4], shape.len());
        for (axis, count) in axes.iter_mut().zip(counts).rev() {
            let own = end.saturating_sub(count)..end;
            end = own.start;
            *axis = match is_empty {
                true => Axis { extent: shape[own].iter().product(), stride: 0 },
                false => merged(&shape[own.clone()], &strides[own])?,
            };
        }
        let (size, [.., rows, columns]) = (data_type.bits() / 8, axes);
        let layout = match form {
            _ if is_empty || are_lines(rows, columns) => Layout::RowMajor,
            Form::Matrices if are_lines(columns, rows) => Layout::ColumnMajor,
            _ => return None,
        };
        let address = if is_empty { 0 } else { address };
        let arrangement = Arrangement { data_type, axes, layout, lead: address % CUDA_ALIGNMENT / size };
        address.is_multiple_of(size).then_some(Self { address, arrangement })
    }

    /// The elements from the first to the last, gaps included.
    fn span(&self) -> usize {
        let reach = |axis: &Axis| Some(axis.extent.checked_sub(1)? * axis.stride);
        self.arrangement.axes.iter().map(reach).sum::<Option<usize>>().map_or(0, |last| last + 1)
    }

    fn byte_len(&self) -> usize {
        self.span() * self.arrangement.data_type.bits() / 8
    }

    /// Wraps it where it lies, unless the site cannot reach that. It is then copied if it `is_input`.
    ///
    /// # Safety
    ///
    /// Its tensor must live as long as the result, and belong to the site.
    pub unsafe fn bind(&self, device: &Device, site: &Site, is_input: bool) -> Result<Bound> {
        let Arrangement { data_type, axes, layout, lead } = self.arrangement;
        let lead = if let Site::Cuda { .. } = site { lead } else { 0 };
        let (length, start) = (lead + self.span(), self.address - lead * data_type.bits() / 8);
        let shape =
            if i32::try_from(length).is_ok() { [1, length] } else { [length.div_ceil(LONG_ROW), LONG_ROW] };
        // SAFETY: the caller's promises. Only the tensor's own elements are ever reached through the matrix.
        let matrix = unsafe {
            match site {
                Site::Host => device.wrap_host(ptr::with_exposed_provenance_mut(start), data_type, shape)?,
                Site::Cuda { .. } => device.wrap_cuda(start as u64, data_type, shape)?,
                Site::Copied(_) if is_input && length > 0 => {
                    let bytes = slice::from_raw_parts(ptr::with_exposed_provenance(start), self.byte_len());
                    device.upload_bytes(bytes, data_type, [1, length])?
                }
                Site::Copied(_) => device.zeros(data_type, [1, length])?,
            }
        };
        let [batch, heads, rows, columns] = axes;
        let [outer, inner] = if layout == Layout::RowMajor { [rows, columns] } else { [columns, rows] };
        let region = Region::new([batch.extent, rows.extent, columns.extent]).offset(lead).layout(layout);
        let region = region.leading_dimension(outer.stride.max(inner.extent));
        let region = if batch.extent > 1 && length > 0 { region.batch_stride(batch.stride) } else { region };
        Ok(Bound { matrix, region, heads })
    }

    /// Fills a dense tensor from what was [bound](Self::bind) in its place.
    ///
    /// # Safety
    ///
    /// The tensor must live, lie on the host, and have no other user.
    pub unsafe fn copy_back(&self, bound: &Bound) -> Result<()> {
        let (bytes, target) = (bound.matrix.read_bytes()?, ptr::with_exposed_provenance_mut(self.address));
        // SAFETY: the caller's promises. The matrix was made as long as the tensor.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
        Ok(())
    }
}

/// A tensor on a device.
pub struct Bound {
    pub matrix: Matrix,
    pub region: Region,
    heads: Axis,
}

impl Bound {
    pub fn view(&self) -> Result<View<'_>> {
        self.matrix.region(self.region)
    }

    pub fn heads(&self) -> Result<Heads<'_>> {
        self.matrix.heads(self.region, self.heads.extent, self.heads.stride)
    }
}
