//! Quantising rows of floats.

use super::{Described, Needed, expect_float};
use crate::base::{DataType, Result, Scaling, ensure};
use crate::spec::Role;

/// From [`Role::Input`] to codes in [`Role::Output`], with f32 [`Role::OutputScales`] in either layout.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quantize {
    /// The length of a row.
    pub columns: usize,
    /// f16, bf16 or f32.
    pub input: DataType,
    /// s4, e4m3 or e5m2.
    pub codes: DataType,
    /// [`Scaling::PER_LINE`] or, for fp8, blocks of 1x128.
    pub scaling: Scaling,
}

impl Described for Quantize {
    fn name(&self) -> &'static str {
        "quantising"
    }

    fn validate(&self) -> Result<()> {
        let Self { input, codes, scaling, .. } = *self;
        expect_float(Role::Input, input)?;
        let is_fp8 = matches!(codes, DataType::E4M3 | DataType::E5M2);
        ensure!(is_fp8 || codes == DataType::S4, Type, "the codes must be s4, e4m3 or e5m2, not {codes}");
        ensure!(
            scaling == Scaling::PER_LINE || is_fp8 && scaling == Scaling::blocks(1, 128),
            Unsupported,
            "{codes} cannot have scales of {scaling}; each row may have an f32, or in fp8 each 128 values of it"
        );
        Ok(())
    }

    fn operands(&self, batch: usize, rows: usize) -> Vec<Needed> {
        let shape = [batch, rows, self.columns];
        vec![
            Needed::new(Role::Input, self.input, shape),
            Needed::new(Role::Output, self.codes, shape),
            Needed::new(Role::OutputScales, DataType::F32, self.scaling.shape(shape)).in_either_layout(),
        ]
    }
}
