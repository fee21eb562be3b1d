//! Decoding the rows of weights that a list names.

use super::{Described, Needed, expect_float};
use crate::base::{DataType, Result, ensure};
use crate::spec::{Role, WeightFormat, WeightLayout};

/// Writes to each row of [`Role::Output`] the weights of the output that a column of i32 [`Role::Rows`], in either layout,
/// names. A negative one gives zeros, and one past the weights is [refused](super::Gather::refusal).
///
/// [`Role::Input`] has a row for each output. With a [layout](Self::layout), those are its lines, and
/// [`Role::WeightScales`] has its bands. Without one, they are floats of the activations' type.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Lookup {
    /// The length of a row.
    pub columns: usize,
    /// It is not reordered.
    pub format: WeightFormat,
    /// The type that the weights were uploaded for.
    pub activations: DataType,
    /// What each weight is multiplied by.
    pub scale: f32,
    /// f16, bf16 or f32.
    pub output: DataType,
}

impl Lookup {
    /// Where the parts of the weights lie, if they are packed.
    pub fn layout(&self) -> Option<WeightLayout> {
        let Self { format, activations, columns, .. } = *self;
        format.codes.are_packed_beside(activations).then(|| WeightLayout::new(format, activations, columns))
    }
}

impl Described for Lookup {
    fn name(&self) -> &'static str {
        "the lookup"
    }

    fn validate(&self) -> Result<()> {
        let Self { format, scale, .. } = self;
        ensure!(!format.reordered, Unsupported, "it takes no {format}");
        ensure!(scale.is_finite(), InvalidArgument, "the scale must be finite, not {scale}");
        expect_float(Role::Output, self.output)
    }

    fn operands(&self, _: usize, rows: usize) -> Vec<Needed> {
        let table = |role, data_type, columns| Needed::new(role, data_type, [1, columns]).of_any_height();
        let mut operands = vec![
            Needed::new(Role::Output, self.output, [rows, self.columns]),
            Needed::new(Role::Rows, DataType::I32, [rows, 1]).in_either_layout(),
        ];
        match self.layout() {
            Some(layout) => operands.extend([
                table(Role::Input, DataType::S4, 2 * layout.line_bytes),
                table(Role::WeightScales, DataType::I32, layout.band_bytes / size_of::<i32>()),
            ]),
            None => operands.push(table(Role::Input, self.activations, self.columns)),
        }
        operands
    }
}
