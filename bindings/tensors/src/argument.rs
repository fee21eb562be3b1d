//! Checking a tensor under the name that its caller knows it by.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use warpweft::{DataType, Result};

use crate::lent::{Form, Lent};
use crate::{Description, Element, Tensor};

/// A tensor of a type that warpweft has.
pub struct Argument<'t, T: Tensor> {
    pub name: &'static str,
    pub tensor: Cow<'t, T>,
    pub data_type: DataType,
}

impl<'t, T: Tensor> Argument<'t, T> {
    /// The first argument, which sets the place, and usually the type, of the others.
    pub fn floats(name: &'static str, tensor: &'t T) -> Result<Self> {
        match tensor.description().element {
            Element::Native(data_type) if data_type != DataType::I32 => {
                Ok(Self { name, tensor: Cow::Borrowed(tensor), data_type })
            }
            ref other => Err(error!(Type, "{name} is {other}, but must be f16, bf16 or f32")),
        }
    }

    /// Another argument of this one's type.
    pub fn alike(&self, name: &'static str, tensor: &'t T) -> Result<Self> {
        let (own, found) = (self.data_type, &tensor.description().element);
        ensure!(*found == Element::Native(own), Type, "{name} is {found}, but {} is {own}", self.name);
        self.any_floats(name, tensor)
    }

    /// Another argument of any float type.
    pub fn any_floats(&self, name: &'static str, tensor: &'t T) -> Result<Self> {
        self.expect_beside(name, tensor)?;
        Self::floats(name, tensor)
    }

    /// Another argument of integers.
    pub fn indices(&self, name: &'static str, tensor: &'t T) -> Result<Self, T::Error> {
        self.expect_beside(name, tensor)?;
        let tensor = match &tensor.description().element {
            Element::Native(DataType::I32) => Cow::Borrowed(tensor),
            Element::WideIndex => Cow::Owned(tensor.to_i32()?),
            other => return Err(error!(Type, "{name} is {other}, but must be i32 or i64").into()),
        };
        Ok(Self { name, tensor, data_type: DataType::I32 })
    }

    fn expect_beside(&self, name: &str, tensor: &T) -> Result<()> {
        let (own, found) = (self.tensor.description().place, tensor.description().place);
        ensure!(own == found, WrongDevice, "{name} is on {found}, but {} is on {own}", self.name);
        Ok(())
    }

    pub fn shape(&self) -> &[usize] {
        &self.tensor.description().shape
    }

    /// Its last N extents, if it has so many `axes`. `form` says what they mean.
    pub fn last<const N: usize>(&self, axes: RangeInclusive<usize>, form: &str) -> Result<[usize; N]> {
        let (name, shape) = (self.name, self.shape());
        let last = shape.last_chunk().filter(|_| axes.contains(&shape.len()));
        last.copied().ok_or_else(|| error!(Shape, "{name} is {shape:?}, but must be {form}"))
    }

    pub fn expect_shape(&self, needed: &[usize]) -> Result<()> {
        expect_shape(self.name, self.shape(), needed)
    }

    /// Makes it ready for a run in this form, by a copy if its strides do not allow that.
    pub fn lend(&mut self, form: Form) -> Result<Lent, T::Error> {
        let fit = |tensor: &T| -> Result<_, T::Error> {
            let Description { shape, strides, .. } = tensor.description();
            Ok(Lent::fit(form, self.data_type, tensor.address()?, shape, strides))
        };
        if let Some(lent) = fit(&self.tensor)? {
            return Ok(lent);
        }
        self.tensor = Cow::Owned(self.tensor.dense()?);
        Ok(fit(&self.tensor)?.ok_or_else(|| error!(Shape, "even a copy of {} is not dense", self.name))?)
    }
}

pub fn expect_shape(name: &str, found: &[usize], needed: &[usize]) -> Result<()> {
    ensure!(found == needed, Shape, "{name} is {found:?}, but must be {needed:?}");
    Ok(())
}
