//! Making one matrix of weights from two that take the same inputs.

use super::quantized::{QuantizedWeights, ZeroValues};
use crate::base::{Result, ensure};
use crate::spec::{WeightFormat, Zeros};

impl QuantizedWeights {
    /// These rows and then those of `more`, which has as many inputs. No value changes.
    pub(crate) fn join(mut self, more: &Self) -> Result<Self> {
        let formats = [self.format(), more.format()];
        // Zero points can be made up for weights that have none.
        let [own, other] = formats.map(|format| {
            let zeros = if format.zeros == Zeros::Points { Zeros::Symmetric } else { format.zeros };
            WeightFormat { zeros, reordered: false, ..format }
        });
        ensure!(own == other, Unsupported, "one has {}, and the other {}", formats[0], formats[1]);
        ensure!(
            (0..self.k).all(|input| self.group_of(input) == more.group_of(input)),
            Unsupported,
            "their activation orders differ"
        );
        Self::expect_shape([self.n + more.n, self.k])?;

        let middles = |weights: &Self| vec![weights.kind.middle(); weights.scales.len()];
        if matches!((&self.zeros, &more.zeros), (ZeroValues::Symmetric, ZeroValues::Points(_))) {
            self.zeros = ZeroValues::Points(middles(&self));
        }
        match (&mut self.zeros, &more.zeros) {
            (ZeroValues::Points(points), ZeroValues::Points(more)) => points.extend(more),
            (ZeroValues::Points(points), _) => points.extend(middles(more)),
            (ZeroValues::Offsets(offsets), ZeroValues::Offsets(more)) => offsets.extend(more),
            _ => {}
        }
        if self.row_factors.is_some() || more.row_factors.is_some() {
            let factors = self.row_factors.get_or_insert_with(|| vec![1.0; self.n]);
            factors.extend((0..more.n).map(|row| more.row_factor(row)));
        }
        if let Some((factors, more)) = self.block_factors.as_mut().zip(more.block_factors.as_ref()) {
            factors.extend(more);
        }
        self.codes.extend(&more.codes);
        self.scales.extend(&more.scales);
        self.n += more.n;
        Ok(self)
    }
}
