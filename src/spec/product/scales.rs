//! The scalings of a narrow product.

use super::{Extents, Problem};
use crate::base::{Result, Scaling, ensure};
use crate::spec::Sizes;

impl Problem {
    /// Plans for [`Gemm::a_scales`](crate::Gemm::a_scales).
    pub fn a_scales(mut self, scaling: Scaling) -> Self {
        self.spec.a.scaling = Some(scaling);
        self
    }

    /// Plans for [`Gemm::b_scales`](crate::Gemm::b_scales).
    pub fn b_scales(mut self, scaling: Scaling) -> Self {
        self.spec.b.scaling = Some(scaling);
        self
    }

    /// Plans for [`Gemm::d_scales`](crate::Gemm::d_scales).
    pub fn d_scales(mut self, scaling: Scaling) -> Self {
        self.spec.epilogue.scaling = Some(scaling);
        self
    }

    /// The scalings as kernels see them. See [`Product::scalings`](crate::backend::Product::scalings).
    pub(crate) fn scalings(&self) -> [Option<Scaling>; 3] {
        let ([a, b, d], [m, n, k]) = (self.spec.scalings(), self.longest());
        [a.map(|a| a.covering([m, k])), b.map(|b| b.covering([n, k])), d]
    }

    /// The largest M, N and K among the groups.
    fn longest(&self) -> [usize; 3] {
        let longer =
            |[m, n, k]: [usize; 3], group: &Extents| [m.max(group.m), n.max(group.n), k.max(group.k)];
        self.groups.iter().fold([0; 3], longer)
    }

    pub(super) fn validate_scalings(&self) -> Result<()> {
        let (signature, sizes, [a, b, d]) = (self.signature(), self.spec.sizes, self.spec.scalings());
        let [m, _, k] = self.longest();
        for (name, scaling, format) in [("A", a, signature.a), ("B", b, signature.b)] {
            let data_type = format.data_type;
            ensure!(
                sizes != Sizes::RaggedK || !data_type.is_narrow() || data_type.packing() == 1,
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
