//! Dot products in f64, of one row with several columns at once.

use std::array::from_fn;
use std::borrow::Cow;
use std::ops::Range;

use super::host::{HostMatrix, STRETCH, stretches};
use super::weights::HostWeights;
use crate::base::DataType;

/// The columns in a panel: enough independent sums to fill a core's vector units.
pub(super) const LANES: usize = 8;
/// The running sum is sampled this often along K.
const STRIDE: usize = 32;
/// A sum of fp8 products leaves the tensor cores for f32 at least this often, in strides.
const STRIDES_PER_PROMOTION: usize = 4;
/// Columns are widened in pieces that stay in the first-level cache.
const PIECE: usize = 256;

/// What the error bound needs to know of a row of A or a column of B.
#[derive(Clone, Copy, Default)]
pub(super) struct Magnitude {
    /// The Euclidean length.
    pub norm: f64,
    /// A power of two that divides every element, or 0 if none is known.
    pub grain: f64,
}

/// `grain` if it divides every value, or else 0.
fn grain_if_common(grain: f64, mut values: impl Iterator<Item = f64>) -> f64 {
    let is_integer = |value: f64| f64::from(value as i32) == value;
    let inverse = grain.recip();
    if grain > 0.0 && values.all(|value| is_integer(value * inverse)) { grain } else { 0.0 }
}

/// One row of A.
pub(super) struct Row<'a> {
    a: &'a HostMatrix,
    place: [usize; 2],
    /// The first stretch, which is usually the only one.
    head: Vec<f64>,
    pub magnitude: Magnitude,
}

impl<'a> Row<'a> {
    pub fn new(a: &'a HostMatrix, batch: usize, row: usize, depth: usize) -> Self {
        let head = a.line([batch, row, 0], depth.min(STRETCH));
        let line = Self { a, place: [batch, row], head, magnitude: Magnitude::default() };
        let (mut squares, mut grain) = (0.0, a.grain_of_scales([batch, row], depth));
        for values in stretches(0..depth).map(|stretch| line.values(stretch)) {
            squares = values.iter().fold(squares, |squares, value| squares + value * value);
            grain = grain_if_common(grain, values.iter().copied());
        }
        Self { magnitude: Magnitude { norm: f64::sqrt(squares), grain }, ..line }
    }

    /// The values in one of the row's [`stretches`].
    pub fn values(&self, stretch: Range<usize>) -> Cow<'_, [f64]> {
        let [batch, row] = self.place;
        match stretch.start {
            0 => Cow::Borrowed(&self.head),
            start => Cow::Owned(self.a.line([batch, row, start], stretch.len())),
        }
    }
}

/// The columns of B.
#[derive(Clone)]
pub(super) enum Columns {
    /// The rows of B's transpose.
    Dense(HostMatrix),
    Weights(HostWeights),
}

impl Columns {
    /// The same columns, from a matrix of the batch and a place along K on. Weights are not cut along K.
    pub fn starting_at(&self, batch: usize, depth: usize) -> Self {
        match self {
            Self::Dense(transposed) => Self::Dense(transposed.starting_at([batch, 0, depth])),
            Self::Weights(weights) => Self::Weights(weights.starting_at(batch)),
        }
    }

    /// The other values that a kernel may take them for: weights need not be rounded to A's type.
    pub fn alternative(&self) -> Option<Self> {
        match self {
            Self::Dense(_) => None,
            Self::Weights(weights) => Some(Self::Weights(weights.unrounded())),
        }
    }
}

/// One dot product.
#[derive(Clone, Copy, Default)]
pub(super) struct Dot {
    pub sum: f64,
    /// The sum, over K, of the running sum's size. Each addition errs in proportion to its term.
    pub path: f64,
}

/// What an fp8 tensor core aligns the terms of one dot product to, which is the largest that it adds at once.
#[derive(Clone, Copy, Default)]
pub(super) struct Aligned {
    /// The sum over every term.
    pub total: f64,
    /// The largest.
    pub peak: f64,
}

/// A stretch of up to [`LANES`] columns side by side, indexed by K. Spare lanes hold zeros.
#[derive(Default)]
pub(super) struct Panel(pub Vec<[f64; LANES]>);

impl Panel {
    /// Shows `visit` each stretch of some columns of B in turn, and returns their magnitudes.
    pub fn sweep(
        &mut self,
        b: &Columns,
        batch: usize,
        columns: Range<usize>,
        depth: usize,
        mut visit: impl FnMut(Range<usize>, &Self),
    ) -> [Magnitude; LANES] {
        if columns.len() < LANES {
            self.0.clear();
        }
        let column = |lane: usize| (columns.start + lane).min(columns.end - 1);
        let mut grains: [f64; LANES] = from_fn(|lane| match b {
            Columns::Dense(transposed) => transposed.grain_of_scales([batch, column(lane)], depth),
            Columns::Weights(weights) => weights.grain(batch, column(lane)),
        });
        let mut squares = [0.0; LANES];
        for stretch in stretches(0..depth) {
            self.0.resize(stretch.len(), [0.0; LANES]);
            match b {
                Columns::Dense(transposed) => {
                    self.widen(transposed, batch, columns.clone(), stretch.start);
                    if transposed.data_type() != DataType::S4 {
                        grains = from_fn(|lane| {
                            grain_if_common(grains[lane], self.0.iter().map(|lanes| lanes[lane]))
                        });
                    }
                }
                Columns::Weights(weights) => {
                    weights.decode(batch, columns.clone(), stretch.start, &mut self.0)
                }
            }
            squares = self.add_squares(squares);
            visit(stretch, self);
        }
        from_fn(|lane| Magnitude { norm: squares[lane].sqrt(), grain: grains[lane] })
    }

    fn widen(&mut self, transposed_b: &HostMatrix, batch: usize, columns: Range<usize>, start: usize) {
        for (index, piece) in self.0.chunks_mut(PIECE).enumerate() {
            for (lane, column) in (0..LANES).zip(columns.clone()) {
                let targets = piece.iter_mut().map(|lanes| &mut lanes[lane]);
                transposed_b.widen([batch, column, start + index * PIECE], targets);
            }
        }
    }

    fn add_squares(&self, mut squares: [f64; LANES]) -> [f64; LANES] {
        for lanes in &self.0 {
            for lane in 0..LANES {
                squares[lane] += lanes[lane] * lanes[lane];
            }
        }
        squares
    }

    /// One instruction adds a stride of products to the sum since the last promotion, whenever that was.
    pub fn add_alignments(&self, row: &[f64], aligned: &mut [Aligned; LANES]) {
        const WINDOW: usize = STRIDE * STRIDES_PER_PROMOTION;
        for (factors, window) in row.chunks(WINDOW).zip(self.0.chunks(WINDOW)) {
            let [mut sums, mut lowest, mut highest] = [[0.0f64; LANES]; 3];
            for (factors, stride) in factors.chunks(STRIDE).zip(window.chunks(STRIDE)) {
                let held = |sums: &[f64; LANES], lane: usize| {
                    (sums[lane] - lowest[lane]).max(highest[lane] - sums[lane])
                };
                let mut largest: [f64; LANES] = from_fn(|lane| held(&sums, lane));
                for (factor, lanes) in factors.iter().zip(stride) {
                    for lane in 0..LANES {
                        let product = factor * lanes[lane];
                        sums[lane] += product;
                        largest[lane] =
                            if product.abs() > largest[lane] { product.abs() } else { largest[lane] };
                    }
                }
                for (lane, Aligned { total, peak }) in aligned.iter_mut().enumerate() {
                    // The sum so far is one more term, and the result is cut to as many bits.
                    *total += (factors.len() + 1) as f64 * largest[lane] + held(&sums, lane);
                    *peak = peak.max(largest[lane]).max(held(&sums, lane));
                }
                lowest = from_fn(|lane| lowest[lane].min(sums[lane]));
                highest = from_fn(|lane| highest[lane].max(sums[lane]));
            }
        }
    }

    /// Carries the dot products with a row on through this stretch.
    pub fn add_dots(&self, row: &[f64], dots: &mut [Dot; LANES]) {
        let (mut sums, mut paths) = (dots.map(|dot| dot.sum), dots.map(|dot| dot.path));
        for (factors, stride) in row.chunks(STRIDE).zip(self.0.chunks(STRIDE)) {
            for (factor, lanes) in factors.iter().zip(stride) {
                for lane in 0..LANES {
                    sums[lane] += factor * lanes[lane];
                }
            }
            for lane in 0..LANES {
                paths[lane] += sums[lane].abs() * factors.len() as f64;
            }
        }
        *dots = from_fn(|lane| Dot { sum: sums[lane], path: paths[lane] });
    }
}
