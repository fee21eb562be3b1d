//! Screening a result by another kernel's result for the same operands.

use rayon::prelude::*;

use super::bound::{UNIT, half_ulp};
use super::case::{Block, Product};
use super::host::HostMatrix;

/// The units of a row's typical size, per root of K, by which two orders of summation usually differ.
const ORDER_UNITS: f64 = 8.0;

/// The rows in which the two differ by more than rounding readily explains.
pub(super) fn suspects(product: &Product<'_>, peer: &HostMatrix) -> Vec<Block> {
    let (extents, output) = (product.case.extents, peer.data_type());
    let noise = if output.is_float() { ORDER_UNITS * UNIT * (extents.k as f64).sqrt() } else { 0.0 };
    let differs = |&row: &usize| {
        let [ours, theirs] = [product.d, peer].map(|d| d.line([product.batch, row, 0], extents.n));
        let typical = (theirs.iter().map(|value| value * value).sum::<f64>() / extents.n as f64).sqrt();
        let agree = |(ours, theirs): (&f64, &f64)| {
            (ours - theirs).abs() <= 2.0 * half_ulp(theirs.abs(), output) + noise * typical
        };
        !(typical.is_finite() && ours.iter().zip(&theirs).all(agree))
    };
    let rows: Vec<_> = (0..extents.m).into_par_iter().filter(differs).collect();
    Block::cover(&rows, 0..extents.n).collect()
}
