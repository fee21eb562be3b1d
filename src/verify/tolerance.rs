//! CUTLASS's rule for comparing floats, which a [`Setup`](super::Setup) may put in place of the derived bound.

use super::bound::{Estimate, Verdict};
use crate::base::DataType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tolerance {
    pub epsilon: f64,
    pub nonzero_floor: f64,
}

impl Tolerance {
    /// Compares a result with the reference rounded to `output`. Integers and infinities must be equal.
    pub fn judge(self, reference: f64, found: f64, output: DataType) -> Verdict {
        let exact = Estimate::exactly(reference).judge(found, output);
        let size = found.abs() + exact.expected.abs();
        if !output.is_wide_float() || !size.is_finite() {
            return exact;
        }
        let is_tiny = found == 0.0 || exact.expected == 0.0 || size < self.nonzero_floor;
        Verdict { bound: self.epsilon * if is_tiny { self.nonzero_floor } else { size }, ..exact }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_is_relative_above_the_floor_and_absolute_below() {
        let accepts = |reference, found, output| {
            let verdict = Tolerance { epsilon: 0.05, nonzero_floor: 0.5 }.judge(reference, found, output);
            verdict.error <= verdict.bound
        };
        assert!(accepts(100.0, 110.0, DataType::F32) && !accepts(100.0, 111.0, DataType::F32));
        assert!(accepts(0.0, 0.02, DataType::F32) && !accepts(0.0, 0.03, DataType::F32));
        assert!(!accepts(1.0, f64::INFINITY, DataType::F32) && !accepts(1.0, f64::NAN, DataType::F32));
        assert!(!accepts(100.0, 101.0, DataType::I32));
    }
}
