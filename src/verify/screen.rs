//! Cheap tests over every element of a large result, which say where to look closely.
//!
//! A NaN anywhere fails them, so poison that a run left behind is always found.

use std::ops::Range;

use fastrand::Rng;
use rayon::prelude::*;

use super::bound::{self, UNIT};
use super::case::{Block, Case, Product};
use super::panel::{LANES, Magnitude, Panel, Row};
use crate::problem::{Extents, Operation};

/// Freivalds' test runs on bands of this many columns. It then costs this fraction of the product,
/// and one wrong element is not lost in the rounding of a whole row.
const BAND: usize = 256;
/// A band is suspect beyond this many times its errors' root sum of squares: about 5 sigma.
const SPREAD: f64 = 2.0;
/// The rows of a GEMM that are compared whatever the screen says, besides the last.
const SAMPLED_ROWS: usize = 3;
/// Row sums cannot see tiles that changed places, so softmax samples a row in every so many.
const SOFTMAX_ROW_SPACING: usize = 64;
/// The rows that take their turn at each panel of probes while it is in the cache.
const ROWS_PER_TASK: usize = 8;

fn random(product: &Product<'_>) -> Rng {
    Rng::with_seed((product.group as u64) << 32 | product.batch as u64)
}

/// One row from each of some even stretches, and the last, in rising order.
pub(super) fn sample_rows(product: &Product<'_>) -> Vec<usize> {
    let (m, mut random) = (product.case.extents.m, random(product));
    let spacing = match product.case.operation {
        Operation::Softmax => SOFTMAX_ROW_SPACING,
        _ => m.div_ceil(SAMPLED_ROWS),
    };
    let starts = (0..m - 1).step_by(spacing);
    starts.map(|start| random.usize(start..(start + spacing).min(m - 1))).chain([m - 1]).collect()
}

/// The parts of these rows that may be wrong.
pub(super) fn suspects(product: &Product<'_>, rows: &[usize]) -> Vec<Block> {
    match product.case.operation {
        _ if rows.is_empty() => Vec::new(),
        Operation::Softmax => {
            let odd: Vec<_> = rows.par_iter().copied().filter(|&row| !sums_to_one(product, row)).collect();
            Block::cover(&odd, 0..product.case.extents.n).collect()
        }
        _ => freivalds(product, rows),
    }
}

fn sums_to_one(product: &Product<'_>, row: usize) -> bool {
    let (n, output) = (product.case.extents.n, product.d.data_type());
    let (mut total, mut lowest, mut piece) = (0.0, 0.0f64, [0.0; BAND]);
    for start in (0..n).step_by(BAND) {
        let piece = &mut piece[..BAND.min(n - start)];
        product.d.widen([product.batch, row, start], piece.iter_mut());
        for &probability in &*piece {
            total += probability;
            lowest = if probability < lowest { probability } else { lowest };
        }
    }
    let roundings = 2.0 * bound::relative_rounding(output) + n as f64 * bound::half_ulp(0.0, output);
    lowest == 0.0 && (total - 1.0).abs() <= roundings + 2.0 * bound::softmax_arithmetic(n)
}

/// One band of columns, with a random weight for each.
struct Probe {
    columns: Range<usize>,
    weights: Vec<f64>,
    /// The longest column, and whether all are integral.
    largest: Magnitude,
    /// The root sum of squares of the columns' norms times their weights.
    weighted_norm: f64,
}

impl Probe {
    /// Also returns the band of B times the weights.
    fn new(product: &Product<'_>, columns: Range<usize>, mut random: Rng) -> (Self, Vec<f64>) {
        let Case { operation, extents, transposed_b, .. } = product.case;
        // Sizes from 1 to 2 hide no column, and seven bits keep integer results exact in f64.
        let mut weight = || f64::from(random.u8(128..)) / if random.bool() { 128.0 } else { -128.0 };
        let weights: Vec<_> = (0..BAND).map(|_| weight()).collect();
        let (mut panel, mut folded) = (Panel::default(), vec![0.0; extents.k]);
        let (mut largest, mut squares) = (Magnitude { norm: 0.0, integral: true }, 0.0);
        for (start, weights) in columns.clone().step_by(LANES).zip(weights.as_chunks::<LANES>().0) {
            panel.load(transposed_b, product.batch, start..columns.end.min(start + LANES), extents.k);
            for (sum, lanes) in folded.iter_mut().zip(&panel.0) {
                *sum += lanes.iter().zip(weights).map(|(value, weight)| value * weight).sum::<f64>();
            }
            for (column, weight) in panel.magnitudes(*operation == Operation::Int4).iter().zip(weights) {
                largest.norm = largest.norm.max(column.norm);
                largest.integral &= column.integral;
                squares += (column.norm * weight).powi(2);
            }
        }
        (Self { columns, weights, largest, weighted_norm: squares.sqrt() }, folded)
    }

    /// Whether the weighted sum of a row of D is near enough to `alpha * weighted_sum` plus C's.
    fn accepts(&self, product: &Product<'_>, row: usize, magnitude: Magnitude, weighted_sum: f64) -> bool {
        let Case { operation, extents, alpha, .. } = *product.case;
        let (place, length) = ([product.batch, row, self.columns.start], self.columns.len());
        let (results, addends) = (product.d.line(place, length), product.addends(place, length));
        let (mut residual, mut result_squares, mut product_squares) = (-alpha * weighted_sum, 0.0, 0.0);
        for ((result, addend), weight) in results.iter().zip(&addends).zip(&self.weights) {
            let (whole, part) = (weight * result, weight * (result - addend));
            residual += part;
            result_squares += whole * whole;
            product_squares += part * part;
        }
        if operation == Operation::Int4 {
            return residual == 0.0;
        }
        let output = product.d.data_type();
        let (result_size, product_size) = (result_squares.sqrt(), product_squares.sqrt());
        let mut errors = bound::relative_rounding(output) * result_size
            + UNIT * (result_size + product_size)
            + bound::half_ulp(0.0, output) * (length as f64).sqrt();
        if !bound::sums_exactly(magnitude, self.largest) {
            // The running sum is taken to grow evenly, and errors to reach a quarter of their bound,
            // as a tensor core's do on positive data.
            let (path, norms) = (extents.k as f64 * product_size / 2.0, magnitude.norm * self.weighted_norm);
            errors += bound::accumulation(path, alpha.abs() * norms, extents.k) / 4.0;
        }
        residual.is_finite() && residual.abs() <= SPREAD * errors
    }
}

/// Tests `D x = alpha A (B x) + beta C x` for each row and each band's random `x`.
fn freivalds(product: &Product<'_>, rows: &[usize]) -> Vec<Block> {
    let (Extents { n, k, .. }, mut random) = (product.case.extents, random(product));
    let bands: Vec<_> =
        (0..n).step_by(BAND).map(|start| (start..n.min(start + BAND), random.fork())).collect();
    let (probes, folded): (Vec<_>, Vec<_>) =
        bands.into_par_iter().map(|(columns, random)| Probe::new(product, columns, random)).unzip();
    let side_by_side = |bands: &[Vec<f64>]| {
        Panel(
            (0..k)
                .map(|at| std::array::from_fn(|lane| bands.get(lane).map_or(0.0, |band| band[at])))
                .collect(),
        )
    };
    let panels: Vec<_> = folded.par_chunks(LANES).map(side_by_side).collect();

    let failures = rows.par_chunks(ROWS_PER_TASK).flat_map_iter(|rows| {
        let lines: Vec<_> =
            rows.iter().map(|&row| Row::new(&product.case.a, product.batch, row, k)).collect();
        let mut failures = Vec::new();
        for (panel, first_band) in panels.iter().zip((0..).step_by(LANES)) {
            for (&row, line) in rows.iter().zip(&lines) {
                for (band, dot) in (first_band..probes.len()).zip(panel.dots(&line.values)) {
                    if !probes[band].accepts(product, row, line.magnitude, dot.sum) {
                        failures.push((band, row));
                    }
                }
            }
        }
        failures
    });
    let mut suspect_rows = vec![Vec::new(); probes.len()];
    for (band, row) in failures.collect::<Vec<_>>() {
        suspect_rows[band].push(row);
    }
    probes
        .iter()
        .zip(&suspect_rows)
        .flat_map(|(probe, rows)| Block::cover(rows, probe.columns.clone()))
        .collect()
}
