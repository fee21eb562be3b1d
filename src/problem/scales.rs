//! The scalings of a narrow product.

use super::{Extents, Operation, Problem};
use crate::error::{Result, ensure};
use crate::scaling::Scaling;
use crate::sizes::Sizes;

#[cfg(feature = "cli")]
impl super::Variant {
    /// The bytes of one group's block scales.
    pub fn scale_bytes(self, Extents { batch, m, n, k }: Extents) -> u128 {
        let operands = self.scalings.into_iter().zip([[batch, m, k], [batch, n, k], [batch, m, n]]);
        let bytes = |scaling: Scaling, lines| {
            scaling.shape(lines).elements() as u128 * scaling.data_type.bytes(1) as u128
        };
        operands.filter_map(|(scaling, lines)| Some(bytes(scaling?, lines))).sum()
    }
}

impl Problem {
    /// Plans for [`Gemm::a_scales`](crate::Gemm::a_scales).
    pub fn a_scales(self, scaling: Scaling) -> Self {
        self.scaled(0, scaling)
    }

    /// Plans for [`Gemm::b_scales`](crate::Gemm::b_scales).
    pub fn b_scales(self, scaling: Scaling) -> Self {
        self.scaled(1, scaling)
    }

    /// Plans for [`Gemm::d_scales`](crate::Gemm::d_scales).
    pub fn d_scales(self, scaling: Scaling) -> Self {
        self.scaled(2, scaling)
    }

    fn scaled(mut self, operand: usize, scaling: Scaling) -> Self {
        self.variant.scalings[operand] = Some(scaling);
        self
    }

    /// The scalings as kernels see them. See [`Launch::scalings`](crate::backend::Launch::scalings).
    pub(crate) fn scalings(&self) -> [Option<Scaling>; 3] {
        let ([a, b, d], [m, n, k]) = (self.variant.scalings, self.longest());
        [a.map(|a| a.covering([m, k])), b.map(|b| b.covering([n, k])), d]
    }

    /// The largest M, N and K among the groups.
    fn longest(&self) -> [usize; 3] {
        let longer =
            |[m, n, k]: [usize; 3], group: &Extents| [m.max(group.m), n.max(group.n), k.max(group.k)];
        self.groups.iter().fold([0; 3], longer)
    }

    pub(super) fn validate_scalings(&self) -> Result<()> {
        let (signature, sizes, [a, b, d]) = (self.signature, self.variant.sizes, self.variant.scalings);
        if signature.operation != Operation::Narrow {
            let operation = signature.operation;
            ensure!(
                a.or(b).or(d).is_none(),
                Unsupported,
                "block scales are for narrow floats, not for {operation}"
            );
            return Ok(());
        }
        let [m, _, k] = self.longest();
        for (name, scaling, format) in [("A", a, signature.a), ("B", b, signature.b)] {
            let data_type = format.data_type;
            ensure!(
                sizes != Sizes::RaggedK || data_type.packing() == 1,
                Unsupported,
                "ragged K could cut a byte of {data_type} in two"
            );
            let Some(scaling) = scaling else { continue };
            scaling.validate_input(k).map_err(|error| error.within(format_args!("{name}'s scales")))?;
            ensure!(
                sizes != Sizes::RaggedK || scaling.length >= k,
                Unsupported,
                "ragged K takes no scales that change along K, as {name}'s {scaling} do"
            );
        }
        if let Some(scaling) = a.filter(|_| sizes != Sizes::Host) {
            ensure!(
                scaling.lines == 1 || scaling.lines >= m,
                Unsupported,
                "with {sizes}, a block of A must be one row or all of them, not {}",
                scaling.lines
            );
        }
        if let Some(scaling) = d {
            ensure!(
                signature.d.is_narrow(),
                Type,
                "scales are generated for a narrow D, not for {}",
                signature.d
            );
            scaling.validate_output()?;
        }
        Ok(())
    }
}
