//! The steps that take each sum of a tile alone, a row at a time.

use warpweft::Result;
use warpweft::backend::{Capability, Product, Role};
use warpweft::manifest::Selection;

use super::super::runtime::Plane;

/// What a kernel can do by these steps.
pub(super) const CAPABILITIES: &[Capability] = &[];

pub(super) struct Epilogue<'a> {
    row_scales: Option<Plane<'a>>,
    column_scales: Option<Plane<'a>>,
    alpha: f32,
    /// C, with beta.
    addends: [Option<(f32, Plane<'a>)>; 1],
}

impl<'a> Epilogue<'a> {
    /// `plane` gives the product's operands for one matrix of its batch.
    pub fn new(
        _: &Selection,
        product: &Product<'a>,
        plane: impl Fn(Role) -> Result<Option<Plane<'a>>>,
    ) -> Result<Self> {
        // An empty sum is 0, even where the scales are left over from other work.
        let scales = |role| plane(role).map(|scales| scales.filter(|_| product.extents.k > 0));
        Ok(Self {
            row_scales: scales(Role::RowScales)?,
            column_scales: scales(Role::ColumnScales)?,
            alpha: product.alpha,
            addends: [plane(Role::C)?.map(|c| (product.beta, c))],
        })
    }

    /// Turns the sums of a row, from `column` on, into D's values.
    ///
    /// # Safety
    ///
    /// They must lie inside D, and `spare` must be as long.
    pub unsafe fn apply(&self, row: usize, column: usize, values: &mut [f32], spare: &mut [f32]) {
        // SAFETY: every operand here has D's extents, or repeats to them.
        unsafe {
            if self.row_scales.is_some() || self.column_scales.is_some() {
                let row_scale = self.row_scales.map_or(1.0, |scales| scales.element(row, 0));
                match self.column_scales {
                    Some(scales) => scales.load(0, column, spare),
                    None => spare.fill(1.0),
                }
                values.iter_mut().zip(&*spare).for_each(|(value, scale)| *value *= row_scale * scale);
            }
            values.iter_mut().for_each(|value| *value *= self.alpha);
            for (factor, addend) in self.addends.iter().flatten() {
                addend.load(row, column, spare);
                values.iter_mut().zip(&*spare).for_each(|(value, term)| *value += factor * term);
            }
        }
    }
}
