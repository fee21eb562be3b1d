//! Cheap tests over every element of a large result, which say where to look closely.
//!
//! A NaN anywhere fails them, so poison that a run left behind is always found.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use rayon::prelude::*;

use super::bound::{self, UNIT};
use super::case::{Block, Case, Product};
use super::host::stretches;
use super::panel::{Columns, Dot, LANES, Magnitude, Panel, Row};
use super::softmax;
use crate::base::DataType;
use crate::spec::{Extents, Operation, Role};

/// Freivalds' test runs on bands of this many columns. It then costs this fraction of the product,
/// and one wrong element is not lost in the rounding of a whole row.
pub(super) const BAND: usize = 256;
/// A band is suspect beyond this many times its errors' root sum of squares: about 5 sigma.
const SPREAD: f64 = 2.0;
/// The rows of a GEMM that are compared whatever the screen says, besides the last.
const SAMPLED_ROWS: usize = 3;
/// Row sums cannot see tiles that changed places, nor Freivalds' test much through a narrow D, so
/// these sample a row in every so many.
const CLOSE_ROW_SPACING: usize = 64;
/// The [`bound::FP8_UNIT`]s of a result that fp8 tensor cores usually lose at most, on positive data.
const USUAL_FP8_UNITS: f64 = 32.0;
/// The rows that take their turn at each panel of probes while it is in the cache.
const ROWS_PER_TASK: usize = 16;

fn random(product: &Product<'_>) -> Rng {
    Rng::with_seed((product.group as u64) << 32 | product.batch as u64)
}

/// One row from each of some even stretches, and the last, in rising order.
pub(super) fn sample_rows(product: &Product<'_>) -> Vec<usize> {
    let (m, mut random) = (product.case.extents.m, random(product));
    let is_coarse = product.case.operation.is_softmax() || product.d.data_type().is_narrow();
    let spacing = if is_coarse { CLOSE_ROW_SPACING } else { m.div_ceil(SAMPLED_ROWS) };
    let starts = (0..m - 1).step_by(spacing);
    starts.map(|start| random.usize(start..(start + spacing).min(m - 1))).chain([m - 1]).collect()
}

/// The parts of these rows that may be wrong.
pub(super) fn suspects(product: &Product<'_>, rows: &[usize]) -> Vec<Block> {
    let is_plausible = match product.case.operation {
        _ if rows.is_empty() => return Vec::new(),
        Operation::Softmax => sums_to_one,
        Operation::LogSoftmax => exponentials_sum_to_one,
        Operation::LogSumExp => tops_its_picked_logit,
        _ if product.case.epilogue.is_linear() => return suspect_bands(product, rows),
        _ => |_: &Product<'_>, _| false,
    };
    let odd: Vec<_> = rows.par_iter().copied().filter(|&row| !is_plausible(product, row)).collect();
    product.cover(&odd, 0..product.case.width())
}

fn exponentials_sum_to_one(product: &Product<'_>, row: usize) -> bool {
    let (n, output) = (product.case.extents.n, product.d.data_type());
    let (mut total, mut roundings) = (0.0, 0.0);
    for logarithm in product.d.elements([product.batch, row, 0], n) {
        if logarithm != f64::NEG_INFINITY {
            let probability = logarithm.exp();
            total += probability;
            roundings += probability * 2.0 * bound::half_ulp(logarithm.abs(), output);
        }
    }
    total.is_finite() && (total - 1.0).abs() <= roundings + 2.0 * softmax::arithmetic(n)
}

/// Nothing cheaper than the product tells a logsumexp, but one logit costs a single dot product.
fn tops_its_picked_logit(product: &Product<'_>, row: usize) -> bool {
    let found = |column| product.d.element([product.batch, row, column]);
    found(0).is_finite()
        && product.picked_logit(row).is_none_or(|logit| {
            let verdict = logit.judge(found(1), product.d.data_type());
            verdict.error <= verdict.bound && (logit.value.is_nan() || found(0) >= found(1))
        })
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
    lowest == 0.0 && (total - 1.0).abs() <= roundings + 2.0 * softmax::arithmetic(n)
}

/// One band of columns, with a random weight for each.
struct Probe {
    columns: Range<usize>,
    weights: Vec<f64>,
    /// The longest column, and the finest grain.
    largest: Magnitude,
    /// The root sum of squares of the columns' norms times their weights.
    weighted_norm: f64,
}

impl Probe {
    /// Also returns the band of B times the weights.
    fn new(product: &Product<'_>, b: &Columns, columns: Range<usize>, mut random: Rng) -> (Self, Vec<f64>) {
        let extents = product.case.extents;
        // Sizes from 1 to 2 hide no column, and seven bits keep integer results exact in f64.
        let mut weight = || f64::from(random.u8(128..)) / if random.bool() { 128.0 } else { -128.0 };
        let weights: Vec<_> = (0..BAND).map(|_| weight()).collect();
        let (mut panel, mut folded) = (Panel::default(), vec![0.0; extents.k]);
        let (mut largest, mut squares) = (Magnitude { norm: 0.0, grain: 1.0 }, 0.0);
        let mut scaled = product.case.epilogue.scales(
            Role::ColumnScales,
            extents.k,
            [product.batch, 0, columns.start],
            columns.len(),
        );
        scaled.iter_mut().zip(&weights).for_each(|(scale, weight)| *scale *= weight);
        scaled.resize(BAND, 0.0);
        for (start, weights) in columns.clone().step_by(LANES).zip(scaled.as_chunks::<LANES>().0) {
            let lanes = start..columns.end.min(start + LANES);
            let magnitudes = panel.sweep(b, product.batch, lanes, extents.k, |stretch, panel| {
                for (sum, lanes) in folded[stretch].iter_mut().zip(&panel.0) {
                    *sum += lanes.iter().zip(weights).map(|(value, weight)| value * weight).sum::<f64>();
                }
            });
            for (column, weight) in magnitudes.iter().zip(weights) {
                largest.norm = largest.norm.max(column.norm);
                largest.grain = largest.grain.min(column.grain);
                squares += (column.norm * weight).powi(2);
            }
        }
        (Self { columns, weights, largest, weighted_norm: squares.sqrt() }, folded)
    }

    /// Whether the weighted sum of a row of D is near enough to `alpha * weighted_sum` plus C's.
    fn accepts(&self, product: &Product<'_>, row: usize, magnitude: Magnitude, weighted_sum: f64) -> bool {
        let Case { operation, extents, ref epilogue, .. } = *product.case;
        let (place, length) = ([product.batch, row, self.columns.start], self.columns.len());
        let alpha = epilogue.alpha * epilogue.scales(Role::RowScales, extents.k, place, 1)[0];
        let (results, mut addends) = (product.d.line(place, length), vec![0.0; length]);
        for terms in epilogue.addends(place, length) {
            addends.iter_mut().zip(terms).for_each(|(addend, term)| *addend += term);
        }
        let (mut residual, mut result_squares, mut product_squares) = (-alpha * weighted_sum, 0.0, 0.0);
        for ((result, addend), weight) in results.iter().zip(&addends).zip(&self.weights) {
            let (whole, part) = (weight * result, weight * (result - addend));
            residual += part;
            result_squares += whole * whole;
            product_squares += part * part;
        }
        let output = product.d.data_type();
        if output == DataType::I32 {
            return residual == 0.0;
        }
        let (result_size, product_size) = (result_squares.sqrt(), product_squares.sqrt());
        let mut errors = bound::relative_rounding(output) * result_size + UNIT * (result_size + product_size);
        // A generated scale keeps its block's large elements clear of the subnormals.
        if product.d.scales().is_none() {
            errors += bound::half_ulp(0.0, output) * (length as f64).sqrt();
        }
        if operation == Operation::Int4 {
            errors += bound::DEQUANTISING_UNITS * UNIT * product_size;
        } else if !bound::sums_exactly(magnitude, self.largest) {
            // The running sum is taken to grow evenly, and errors to reach a quarter of their bound,
            // as a tensor core's do on positive data.
            let (path, norms) = (extents.k as f64 * product_size / 2.0, magnitude.norm * self.weighted_norm);
            errors += bound::accumulation(path, alpha.abs() * norms, extents.k) / 4.0;
            if product.case.is_fp8() {
                errors += USUAL_FP8_UNITS * bound::FP8_UNIT * product_size;
            }
        }
        residual.is_finite() && residual.abs() <= SPREAD * errors
    }
}

/// The bands that fail Freivalds' test, however B is read.
fn suspect_bands(product: &Product<'_>, rows: &[usize]) -> Vec<Block> {
    let (n, b) = (product.case.extents.n, &product.case.b);
    let mut failures = freivalds(product, b, rows);
    if let Some(b) = b.alternative().filter(|_| !failures.is_empty()) {
        let rows = Vec::from_iter(BTreeSet::from_iter(failures.iter().map(|&(_, row)| row)));
        failures = &failures & &freivalds(product, &b, &rows);
    }
    let failures = Vec::from_iter(failures);
    let blocks = failures.chunk_by(|left, right| left.0 == right.0).flat_map(|band| {
        let (start, rows) = (band[0].0 * BAND, Vec::from_iter(band.iter().map(|&(_, row)| row)));
        product.cover(&rows, start..n.min(start + BAND))
    });
    blocks.collect()
}

/// Tests `D x = alpha A (B x) + beta C x` for each band's random `x`, and returns the bands and rows that fail.
fn freivalds(product: &Product<'_>, b: &Columns, rows: &[usize]) -> BTreeSet<(usize, usize)> {
    let (Extents { n, k, .. }, mut random) = (product.case.extents, random(product));
    let bands: Vec<_> =
        (0..n).step_by(BAND).map(|start| (start..n.min(start + BAND), random.fork())).collect();
    let (probes, folded): (Vec<_>, Vec<_>) =
        bands.into_par_iter().map(|(columns, random)| Probe::new(product, b, columns, random)).unzip();
    let side_by_side = |bands: &[Vec<f64>], stretch: Range<usize>| {
        let lanes = |at: usize| std::array::from_fn(|lane| bands.get(lane).map_or(0.0, |band| band[at]));
        Panel(stretch.map(lanes).collect())
    };

    let failures = rows.par_chunks(ROWS_PER_TASK).flat_map_iter(|rows| {
        let lines: Vec<_> =
            rows.iter().map(|&row| Row::new(&product.case.a, product.batch, row, k)).collect();
        let mut failures = Vec::new();
        for (bands, first_band) in folded.chunks(LANES).zip((0..).step_by(LANES)) {
            let mut dots = [[Dot::default(); LANES]; ROWS_PER_TASK];
            for stretch in stretches(0..k) {
                let panel = side_by_side(bands, stretch.clone());
                for (line, dots) in lines.iter().zip(&mut dots) {
                    panel.add_dots(&line.values(stretch.clone()), dots);
                }
            }
            for ((&row, line), dots) in rows.iter().zip(&lines).zip(dots) {
                for (band, dot) in (first_band..probes.len()).zip(dots) {
                    if !probes[band].accepts(product, row, line.magnitude, dot.sum) {
                        failures.push((band, row));
                    }
                }
            }
        }
        failures
    });
    failures.collect()
}
