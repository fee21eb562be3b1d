//! Screening a result by another kernel's result for the same operands.

use rayon::prelude::*;

use super::bound::{UNIT, half_ulp};
use super::case::{Block, Product};
use super::host::HostMatrix;
use crate::spec::Operation;

/// The units of a row's typical size, per root of K, by which two orders of summation usually differ.
const ORDER_UNITS: f64 = 8.0;

/// The rows in which the two differ by more than rounding readily explains.
pub(super) fn suspects(product: &Product<'_>, peer: &HostMatrix) -> Vec<Block> {
    let (extents, output) = (product.case.extents, peer.data_type());
    let noise = if output.is_wide_float() { ORDER_UNITS * UNIT * (extents.k as f64).sqrt() } else { 0.0 };
    let is_reduced = product.case.operation == Operation::LogSumExp;
    let width = if is_reduced { peer.columns() } else { product.case.width() };
    let differs = |&row: &usize| {
        let line = |d| HostMatrix::elements(d, [product.batch, row, 0], width);
        let finite = line(peer).filter(|value| value.is_finite());
        let typical = (finite.map(|value| value * value).sum::<f64>() / width as f64).sqrt();
        let agree = |(ours, theirs): (f64, f64)| match theirs.is_finite() {
            true => (ours - theirs).abs() <= 2.0 * half_ulp(theirs.abs(), output) + noise * typical,
            false => ours == theirs,
        };
        !line(product.d).zip(line(peer)).all(agree)
    };
    let rows: Vec<_> = (0..extents.m).into_par_iter().filter(differs).collect();
    product.cover(&rows, 0..product.case.width())
}
